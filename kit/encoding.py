"""The one place that turns rows into token ids."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from kit.errors import InputError, at
from kit.rows import ANSWER, Example, Row, Span, listed, question_and_answer, text_of, windows
from kit.template import Template, resolve

Prompt = str | Sequence[Mapping[str, str]]

# Some chat templates print today's date, which would change every score overnight.
_PINNED = {"date_string": "10 Apr 2025"}
_DATE = {"F": "2025-04-10", "Y": "2025", "y": "25", "m": "04", "-m": "4", "B": "April", "b": "Apr", "A": "Thursday"}
_DATE |= {"a": "Thu", "T": "00:00:00"} | dict.fromkeys(["d", "-d", "e"], "10") | dict.fromkeys("HMS", "00")
# A template's variables must be plain data, so its clock function is replaced by a macro of the same name.
_FILTERS = "".join(f" | replace('%{code}', '{text}')" for code, text in _DATE.items())
_CLOCK = "{% macro strftime_now(format) %}{{ format" + _FILTERS + " }}{% endmacro %}\n"
_STAND_IN = "Zq7"
_SHORT_TEXT, _KEPT_TEXTS = 1000, 1 << 14


class Encoder:
    """Encodes rows so that exactly the answer and one terminator are scored.

    A prompt's ids never depend on its answer, so scoring and generation start from the same prefix.
    """

    def __init__(self, tokenizer: Any, template: str | Template, max_length: int) -> None:
        if tokenizer.eos_token_id is None:
            raise InputError("The tokenizer has no EOS token to end an answer with. Set tokenizer.eos_token.")
        self.tokenizer, self.max_length = tokenizer, max_length
        self.template = resolve(template, bool(getattr(tokenizer, "chat_template", None)))
        self.bos: int | None = tokenizer.bos_token_id
        self.start: int = tokenizer.eos_token_id if self.bos is None else self.bos
        self.terminator: int = tokenizer.eos_token_id
        self._answer_format = self.template.answer or "{answer}"
        self._adds_bos = self.template.prompt is not None and tokenizer("a")["input_ids"][:1] == [self.bos]
        # BPE glues a space to the word after it, so there a prompt's last space belongs to the answer.
        self._glues_spaces = self._beyond(self.ids("a "), "a the") is None
        if self.template.prompt is None:
            self._read_chat_ending()
        self.stop_ids = {self.terminator, tokenizer.eos_token_id}

    def _read_chat_ending(self) -> None:
        """Learn what the chat template puts around an answer, such as a space before and <|im_end|> after."""
        question = [{"role": "user", "content": "a"}]
        opening = self._chat(question, add_generation_prompt=True)
        before, _, after = self._chat([*question, {"role": "assistant", "content": _STAND_IN}]).partition(_STAND_IN)
        if self.template.answer is None and before.startswith(opening) and before[len(opening) :].isspace():
            self._answer_format = before[len(opening) :] + "{answer}"
        added = self.tokenizer.added_tokens_decoder
        enders = (token for token in self.ids(after) if token in added and str(added[token]).strip())
        self.terminator = next(enders, self.terminator)

    def _chat(self, messages: Sequence[Mapping[str, str]], **options: Any) -> str:
        if self.template.system is not None and messages[0]["role"] != "system":
            messages = [{"role": "system", "content": self.template.system}, *messages]
        variables = _PINNED | dict(self.template.chat_kwargs or {}) | options
        if "strftime_now" in (source := self.tokenizer.get_chat_template(variables.get("chat_template"))):
            variables["chat_template"] = _CLOCK + source
        try:
            return self.tokenizer.apply_chat_template(list(messages), tokenize=False, **variables)
        except TemplateError as error:
            raise InputError(f"The tokenizer's chat template refuses these messages: {error}") from None

    @cached_property
    def _recent(self) -> dict[str, tuple[int, ...]]:
        return {}

    def ids(self, text: str) -> list[int]:
        """The ids of `text`, with no special token added."""
        if text in self._recent:
            return list(self._recent[text])
        ids = self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        # Runs, evaluations and sweeps encode the same questions many times, and copies of a model share an encoder.
        if len(text) <= _SHORT_TEXT:
            if len(self._recent) >= _KEPT_TEXTS:
                self._recent.clear()
            self._recent[text] = tuple(ids)
        return ids

    def _beyond(self, prefix: list[int], text: str) -> list[int] | None:
        """The ids of `text` that follow `prefix`, or None if a token straddles the two."""
        ids = self.ids(text)
        return ids[len(prefix) :] if ids[: len(prefix)] == prefix else None

    def prompt_text(self, prompt: Prompt) -> str:
        """A question, or a conversation so far, as the model reads it."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if self.template.prompt is None:
            return self._chat(messages, add_generation_prompt=True)
        system, text = self.template.system or "", ""
        for message in messages:
            if message["role"] == "system":
                system = message["content"] + "\n"
            elif message["role"] == "assistant":
                text += self._answer_format.format(answer=message["content"]) + "\n"
            else:
                lead = "" if "{system}" in self.template.prompt else system
                text += lead + self.template.prompt.format(prompt=message["content"], system=system)
                system = ""
        return text

    def _opening(self, text: str) -> str:
        return text.rstrip(" ") if self._glues_spaces else text

    def _with_bos(self, ids: list[int]) -> list[int]:
        while ids[:2] == [self.bos, self.bos]:
            ids = ids[1:]
        return [self.start, *ids] if not ids or (self._adds_bos and ids[0] != self.bos) else ids

    def prompt_ids(self, prompt: Prompt) -> list[int]:
        return self._with_bos(self.ids(self._opening(self.prompt_text(prompt))))

    def spans(self, prompt: Prompt, answers: Iterable[str]) -> list[Span]:
        """One span for each answer to the same prompt."""
        text = self.prompt_text(prompt)
        opening = self._opening(text)
        prefix, spans = self.ids(opening), []
        for answer in answers:
            rest = text[len(opening) :] + self._answer_format.format(answer=answer)
            # In context where possible: alone, SentencePiece would put a space before the answer.
            scored = self._beyond(prefix, opening + rest) or self._beyond(self.ids("\n"), "\n" + rest) or self.ids(rest)
            spans.append(Span.after(self._with_bos(prefix), self._terminated(scored, self.terminator)))
        return spans

    def _terminated(self, ids: list[int], terminator: int) -> list[int]:
        while ids and ids[-1] in self.stop_ids:
            ids = ids[:-1]
        return [*ids, terminator]

    def windows(self, text: str) -> list[Span]:
        """Spans that score each token of `text`, and an EOS, once. A window's first input ends the one before."""
        ids = self.ids(text)
        ids = [self.start, *self._terminated(ids[ids[:1] == [self.start] :], self.tokenizer.eos_token_id)]
        return windows(ids, 1, self.max_length)

    def answer_text(self, ids: Sequence[int]) -> str:
        """Generated ids as the answer that they spell, without the template's own words."""
        text = self.tokenizer.decode(list(ids), skip_special_tokens=True, clean_up_tokenization_spaces=False).strip()
        before, _, after = self._answer_format.format(answer=_STAND_IN).partition(_STAND_IN)
        return text.removeprefix(before.strip()).removesuffix(after.strip()).strip()

    def pieces(self, span: Span) -> tuple[str, list[str]]:
        """The span's prompt as text, and what each scored token adds to it.

        A token that ends inside a character adds nothing, and the token that completes it adds the whole of it.
        """

        def decode(ids: Sequence[int]) -> str:
            return self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)

        # Each token is decoded behind the one before, since SentencePiece drops a space that comes first.
        pieces, before, waiting = [], list(span.prompt[-1:]), []
        for token in span.targets:
            waiting.append(token)
            text, known = decode(before + waiting), decode(before)
            if text.endswith("\ufffd") and len(waiting) < 4:
                pieces.append("")
            else:
                pieces.append(text[len(known) :] if text.startswith(known) else decode(waiting))
                before, waiting = waiting, []
        if waiting:
            pieces[-1] = decode(waiting)
        return decode(span.prompt), pieces

    @cached_property
    def _id_limit(self) -> int:
        return max(self.tokenizer.get_vocab().values()) + 1

    def sides(self, row: Row) -> list[dict[str, Span]]:
        """The row's spans by name, whatever their length: one mapping, or one for each window of a text."""
        if row.get("prompt_ids") is not None:
            return [_ready_made(row, self._id_limit)]
        if row.get("chosen") is not None and row.get("rejected") is not None:
            prompt = _prompt(row, "prompt" if row.get("prompt") is not None else "question")
            chosen, rejected = self.spans(prompt, [_answer(row, "chosen"), _answer(row, "rejected")])
            return [{"chosen": chosen, "rejected": rejected}]
        if names := question_and_answer(row):
            return [{ANSWER: self.spans(_prompt(row, names[0]), [_answer(row, names[1])])[0]}]
        if row.get("text") is not None:
            return [{ANSWER: span} for span in self.windows(text_of(row["text"], "text"))]
        found = ", ".join(repr(name) for name, value in row.items() if value is not None) or "none"
        raise InputError(
            "a row needs the columns 'question' and 'answer', 'prompt' and 'completion', 'text', "
            f"or 'prompt', 'chosen' and 'rejected'. This one has: {found}."
        )

    def _check_length(self, sides: Mapping[str, Span]) -> None:
        if (longest := max(len(span.inputs) for span in sides.values()) + 1) > self.max_length:
            raise InputError(f"it is {longest} tokens long, and the limit is {self.max_length}. Shorten it.")

    def encode_row(self, row: Row, number: int, where: str) -> list[Example]:
        with at(f"{where}, row {number}"):
            examples = [Example(number, row, sides) for sides in self.sides(row)]
            for example in examples:
                self._check_length(example.spans)
        return examples

    def encode(self, rows: Iterable[Row], where: str = "The data") -> list[Example]:
        """Encode every row, or raise an error that names the first bad one. Rows count from 0."""
        numbered = enumerate(listed(rows, where))
        examples = [example for number, row in numbered for example in self.encode_row(row, number, where)]
        for example in examples:
            check_alike(example, examples[0], where)
        return examples


def check_alike(example: Example, first: Example, where: str) -> None:
    if example.spans.keys() != first.spans.keys():
        raise InputError(f"{where}, row {example.row}: pairs and single answers cannot be mixed.")


def is_conversation(value: Any) -> bool:
    if not isinstance(value, list | tuple) or not value:
        return False
    return all(isinstance(message, Mapping) and {"role", "content"} <= message.keys() for message in value)


def _prompt(row: Row, column: str) -> Prompt:
    return row[column] if is_conversation(row.get(column)) else text_of(row.get(column), column)


def _answer(row: Row, column: str) -> str:
    value = row[column]
    if is_conversation(value):
        if len(value) > 1:
            raise InputError(f"{column!r} holds {len(value)} messages, but only one reply can be scored.")
        value = value[0]["content"]
    return text_of(value, column)


def _token_ids(values: Any, limit: int) -> list[int]:
    try:
        ids = [] if values is None else [operator.index(value) for value in values]
    except TypeError:
        raise InputError(f"token ids must be a list of whole numbers, not {values!r:.60}.") from None
    if wrong := [token for token in ids if not 0 <= token < limit]:
        raise InputError(f"this tokenizer has no token {wrong[0]}; its ids run from 0 to {limit - 1}.")
    return ids


def _ready_made(row: Row, limit: int) -> dict[str, Span]:
    """Rows of token ids are scored as they are, with no template and no terminator."""
    scored: dict[str, Any]
    if row.get("rejected_token_id") is not None:
        scored = {ANSWER: [row["rejected_token_id"]]}
        _token_ids(row.get("chosen_ids"), limit)
    elif row.get("rejected_ids") is not None:
        scored = {"chosen": row.get("chosen_ids"), "rejected": row["rejected_ids"]}
    else:
        scored = {ANSWER: row.get("completion_ids")}
    prompt = _token_ids(row["prompt_ids"], limit)
    scored = {side: _token_ids(ids, limit) for side, ids in scored.items()}
    if not prompt or not all(scored.values()):
        raise InputError(
            "'prompt_ids' must not be empty, and goes with 'completion_ids', 'rejected_token_id', "
            "or 'chosen_ids' and 'rejected_ids'."
        )
    return {side: Span.after(prompt, ids) for side, ids in scored.items()}
