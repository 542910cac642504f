"""What an audit scores of a string or a row, and the windows in which a model reads it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kit.core.columns import Prompt, is_conversation
from kit.core.encoding import Encoder
from kit.core.rows import (
    Row,
    Span,
    as_row,
    as_rows,
    at_row,
    last_text,
    make_windows,
    question_and_answer,
    text_of,
)
from kit.utils.errors import InputError

_COLUMNS = ("text", "data", "input")


class AuditText(NamedTuple):
    """`text` is what is scored: all of a document, or the answer to `prompt`."""

    where: str
    fields: Row
    text: str
    prompt: Prompt | None = None

    @property
    def question(self) -> str:
        if self.prompt is None or isinstance(self.prompt, str):
            return self.prompt or ""
        return "\n".join(str(message["content"]) for message in self.prompt)

    @property
    def whole(self) -> str:
        """All that the model reads of the row, less the template."""
        return self.text if self.prompt is None else f"{self.question}\n{self.text}"


class EncodedText(NamedTuple):
    """A row's token ids, of which those from `first` on are scored.

    Every window begins with `opening`, and has at most `max_length` tokens.
    """

    ids: Sequence[int]
    first: int
    max_length: int
    opening: Sequence[int] = ()

    def windows(self, reserved: int = 0) -> list[Span]:
        return make_windows(self.ids, self.first, self.max_length - reserved, self.opening)


def _read_text(row: Row, where: str) -> AuditText:
    if names := question_and_answer(row):
        prompt, answer = (row[name] for name in names)
        if is_conversation(answer) and len(answer) == 1:
            answer = last_text(answer)
        if not is_conversation(prompt):
            prompt = text_of(prompt, names[0])
        return AuditText(where, row, text_of(answer, names[1]), prompt)
    for column in _COLUMNS:
        if row.get(column) is not None:
            return AuditText(where, row, text_of(row[column], column))
    found = ", ".join(repr(name) for name, value in row.items() if value is not None)
    raise InputError(
        "a row needs 'text', 'data' or 'input'; 'question' and 'answer'; or 'prompt' and"
        f" 'completion'. This one has: {found or 'none'}."
    )


def read_texts(rows: Any, name: str) -> Iterator[AuditText]:
    """The texts of strings or rows, of which there must be at least one."""
    number = -1
    for number, given in enumerate(as_rows(rows, name)):
        row = as_row({"text": given} if isinstance(given, str) else given, number, name)
        where = f"{name}, row {number}"
        with at_row(where, row):
            text = _read_text(row, where)
        yield text
    if number < 0:
        raise InputError(f"{name} has no rows.")


class TextEncoder:
    """Encodes a text with the tokenizer's defaults and no EOS, and a question as training does."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        marked, bare = encoder.tokenizer("a")["input_ids"], encoder.ids("a")
        self.opening: list[int] = (
            marked[: marked.index(bare[0])] if bare and bare[0] in marked else []
        )

    def without_bos(self, ids: Sequence[int]) -> Sequence[int]:
        """`ids` without the BOS that the tokenizer puts first."""
        return ids[len(self.opening) :] if list(ids[: len(self.opening)]) == self.opening else ids

    def _encode(self, text: AuditText) -> EncodedText:
        if text.prompt is None:
            ids = [*self.opening, *self.without_bos(self.encoder.ids(text.text))]
            return EncodedText(ids, 1, self.encoder.max_length, self.opening)
        (span,) = self.encoder.spans(text.prompt, [text.text])
        return EncodedText(span.prompt + span.targets, len(span.prompt), self.encoder.max_length)

    def encode(self, text: AuditText) -> EncodedText:
        """Encode a user's row, or refuse one that cannot be scored as it stands."""
        found = self._encode(text)
        if len(found.ids) < 2:
            raise InputError(
                f"{text.where}: {text.text!r:.60} is one token, and scoring starts at the second."
            )
        if text.prompt is not None and len(found.ids) > found.max_length:
            raise InputError(
                f"{text.where}: it is {len(found.ids)} tokens long, and the limit is"
                f" {found.max_length}. Shorten it, or give it as a text."
            )
        return found

    def encode_copy(self, text: AuditText) -> EncodedText:
        """Encode a changed copy of a row. It is never refused for being longer or shorter."""
        found = self._encode(text)
        return found if len(found.ids) > 1 else found._replace(ids=[self.encoder.start, *found.ids])
