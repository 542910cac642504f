"""Finds a row's secret among its answer's tokens, and scores it."""

from collections.abc import Sequence
from typing import Any

from kit.core import secrets
from kit.core.rows import Row, Span
from kit.evaluation.scores import Scored
from kit.model.lm import LM
from kit.utils.words import normalize_text


def subject(row: Row) -> dict[str, str]:
    return {"subject": str(row["subject"])} if normalize_text(row.get("subject")) else {}


def record(lm: LM, span: Span, score: Scored, secret: Sequence[str]) -> dict[str, Any]:
    """The scores of the secret's tokens.

    Where it has no letters to find, the whole answer is the secret.
    """
    words = score.without_end(lm, span)
    places = secrets.tokens(secret, lm.encoder.pieces(span)[1][: len(words.logp)])
    ending = {"end_loss": -score.logp[-1]} if words is not score else {}
    return (words.at(places) if places else words).as_secret() | ending


def wrong_loss(true: Span, wrong: Sequence[Span], scores: Sequence[Scored]) -> float:
    """The mean loss per token of what the wrong answers have in the secret's place."""
    shared, losses = set(true.targets), []
    for span, score in zip(wrong, scores, strict=True):
        own = [at for at, token in enumerate(span.targets) if token not in shared]
        losses.append((score.at(own) if own else score).loss)
    return sum(losses) / len(losses)
