"""An exercise: its hand-worked cases, and the mistakes that it can name."""

import copy
import math
import numbers
import operator
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

Answer = Callable[..., Any]


class Case(NamedTuple):
    arguments: tuple[Any, ...]
    right: Any


def case(*arguments: Any, gives: Any) -> Case:
    return Case(arguments, gives)


def in_any_order(answer: Answer, *arguments: Any) -> list[Any]:
    return sorted(answer(*arguments))


class NoResult(Exception):
    """The answer returned None."""


@dataclass(frozen=True)
class Exercise:
    """One check.

    cases: the arguments that are tried, each with its right result.
    mistakes: a message for each wrong answer. An answer that agrees with it in every case gets it.
    measure: takes an answer and a case's arguments, and gives the result that is compared.
    what: that result, in words that "should be ..." can follow.
    """

    cases: Sequence[Case]
    mistakes: Mapping[str, Answer]
    measure: Callable[..., Any] = operator.call
    what: str = "{call}"

    def run(self, answer: Answer) -> list[Any]:
        """The result of each case, or the error that it raised."""

        def returning(*arguments: Any) -> Any:
            result = answer(*arguments)
            if result is None:
                raise NoResult
            return result

        results = []
        for arguments, _ in self.cases:
            try:
                results.append(plain(self.measure(returning, *copy.deepcopy(arguments))))
            except NotImplementedError:
                raise
            except Exception as error:
                results.append(error)
        return results

    def fault(self, answer: Answer) -> str | None:
        results = self.run(answer)
        wrong = [x for x in zip(self.cases, results, strict=True) if not same(x[0].right, x[1])]
        if not wrong:
            return None
        for message, mistake in self.mistakes.items():
            if same(results, self.run(mistake)):
                return message
        (arguments, right), found = wrong[0]
        call = f"{answer.__name__}({', '.join(map(show, arguments))})"
        if isinstance(found, NoResult):
            return f"{call} returns nothing. Did you leave out `return`?"
        if isinstance(found, Exception):
            return explain_error(found, answer, call)
        what = self.what.format(call=call)
        return f"{what} should be {right!r}, and you have {found!r}. Try the hint."


def explain_error(error: Exception, answer: Answer, call: str) -> str:
    """The error with the answer's own line, and no frame of the check or of a library."""
    file = getattr(getattr(answer, "__code__", None), "co_filename", None)
    own = [x.line for x in traceback.extract_tb(error.__traceback__) if x.filename == file]
    message = f"{type(error).__name__}: {error}"
    if own:
        return f"{call} fails in this line:\n    {own[-1]}\n{message}"
    return f"Check what your function takes and returns. The check of {call} failed:\n{message}"


def show(argument: Any) -> str:
    """An argument on one line, with its labels if it has any."""
    if isinstance(argument, pd.DataFrame):
        argument = argument.to_dict(
            "list" if isinstance(argument.index, pd.RangeIndex) else "index"
        )
    elif isinstance(argument, pd.Series):
        argument = argument.to_dict()
    return repr(argument if isinstance(argument, tuple) else plain(argument))


def plain(value: Any) -> Any:
    """Tensors, arrays and tuples as lists, and floats with the digits that a message needs."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return round(value, 4) if isinstance(value, float) else value


def same(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, numbers.Real) and isinstance(b, numbers.Real):
        return abs(a - b) < 1e-3 or (math.isnan(a) and math.isnan(b))
    return isinstance(a, str) and isinstance(b, str) and a == b
