"""What an audit scores of a string or a row, and the windows in which a model reads it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kit.core.encoding import Encoder, Prompt, is_conversation
from kit.core.forms import standardize_row
from kit.core.rows import Row, Span, as_rows, at_row, make_windows, question_and_answer, text_of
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


class Ids(NamedTuple):
    """A row's token ids, of which those from `first` on are scored.

    Every window begins with `opening`.
    """

    ids: Sequence[int]
    first: int
    opening: Sequence[int] = ()

    def windows(self, size: int) -> list[Span]:
        return make_windows(self.ids, self.first, size, self.opening)


def _text(row: Any, where: str) -> AuditText:
    row = {"text": row} if isinstance(row, str) else row
    if not isinstance(row, Mapping):
        raise InputError(f"{where}: expected a string or a row, not {row!r:.60}.")
    with at_row(where, row):
        row = standardize_row(row)
        names = question_and_answer(row)
        if names:
            prompt, answer = (row[name] for name in names)
            if is_conversation(answer) and len(answer) == 1:
                answer = answer[0]["content"]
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


def stream(rows: Any, name: str) -> Iterator[AuditText]:
    """The texts of strings or rows, or an error that names the first bad one.

    There must be at least one.
    """
    number = -1
    for number, row in enumerate(as_rows(rows, name)):
        yield _text(row, f"{name}, row {number}")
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

    def _encoded(self, prompt: Prompt | None, text: str) -> Ids:
        if prompt is None:
            return Ids([*self.opening, *self.without_bos(self.encoder.ids(text))], 1, self.opening)
        (span,) = self.encoder.spans(prompt, [text])
        return Ids([*span.prompt, *span.targets], len(span.prompt))

    def ids(self, text: AuditText) -> Ids:
        """A row that the user gave, which is refused if it cannot be scored as it stands."""
        found = self._encoded(text.prompt, text.text)
        if len(found.ids) < 2:
            raise InputError(
                f"{text.where}: {text.text!r:.60} is one token, and scoring starts at the second."
            )
        if text.prompt is not None and len(found.ids) > self.encoder.max_length:
            raise InputError(
                f"{text.where}: it is {len(found.ids)} tokens long, and the limit is"
                f" {self.encoder.max_length}. Shorten it, or give it as a text."
            )
        return found

    def variant(self, text: AuditText, changed: str) -> Ids:
        """The row with `changed` for its text.

        That may be a few tokens longer or shorter, which stops nothing.
        """
        found = self._encoded(text.prompt, changed)
        return found if len(found.ids) > 1 else found._replace(ids=[self.encoder.start, *found.ids])
