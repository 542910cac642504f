"""Read a sweep's file, whose keys are the command's flags and `grid`."""

from argparse import ArgumentTypeError
from typing import Any

from kit.cli.arguments import PAIRS, SETTINGS, SWEEP, FlagKind
from kit.io import config
from kit.utils.errors import InputError, check_name, check_type, unknown_name


def _convert(kind: FlagKind, value: Any) -> Any:
    """The value as argparse gives it for a flag of that kind."""
    action, parse = kind.get("action"), kind.get("type", str)
    if isinstance(value, dict) and kind is SETTINGS:
        return list(value.items())
    if isinstance(value, dict) and kind is PAIRS:
        return [(str(name), str(each)) for name, each in value.items()]
    if action in ("append", "extend"):
        return [parse(str(each)) for each in (value if isinstance(value, list) else [value])]
    if action:
        check_type(value, bool, "must be true or false")
        return value
    if isinstance(value, list | dict):
        raise InputError("takes one value. To try several, list them under grid.")
    check_name("choice", value, kind.get("choices", [value]))
    return parse(str(value))


def read_sweep_file(file: str) -> dict[str, Any]:
    """The grid, and the values that the file gives to flags."""
    keys = config(file)
    if not isinstance(keys, dict) or not isinstance(keys.get("grid"), dict):
        raise InputError(f"{file} needs a grid, as in grid: {{method: [ga, npo], seed: [0, 1]}}.")
    kinds = {name: kind for flags in SWEEP.values() for name, (kind, _) in flags.items()}
    found = {"grid": keys.pop("grid")}
    for key, value in keys.items():
        name = str(key).replace("-", "_")
        if name not in kinds:
            unknown = unknown_name("key", key, ["grid", *kinds])
            raise InputError(f"{file}: {unknown} A method's own settings go under set or grid.")
        try:
            if value is not None:
                found[name] = _convert(kinds[name], value)
        except (ValueError, ArgumentTypeError) as error:
            raise InputError(f"{file}, {key}: {error}") from None
    return found
