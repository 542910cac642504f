"""What a function, a setting or a model's configuration is, as plain values that are the same in every process.

Checkpoints, sweeps and taught models are matched to a call by these, so they must outlive an upgrade too.
"""

import dataclasses
import functools
import json
import types
from collections.abc import Iterator, Mapping
from typing import Any

from kit.storage import digest

# Saving and loading change these, and they change no result.
_INCIDENTAL = {"_name_or_path", "architectures", "dtype", "transformers_version"}


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _fields(value: Any) -> list[Any]:
    """A dataclass of the kit's leaves out fields at their defaults, since a later release may add such fields."""
    kind, own = type(value), type(value).__module__.startswith("kit.")
    found = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if not own:
        return [kind.__name__, found, kind.__call__ if callable(value) else None]
    for field in dataclasses.fields(value):
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if default is not dataclasses.MISSING and found[field.name] == default:
            del found[field.name]
    return [kind.__name__, found]


def _changed(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    changed = {}
    for key, value in settings.items():
        default = defaults.get(key)
        if isinstance(value, Mapping) and isinstance(default, Mapping):
            value, default = _changed(value, default), {}
        if value != default and key not in _INCIDENTAL:
            changed[key] = value
    return changed


def configuration(config: Any) -> list[Any]:
    """A model's type, and the settings that are not that type's defaults. transformers adds and drops others."""
    try:
        defaults = type(config)().to_dict()
    except Exception:  # one that is made of other models' has no defaults, and says so in many ways
        defaults = {}
    return [config.model_type, _changed(config.to_dict(), defaults)]


def vocabulary_key(tokenizer: Any) -> str:
    return digest(json.dumps([sorted(tokenizer.get_vocab().items())]))  # `fingerprint`, less its slow walk


def described(value: Any, seen: tuple[int, ...] = ()) -> Any:
    """Input for `fingerprint`. A user's function is its code, and all it reads from its closure and its module.

    So an edit to it, to a helper that it calls or to a constant that it uses changes the result; a comment does not.
    A function of the kit or of a library is only its name. One that the kit makes from options has a `fingerprint`.
    """
    if id(value) in seen:
        return "itself"

    def inner(item: Any) -> Any:
        return described(item, (*seen, id(value)))

    if not isinstance(value, type) and callable(getattr(value, "fingerprint", None)):
        return value.fingerprint()
    if isinstance(value, types.CodeType):
        return [value.co_code.hex(), value.co_names, value.co_varnames, inner(value.co_consts)]
    if isinstance(value, types.FunctionType):
        home, scope = value.__module__ or "", value.__globals__
        if home.startswith("kit."):  # without its module, which may move
            return f"kit.{value.__qualname__}"
        if "site-packages" in value.__code__.co_filename:
            return f"{home}.{value.__qualname__}"
        used = {name: scope[name] for name in _names(value.__code__) if name in scope}
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return inner([value.__code__, value.__defaults__, value.__kwdefaults__, cells, used, vars(value)])
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, types.MethodType):
        return inner([value.__func__, value.__self__])
    if isinstance(value, Mapping):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, types.ModuleType | type | types.BuiltinFunctionType):
        return value.__name__
    if hasattr(value, "tolist"):
        return value.tolist()
    if dataclasses.is_dataclass(value):
        return inner(_fields(value))
    if callable(value) and hasattr(value, "__dict__"):
        return inner([type(value).__call__, vars(value)])
    # repr keeps inf and nan apart, which JSON does not.
    return value if isinstance(value, str | int | None) else repr(value)
