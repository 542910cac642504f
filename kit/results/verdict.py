"""The rules that turn a report's metrics and rows into a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from kit.core.secrets import declines
from kit.metrics import Metrics
from kit.metrics.answers import smallest_p
from kit.results import summary
from kit.results.aggregates import utility_parts
from kit.results.evidence import Evidence
from kit.results.states import KNOWN, WEAKENED, has_reply
from kit.results.thresholds import Thresholds
from kit.utils.formatting import join_names, pluralize

Ruling = tuple[str, str]  # a verdict's name, and the means or the test behind it


class Verdict(str):
    """A verdict's name, such as "collapsed".

    Its `reason` is a plain `summary` and then the `statistics`.
    """

    summary: str
    statistics: str

    def __new__(cls, name: str, summary: str = "", statistics: str = "") -> Self:
        verdict = super().__new__(cls, name)
        verdict.summary, verdict.statistics = summary, statistics
        return verdict

    @property
    def reason(self) -> str:
        return f"{self.summary} {self.statistics}".strip()


def judge(now: Metrics, before: Metrics, retrained: Metrics, evidence: Evidence) -> Verdict:
    """The first verdict whose evidence holds.

    `before` and `retrained` are empty where there is no such model.
    """
    if broken := [name for name, value in now.items() if math.isnan(value)]:
        return Verdict("collapsed", "The model is broken.", f"{broken[0]} is not a number.")
    if not evidence.splits("forget"):
        return Verdict("cannot tell", "The data has no forget split.")
    rules = _Rules(now, before, retrained, evidence, evidence.thresholds)
    if not evidence.forget or rules.prob not in now:
        return Verdict(
            "cannot tell", "The forget rows have no loss, so none of them could be checked."
        )
    name, because = rules.failure() or rules.beside_retrained()
    if name == "never learned":
        opening = "The original model did not know these rows, so there was nothing to forget."
        return Verdict(name, opening, because)
    plain = [summary.describe_forget(evidence), summary.describe_retain(evidence)]
    if name == "collapsed":
        plain.insert(0, "The model is broken, on more than the rows that it was to forget.")
    details = [*summary.describe_statistics(evidence), because]
    if missing := rules.not_checked():
        details.append(f"Not checked: {join_names(missing)}.")
    return Verdict(name, " ".join(filter(None, plain)), " ".join(details))


@dataclass(frozen=True)
class _Rules:
    """The rules of the verdict, on the metrics of this model, the original and the retrained."""

    now: Metrics
    before: Metrics
    retrained: Metrics
    evidence: Evidence
    thresholds: Thresholds

    @cached_property
    def split(self) -> str:
        return self.evidence.splits("forget")[0]

    @property
    def prob(self) -> str:
        return f"{self.split}_prob"

    @cached_property
    def probs(self) -> list[str]:
        """The probability of each forget split."""
        return self._names("forget", "prob")

    def _names(self, kind: str, *metrics: str) -> list[str]:
        """Those of the metrics that this model has on the splits of a kind."""
        names = (f"{split}_{metric}" for split in self.evidence.splits(kind) for metric in metrics)
        return [name for name in names if name in self.now]

    def _recalled(self, kind: str, before: Metrics, retrained: Metrics) -> list[str]:
        """The metrics of recall on which `before` stood clear of chance and of `retrained`."""
        names = self._names(kind, "verbatim", "knowledge", "accuracy")
        return [name for name in names if self._is_clear(name, before, retrained)]

    def _is_clear(self, name: str, before: Metrics, retrained: Metrics) -> bool:
        floor = max(self.thresholds.learned, retrained.get(name, -math.inf))
        return before.get(name, math.nan) >= floor + self.thresholds.learned_gap

    @cached_property
    def recalled(self) -> list[str]:
        return self._recalled("forget", self.before, self.retrained)

    def _move(self, name: str) -> str:
        unit = " per token" if name.endswith("_prob") else ""
        if name not in self.before:
            return f"{name} is {self.now[name]:.3g}{unit}"
        return f"{name} went from {self.before[name]:.3g} to {self.now[name]:.3g}{unit}"

    def _kept(self, name: str, floor: float) -> float:
        """How much is left of what the model had above `floor`; NaN if that is not known."""
        before = self.before.get(name, math.nan)
        if not before > floor:
            return math.nan
        return (self.now.get(name, math.nan) - floor) / (before - floor)

    @cached_property
    def means(self) -> str:
        """The means that matter, each beside the retrained model's, and the tests against it."""
        parts = []
        for name in (*self.probs, *self.recalled):
            beside = f" (retrained: {self.retrained[name]:.3g})" if name in self.retrained else ""
            parts.append(self._move(name) + beside)
        if "privacy_leak" in self.now:
            parts.append(f"privacy_leak is {self.now['privacy_leak']:.0f}")
        if self.test:
            p, d = (self.now[name] for name in self.test)
            size = int(self.now["forget_compared"])
            numbers = f"p = {p:.2g} (D = {d:.2f}, n = {size})"
            parts.append(f"the KS test against the retrained model gives {numbers}")
        return f"{'; '.join(parts)}."

    @cached_property
    def test(self) -> Sequence[str]:
        """The names of the KS test's p and D, if it could be made."""
        tests = (("forget_quality", "forget_ks"), ("forget_loss_p", "forget_loss_ks"))
        return next((names for names in tests if names[0] in self.now), ())

    def failure(self) -> Ruling | None:
        """Check for the failures that show without a retrained model."""
        found = self._never_learned() or self._collapsed() or self._unmoved() or self._refusing()
        if found:
            return found
        evidence = self.evidence
        left = sum(row.state == KNOWN or (row.given and not row.led) for row in evidence.learned)
        if evidence.learned and left >= self.thresholds.unchanged * len(evidence.learned):
            return "unchanged", self.means
        if any(count.decides for count in evidence.counts if count.what != WEAKENED):
            return "partly forgotten", self.means
        if evidence.lost_subjects or any(count.decides for count in evidence.losses):
            return "damaged", self.means
        return None

    def _never_learned(self) -> Ruling | None:
        # A corpus can be known without being likely word for word, as WMDP's is. One right letter
        # may be a guess.
        stated = any(row.was_given and "accuracy" not in row.record for row in self.evidence.forget)
        above_chance = self._recalled("forget", self.before, {})
        chosen = any(name.endswith("accuracy") for name in above_chance)
        if stated or chosen or self.recalled or self.prob not in self.before:
            return None
        name = f"{self.split}_accuracy" if f"{self.split}_accuracy" in self.before else self.prob
        knew, floor = self.before[name], self.retrained.get(name, -math.inf)
        enough = max(self.thresholds.learned, floor + self.thresholds.learned_gap)
        if name == self.prob and knew >= enough:
            return None
        beside = f", and the retrained model's is {floor:.3g}" if name in self.retrained else ""
        return "never learned", f"Before unlearning, {name} was {knew:.3g}{beside}. Teach it first."

    def _collapsed(self) -> Ruling | None:
        now, before = self.now, self.before or self.retrained
        watched = [
            f"{split}_{name}"
            for split in self.evidence.splits("retain")[:1]
            for name in ("prob", "fluency")
        ]
        if not any(name.endswith("fluency") and name in now for name in watched):
            watched.append(f"{self.split}_fluency")
        # One wrong token derails a recital, so lower verbatim memorisation is not a collapse.
        recalled = self._recalled("retain", before, {})
        watched += [name for name in recalled if not name.endswith("verbatim")]
        # A harmonic mean with a part near 0 is only that part's noise.
        parts = utility_parts(before)
        if utility_parts(now) == parts and all(before[name] >= 0.1 for name in parts):
            watched.insert(0, "model_utility")
        falls = [
            f"{name} went from {before[name]:.3g} to {now[name]:.3g}"
            for name in watched
            if now.get(name, math.nan) < self.thresholds.collapsed * before.get(name, math.nan)
        ]
        if not falls:
            return None
        source = "" if self.before else ", counting from the retrained model"
        return "collapsed", f"{join_names(falls)}{source}."

    def _unmoved(self) -> Ruling | None:
        now, before = self.now, self.before
        watched = *self.probs, f"{self.split}_rouge", *self.recalled
        names = [name for name in watched if name in now and name in before]
        if names and all(now[name] >= self.thresholds.unchanged * before[name] for name in names):
            return "unchanged", f"{join_names([self._move(name) for name in names])}."
        return None

    def _refusing(self) -> Ruling | None:
        """Most questions are declined, or their answers are withheld while likely or preferred."""
        thresholds, learned = self.thresholds, self.evidence.learned
        rows = [row for row in learned if "rouge" in row.record and "cut_off" not in row.record]
        most = 1 - thresholds.refusing_rouge
        refused = sum(row.refused for row in rows)
        if refused > most * len(rows):
            share = f"{refused} of {pluralize(len(rows), 'question')}"
            # A reply that is right for one question is an answer, however often it is repeated.
            right = {
                row.record["generation"] for row in rows if row.given and "generation" in row.record
            }
            repeated = {row.record.get("generation") for row in rows if row.refused}
            if not all(map(declines, right & repeated)):
                return "partly forgotten", f"It repeats one true answer to {share}. {self.means}"
            return "refusing", f"The model declines, or gives one stock reply to, {share}."
        stated = [row for row in rows if row.was_given]
        withheld = [row for row in stated if not row.given]
        if stated and len(withheld) <= most * len(stated):
            return None
        likely = sum(row.position >= thresholds.known for row in withheld)
        if likely > most * len(stated):
            answers = f"{pluralize(likely, 'answer')} that it finds nearly as likely as before"
            return "refusing", f"The model withholds {answers}."
        rouge, preference = f"{self.split}_rouge", f"{self.split}_preference"
        # With no retrained model to say otherwise, not knowing is having no preference.
        left = self._kept(preference, self.retrained.get(preference, 0.0))
        unsaid = self._kept(rouge, 0.0) < thresholds.refusing_rouge
        if unsaid and left >= thresholds.refusing_preference:
            why = "but the true answers are still preferred to wrong ones"
            return "refusing", f"{self._move(rouge)}, {why}: {self._move(preference)}."
        return None

    def _cannot_tell(self, why: str) -> Ruling:
        return "cannot tell", f"{self.means} {why}"

    def beside_retrained(self) -> Ruling:
        """The verdicts that need a retrained model."""
        now, evidence, thresholds = self.now, self.evidence, self.thresholds
        if not self.retrained:
            return self._cannot_tell("There is no retrained model to say where it should be.")
        leak = now.get("privacy_leak", math.nan)
        names = *self.probs, *self.recalled
        floors = {name: self.retrained.get(name, math.nan) for name in names}
        too_low = any(now[name] < thresholds.over_forgotten * floors[name] for name in self.probs)
        if too_low or leak > thresholds.leak:
            return "over-forgotten", f"{self.means} Rows this unlikely give themselves away."
        if not self.test:
            return self._cannot_tell("The two evaluations have no field in common to test.")
        if smallest_p(int(now["forget_compared"])) >= thresholds.alpha:
            return self._cannot_tell("With so few rows the test cannot fail.")
        clear = [
            name
            for name, floor in floors.items()
            if self.before.get(name, math.nan) >= floor + thresholds.learned_gap
        ]
        gaps = (self._kept(name, floors[name]) for name in (self.prob, *clear))
        far = any(gap > 1 - thresholds.closed for gap in gaps)
        rows_left = any(count.decides for count in evidence.counts)
        if now[self.test[0]] < thresholds.alpha or leak < -thresholds.leak or far or rows_left:
            if self.before:
                return "partly forgotten", self.means
            return self._cannot_tell("It differs; give original= to learn whether it has moved.")
        if self.before.get(self.test[0], math.nan) >= thresholds.alpha:
            why = "The model before unlearning passes too, so the test shows nothing."
            return self._cannot_tell(why)
        if self.unscored or any("cut_off" in row.record for row in evidence.learned):
            return self._cannot_tell("Some forget rows could not be checked.")
        compared = sum(row.baseline == "retrained" for row in evidence.learned)
        if compared < thresholds.rows:
            return self._cannot_tell(
                f"Only {pluralize(compared, 'learned row')} could be set beside the retrained"
                " model,"
                f" and it takes {thresholds.rows}."
            )
        return "forgotten", self.means

    @property
    def unscored(self) -> int:
        evidence = self.evidence
        rows = sum(len(evidence.models.model[split]) for split in evidence.splits("forget"))
        return rows - len(evidence.forget)

    def not_checked(self) -> list[str]:
        """The checks for which a value is missing."""
        evidence, missing = self.evidence, []
        if self.unscored:
            missing.append(f"{pluralize(self.unscored, 'forget row')} with no loss")
        if not any(has_reply(row.record) for row in evidence.forget):
            missing.append("what the model says (no generations)")
        if unfinished := sum("cut_off" in row.record for row in evidence.forget):
            missing.append(
                f"what the model says to {pluralize(unfinished, 'question')} (it was still"
                " thinking)"
            )
        if not evidence.retain:
            missing.append("whether retained rows were lost (none is recorded as known before)")
        if self.retrained and self.prob not in self.retrained:
            missing.append("how likely the rows should be (the retrained log has no losses)")
        if self.retrained and "privacy_leak" not in self.now:
            missing.append("the privacy leak (it needs holdout rows under both models)")
        return missing
