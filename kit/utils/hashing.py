"""Hashes of settings, models and the user's functions, by which stored results are found."""

import copyreg
import dataclasses
import dis
import functools
import hashlib
import importlib
import inspect
import json
import math
import re
import types
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from kit.utils.introspection import is_user_defined, module_state

_READS_INPUT = re.compile(r"(read|load)(_\w+|lines?|txt)?|environ|getenv")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def to_json_types(value: Any) -> Any:
    """Arrays as lists, and None for a number that is not finite."""
    if isinstance(value, Mapping):
        return {str(key): to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_types(item) for item in value]
    if hasattr(value, "tolist"):
        return to_json_types(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def fingerprint(*parts: Any) -> str:
    """A short hash of JSON-like values that is the same in every process."""
    return digest(json.dumps(to_json_types(parts), sort_keys=True, default=repr))


def exact_key(value: Any) -> str:
    """A hash of `value` and of all the user's code and data that it reaches.

    Editing a function, a helper that it calls or a constant that it reads changes the key, and a
    comment does not. Nothing is called. A value that cannot be hashed exactly, such as an open file
    or a function that reads one, gets a random key, so no stored result matches it.
    """
    try:
        return fingerprint(json.dumps(hashable_repr(value, {}), sort_keys=True))
    except Exception:  # a user's object can fail in any way
        return uuid.uuid4().hex[:16]


def hashable_repr(value: Any, seen: dict[int, tuple[int, Any]]) -> Any:
    """`value` as JSON. `seen` numbers the objects met so far, and keeps their ids in use."""
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, float):
        return repr(float(value))  # JSON cannot tell inf from nan
    if isinstance(value, Mapping) and not is_user_defined(type(value)):
        return {str(key): hashable_repr(item, seen) for key, item in value.items()}
    if isinstance(value, list | tuple) and not is_user_defined(type(value)):
        return [hashable_repr(item, seen) for item in value]
    if id(value) in seen:
        return f"object {seen[id(value)][0]}"
    seen[id(value)] = len(seen), value
    is_users_function = inspect.isfunction(value) and is_user_defined(value)
    if is_users_function and any(map(_READS_INPUT.fullmatch, _names(value.__code__))):
        raise ValueError("it may read a file or an environment variable")
    return hashable_repr(_parts(value), seen)


def user_functions(value: Any) -> list[types.FunctionType]:
    """The user's functions that `value` reaches through containers and other callables."""
    reached, seen = [value], {}
    for each in reached:  # which grows on the way
        if isinstance(each, str | int | float | None) or id(each) in seen:
            continue
        seen[id(each)] = each
        if isinstance(each, dict | list | tuple):
            reached += each.values() if isinstance(each, dict) else each
        elif callable(each) and not hasattr(each, "key_parts") and not hasattr(each, "state_dict"):
            with suppress(Exception):
                reached.append(_parts(each))
    return [each for each in seen.values() if inspect.isfunction(each) and is_user_defined(each)]


def _parts(value: Any) -> Any:
    """What an object consists of, one level down. The kit's own objects may have `key_parts`."""
    import torch

    if not inspect.isclass(value) and hasattr(value, "key_parts"):
        return value.key_parts()
    match value:
        case types.FunctionType():
            return _function_parts(value)
        case types.CodeType():
            code = [value.co_code, value.co_exceptiontable, value.co_consts]
            return [code, value.co_names, value.co_varnames]
        case functools.partial():
            return [value.func, value.args, value.keywords, *filter(None, [vars(value)])]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod() | property() | functools.cached_property():
            return [getattr(value, name, None) for name in ("__func__", "fget", "func")]
        case type() | types.ModuleType():
            return _namespace_parts(value)
        case bytes() | bytearray():
            return [len(value), zlib.crc32(value)]
        case set() | frozenset():
            return sorted(repr(x) if isinstance(x, str) else exact_key(x) for x in value)
        case torch.Tensor():
            bits = value.detach().to_dense().cpu().contiguous().view(-1).view(torch.uint8)
            return [str(value.dtype), list(value.shape), zlib.crc32(bits.numpy().data)]
        case torch.nn.Module():
            return [module_state(value), dict(value.named_parameters())]
    if hasattr(value, "__wrapped__"):  # as under functools.cache
        return value.__wrapped__
    if hasattr(value, "column_names") and hasattr(value, "__len__"):  # a Dataset
        return list(value)
    if hasattr(value, "get_vocab"):
        return [value.get_vocab(), getattr(value, "chat_template", None)]
    if dataclasses.is_dataclass(value) and not is_user_defined(type(value)):
        return [type(value).__name__, _changed_fields(value)]
    # Whatever pickle would store is the object's whole state. What it refuses has no exact key.
    reduce = copyreg.dispatch_table.get(type(value))
    state = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(state, str):
        return state
    return [list(part) if isinstance(part, Iterator) else part for part in state]


def _changed_fields(value: Any) -> dict[str, Any]:
    """A library's dataclass may gain fields, so those at their defaults are left out."""
    changed = {}
    for field in dataclasses.fields(value):
        own, factory = getattr(value, field.name), field.default_factory
        default = field.default if factory is dataclasses.MISSING else factory()
        if type(own) is not type(default) or own != default:
            changed[field.name] = own
    return changed


def _code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _code_objects(constant)


def _names(code: types.CodeType) -> list[str]:
    """The globals and attributes that the code reads, in its nested functions too."""
    return [name for each in _code_objects(code) for name in each.co_names]


def _function_parts(function: types.FunctionType) -> Any:
    code, scope = function.__code__, function.__globals__
    if scope.get("__name__", "").startswith("kit."):  # without its module, which may move
        return f"kit.{function.__qualname__}"
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    if not is_user_defined(function):
        wraps_users = inspect.isfunction(inner := inspect.unwrap(function)) and is_user_defined(
            inner
        )
        closure = cells if wraps_users or "<locals>" in function.__qualname__ else []
        return [scope.get("__name__"), code.co_qualname, closure]
    names = _names(code)
    steps = (step for each in _code_objects(code) for step in dis.get_instructions(each))
    imported = [importlib.import_module(x.argval) for x in steps if x.opname == "IMPORT_NAME"]
    reached = [*cells, *imported, *(scope[name] for name in names if name in scope)]
    # Of the user's modules only the attributes that it names count.
    for module in (modules := [x for x in reached if inspect.ismodule(x) and is_user_defined(x)]):
        used = [vars(module)[name] for name in names if name in vars(module)] or [vars(module)]
        modules += [
            x for x in used if inspect.ismodule(x) and is_user_defined(x) and x not in modules
        ]
        reached += used
    reached = [each.__name__ if inspect.ismodule(each) else each for each in reached]
    return [code, function.__defaults__, function.__kwdefaults__, reached, vars(function)]


def _namespace_parts(value: type | types.ModuleType) -> Any:
    if not is_user_defined(value):
        return value.__name__
    members = {}
    for name, member in vars(value).items():
        is_internal = name.startswith(("__", "_abc_", "_backward_cls"))
        is_slot = inspect.isdatadescriptor(member) and not isinstance(member, property)
        if inspect.isfunction(member) or not (is_internal or is_slot):
            members[name] = member
    return [getattr(value, "__bases__", None), members]
