"""Render a tokenizer's chat template, and find the thinking that comes before an answer."""

from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import TemplateError

from kit.core.template import Template
from kit.utils.errors import InputError

Messages = Sequence[Mapping[str, Any]]

PLACEHOLDER = "Zq7"  # marks where a template puts a message's text
_QUESTION = [{"role": "user", "content": "a"}]

# Some chat templates print today's date, which would change every score overnight.
_PINNED = {"date_string": "10 Apr 2025"}
_DATE = {
    "F": "2025-04-10",
    "Y": "2025",
    "y": "25",
    "m": "04",
    "-m": "4",
    "B": "April",
    "b": "Apr",
    "A": "Thursday",
    "a": "Thu",
    "d": "10",
    "-d": "10",
    "e": "10",
    "T": "00:00:00",
    "H": "00",
    "M": "00",
    "S": "00",
}
# A template's variables must be plain data, so its clock function is replaced by a macro of the
# same name.
_FILTERS = "".join(f" | replace('%{code}', '{text}')" for code, text in _DATE.items())
_CLOCK = "{% macro strftime_now(format) %}{{ format" + _FILTERS + " }}{% endmacro %}\n"

# What opens a thought, and what comes last before the answer.
_THOUGHTS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",  # Mistral
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis": "<|channel|>final<|message|>",  # gpt-oss
    "to=self<|message|>": "to=user<|message|>",  # Muse
    "<|content_thinking|>": "<|content_text|>",  # Inkling
}


def has_thought(text: str) -> bool:
    return any(opener in text or closer in text for opener, closer in _THOUGHTS.items())


def open_thought(text: str) -> str:
    """The mark of a thought that `text` opens and does not close, or ""."""
    for opener, closer in _THOUGHTS.items():
        if opener in text.rpartition(closer)[2]:
            return opener
    return ""


def strip_thought(text: str) -> str:
    """What follows the last whole thought, up to any that is left open.

    >>> [strip_thought(text) for text in ("<think>Hm.</think>Odo", "Hm.</think>Odo", "<think>Hm")]
    ['Odo', 'Odo', '']
    """
    for opener, closer in _THOUGHTS.items():
        text = text.rpartition(closer)[2].partition(opener)[0]
    return text


class ChatFormat:
    """What the chat template writes around an answer.

    gap: the spaces between its generation prompt and the answer, which tokenizers join to the first
        word.
    ending: what follows the last answer, such as <|im_end|>.
    """

    def __init__(self, tokenizer: Any, template: Template) -> None:
        self._tokenizer, self._template = tokenizer, template
        # Some templates of models that see images take only lists of typed parts, and drop or
        # refuse plain text.
        self._typed = not self._shows_text(typed=False) and self._shows_text(typed=True)

        before, self.ending = self._split_at_answer(_QUESTION)
        extra = before.removeprefix(self.render_prompt(_QUESTION))
        self.gap = "" if extra.strip(" ") else extra

    def _shows_text(self, typed: bool) -> bool:
        self._typed = typed
        try:
            return PLACEHOLDER in self.render_prompt([{"role": "user", "content": PLACEHOLDER}])
        except InputError:
            return False

    def _render(self, messages: Messages, **options: Any) -> str:
        if self._template.system is not None and messages[0]["role"] != "system":
            messages = [{"role": "system", "content": self._template.system}, *messages]
        if self._typed:
            messages = [_to_typed_parts(message) for message in messages]
        variables = _PINNED | dict(self._template.chat_kwargs or {}) | options
        source = self._tokenizer.get_chat_template(variables.get("chat_template"))
        if "strftime_now" in source:
            variables["chat_template"] = _CLOCK + source
        try:
            return self._tokenizer.apply_chat_template(list(messages), tokenize=False, **variables)
        except TemplateError as error:
            raise InputError(
                f"The tokenizer's chat template refuses these messages: {error}"
            ) from None

    def _split_at_answer(self, messages: Messages, later: Messages = ()) -> tuple[str, str]:
        text = self._render([*messages, {"role": "assistant", "content": PLACEHOLDER}, *later])
        before, found, after = text.rpartition(PLACEHOLDER)
        # A template may be for prompts alone.
        return (before, after) if found else (self.render_prompt(messages), "")

    def render_prompt(self, messages: Messages) -> str:
        """The conversation and the generation prompt, after which a reasoning model thinks."""
        return self._render(messages, add_generation_prompt=True)

    def render_until_answer(self, messages: Messages) -> str:
        """The conversation up to the assistant's answer, with any empty thought or channel name."""
        return self._split_at_answer(messages)[0].removesuffix(self.gap)

    def render_next_turn(self) -> str:
        """What follows an answer when the user speaks again."""
        return self._split_at_answer(_QUESTION, later=_QUESTION)[1]


def _to_typed_parts(message: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(message["content"], str):
        return message
    return {**message, "content": [{"type": "text", "text": message["content"]}]}
