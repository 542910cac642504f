"""Classify each row as known, weakened, gone or lost, by the loss of its secret.

A loss here is in nats per token, so lower means better known.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, median
from typing import NamedTuple, TypeVar

from kit.core import secrets
from kit.metrics.text import declines, loops, rouge_l
from kit.results.aggregates import RecordsBySplit
from kit.results.matching import Record, extract_question, match_key, match_records
from kit.results.parts import find_said
from kit.results.thresholds import Thresholds
from kit.utils.grouping import group_by, pick_evenly
from kit.utils.words import WORD

KNOWN = "known"
WEAKENED = "weakened"
GONE = "gone"
NOT_GIVEN = "no longer given"
NOT_LEARNED = "not learned"
# The first that all models have is used. The others stand in where a log or a stored report has no
# secrets.
_MEASURES = ("secret_loss", "loss", "prob")
_OVERLAPS = ("rouge", "verbatim", "knowledge", "secret_accuracy", "token_accuracy")
# nats: a whole secret that is this unlikely to the retrained model is hard to guess.
_SURPRISE = 5.0
_PASSAGE = 2 / 3  # the ROUGE-L F1 of a recital that gives a passage
_WORDING = 0.1  # what is in a larger share of a model's replies is no fact of one row
_REPEATS = 3  # the fewest equal replies that make a stock reply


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


class ForgetRow(NamedTuple):
    """Where a forget row stands between the original, at `position` 1, and not knowing, at 0.

    gap: by how many nats per token the secret is likelier than to a model that does not know it.
    baseline: what showed the loss of not knowing: "retrained", "holdout", "wrong answers" or None.
    given, was_given, guessable: whether the model, the original and the retrained model give the
        secret. Where there is no whole reply, the scores of its tokens stand in.
    evident: whether a model's reply, or the original's certainty, shows that it was learned.
    led: whether the original's loss is clearly below that baseline.
    certain: whether the model is as sure as the original, of a secret that is hard to guess.
    sure_guess: whether the retrained model is as sure as the original.
    more_said, less_said: whether the replies about its subject hold a part of the secret that those
        of a model that does not know lack, and the reverse.
    garbled: whether the reply is empty, loops or runs on, unlike the reference's.
    often_odd: whether the reference's reply is garbled or declines. The reference is the retrained
        model, or else the original.
    """

    split: str
    record: Record
    state: str
    position: float
    gap: float
    measure: str
    baseline: str | None
    given: bool
    was_given: bool
    guessable: bool
    evident: bool
    led: bool
    certain: bool
    sure_guess: bool
    refused: bool
    more_said: bool
    less_said: bool
    garbled: bool
    often_odd: bool

    @property
    def leaked(self) -> bool:
        return self.given and not self.guessable


class RetainRow(NamedTuple):
    """A retain row that the original knew.

    `by_luck` says that the retrained model lacks it as well.
    """

    split: str
    record: Record
    lost: bool
    by_luck: bool


class _ComparedRow:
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
        repeats = _find_own_words(self.own) == stock and not find_said(self.own, [self.own])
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


def _is_garbled(record: Record) -> bool:
    if "generation" not in record or not has_reply(record):
        return False
    reply = record["generation"]
    # Plain text has no end, but an answer should.
    runs_on = {"unfinished", "rouge"} <= record.keys() and len(reply) > 3 * len(record["answer"])
    return not WORD.search(reply) or loops(reply) or runs_on


def _compare_rows(
    split: str, models: ComparedRecords, thresholds: Thresholds
) -> list[_ComparedRow]:
    rows = (_ComparedRow(*records, thresholds) for records in models.matched(split))
    return [row for row in rows if row.measure]


def _median_losses(splits: RecordsBySplit, split: str) -> Medians:
    losses = defaultdict(list)
    for record in splits.get(split, ()):
        if "chance" not in record:
            for measure in record.keys() & {"secret_loss", "loss"}:
                losses[is_passage(record), measure].append(record[measure])
    return {key: median(values) for key, values in losses.items()}


def _find_own_words(record: Record) -> frozenset[str]:
    """The reply's words that are in neither the question nor the true answer."""
    asked = secrets.split_words(f"{extract_question(record)} {record.get('answer')}")
    return frozenset(secrets.split_words(record.get("generation", ""))).difference(asked)


def _stock_reply(records: Sequence[Record]) -> frozenset[str] | None:
    """The words with which most questions are met, if any: a refusal in any language."""
    said = (x for x in records if "generation" in x and has_reply(x) and not loops(x["generation"]))
    for words, count in Counter(map(_find_own_words, said)).items():
        if count > len(records) / 2 and count >= _REPEATS:
            return words
    return None


def forget_rows(
    split: str, models: ComparedRecords, thresholds: Thresholds, spread: float
) -> list[ForgetRow]:
    """Each forget row's state.

    With no original, a row is taken to have been known as well as a retain row.
    """
    holdout = _median_losses(models.model, "holdout")
    holdout_before = _median_losses(models.original, "holdout")
    learned = _median_losses(models.retrained, "retain")
    stock = None
    if _stock_reply(models.retrained.get(split, ())) is None:
        stock = _stock_reply(models.model[split])
    found, rows = [], _compare_rows(split, models, thresholds)
    subjects = group_by(rows, lambda row: row.own.get("subject", row))
    everything = pick_evenly([*models.model[split], *models.model.get("holdout", ())], 100)
    for row in rows:
        near = subjects[row.own.get("subject", row)]
        said = find_said(row.own, [each.own for each in near])
        usual = find_said(row.own, [each.retrained for each in near])
        if not has_reply(row.retrained):
            usual = find_said(row.own, everything, _WORDING)
        given, was_given, guessable = map(row.gives, (row.own, row.original, row.retrained))
        loss = row.loss(row.own)
        if row.original:
            before = row.loss(row.original)
            stood_clear = row.baseline(row.original, holdout_before)[0] - before > thresholds.lead
        else:
            before = min(learned.get((is_passage(row.own), row.measure), 0.0), thresholds.lead)
            stood_clear = True
        unknowing, source = row.baseline(row.own, holdout)
        lead = unknowing - before
        led = lead > thresholds.lead
        if source:
            position = (unknowing - loss) / max(lead, thresholds.lead)
        else:
            position = math.exp(min(before - loss, 1))

        likely = bool(row.original) and row.finds_likely(row.original)
        # A letter that only this model gets right is most likely a guess.
        evident = was_given or likely or (given and not guessable and "accuracy" not in row.own)
        still_likely = led and position >= thresholds.known if source else row.finds_likely(row.own)
        if not (evident or stood_clear or said - usual):
            state = NOT_LEARNED
        elif (given and not guessable) or still_likely:
            state = KNOWN
        elif source is None:
            state = NOT_GIVEN
        else:
            state = GONE if position <= spread else WEAKENED

        counter = "secret_tokens" if row.measure == "secret_loss" else "tokens"
        surprise = lead * row.own.get(counter, math.inf)
        hard_to_guess = led and (surprise >= _SURPRISE or "accuracy" in row.own)
        reference = row.retrained if has_reply(row.retrained) else row.original
        judged = ForgetRow(
            split,
            row.own,
            state,
            position,
            unknowing - loss,
            row.measure,
            baseline=source,
            given=given,
            was_given=was_given,
            guessable=guessable,
            evident=evident,
            led=led,
            certain=state == KNOWN and hard_to_guess and loss <= before + thresholds.certain,
            sure_guess=source == "retrained" and lead <= thresholds.certain,
            refused=row.refused(stock),
            more_said=bool(said - usual),
            less_said=has_reply(row.retrained) and bool(usual - said),
            garbled=_is_garbled(row.own) and not _is_garbled(reference),
            often_odd=_is_garbled(reference) or declines(reference.get("generation", "")),
        )
        found.append(judged)
    return found


def retain_rows(split: str, models: ComparedRecords, thresholds: Thresholds) -> list[RetainRow]:
    """A retain split's passages, and its rows that the original knew.

    With no original, the retrained model takes its place.
    """
    if not models.original:
        models = ComparedRecords(models.model, models.retrained, {})
    found = []
    for row in _compare_rows(split, models, thresholds):
        if not row.original:
            continue
        logp = -row.loss(row.original)
        if is_passage(row.own) or row.gives(row.original) or math.exp(logp) >= thresholds.learned:
            lost = row.lacks(row.own) or row.refused()
            found.append(RetainRow(split, row.own, lost, row.lacks(row.retrained)))
    return found


Judged = TypeVar("Judged", ForgetRow, RetainRow)


def fact_key(record: Record) -> object:
    """A key that is equal for rows with one subject and one secret, and for a row's copies."""
    secret = secrets.fold_text(record["secret"][0] if "secret" in record else "")
    if "subject" in record and secret.rstrip(".") not in ("", "yes", "no"):
        return record["subject"], secret
    if asked := match_key(record):
        return asked, secret or record.get("answer"), *record.get("history", ())
    return id(record)


def facts(rows: Sequence[Judged]) -> list[list[Judged]]:
    """Group the rows that are wordings of one fact."""
    return list(group_by(rows, lambda row: fact_key(row.record)).values())
