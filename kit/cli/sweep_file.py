"""A sweep's file, whose keys are the command's flags and `grid`."""

import argparse
import json
from typing import Any, NoReturn

from kit.cli.arguments import assignment, flag, sweep_flags
from kit.io import config
from kit.utils.errors import InputError, error_context, unknown_name


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.split(': ', 1)[-1].rstrip('.')}.")


def _words(action: argparse.Action, value: Any) -> list[str]:
    """The command line that a value stands for."""
    name = flag(action.dest)
    if value is None:
        return []
    if action.nargs == 0:
        if not isinstance(value, bool):
            raise InputError(f"must be true or false, not {value!r:.60}.")
        yes, *no = action.option_strings
        return [yes] if value else no
    if not isinstance(value, list | dict):
        return [f"{name}={value}"]
    if not isinstance(action, argparse._AppendAction):
        raise InputError("takes one value. To try several, list them under grid.")
    if isinstance(value, list):
        return [f"{name}={each}" for each in value]
    spelled = json.dumps if action.type is assignment else str
    return [f"{name}={key}={spelled(each)}" for key, each in value.items()]


def defaults(file: str) -> dict[str, Any]:
    """The flags' values as the file sets them, and the grid."""
    keys = config(file)
    if not isinstance(keys, dict) or not isinstance(keys.get("grid"), dict) or not keys["grid"]:
        raise InputError(f"{file} needs a grid, as in grid: {{method: [ga, npo], seed: [0, 1]}}.")
    parser = _Parser(add_help=False, allow_abbrev=False)
    sweep_flags(parser)
    actions = {action.dest: action for action in parser._actions}
    found = parser.parse_args([], argparse.Namespace(grid=keys.pop("grid")))
    for key, value in keys.items():
        name = str(key).replace("-", "_")
        if name not in actions:
            error = unknown_name("key", key, ["grid", *actions])
            raise InputError(f"{file}: {error} A method's own settings go under set or grid.")
        with error_context(f"{file}, {key}"):
            parser.parse_args(_words(actions[name], value), found)
    return vars(found)
