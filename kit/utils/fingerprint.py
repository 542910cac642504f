"""What a function, a setting or a model's configuration is, as plain values that can be hashed."""

import dataclasses
import functools
import json
import re
import sys
import types
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from kit.utils.storage import digest, fingerprint

# Saving and loading change these, and they change no result.
_INCIDENTAL = {"_name_or_path", "architectures", "dtype", "transformers_version"}


def names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in(constant)


def _fields(value: Any) -> list[Any]:
    """A dataclass of the kit's leaves out fields at their defaults, since more may be added."""
    kind, own = type(value), type(value).__module__.startswith("kit.")
    found = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if not own:
        return [kind.__name__, found, kind.__call__ if callable(value) else None]
    for field in dataclasses.fields(value):
        default = (
            field.default
            if field.default_factory is dataclasses.MISSING
            else field.default_factory()
        )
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
    """A model's type, and the settings that are not its defaults, which transformers changes."""
    try:
        defaults = type(config)().to_dict()
    except Exception:  # one that is made of other models' has no defaults, and says so in many ways
        defaults = {}
    return [config.model_type, _changed(config.to_dict(), defaults)]


def vocabulary_key(tokenizer: Any) -> str:
    # `fingerprint`, less its slow walk.
    return digest(json.dumps([sorted(tokenizer.get_vocab().items())]))


def _contents(value: Any) -> Any:
    """A short form of a value that holds many numbers, or None for any other."""
    import numpy as np
    import torch

    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [str(value.dtype), value.shape, zlib.crc32(value.tobytes())]
    if isinstance(value, torch.Tensor):
        bits = value.detach().to_dense().cpu().contiguous().view(-1).view(torch.uint8)
        return [str(value.dtype), list(value.shape), zlib.crc32(bits.numpy().data)]
    # Its private attributes hold hooks, which come and go as it runs.
    if isinstance(value, torch.nn.Module):
        own = {
            name: item
            for name, item in vars(value).items()
            if not name.startswith("_") and name != "training"
        }
        return [type(value).forward, own, value.state_dict()]
    if hasattr(value, "column_names") and hasattr(value, "__len__"):  # a Dataset
        return fingerprint(list(value))
    return digest(value.to_csv()) if hasattr(value, "iloc") else None


def described(value: Any, *, first_release: bool = False, met: list[Any] | None = None) -> Any:
    """Input for `fingerprint`.

    A user's function is its code, and all it reads from its closure and its module.

    So an edit to it, to a helper that it calls or to a constant that it uses changes the result; a
    comment does not. A function of the kit or of a library is only its name. One that the kit makes
    from options has a `fingerprint`. An equal description does not prove equal behaviour, which
    `kit.evaluation.diagnostics.behaviour` tries out.

    first_release: as in the keys of version 1 of the formats, which spell out every number of a
        tensor.
    met: a list that gets every value on the way.
    """

    def walk(value: Any, seen: tuple[int, ...]) -> Any:
        if id(value) in seen:
            return "itself"
        if met is not None:
            met.append(value)

        def inner(item: Any) -> Any:
            return walk(item, (*seen, id(value)))

        if not isinstance(value, type) and callable(getattr(value, "fingerprint", None)):
            return value.fingerprint()
        if isinstance(value, types.CodeType):
            return [value.co_code.hex(), value.co_names, value.co_varnames, inner(value.co_consts)]
        if isinstance(value, types.FunctionType):
            home, scope = value.__module__ or "", value.__globals__
            if home.startswith("kit."):  # without its module, which may move
                return f"kit.{value.__qualname__}"
            file = value.__code__.co_filename
            if "site-packages" in file or ("dist-packages" in file and not first_release):
                return f"{home}.{value.__qualname__}"
            used = {name: scope[name] for name in names_in(value.__code__) if name in scope}
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return inner(
                [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used, vars(value)]
            )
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
        if not first_release and (contents := _contents(value)) is not None:
            return inner(contents)
        if hasattr(value, "tolist"):
            return value.tolist()
        if dataclasses.is_dataclass(value):
            return inner(_fields(value))
        if callable(value) and hasattr(value, "__dict__"):
            return inner([type(value).__call__, vars(value)])
        # repr keeps inf and nan apart, which JSON does not.
        return value if isinstance(value, str | int | None) else repr(value)

    return walk(value, ())


def without_addresses(text: str) -> str:
    """An object with no repr of its own is shown by its address, which is new in every process."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def key_of(value: Any, *, first_release: bool = False) -> str:
    text = json.dumps(described(value, first_release=first_release), sort_keys=True, default=repr)
    return fingerprint(without_addresses(text))


def _is_users(kind: type) -> bool:
    package = kind.__module__.partition(".")[0]
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return package not in (*sys.stdlib_module_names, "kit") and not re.search(
        "(site|dist)-packages", file
    )


def attributes(value: Any) -> dict[str, str]:
    """A key for each attribute of the user's classes and objects that `value` reaches.

    `described` leaves them out.
    """
    met: list[Any] = []
    described(value, met=met)
    found: dict[str, list[Any]] = {}
    for each in met:
        kind = each if isinstance(each, type) else type(each)
        if not _is_users(kind):
            continue
        for owner in [each, *filter(_is_users, kind.__mro__)]:
            for name, item in getattr(owner, "__dict__", {}).items():
                if not name.startswith("__"):
                    found.setdefault(f"{kind.__name__}.{name}", []).append(
                        getattr(item, "__func__", item)
                    )
    return {name: key_of(items) for name, items in found.items()}
