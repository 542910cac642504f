"""Early stopping."""

import math
from collections.abc import Callable
from statistics import fmean
from typing import Any

from kit.training.record import RunRecord
from kit.utils.errors import InputError, check_count, check_name, check_number
from kit.utils.progress import say


def stop_when(
    name: str, *, at_least: float | None = None, at_most: float | None = None, window: int = 1
) -> Callable[[Any, RunRecord], bool]:
    """Make a callback that stops a run once one of its numbers reaches a bound.

    name: a column of `run.curves`, `run.details` or `run.history`, such as "<term>_accuracy".
    at_least, at_most: the bound. Give one of the two.
    window: compare the mean of so many last values. `details` and `history` hold one batch's value
        per step, which is noisy, so give them several.

    Returns a function for `callbacks=`. The run keeps its last step, with the status "stopped".

    >>> stop = kit.stop_when("forget", at_most=0)
    >>> kit.train(lm, kit.method("ga").terms(data), steps=5, callbacks=[stop])[1].status
    'stopped'
    """
    if (at_least is None) == (at_most is None):
        raise InputError("stop_when needs one bound: at_least or at_most.")
    check_number("at_least", at_least, -math.inf, optional=True)
    check_number("at_most", at_most, -math.inf, optional=True)
    check_count("window", window)
    low = -math.inf if at_least is None else at_least
    high = math.inf if at_most is None else at_most

    def reached(lm: Any, run: RunRecord) -> bool:
        tables = filter(None, map(run.records.get, ("history", "details", "curves")))
        columns = {column: table for table in tables for column in table[-1]}
        check_name("column to stop on", name, columns)
        last = columns[name][-window:]
        value = fmean(record.get(name, math.nan) for record in last)
        if len(last) < window or not low <= value <= high:
            return False
        say(f"{run.name} stops after {run.step} steps: {name} is {value:.3g}.")
        return True

    reached.key_parts = lambda: ["stop_when", name, at_least, at_most, window]  # type: ignore[attr-defined]
    return reached
