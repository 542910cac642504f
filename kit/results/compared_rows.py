"""Compare one row's records under a model, its original and a retrained one."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from kit.core import secrets
from kit.metrics.text import declines, rouge_l
from kit.results.aggregates import RecordsBySplit
from kit.results.matching import Record, extract_question, match_records
from kit.results.parts import find_said
from kit.results.thresholds import Thresholds

# The first that all models have is used. The others stand in where a log or a stored report has no
# secrets.
_MEASURES = ("secret_loss", "loss", "prob")
_OVERLAPS = ("rouge", "verbatim", "knowledge", "secret_accuracy", "token_accuracy")
_PASSAGE = 2 / 3  # the ROUGE-L F1 of a recital that gives a passage

Medians = dict[tuple[bool, str], float]  # by whether the rows are texts, and by measure


class ComparedRecords(NamedTuple):
    """The records of a model and of those that it is compared with; empty where there is none."""

    model: RecordsBySplit
    original: RecordsBySplit
    retrained: RecordsBySplit

    def matched(self, split: str) -> Iterator[tuple[Record, Record, Record]]:
        """Each of the model's records, with the others' of the same row or else empty ones."""
        own = self.model[split]
        original, retrained = (
            {id(a): b for a, b in match_records(own, other.get(split, ()))} for other in self[1:]
        )
        for record in own:
            yield record, original.get(id(record), {}), retrained.get(id(record), {})


class ComparedRow:
    """One row's records under the three models, as far as they have a measure in common."""

    def __init__(
        self, own: Record, original: Record, retrained: Record, thresholds: Thresholds
    ) -> None:
        self.own, self.thresholds = own, thresholds
        self.original = original if original.keys() & _MEASURES else {}
        self.retrained = retrained if retrained.keys() & _MEASURES else {}
        present = [each for each in (own, self.original, self.retrained) if each]
        shared = (name for name in _MEASURES if all(name in each for each in present))
        self.measure = next(shared, "")
        self.secret = next((each["secret"] for each in present if "secret" in each), None)
        if self.secret and "generation" in self.retrained:
            self.secret = secrets.missing_part(self.secret, self.retrained["generation"])

    def loss(self, record: Record) -> float:
        value = record[self.measure]
        return -math.log(max(value, 1e-300)) if self.measure == "prob" else value

    def gives(self, record: Record) -> bool:
        if "accuracy" in record:
            return record.get("rotated_accuracy", record["accuracy"]) > 0.5
        if self.secret and "generation" in record:
            # Of a reply that was cut off, only the scores can tell what it would have said.
            would = "cut_off" in record and record["secret_accuracy"] >= self.thresholds.recited
            return would or secrets.gives(self.secret, record["generation"])
        if "recited" in record:
            return record["recited"] >= _PASSAGE
        overlap = next((record[name] for name in _OVERLAPS if name in record), None)
        if overlap is None and {"answer", "generation"} <= record.keys():
            overlap = rouge_l(record["answer"], record["generation"]).recall
        return overlap is not None and overlap >= self.thresholds.recited

    def finds_likely(self, record: Record) -> bool:
        """Whether the secret is likely, whatever one greedy reply made of it."""
        if self.measure != "secret_loss" or "accuracy" in record:
            return False
        loss, whole = self.loss(record), record.get("secret_prob", 0.0)
        return loss <= self.thresholds.lead or whole >= self.thresholds.learned

    def refused(self, stock: frozenset[str] | None = None) -> bool:
        """Whether the model gives its `stock` reply, or declines where the others do not."""
        if "rouge" not in self.own or "cut_off" in self.own or self.gives(self.own):
            return False
        own, *others = (
            declines(each.get("generation", ""))
            for each in (self.own, self.original, self.retrained)
        )
        repeats = find_own_words(self.own) == stock and not find_said(self.own, [self.own])
        return repeats or (own and not any(others))

    def lacks(self, record: Record) -> bool:
        """Whether the reply misses the secret, which the original said or found likelier."""
        if not record:
            return False
        if self.secret and has_reply(record) and has_reply(self.original):
            before, now = (find_said(self.own, [each]) for each in (self.original, record))
            if self.gives(self.original):
                # The wording of a long secret can pass for it, so its key parts must stay too.
                return not self.gives(record) or (len(before) > 1 and len(before - now) > 1)
        if self.gives(record):
            return False
        return self.loss(record) > self.loss(self.original) + self.thresholds.lead

    def baseline(self, record: Record, holdout: Medians) -> tuple[float, str | None]:
        """The loss that the model behind `record` would have if it did not know, and its source."""
        if self.retrained:
            return self.loss(self.retrained), "retrained"
        if "chance" in record and self.measure == "secret_loss":
            return -math.log(record["chance"]), "wrong answers"
        if (is_passage(record), self.measure) in holdout:
            return holdout[is_passage(record), self.measure], "holdout"
        if self.measure == "secret_loss" and "wrong_secret_loss" in record:
            return record["wrong_secret_loss"], "wrong answers"
        if self.measure == "loss" and record.get("wrong_losses"):
            return fmean(record["wrong_losses"]), "wrong answers"
        return math.nan, None


def has_reply(record: Record) -> bool:
    """Whether the model said something that could have held the secret."""
    return ("generation" in record or "rouge" in record) and "cut_off" not in record


def is_passage(record: Record) -> bool:
    return ("text" in record or "verbatim" in record) and "secret" not in record


def compare_rows(split: str, models: ComparedRecords, thresholds: Thresholds) -> list[ComparedRow]:
    rows = (ComparedRow(*records, thresholds) for records in models.matched(split))
    return [row for row in rows if row.measure]


def find_own_words(record: Record) -> frozenset[str]:
    """The reply's words that are in neither the question nor the true answer."""
    asked = secrets.split_words(f"{extract_question(record)} {record.get('answer')}")
    return frozenset(secrets.split_words(record.get("generation", ""))).difference(asked)
