"""Changes to a loaded model that are in neither its weights nor its configuration."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from kit.model.parameters import base_model
from kit.utils.introspection import added_hooks, follows_input_length, is_from_loader


def unsaved_changes(model: Any) -> Iterator[str]:
    """What `save_pretrained` would lose, found by building the model again from its config."""
    for name, module in model.named_modules():
        if added_hooks(module):
            yield f"{name or 'the model'} has a hook or a replaced forward"
    base = base_model(getattr(model, "_orig_mod", model))  # inside any torch.compile wrapper
    weightless = register_module_parameter_registration_hook(_on_meta_device)
    with weightless, torch.random.fork_rng(devices=[]):
        rebuilt = type(base)._from_config(copy.deepcopy(base.config), dtype=base.dtype)
    yield from _differences(base, rebuilt, type(base).__name__)


def _on_meta_device(module: nn.Module, name: str, weight: nn.Parameter) -> Any:
    return nn.Parameter(weight.to("meta"), requires_grad=False)


def _differences(module: nn.Module, rebuilt: nn.Module, name: str) -> Iterator[str]:
    if getattr(module, "disable_adapters", None) is True:
        yield f"the adapter of {name} is disabled"
    if type(module) is not type(rebuilt):
        if not is_from_loader(module):  # as an adapter's or a quantised layer is
            yield f"{name} was replaced by a {type(module).__name__}"
        return
    if module._modules.keys() != rebuilt._modules.keys():
        yield f"{name} has other layers than its config describes"
        return
    if not follows_input_length(module):
        for attribute in _changed_attributes(module, rebuilt):
            yield f"{name}.{attribute} was changed"
    for key, child in rebuilt.named_children():
        yield from _differences(module.get_submodule(key), child, f"{name}.{key}")


def _changed_attributes(module: nn.Module, rebuilt: nn.Module) -> Iterator[str]:
    """Constants such as a norm's epsilon, and the buffers that a checkpoint leaves out."""
    for key, value in vars(rebuilt).items():
        is_dropout = key == "p" or "drop" in key
        if type(value) is float and not is_dropout and not math.isclose(vars(module)[key], value):
            yield key
    for key in rebuilt._non_persistent_buffers_set:
        own, usual = module._buffers[key], rebuilt._buffers[key]
        if own is None or usual is None or own.shape != usual.shape:  # a table that grows with use
            continue
        # A buffer may have been rounded to 16 bits along with the weights.
        if not torch.allclose(own.cpu(), usual.to(own.dtype), rtol=0.01, atol=1e-6):
            yield key
