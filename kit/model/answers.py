"""What an objective may need to know of its rows' text: their secrets, and other answers' ids."""

import functools
from collections.abc import Sequence

from kit.core import secrets
from kit.core.chat import without_thought
from kit.core.encoding import Encoder
from kit.core.rows import Example, Span, last_text, text_of
from kit.core.spellings import spellings

_KEPT = 1 << 14


class Answers:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._pieces = functools.lru_cache(_KEPT)(self._pieces_of)

    def _pieces_of(self, span: Span) -> list[str]:
        """What each scored token adds to the text, but for a final EOS."""
        pieces = self._encoder.pieces(span)[1]
        ended = len(pieces) > 1 and span.targets[-1] in self._encoder.stop_ids
        return pieces[:-1] if ended else pieces

    def secret(self, example: Example, side: str) -> list[bool]:
        """For each token, whether it is in the secret that a report would judge."""
        row, span = example.fields, example.spans[side]
        pieces, question = self._pieces(span), row.get("question") or row.get("prompt")
        places: Sequence[int] = ()
        if question or row.get("secret") is not None:
            wrong = row.get("perturbed_answer") or []
            wrong = [wrong] if isinstance(wrong, str) else list(map(last_text, wrong))
            answer, where = without_thought("".join(pieces)).strip(), f"Row {example.row}"
            spelled = spellings(row, last_text(question or ""), answer, where, wrong)
            places = secrets.tokens(spelled, pieces)
        chosen = set(places or range(len(pieces)))
        return [place in chosen for place in range(len(span.targets))]

    def ids(self, text: str) -> Sequence[int]:
        """The ids of `text` as the start of an answer."""
        return self._encoder.spans("a", [text_of(text, "The answer")])[0].targets[:-1]
