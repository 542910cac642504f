"""The kit's one error and one warning, and the checks of options."""

import difflib
import inspect
import itertools
import math
import numbers
import sysconfig
import traceback
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import UnionType
from typing import Any

from kit.utils import distributed
from kit.utils.formatting import truncate

_LONGEST_LISTING = 1000  # characters of known names in a message


def short_traceback(error: BaseException) -> list[str]:
    """A traceback for a notebook: the user's own lines, and then the message."""
    from IPython import get_ipython

    libraries = map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))
    folders = [Path(__file__).parents[1], *map(Path, libraries)]
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error.__context__, InputError | AttributeError):  # which this one rewords
        frames += traceback.extract_tb(error.__context__.__traceback__)
    lines = []
    for file, number, _, code in frames:
        if code and not any(map(Path(file).is_relative_to, folders)):
            place = " ".join(get_ipython().compile.format_code_name(file) or ("File", file))
            lines.append(f"{place}, line {number}\n    {code}")
    return [*lines, "".join(traceback.format_exception_only(error)).rstrip()]


class InputError(ValueError):
    """Something the caller gave cannot be used. The message names the place and the cause."""

    _render_traceback_ = short_traceback  # IPython's hook


class KitWarning(UserWarning):
    """The work went on, but its result may mislead."""


def warn(message: str) -> None:
    """Warn once for all processes, at the line of the user's code that called the kit."""
    if distributed.is_main():
        frames = traceback.walk_stack(inspect.currentframe())
        packages = (frame.f_globals.get("__package__") for frame, _ in frames)
        inside = itertools.takewhile(lambda name: str(name).partition(".")[0] == "kit", packages)
        warnings.warn(message, KitWarning, stacklevel=len(list(inside)) + 1)


def unknown_name(
    kind: str, name: object, known: Iterable[str], unlisted: Iterable[str] = ()
) -> InputError:
    """The error for a name that is not among the `known` ones. It may suggest an `unlisted` one."""
    names = list(known)
    close = difflib.get_close_matches(str(name), [*names, *unlisted], n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listing = truncate(", ".join(names), _LONGEST_LISTING) or "none"
    return InputError(f"Unknown {kind} {name!r}.{hint} Known: {listing}.")


def check_name(kind: str, name: object, known: Collection[str]) -> None:
    if name not in known:
        raise unknown_name(kind, name, known)


def check_type(value: object, expected: type | UnionType, rule: str) -> None:
    """Refuse a value of another type. `rule` opens the message, as in "seed must be a number"."""
    if not isinstance(value, expected):
        raise InputError(f"{rule}, not {type(value).__name__}.")


def first_line(error: BaseException) -> str:
    """The gist of a library's error, to quote in one of the kit's."""
    return str(error).strip().partition("\n")[0][:300]


@contextmanager
def error_context(where: object) -> Iterator[None]:
    """Put the place before the message of any `InputError` in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def check_count(
    name: str, value: Any, least: int = 1, most: float = math.inf, *, optional: bool = False
) -> None:
    """Refuse all but a whole number within the bounds, or None for an `optional` one."""
    whole = _is_number(value) and isinstance(value, numbers.Integral)
    if not (optional and value is None) and not (whole and least <= value <= most):
        bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number {bounds}, not {value!r:.60}.")


def check_number(name: str, value: Any, least: float = 0.0, *, optional: bool = False) -> None:
    if not (optional and value is None) and not (_is_number(value) and value >= least):
        bound = f" of at least {least:g}" if math.isfinite(least) else ""
        raise InputError(f"{name} must be a finite number{bound}, not {value!r:.60}.")


def check_positive(name: str, value: Any) -> None:
    if not (_is_number(value) and value > 0):
        raise InputError(f"{name} must be above 0, not {value!r:.60}.")


def check_share(name: str, value: Any, *, zero: bool = True, one: bool = True) -> None:
    """Refuse all but a number from 0 to 1. `zero` and `one` say whether the ends are allowed."""
    if not (_is_number(value) and 0 <= value <= 1 and (zero or value > 0) and (one or value < 1)):
        bounds = f"{'at least' if zero else 'above'} 0 and {'at most' if one else 'below'} 1"
        raise InputError(f"{name} must be a share, {bounds}, not {value!r:.60}.")


def check_several_processes() -> None:
    if distributed.world_size() == 1:
        raise InputError(
            "shard=True needs several processes. Start the script with torchrun or accelerate"
            " launch."
        )
