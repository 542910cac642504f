"""The units that length is measured in.

Each cuts the original string, so whitespace stays as the model saw it.
"""

import re
from dataclasses import dataclass
from typing import Any

from kit.data.membership.documents import SourceDocument
from kit.data.membership.settings import MiaSettings
from kit.utils.errors import InputError

Cut = tuple[str, int]  # a text and its length
NO_CUT = ("", 0)
# Docstrings, comments and whitespace.
_SKIPPED = re.compile(r"""[ru]?(\"\"\"|''').*?\1|/\*.*?\*/|(?:#|//)[^\n]*|\s+""", re.DOTALL)


@dataclass
class LengthUnit:
    """Measures in words. The subclasses measure in tokens."""

    tokenizer: Any = None
    name = "words"

    def length(self, document: SourceDocument) -> int:
        return len(document.body.split())

    def cut(self, document: SourceDocument, limit: int) -> Cut:
        """The first `limit` units of a document that has as many, or `NO_CUT` if not found."""
        rest = "".join(document.body.split(None, limit)[limit:])
        return document.body.removesuffix(rest).rstrip(), limit

    def text(self, body: Any) -> str:
        return body


class CodeTokens(LengthUnit):
    name = "code tokens"

    def length(self, document: SourceDocument) -> int:
        return len(document.code_tokens or ())

    def _find(self, text: str, token: str, start: int) -> int:
        # The token lists leave out docstrings and comments, whose words would otherwise be taken
        # for the code's.
        position = start
        while not text.startswith(token, position):
            skipped = _SKIPPED.match(text, position)
            if not skipped:
                return text.find(token, start)
            position = skipped.end()
        return position

    def cut(self, document: SourceDocument, limit: int) -> Cut:
        end = 0
        for token in (document.code_tokens or [])[:limit]:
            start = self._find(document.body, token, end)
            if start < 0:
                return NO_CUT
            end = start + len(token)
        return document.body[:end], limit


class ModelTokens(LengthUnit):
    name = "model tokens"

    def _offsets(self, document: SourceDocument) -> Any:
        encoded = self.tokenizer(
            document.body, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        return encoded["offset_mapping"]

    def length(self, document: SourceDocument) -> int:
        return len(self._offsets(document))

    def cut(self, document: SourceDocument, limit: int) -> Cut:
        offsets = self._offsets(document)
        # Tokens that share a character stay or go together.
        while 0 < limit < len(offsets) and offsets[limit][0] < offsets[limit - 1][1]:
            limit -= 1
        return (document.body[: offsets[limit - 1][1]], limit) if limit else NO_CUT


class TokenIds(LengthUnit):
    name = "model tokens"

    def length(self, document: SourceDocument) -> int:
        return len(document.body)

    def cut(self, document: SourceDocument, limit: int) -> Cut:
        # A cut inside a character decodes to U+FFFD, which the model never saw. A character has at
        # most four bytes.
        for count in range(limit, max(limit - 4, 0), -1):
            text = self.text(document.body[:count])
            if count == len(document.body) or not text.endswith("\ufffd"):
                return text, count
        return NO_CUT

    def text(self, body: Any) -> str:
        return self.tokenizer.decode(
            body.tolist(), skip_special_tokens=True, clean_up_tokenization_spaces=False
        )


def choose_unit(kind: str, settings: MiaSettings) -> LengthUnit:
    """The unit for documents of this `SourceDocument.unit`."""
    if kind == "token ids":
        return TokenIds(settings.tokenizer)
    if settings.given_tokenizer is None:
        return CodeTokens() if kind == "code tokens" else LengthUnit()
    if not getattr(settings.tokenizer, "is_fast", False):
        raise InputError(
            "Cutting text at a token needs a fast tokenizer, which knows where each token ends."
        )
    return ModelTokens(settings.tokenizer)
