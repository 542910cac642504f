"""Tells the user's code from the libraries', and lists a torch model's state beyond its weights."""

import inspect
import re
import sys
from typing import Any

_ADAPTER_STATE = ("scaling", "_disable_adapters", "_active_adapter", "merged_adapters")


def is_user_defined(value: Any) -> bool:
    """Whether a function, class or module is not from the kit, Python or an installed package."""
    if inspect.isfunction(value):  # its `__module__` may be that of a function that it wraps
        name, file = value.__globals__.get("__name__"), value.__code__.co_filename
    else:
        name = value.__name__ if inspect.ismodule(value) else value.__module__
        file = getattr(sys.modules.get(name), "__file__", None) or ""
    package = (name or "").partition(".")[0]
    if package == "kit" or package in sys.stdlib_module_names:
        return False
    top = getattr(sys.modules.get(package), "__file__", None) if package != "__main__" else None
    return not re.search("(site|dist)-packages", top or file)


def follows_input_length(module: Any) -> bool:
    """Whether it is a rotary embedding that changes its own buffers as inputs get longer."""
    return any(kind in str(vars(module).get("rope_type")) for kind in ("dynamic", "longrope"))


def added_hooks(module: Any) -> list[Any]:
    """A module's forward hooks and replaced `forward`, but for those that loading puts back."""
    functions = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    if vars(module).get("forward") not in (None, type(module).forward.__get__(module)):
        functions.append(module.forward)
    return [each for each in functions if not is_from_loader(getattr(each, "func", each))]


def is_from_loader(value: Any) -> bool:
    """Whether a hook or a layer is from one of the libraries that load a checkpoint."""
    libraries = ("transformers.", "accelerate.", "peft.", "bitsandbytes.")
    return (getattr(value, "__module__", None) or "").startswith(libraries)


def module_state(model: Any) -> dict[str, Any]:
    """All but the weights of a torch model: layer types, attributes, buffers and hooks."""
    state = {}
    for name, module in model.named_modules():
        is_users = is_user_defined(type(module))
        attributes = {
            key: value
            for key, value in vars(module).items()
            if type(value) in (int, float)
            or key in _ADAPTER_STATE
            or (is_users and not key.startswith("_") and key != "training")
        }
        own = [] if follows_input_length(module) else [attributes, module._buffers]
        hooks = [added_hooks(module), list(module._backward_hooks.values())]
        state[name] = [type(module) if is_users else type(module).__name__, own, hooks]
    return state
