"""The user's own metrics: functions of a model, whose numbers join its report."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from kit.model.lm import LM
from kit.results.report import Report
from kit.utils import distributed
from kit.utils.errors import InputError, first_line, warn
from kit.utils.hashing import exact_key
from kit.utils.seeding import seeded

Functions = Mapping[str, Callable[[LM], Any]]
# The tables' own columns, and the metrics that a report has only beside other models.
_TAKEN = (
    "run n failed not_run status verdict fingerprint method seed set_up forget_known retain_lost"
    " forget_quality forget_ks forget_compared forget_loss_p forget_loss_ks privacy_leak"
    " failed_checks"
)


class CustomMetrics(dict[str, Callable[[LM], Any]]):
    """Checked functions by name. `code` has a key of each, as it was before its first call."""

    def __init__(self, functions: Functions | None) -> None:
        named = {} if functions is None else functions
        if not isinstance(named, Mapping) or not all(
            isinstance(name, str) and name and callable(each) for name, each in named.items()
        ):
            raise InputError(
                "metrics must map names to functions of a model, as in {'words': count_words},"
                f" not {functions!r:.60}."
            )
        super().__init__(named)
        self.code: dict[str, str] = getattr(functions, "code", None) or {
            name: exact_key(each) for name, each in named.items()
        }

    def missing_from(self, report: Report) -> list[str]:
        """Those that the report lacks, or has from other code, or that failed."""
        return [x for x in self if report.measured.get(x, {}).get("code") != self.code[x]]

    def added_to(self, report: Report, lm: LM, *, forgiving: bool = False) -> Report:
        """The report of `lm`, with the metrics that it lacks.

        forgiving: an error is only a warning, since it must not cost a finished run.
        """
        measured = dict(report.measured)
        for name in self.missing_from(report):
            measured.pop(name, None)
            taken = [*dataclasses.replace(report, measured=measured).metrics, *_TAKEN.split()]
            try:
                values = self._values(name, lm)
                for column in filter(taken.__contains__, values):
                    raise InputError(f"The metric's name {column!r} is taken. Choose another.")
                measured[name] = {"code": self.code[name], "values": values}
            except Exception as error:
                if not forgiving:
                    raise
                cause = f"{type(error).__name__}: {first_line(error)}"
                warn(f"The metric {name!r} failed on {lm.name}, and is left empty ({cause}).")
                before = report.original.measured.get(name, {}) if report.original else {}
                measured[name] = {"values": dict.fromkeys(before.get("values", [name]), math.nan)}
        return dataclasses.replace(report, measured=measured) if self else report

    def _values(self, name: str, lm: LM) -> dict[str, float]:
        with seeded(lm.device, 0):  # so that one which samples does not follow the order of runs
            found = self[name](lm)
        values: dict[str, Any] = {name: as_number(found)}
        if isinstance(found, Mapping):
            values = {f"{name}_{key}": as_number(value) for key, value in found.items()}
        if not values or None in values.values():
            raise InputError(
                f"The metric {name!r} must return a number, or a mapping of names to numbers, and"
                f" it returned {found!r:.80}."
            )
        return distributed.all_gather(values)[0]


def as_number(value: Any) -> float | None:
    """A number, or an array or a tensor that holds just one, as a float. Otherwise None."""
    if hasattr(value, "item") and math.prod(value.shape) == 1:
        value = value.item()
    return float(value) if isinstance(value, Real) else None
