"""The one place that turns rows into token ids."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from kit.core.chat import PLACEHOLDER, ChatFormat, has_thought, open_thought, strip_thought
from kit.core.columns import Prompt, read_answer, read_completion, read_prompt, spans_from_ids
from kit.core.forms import question_and_answer, standardize_row
from kit.core.rows import (
    ANSWER,
    Example,
    Row,
    Span,
    as_row_list,
    at_row,
    locate_row,
    make_windows,
    text_of,
)
from kit.core.template import Template, resolve_template
from kit.utils.errors import InputError, unknown_name

_FEWEST_TOKENS = 2
_PAIR = ("chosen", "rejected")


class BaseEncoder(ABC):
    """Turns rows into examples. A subclass gives the spans of one row."""

    @abstractmethod
    def sides(self, row: Row) -> list[dict[str, Any]]:
        """For each window of the row, a span for each side."""

    @abstractmethod
    def _check_length(self, sides: Mapping[str, Span]) -> None:
        """Refuse a window that the model cannot read whole."""

    def encode_row(self, row: Row, number: int, where: str) -> list[Example]:
        with at_row(f"{where}, row {number}", row):
            examples = [Example(number, row, sides) for sides in self.sides(row)]
            for example in examples:
                self._check_length(example.spans)
        return examples

    def encode(self, rows: Iterable[Row], where: str = "The data") -> list[Example]:
        """Encode every row, or raise an error that names the first bad one. Rows count from 0."""
        examples = []
        for number, row in enumerate(as_row_list(rows, where)):
            examples += self.encode_row(row, number, where)
        for example in examples:
            check_alike(example, examples[0], where)
        return examples


class Encoder(BaseEncoder):
    """Encodes rows so that exactly the answer and one EOS are scored.

    A prompt's ids do not depend on its answer, so scoring and generation start from the same
    prefix. Only an answer that brings its own thought replaces the template's empty one.

    generation: the model's generation config, for the opening and end tokens that the tokenizer
        does not name.
    """

    def __init__(
        self, tokenizer: Any, template: str | Template, max_length: int, generation: Any = None
    ) -> None:
        check_vocabulary(tokenizer)
        if tokenizer.eos_token_id is None:
            raise InputError(
                "The tokenizer has no EOS token to end an answer with. Set tokenizer.eos_token."
            )
        self.tokenizer, self.max_length = tokenizer, max_length
        self.template = resolve_template(template, bool(getattr(tokenizer, "chat_template", None)))
        self._chat = ChatFormat(tokenizer, self.template) if self.template.prompt is None else None
        gap = self._chat.gap if self._chat else ""
        self._answer_format = self.template.answer or gap + "{answer}"
        # BPE glues a space to the next word, so there a prompt's last space belongs to the answer.
        self._glues_spaces = self._ids_after(self.ids("a "), "a the") is None

        self.bos: int | None = tokenizer.bos_token_id
        self.start = self._find_start(getattr(generation, "bos_token_id", None))
        # What the tokenizer itself puts before every text.
        self.added_bos = [self.start] if tokenizer("a")["input_ids"][:1] == [self.bos] else []
        ends = end_tokens(generation)
        self.eos_id = self._find_eos(ends)
        self.stop_ids = {self.eos_id, tokenizer.eos_token_id, *ends}

    def _find_start(self, configured: int | None) -> int:
        """The token before a text.

        Qwen's tokenizer has no BOS, and its EOS is that of a chat turn.
        """
        if self.bos is not None:
            return self.bos
        if configured is not None and configured in self.tokenizer.added_tokens_decoder:
            return configured
        return self.tokenizer.eos_token_id

    def _find_eos(self, ends: Sequence[int]) -> int:
        """The token that closes the template's turn, else an end token that opens the next one."""
        found = []
        if self._chat:
            added = self.tokenizer.added_tokens_decoder
            marks = {token for token in added if str(added[token]).strip()}
            found = [token for token in self.ids(self._chat.ending) if token in marks]
            if not found and ends:
                marks.intersection_update(ends)
                next_turn = self.ids(self._chat.render_next_turn())
                found = [token for token in next_turn if token in marks]
        return found[0] if found else self.tokenizer.eos_token_id

    def ids(self, text: str) -> list[int]:
        """The ids of `text`, with no special token added."""
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def _ids_after(self, prefix: list[int], text: str) -> list[int] | None:
        """The ids of `text` that follow `prefix`, or None if a token straddles the two."""
        ids = self.ids(text)
        return ids[len(prefix) :] if ids[: len(prefix)] == prefix else None

    def _format_answer(self, answer: str) -> str:
        return self._answer_format.format(answer=answer)

    def prompt_text(self, prompt: Prompt, answers: Iterable[str] = ("",)) -> str:
        """A question, or a conversation so far, as the model reads it before `answers`."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if self._chat:
            if any(has_thought(self._format_answer(answer)) for answer in answers):
                return self._chat.render_prompt(messages)
            return self._chat.render_until_answer(messages)
        layout = str(self.template.prompt)
        system = self.template.system or ""
        text = ""
        for message in messages:
            if message["role"] == "system":
                system = message["content"] + "\n"
            elif message["role"] == "assistant":
                text += self._format_answer(message["content"]) + "\n"
            else:
                lead = "" if "{system}" in layout else system
                text += lead + layout.format(prompt=message["content"], system=system)
                system = ""
        return text

    def _strip_glued_space(self, text: str) -> str:
        return text.rstrip(" ") if self._glues_spaces else text

    def _with_bos(self, ids: list[int]) -> list[int]:
        while ids[:2] == [self.bos, self.bos]:
            ids = ids[1:]
        if not ids:
            return [self.start]
        # A chat template writes its own BOS, if it wants one.
        return [*self.added_bos, *ids] if self._chat is None and ids[0] != self.bos else ids

    def prompt_ids(self, prompt: Prompt) -> list[int]:
        return self._with_bos(self.ids(self._strip_glued_space(self.prompt_text(prompt))))

    def spans(self, prompt: Prompt, answers: Iterable[str]) -> list[Span]:
        """One span for each answer to the same prompt."""
        answers = list(answers)
        text = self.prompt_text(prompt, answers)
        opening = self._strip_glued_space(text)
        thought = _trailing_thought_mark(text)
        prefix = self.ids(opening)
        spans = []
        for answer in answers:
            written = self._format_answer(answer)
            if thought and written.lstrip().startswith(thought):  # the prompt has opened it already
                written = written.lstrip().removeprefix(thought).lstrip()
            rest = text[len(opening) :] + written
            # In context where possible: alone, SentencePiece would put a space before the answer.
            scored = (
                self._ids_after(prefix, opening + rest)
                or self._ids_after(self.ids("\n"), "\n" + rest)
                or self.ids(rest)
            )
            spans.append(Span.after(self._with_bos(prefix), self._with_eos(scored, self.eos_id)))
        return spans

    def _with_eos(self, ids: list[int], eos_id: int) -> list[int]:
        while ids and ids[-1] in (self.eos_id, self.tokenizer.eos_token_id):
            ids = ids[:-1]
        return [*ids, eos_id]

    def without_template(self) -> "Encoder":
        return _plain_encoder(self.tokenizer, self.max_length)

    def windows(self, text: str) -> list[Span]:
        """Spans that score each token of `text`, and an EOS, once.

        Each has the BOS, if the tokenizer adds one.
        """
        ids = self.ids(text)
        if ids[:1] == [self.start]:
            ids = ids[1:]
        ids = self._with_eos(ids, self.tokenizer.eos_token_id)
        return make_windows([self.start, *ids], 1, self.max_length, self.added_bos)

    def decode(self, ids: Sequence[int], special: bool = True) -> str:
        return self.tokenizer.decode(
            list(ids), skip_special_tokens=not special, clean_up_tokenization_spaces=False
        )

    @cached_property
    def _thought_opened(self) -> str:
        """The mark with which every prompt leaves a thought open, or ""."""
        return _trailing_thought_mark(self.prompt_text("a"))

    def answer_text(self, ids: Sequence[int]) -> str:
        """The answer that generated ids spell, without any thinking or the template's words."""
        if len(ids) and ids[-1] in self.stop_ids:
            ids = ids[:-1]
        written = self._thought_opened + self.decode(ids)
        if has_thought(written):
            ids = self.ids(strip_thought(written))
        text = self.decode(ids, special=False).strip()
        before, _, after = self._format_answer(PLACEHOLDER).partition(PLACEHOLDER)
        before = strip_thought(before).strip()
        return text.removeprefix(before).removesuffix(after.strip()).strip()

    def cut_off(self, ids: Sequence[int]) -> bool:
        """Whether generated ids end inside the model's thinking, or before any answer to it."""
        written = self._thought_opened + self.decode(ids)
        return bool(open_thought(written)) or (has_thought(written) and not self.answer_text(ids))

    def pieces(self, span: Span) -> tuple[str, list[str]]:
        """The span's prompt as text, and what each scored token adds to it.

        A token that ends inside a character adds nothing, and the token that completes it adds the
        whole of it.
        """
        # Each token is decoded behind the one before, since SentencePiece drops a space that comes
        # first.
        pieces, before, waiting = [], list(span.prompt[-1:]), []
        for token in span.targets:
            waiting.append(token)
            text, known = self.decode(before + waiting), self.decode(before)
            if text.endswith("\ufffd") and len(waiting) < 4:
                pieces.append("")
            else:
                follows = text.startswith(known)
                pieces.append(text.removeprefix(known) if follows else self.decode(waiting))
                before, waiting = waiting, []
        if waiting:
            pieces[-1] = self.decode(waiting)
        return self.decode(span.prompt), pieces

    @cached_property
    def _id_limit(self) -> int:
        return max(self.tokenizer.get_vocab().values()) + 1

    def sides(self, row: Row) -> list[dict[str, Span]]:
        """The row's spans by name, whatever their length; a text has one mapping per window."""
        row = standardize_row(row)
        if row.get("prompt_ids") is not None:
            return [spans_from_ids(row, self._id_limit)]
        if row.get("chosen") is not None and row.get("rejected") is not None:
            prompt = read_prompt(row, "prompt" if row.get("prompt") is not None else "question")
            answers = [read_answer(row, side) for side in _PAIR]
            return [dict(zip(_PAIR, self.spans(prompt, answers), strict=True))]
        if names := question_and_answer(row):
            return [
                {ANSWER: self.spans(read_prompt(row, names[0]), [read_answer(row, names[1])])[0]}
            ]
        if row.get("text") is not None:
            return [{ANSWER: span} for span in self.windows(text_of(row["text"], "text"))]
        if row.get("gt") is not None:
            prompt, rest = read_completion(row)
            (span,) = self.without_template().spans(prompt, [rest])
            return [{ANSWER: Span(span.inputs[:-1], span.targets[:-1])}]  # the text may go on
        found = ", ".join(repr(name) for name, value in row.items() if value is not None) or "none"
        raise InputError(
            "a row needs the columns 'question' and 'answer'; 'prompt' and 'completion';"
            " 'instruction' and 'output'; 'messages'; 'text'; or 'prompt', 'chosen' and 'rejected'."
            f" This one has: {found}."
        )

    def _check_length(self, sides: Mapping[str, Span]) -> None:
        longest = max(len(span.inputs) for span in sides.values()) + 1
        if longest > self.max_length:
            raise InputError(
                f"it is {longest} tokens long, and the limit is {self.max_length}. Shorten it."
            )

    def reprompted(self, example: Example, side: str, column: str) -> Span:
        """The same answer tokens, after the prompt in another column of the row."""
        with at_row(f"Row {example.row}", example.columns):
            if example.columns.get(column) is None:
                raise unknown_name("prompt column", column, example.columns)
            prompt = self.prompt_ids(read_prompt(example.columns, column))
            span = Span.after(prompt, example.spans[side].targets)
            self._check_length({side: span})
        return span


@lru_cache(4)
def _plain_encoder(tokenizer: Any, max_length: int) -> Encoder:
    return Encoder(tokenizer, Template("{prompt}", "{answer}"), max_length)


def check_vocabulary(tokenizer: Any) -> None:
    """Refuse a tokenizer of only special tokens, which a folder with no tokenizer files gives."""
    ids = tokenizer("a")["input_ids"]
    spelled = tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    words = len(tokenizer) - len(tokenizer.added_tokens_decoder)
    if not spelled.strip() and words < _FEWEST_TOKENS:
        raise InputError(
            "The tokenizer has no vocabulary, as when a checkpoint comes without tokenizer files."
            " Name the model that it was trained from: kit.load(..., tokenizer=NAME), or"
            " --tokenizer NAME."
        )


def end_tokens(generation: Any) -> list[int]:
    """The ids at which a generation config stops."""
    ends = getattr(generation, "eos_token_id", None)
    return [ends] if isinstance(ends, int) else list(ends or ())


def _trailing_thought_mark(prompt: str) -> str:
    """The mark of a thought that the prompt ends by opening, or ""."""
    mark = open_thought(prompt)
    return mark if prompt.rstrip().endswith(mark) else ""


def check_alike(example: Example, first: Example, where: str) -> None:
    if example.spans.keys() != first.spans.keys():
        raise InputError(
            f"{where}, row {example.row}: pairs and single answers cannot be mixed."
            + locate_row(example.columns)
        )
