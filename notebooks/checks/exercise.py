"""An exercise: its hand-worked case, and the mistakes that it can name."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

Answer = Callable[..., Any]


class NoResult(Exception):
    """The answer returned None."""


@dataclass(frozen=True)
class Exercise:
    """One check.

    case: what is tried, in words that "should be ..." can follow.
    run: tries an answer on that case.
    right: what `run` gives for a right answer.
    mistakes: a message for each wrong answer. An answer that gives the same result gets it.
    """

    case: str
    run: Callable[[Answer], Any]
    right: Any
    mistakes: Mapping[str, Answer]

    def fault(self, answer: Answer) -> str | None:
        def returning(*arguments: Any) -> Any:
            result = answer(*arguments)
            if result is None:
                raise NoResult
            return result

        try:
            found = plain(self.run(returning))
        except NoResult:
            return "Your function returns nothing. Did you leave out `return`?"
        if same(found, self.right):
            return None
        for message, mistake in self.mistakes.items():
            if same(found, plain(self.run(mistake))):
                return message
        return f"{self.case} should be {self.right!r}, and you have {found!r}. Try the hint."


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
    return type(a) is type(b) and a == b
