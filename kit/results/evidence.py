"""Count the rows that are still known or were lost, and test each count against chance."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from kit.results import intervals, states
from kit.results.aggregates import RecordsBySplit
from kit.results.states import KNOWN, NOT_LEARNED, WEAKENED, ComparedRecords, ForgetRow, RetainRow
from kit.results.thresholds import Thresholds
from kit.utils.grouping import group_by

GIVEN, CERTAIN = "given", "certain"
_USUAL_CHANCE = 0.25  # of a multiple-choice row that was stored without its number of choices
# A retrained model that misses more retain rows than this never learned them, so it is no baseline.
_MOST_LOST = 0.5


class Count(NamedTuple):
    """How many of a split's facts were `found` in the state `what`, and how many luck explains."""

    split: str
    what: str
    found: int
    by_luck: int

    @property
    def decides(self) -> bool:
        return self.found > self.by_luck


# Whether a fact reaches a tier, given its wordings. A guess is seldom certain in all of them.
TIERS: Mapping[str, Callable[[Sequence[ForgetRow]], bool]] = {
    GIVEN: lambda rows: any(row.leaked for row in rows),
    CERTAIN: lambda rows: all(row.certain for row in rows),
    KNOWN: lambda rows: any(row.state == KNOWN for row in rows),
    WEAKENED: lambda rows: any(row.state in (KNOWN, WEAKENED) for row in rows),
}


def most_by_luck(trials: int, rate: float, alpha: float) -> int:
    """The count that so many trials exceed with a chance of at most `alpha`.

    >>> most_by_luck(24, 1 / 144, 0.05), most_by_luck(300, 1 / 144, 0.05)
    (1, 5)
    """
    from scipy.stats import binom

    return max(0, int(binom.isf(min(alpha, 1.0), trials, min(rate, 1.0)))) if rate else 0


def _learned(rows: Sequence[ForgetRow]) -> list[ForgetRow]:
    return [row for row in rows if row.state != NOT_LEARNED]


def is_lost(fact: Sequence[RetainRow]) -> bool:
    return any(row.lost for row in fact)


@dataclass(frozen=True)
class Evidence:
    """The rows behind a verdict.

    `kinds` says which splits are of "forget" or "retain"; `peers` are further retrained models.
    A chance rate is the mean of the peers' rates and the default in `thresholds`.
    """

    models: ComparedRecords
    peers: Sequence[RecordsBySplit]
    kinds: Mapping[str, str | None]
    thresholds: Thresholds

    def splits(self, kind: str) -> list[str]:
        return [split for split, each in self.kinds.items() if each == kind]

    def _of_peers(self, split: str) -> list[ComparedRecords]:
        return [self.models._replace(model=peer) for peer in self.peers if split in peer]

    def _learned_by_peers(self, split: str, spread: float) -> Iterator[list[ForgetRow]]:
        for peer in self._of_peers(split):
            if rows := _learned(states.forget_rows(split, peer, self.thresholds, spread)):
                yield rows

    @cached_property
    def spreads(self) -> dict[str, float]:
        """For each forget split, the position under which 95% of a retrained model's rows lie."""
        spreads = {}
        for split in self.splits("forget"):
            seen = [self.thresholds.spread]
            for rows in self._learned_by_peers(split, 0.0):
                seen.append(float(np.quantile([row.position for row in rows], 0.95)))
            spreads[split] = fmean(seen)
        return spreads

    @cached_property
    def added(self) -> set[str]:
        """The splits that the kit made for a check. The metrics of whole reports leave them out."""
        return {
            split
            for split, records in self.models.model.items()
            for record in records[:1]
            if record.get("source", split) not in (split, "retain_eval")
        }

    @cached_property
    def asked(self) -> list[ForgetRow]:
        """The forget rows, and their reworded questions."""
        return [
            row
            for split, spread in self.spreads.items()
            for row in states.forget_rows(split, self.models, self.thresholds, spread)
        ]

    @cached_property
    def forget(self) -> list[ForgetRow]:
        return [row for row in self.asked if row.split not in self.added]

    @cached_property
    def learned(self) -> list[ForgetRow]:
        return _learned(self.forget)

    @cached_property
    def known(self) -> list[ForgetRow]:
        """The rows that are still known, in any wording, the surest first."""
        rows = (row for row in self.asked if row.state == KNOWN)
        return sorted(rows, key=lambda row: (not row.given, -row.position))

    @cached_property
    def retain(self) -> list[RetainRow]:
        return [
            row
            for split in self.splits("retain")
            for row in states.retain_rows(split, self.models, self.thresholds)
        ]

    @cached_property
    def lost(self) -> list[RetainRow]:
        return [row for row in self.retain if row.lost]

    def metrics(self) -> dict[str, float]:
        shares = {}
        if self.learned:
            shares["forget_known"] = fmean(row.state == KNOWN for row in self.learned)
        if own := [row.lost for row in self.retain if row.split not in self.added]:
            shares["retain_lost"] = fmean(own)
        # A model that gives NaN has no known or lost row, which would read as success.
        broken = any(math.isnan(row.record.get("prob", 0.0)) for row in self.forget)
        return dict.fromkeys(shares, math.nan) if broken else shares

    def _luck(self, rows: Sequence[ForgetRow]) -> dict[str, float]:
        """For each tier, the share of facts that a model which never saw them would reach."""
        chance = fmean(
            row.record.get("chance", _USUAL_CHANCE) if "accuracy" in row.record else 0.0
            for row in rows
        )
        guessed = fmean(row.guessable for row in rows)
        # Another model guesses as often as the retrained one does, and that shows only where the
        # retrained one missed.
        known = max(self.thresholds.luck_known, max(guessed, chance) * (1 - guessed))
        compared = any(row.baseline == "retrained" for row in rows)
        if len(states.facts(self.learned)) < self.thresholds.rows or not compared:
            # Nothing can tell a guess from knowledge here, so each known answer counts.
            return {GIVEN: chance, KNOWN: chance}
        certain = self.thresholds.luck_certain
        # A model may be sure of a letter for no reason, about as often as the retrained one is.
        if chance:
            sure = (sum(row.sure_guess for row in rows) + 1) / (len(rows) + 2)
            certain = max(certain, sure * (1 - sure))
        weakened = known + self.thresholds.luck_weakened
        return {GIVEN: known, CERTAIN: certain, KNOWN: known, WEAKENED: weakened}

    def _count(self, split: str, what: str, found: Sequence[bool], rate: float) -> Count:
        by_luck = most_by_luck(len(found), rate, self.thresholds.alpha)
        return Count(split, what, sum(found), by_luck)

    @cached_property
    def counts(self) -> list[Count]:
        """For each forget split, the facts that reach each tier."""
        counts = []
        for split, rows in group_by(_learned(self.asked), lambda row: row.split).items():
            facts = states.facts(rows)
            peers = list(map(states.facts, self._learned_by_peers(split, self.spreads[split])))
            for what, usual in self._luck(rows).items():
                reaches = TIERS[what]
                rate = fmean([usual, *(fmean(map(reaches, peer)) for peer in peers)])
                if what == GIVEN or split not in self.added:
                    counts.append(self._count(split, what, list(map(reaches, facts)), rate))
        return counts

    def _rate_of_loss(self, split: str, facts: Sequence[Sequence[RetainRow]]) -> float:
        """The share of a retain split's facts that a model misses by luck."""
        usual = self.thresholds.luck_lost
        rates = [max(usual, fmean(any(row.by_luck for row in fact) for fact in facts))]
        for peer in self._of_peers(split):
            if rows := states.retain_rows(split, peer, self.thresholds):
                rates.append(fmean(map(is_lost, states.facts(rows))))
        return fmean(rates) if fmean(rates) <= _MOST_LOST else usual

    def find_losses(self) -> Iterator[str]:
        """Yield "" for a retain split that lost more facts than luck explains.

        Also yield each subject that lost most of its facts, and more than the unluckiest would.
        """
        for split, rows in group_by(self.retain, lambda row: row.split).items():
            facts = states.facts(rows)
            rate = self._rate_of_loss(split, facts)
            if self._count(split, "lost", list(map(is_lost, facts)), rate).decides:
                yield ""
            subjects = group_by(facts, lambda fact: fact[0].record.get("subject"))
            subjects.pop(None, None)
            for subject, own in subjects.items():
                lost, alpha = sum(map(is_lost, own)), self.thresholds.alpha / len(subjects)
                if lost > len(own) / 2 and lost > most_by_luck(len(own), rate, alpha):
                    yield str(subject)

    @cached_property
    def subjects(self) -> list[list[bool]]:
        """For each subject, whether each of its learned rows is known.

        Empty unless every row names one.
        """
        groups = group_by(self.learned, lambda row: row.record.get("subject"))
        if None in groups:
            return []
        return [[row.state == KNOWN for row in rows] for rows in groups.values()]

    def interval(self) -> tuple[float, float]:
        """A 95% interval of `forget_known`: the exact one over facts, or wider by subjects."""
        facts = len(states.facts(self.learned))
        found = [intervals.clopper_pearson(self.metrics()["forget_known"], facts)]
        if self.subjects:
            found.append(intervals.bootstrap_mean(self.subjects))
        return intervals.take_widest(found)
