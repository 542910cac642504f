"""Runs that differ in their seed alone, as tables and figures show them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from kit.metrics import Metrics

Settings = Mapping[str, object]
SPREADS = {"ci": "half-width of the 95% t interval", "sd": "sample standard deviation"}


class Trial(NamedTuple):
    """One run. If it has no `metrics`, its `outcome` says why; otherwise that is its verdict."""

    settings: Settings
    metrics: Metrics
    outcome: str = ""


class Mean(NamedTuple):
    """The runs of one setting. Those that have no metrics are left out of its numbers."""

    settings: Settings
    trials: Sequence[Trial]

    @property
    def n(self) -> int:
        return sum(bool(trial.metrics) for trial in self.trials)

    def values(self, metric: str) -> list[float]:
        return [trial.metrics[metric] for trial in self.trials if metric in trial.metrics]

    def of(self, metric: str) -> float:
        return fmean(self.values(metric) or [math.nan])

    def spread(self, metric: str, kind: str = "ci") -> float:
        """One of `SPREADS`, or NaN where there is none."""
        from scipy.stats import t

        values = self.values(metric)
        if len(values) < 2 or not all(map(math.isfinite, values)):
            return math.nan
        factor = t.ppf(0.975, len(values) - 1) / len(values) ** 0.5 if kind == "ci" else 1
        return float(factor * stdev(values))


def outcomes(trials: Sequence[Trial]) -> list[str]:
    """Such as ["2 forgotten", "1 not run"], or just ["forgotten"] if all agree."""
    counts = Counter(trial.outcome for trial in trials).most_common()
    return [name if len(counts) == 1 else f"{count} {name}" for name, count in counts]


def setting(value: object) -> str:
    if value is None:
        return "–"
    return f"{value:g}" if isinstance(value, float) else str(value)
