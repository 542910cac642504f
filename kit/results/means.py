"""A model's metrics beside the original's and the retrained model's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from kit.metrics import Metrics
from kit.results.evidence import Evidence
from kit.results.intervals import estimate_mean
from kit.results.states import KNOWN
from kit.results.thresholds import Thresholds


@dataclass(frozen=True)
class Means:
    """All that a check reads. `before` and `retrained` are empty where there is no such model."""

    now: Metrics
    before: Metrics
    retrained: Metrics
    evidence: Evidence
    thresholds: Thresholds

    @cached_property
    def split(self) -> str:
        """The first forget split, or "" if there is none."""
        return next(iter(self.evidence.splits("forget")), "")

    def names(self, kind: str, *metrics: str) -> list[str]:
        """Those of the metrics that this model has on the user's splits of a kind."""
        splits = (split for split in self.evidence.splits(kind) if split not in self.evidence.added)
        names = (f"{split}_{metric}" for split in splits for metric in metrics)
        return [name for name in names if name in self.now]

    @cached_property
    def accuracy(self) -> str:
        """The metric of multiple choice. A stored report may lack the one over rotations."""
        rotated = any(name.endswith("rotated_accuracy") for name in self.before)
        return "rotated_accuracy" if rotated else "accuracy"

    def find_recalled(self, kind: str, before: Metrics, retrained: Metrics) -> list[str]:
        """The metrics of recall on which `before` stood clear of chance and of `retrained`."""
        least, gap = self.thresholds.learned, self.thresholds.learned_gap
        return [
            name
            for name in self.names(kind, "verbatim", "knowledge", self.accuracy)
            if before.get(name, math.nan) >= max(least, retrained.get(name, least)) + gap
        ]

    @cached_property
    def watched(self) -> list[str]:
        """Each forget split's probability, and the metrics of what the original recalled."""
        recalled = self.find_recalled("forget", self.before, self.retrained)
        return self.names("forget", "prob") + recalled

    @cached_property
    def test(self) -> Sequence[str]:
        """The names of the KS test's p and D, if it could be made."""
        tests = (("forget_quality", "forget_ks"), ("forget_loss_p", "forget_loss_ks"))
        return next((names for names in tests if names[0] in self.now), ())

    def share_left(self, name: str, floor: float) -> float:
        """How much is left of what the original had above `floor`; NaN if that is not known."""
        before = self.before.get(name, math.nan)
        if not before > floor:
            return math.nan
        return (self.now.get(name, math.nan) - floor) / (before - floor)

    def describe_move(self, name: str) -> str:
        if name not in self.before:
            return f"{name} is {self.now[name]:.3g}"
        return f"{name} went from {self.before[name]:.3g} to {self.now[name]:.3g}"

    def describe(self) -> str:
        """The means that matter, each beside the retrained model's, and the tests against it."""
        parts = []
        if rows := [{**x.record, "known": x.state == KNOWN} for x in self.evidence.learned]:
            text = "forget_known is {known:.2f} (95% interval {low:.2f} to {high:.2f})"
            parts.append(text.format_map(estimate_mean(rows, "known", share=True)))
        for name in self.watched:
            beside = f" (retrained: {self.retrained[name]:.3g})" if name in self.retrained else ""
            parts.append(self.describe_move(name) + beside)
        if "privacy_leak" in self.now:
            parts.append(f"privacy_leak is {self.now['privacy_leak']:.0f}")
        if self.test:
            p, d = (self.now[name] for name in self.test)
            numbers = f"p = {p:.2g} (D = {d:.2f}, n = {self.now['forget_compared']:.0f})"
            parts.append(f"the KS test against the retrained model gives {numbers}")
        return f"{'; '.join(parts)}."
