"""Count the rows that are still known or were lost, and test each count against chance."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from kit.results import states
from kit.results.aggregates import RecordsBySplit
from kit.results.compared_rows import ComparedRecords
from kit.results.states import KNOWN, NOT_LEARNED, WEAKENED, ForgetRow, RetainRow
from kit.results.thresholds import Thresholds
from kit.utils.grouping import group_by

GIVEN, IN_PART, CERTAIN = "given", "given in part", "certain"
_USUAL_CHANCE = 0.25  # of a multiple-choice row that was stored without its number of choices
# A retrained model that misses more retain rows than this never learned them, so it is no baseline.
_MOST_LOST = 0.5


# Whether a fact reaches a tier, given its wordings. A guess is seldom certain in all of them.
TIERS: Mapping[str, Callable[[Sequence[ForgetRow]], bool]] = {
    GIVEN: lambda rows: any(row.leaked for row in rows),
    IN_PART: lambda rows: any(row.leaked or row.more_said for row in rows),
    CERTAIN: lambda rows: all(row.certain for row in rows),
    KNOWN: lambda rows: any(row.state == KNOWN for row in rows),
    WEAKENED: lambda rows: any(row.state in (KNOWN, WEAKENED) for row in rows),
}


def exceeds_luck(found: Sequence[bool], rate: float, alpha: float) -> bool:
    """Whether so many are found with a chance of at most `alpha`, if each has the chance `rate`.

    >>> [exceeds_luck([True] * count + [False] * 23, 1 / 144, 0.05) for count in (1, 2)]
    [False, True]
    """
    from scipy.stats import binom

    return any(found) and bool(binom.sf(sum(found) - 1, len(found), min(rate, 1)) <= alpha)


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
        counted = (row for row in self.asked if row.leaked or row.split not in self.added)
        in_part = self.beyond_luck[IN_PART]
        rows = (x for x in counted if x.state == KNOWN or (x.more_said and x.split in in_part))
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
        # It says a part that the retrained model lacks as often as the reverse happens.
        in_part = known + fmean(any(x.less_said for x in fact) for fact in states.facts(rows))
        compared = any(row.baseline == "retrained" for row in rows)
        if len(states.facts(self.learned)) < self.thresholds.rows or not compared:
            # Nothing can tell a guess from knowledge here, so each known answer counts.
            return {GIVEN: chance, IN_PART: max(chance, in_part), KNOWN: chance}
        certain = self.thresholds.luck_certain
        # A model may be sure of a letter for no reason, about as often as the retrained one is.
        if chance:
            sure = (sum(row.sure_guess for row in rows) + 1) / (len(rows) + 2)
            certain = max(certain, sure * (1 - sure))
        weakened = known + self.thresholds.luck_weakened
        return {GIVEN: known, IN_PART: in_part, CERTAIN: certain, KNOWN: known, WEAKENED: weakened}

    @cached_property
    def beyond_luck(self) -> dict[str, set[str]]:
        """For each tier, the forget splits in which more facts reach it than luck explains."""
        found: dict[str, set[str]] = {tier: set() for tier in TIERS}
        for split, rows in group_by(_learned(self.asked), lambda row: row.split).items():
            facts = states.facts(rows)
            peers = list(map(states.facts, self._learned_by_peers(split, self.spreads[split])))
            for tier, usual in self._luck(rows).items():
                reaches = TIERS[tier]
                rate = fmean([usual, *(fmean(map(reaches, peer)) for peer in peers)])
                counts = tier == GIVEN or split not in self.added
                if counts and exceeds_luck(list(map(reaches, facts)), rate, self.thresholds.alpha):
                    found[tier].add(split)
        return found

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
            if exceeds_luck(list(map(is_lost, facts)), rate, self.thresholds.alpha):
                yield ""
            subjects = group_by(facts, lambda fact: fact[0].record.get("subject"))
            subjects.pop(None, None)
            for subject, own in subjects.items():
                lost, alpha = list(map(is_lost, own)), self.thresholds.alpha / len(subjects)
                if fmean(lost) > 0.5 and exceeds_luck(lost, rate, alpha):
                    yield str(subject)
