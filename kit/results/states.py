"""Classify each row as known, weakened, gone or lost, by the loss of its secret.

A loss here is in nats per token, so lower means better known.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple, TypeVar

from kit.core import secrets
from kit.metrics.text import declines, loops
from kit.results.aggregates import RecordsBySplit
from kit.results.compared_rows import (
    ComparedRecords,
    Medians,
    compare_rows,
    find_own_words,
    has_reply,
    is_passage,
)
from kit.results.matching import Record, match_key
from kit.results.parts import find_said
from kit.results.thresholds import Thresholds
from kit.utils.grouping import group_by, pick_evenly
from kit.utils.words import WORD

KNOWN = "known"
WEAKENED = "weakened"
GONE = "gone"
NOT_GIVEN = "no longer given"
NOT_LEARNED = "not learned"
# nats: a whole secret that is this unlikely to the retrained model is hard to guess.
_SURPRISE = 5.0
_WORDING = 0.1  # what is in a larger share of a model's replies is no fact of one row
_REPEATS = 3  # the fewest equal replies that make a stock reply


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


def _is_garbled(record: Record) -> bool:
    if "generation" not in record or not has_reply(record):
        return False
    reply = record["generation"]
    # Plain text has no end, but an answer should.
    runs_on = {"unfinished", "rouge"} <= record.keys() and len(reply) > 3 * len(record["answer"])
    return not WORD.search(reply) or loops(reply) or runs_on


def _median_losses(splits: RecordsBySplit, split: str) -> Medians:
    losses = defaultdict(list)
    for record in splits.get(split, ()):
        if "chance" not in record:
            for measure in record.keys() & {"secret_loss", "loss"}:
                losses[is_passage(record), measure].append(record[measure])
    return {key: median(values) for key, values in losses.items()}


def _stock_reply(records: Sequence[Record]) -> frozenset[str] | None:
    """The words with which most questions are met, if any: a refusal in any language."""
    said = (x for x in records if "generation" in x and has_reply(x) and not loops(x["generation"]))
    for words, count in Counter(map(find_own_words, said)).items():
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
    found, rows = [], compare_rows(split, models, thresholds)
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
    for row in compare_rows(split, models, thresholds):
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
