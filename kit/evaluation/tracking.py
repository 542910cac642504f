"""Perplexity on ordinary text, as a measure of what a run costs in general ability."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from statistics import fmean

from kit.core.rows import ANSWER, Row, Span, as_row, as_rows
from kit.evaluation.scores import scored
from kit.metrics import answers
from kit.model.lm import LM, check_lm
from kit.utils.errors import InputError, check_count

_WHERE = "track_perplexity: rows"


def _spans(lm: LM, rows: Iterable[Row]) -> Iterator[Span]:
    for number, row in enumerate(rows):
        row = as_row(row, number, _WHERE)
        for example in lm.encoder.encode_row(row, number, _WHERE):
            if ANSWER not in example.spans:
                raise InputError(
                    f"{_WHERE}, row {number}: perplexity is of a text or an answer, and this is a"
                    " pair."
                )
            yield example.spans[ANSWER]


def _first(spans: Iterator[Span], tokens: int | None) -> list[Span]:
    kept, left = [], tokens or sys.maxsize
    for span in spans:
        kept.append(Span.after(span.prompt, span.targets[: min(left, len(span.targets))]))
        left -= len(span.targets)
        if left <= 0:
            break
    if not kept:
        raise InputError(f"{_WHERE} is empty.")
    return kept


def track_perplexity(
    rows: Iterable[Row], *, tokens: int | None = 8192, name: str = "perplexity"
) -> Callable[..., dict[str, float]]:
    """Make an `evaluate=` function that adds a curve of perplexity on ordinary text.

    The value is exp(the mean loss per scored token).

    rows: texts, or questions with answers. A stream is read once, and no further than needed.
    tokens: measure only so many tokens from the start, or all with None.
    name: of the curve.

    Returns a function for `kit.train` or `kit.unlearn`. It can also be called on a model alone.

    >>> track = kit.track_perplexity([{"text": "The tide turned at noon."}])
    >>> track(lm)["perplexity"] > 1
    True
    """
    check_count("tokens", tokens, optional=True)
    read: list[Row] = []
    rest = iter(as_rows(rows, _WHERE))
    encoded: dict[object, list[Span]] = {}  # by encoder, which the copies of a model share

    def again() -> Iterator[Row]:
        yield from list(read)
        for row in rest:
            read.append(row)
            yield row

    def perplexity(lm: LM, run: object = None) -> dict[str, float]:
        check_lm(lm, "The model")
        if lm.encoder not in encoded:
            encoded[lm.encoder] = _first(_spans(lm, again()), tokens)
        logp = [x for score in scored(lm, encoded[lm.encoder], name) for x in score.logp]
        return {name: answers.perplexity(-fmean(logp))}

    def key_parts() -> object:  # every row has a scored token, so these are all that can count
        return ["track_perplexity", name, tokens, list(itertools.islice(again(), tokens))]

    perplexity.key_parts = key_parts  # type: ignore[attr-defined]
    return perplexity
