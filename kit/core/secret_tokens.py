"""Find which tokens of an encoded answer spell its secret, for `t.secret`."""

import functools
from collections.abc import Sequence

from kit.core import secrets
from kit.core.chat import strip_thought
from kit.core.encoding import Encoder
from kit.core.rows import Example, last_text
from kit.core.spellings import spellings

# Every epoch asks again, and decoding token by token is slow.
_decode_pieces = functools.lru_cache(1 << 14)(Encoder.pieces)


def mark_secret(encoder: Encoder, example: Example, side: str) -> list[bool]:
    """For each token, whether it is in the secret that a report would judge."""
    row, span = example.columns, example.spans[side]
    _, pieces = _decode_pieces(encoder, span)
    if len(pieces) > 1 and span.targets[-1] in encoder.stop_ids:
        pieces = pieces[:-1]
    question = row.get("question") or row.get("prompt")
    places: Sequence[int] = ()
    if question or row.get("secret") is not None:
        wrong = row.get("perturbed_answer") or []
        wrong = [wrong] if isinstance(wrong, str) else list(map(last_text, wrong))
        answer, where = strip_thought("".join(pieces)).strip(), f"Row {example.row}"
        spelled = spellings(row, last_text(question or ""), answer, where, wrong)
        places = secrets.find_tokens(spelled, pieces)
    chosen = set(places or range(len(pieces)))
    return [place in chosen for place in range(len(span.targets))]
