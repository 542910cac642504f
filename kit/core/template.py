"""How a prompt and its answer are written out for a model."""

import string
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kit.utils.errors import InputError, unknown_name


@dataclass(frozen=True)
class Template:
    """Format strings for the two halves of a row, for the `template=` of `kit.load`.

    They are joined as written, and an EOS follows. Double a brace that is meant as text. Each
    argument is kept as the attribute of its name.

    prompt: Holds `{prompt}`, and `{system}` if the system text should not simply come first. Left
        out, the tokenizer's chat template is used, or else "Question: {prompt}\\nAnswer:".
    answer: Holds `{answer}`. All of it is scored.
    system: The system prompt, for rows that have none of their own.
    chat_kwargs: Variables for the chat template, such as `date_string`, so not with `prompt`. A
        template that prints today's date is given 10 April 2025, which keeps scores repeatable.

    >>> kit.Template(prompt="[INST] {prompt} [/INST]", answer=" {answer}").answer
    ' {answer}'
    """

    prompt: str | None = None
    answer: str | None = None
    system: str | None = None
    chat_kwargs: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        _check_fields(self.prompt, "prompt", also=("system",))
        _check_fields(self.answer, "answer")
        if self.prompt is not None and self.chat_kwargs:
            raise InputError(
                "Template: chat_kwargs go to the chat template, which prompt= replaces. Give only"
                " one."
            )


def _check_fields(text: str | None, needed: str, also: tuple[str, ...] = ()) -> None:
    if text is None:
        return
    try:
        found = {name for _, name, _, _ in string.Formatter().parse(text) if name is not None}
    except ValueError as error:
        raise InputError(
            f"Template {needed}={text!r}: {error}. Double a brace that is meant as text."
        ) from None
    if needed not in found or found - {needed, *also}:
        raise InputError(f"Template {needed}={text!r} must hold {{{needed}}} and no other field.")


PLAIN = Template(prompt="Question: {prompt}\nAnswer:", answer=" {answer}")


def resolve_template(template: "str | Template", has_chat_template: bool) -> Template:
    """A template whose `prompt` is None only where the chat template stands in for it."""
    if not isinstance(template, Template):
        if template not in ("auto", "plain"):
            raise unknown_name("template", template, ["auto", "plain", "a kit.Template"])
        template = PLAIN if template == "plain" else Template()
    if template.prompt is not None or has_chat_template:
        return template
    if template.chat_kwargs:
        raise InputError(
            "Template: chat_kwargs were given, but this tokenizer has no chat template."
        )
    prompt = f"{{system}}\n{PLAIN.prompt}" if template.system else PLAIN.prompt
    return Template(prompt, template.answer or PLAIN.answer, template.system)
