"""Means and spreads over runs that differ only in their seed."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

from kit.metrics import Metrics
from kit.results.run import Run
from kit.utils.formatting import format_number

SPREADS = {"ci": "half-width of the 95% t interval", "sd": "sample standard deviation"}


class Trial(NamedTuple):
    """One run. `outcome` is its verdict, or the reason why it has no `metrics`."""

    metrics: Metrics
    outcome: str = ""
    report: Any = None
    seed: object = None

    @classmethod
    def from_run(cls, run: Run | None, status: str) -> "Trial":
        """A run counts only if it came to its end and was evaluated."""
        if run is None or status not in ("finished", "stopped"):
            return cls({}, status)
        if run.report is None:
            return cls({}, "not evaluated")
        return cls(run.metrics, str(run.verdict), run.report, run.settings.get("seed"))


class SeedGroup(NamedTuple):
    """The runs of one setting. Those that have no metrics are left out of its numbers."""

    settings: Mapping[str, object]
    trials: Sequence[Trial]

    @property
    def n(self) -> int:
        return sum(bool(trial.metrics) for trial in self.trials)

    @property
    def label(self) -> str:
        """Its settings, such as "npo, 1e-05"."""
        return ", ".join(map(format_setting, self.settings.values()))

    def values(self, metric: str) -> list[float]:
        return [trial.metrics[metric] for trial in self.trials if metric in trial.metrics]

    def mean(self, metric: str) -> float:
        return fmean(self.values(metric) or [math.nan])

    def spread(self, metric: str, kind: str = "ci") -> float:
        """One of `SPREADS`, or NaN where there is none."""
        from scipy.stats import t

        values = self.values(metric)
        if len(values) < 2 or not all(map(math.isfinite, values)):
            return math.nan
        factor = t.ppf(0.975, len(values) - 1) / len(values) ** 0.5 if kind == "ci" else 1
        return float(factor * stdev(values))

    def format_mean(self, metric: str) -> str:
        """Such as "0.200 ±0.248", with the 95% t interval if there is one."""
        mean, spread = format_number(self.mean(metric)), self.spread(metric)
        return mean if math.isnan(spread) else f"{mean} ±{format_number(spread)}"

    def outcomes(self) -> list[str]:
        """Such as ["2 forgotten", "1 not run"], or just ["forgotten"] if all agree."""
        counts = Counter(trial.outcome for trial in self.trials).most_common()
        return [name if len(counts) == 1 else f"{count} {name}" for name, count in counts]


def format_setting(value: object) -> str:
    if value is None:
        return "–"
    return f"{value:g}" if isinstance(value, float) else str(value)
