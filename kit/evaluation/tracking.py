"""Perplexity on ordinary text, as a measure of what a run costs in general ability."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from statistics import fmean

from kit.core.rows import ANSWER, Row, Span, as_row, as_rows
from kit.evaluation.scores import score_spans
from kit.metrics import answers
from kit.model.lm import LM, check_lm
from kit.utils.errors import InputError, check_count

_WHERE = "track_perplexity: rows"


def _encode_first(lm: LM, rows: Iterable[Row], tokens: int) -> list[Span]:
    """The spans of the first so many scored tokens. No row after those is read."""
    spans = []
    for number, row in enumerate(rows):
        for example in lm.encoder.encode_row(as_row(row, number, _WHERE), number, _WHERE):
            if (span := example.spans.get(ANSWER)) is None:
                raise InputError(
                    f"{_WHERE}, row {number}: perplexity is of a text or an answer, and this is a"
                    " pair."
                )
            spans.append(Span.after(span.prompt, span.targets[:tokens]))
            tokens -= len(span.targets)
            if tokens <= 0:
                return spans
    if not spans:
        raise InputError(f"{_WHERE} is empty.")
    return spans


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
    unread = iter(as_rows(rows, _WHERE))
    encoded: dict[object, list[Span]] = {}  # by encoder, which the copies of a model share

    def again() -> Iterator[Row]:
        nonlocal unread
        unread, copy = itertools.tee(unread)
        return copy

    def perplexity(lm: LM, run: object = None) -> dict[str, float]:
        check_lm(lm, "The model")
        if lm.encoder not in encoded:
            encoded[lm.encoder] = _encode_first(lm, again(), tokens or sys.maxsize)
        logp = [x for score in score_spans(lm, encoded[lm.encoder], name) for x in score.logp]
        return {name: answers.perplexity(-fmean(logp))}

    def key_parts() -> object:  # every row has a scored token, so these are all that can count
        return ["track_perplexity", name, tokens, list(itertools.islice(again(), tokens))]

    perplexity.key_parts = key_parts  # type: ignore[attr-defined]
    return perplexity
