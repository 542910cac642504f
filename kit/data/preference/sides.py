"""A preference row as a prompt and its answers, which are all strings or all messages."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import regex

from kit.core import forms
from kit.core.forms import ChatTurns, TextOrChat, UnusableRow, as_messages, read_text
from kit.io.fields import SourceRow, parse_label
from kit.utils.errors import InputError
from kit.utils.words import UNSPACED

_TURN = re.compile(r"\n\nAssistant:")  # transcripts in the style of Anthropic's HH data
_WORD_END = re.compile(r"(?<=\S)(?=\s)|(?<=[。？！：])")
_PROSE = regex.compile(rf"\p{{L}}\S*\s+\S*\p{{L}}|[{UNSPACED}]{{2}}")
_PROMPT_NAMES = re.compile(
    "query|problem|task|context|history|message|conversation|dialog|prompt|question|instruction"
)


class PreferenceExample(NamedTuple):
    """A pair has the answers (chosen, rejected) and no label. An unpaired row has one answer."""

    where: str
    prompt: TextOrChat
    answers: Sequence[TextOrChat]
    label: bool | None = None


def _split_strings(chosen: str, rejected: str) -> tuple[str, list[str]]:
    # Each side must keep a word, even where one is the start of the other.
    shortest = min(len(chosen.rstrip()), len(rejected.rstrip()))
    shared = os.path.commonprefix([chosen, rejected])[:shortest]  # noqa: RUF071 (characters are meant)
    for boundary in (_TURN, _WORD_END):
        if ends := [match.end() for match in boundary.finditer(shared) if match.end() < shortest]:
            return shared[: ends[-1]], [chosen[ends[-1] :], rejected[ends[-1] :]]
    raise UnusableRow("no prompt")


def _join_prompt(prompt: ChatTurns, shared: ChatTurns) -> ChatTurns:
    """The prompt, given the messages that open every side.

    They either go on from the prompt column or repeat it.
    """
    system = [message for message in prompt if message["role"] == "system"]
    turns = [message for message in prompt if message["role"] != "system"]
    if not shared:
        return prompt
    if shared[0]["role"] == "system":
        return shared
    goes_on = turns and shared[0]["role"] != turns[-1]["role"] and shared[: len(turns)] != turns
    # The sides' copy is the whole conversation, where a prompt column may hold only its first
    # question.
    return (prompt if goes_on else system) + shared


def _split_messages(row: PreferenceExample) -> PreferenceExample:
    """Move the messages that open every side to the prompt."""
    answers: Any = row.answers
    shared = answers[0][:-1]
    if _strip_text(answers[-1][:-1]) != _strip_text(shared):
        raise UnusableRow("the sides differ before their last message")
    prompt = _join_prompt(as_messages(row.prompt, "user"), shared)
    if not any(message["role"] == "user" and message["content"].strip() for message in prompt):
        raise UnusableRow("no prompt")
    if prompt[-1]["role"] != "user":
        raise UnusableRow("the prompt does not end with the user's turn")
    for *_, reply in answers:
        if reply["role"] != "assistant" or not reply["content"].strip():
            raise UnusableRow("an answer is missing or blank")
    return row._replace(prompt=prompt, answers=[answer[-1:] for answer in answers])


def _strip_text(text: TextOrChat) -> object:
    if isinstance(text, str):
        return text.strip()
    return [(message["role"], message["content"].strip()) for message in text]


def _convert_row(row: SourceRow) -> dict[str, Any]:
    fields = row.fields
    # Beside a pair, a prompt column may hold only the first question of the conversation.
    if forms.first_filled(fields, "conversations") and forms.first_filled(fields, "chosen"):
        fields = fields | {"prompt": None, "question": None}
    return forms.convert_columns(fields)


def has_prompt(row: SourceRow) -> bool:
    try:
        return bool(forms.first_filled(_convert_row(row), "prompt", "question"))
    except UnusableRow:
        return True


def check_no_prompt_is_unread(rows: Sequence[SourceRow]) -> None:
    """Refuse a source whose prompts seem to be in a column that is not read.

    A column may be the prompt if its name says so, or if it holds several words and varies. It is
    harmless if the chosen side repeats its text, or if the sides are whole transcripts.
    """
    unread = defaultdict(set)
    for fields in map(_convert_row, rows):
        chosen = fields.get("chosen")
        if isinstance(chosen, str) and not _TURN.search(chosen):
            for name in sorted(fields.keys() - {"chosen", "rejected", *forms.SYSTEMS}):
                words = forms.extract_text(fields[name]).strip()
                if words not in chosen:
                    unread[name].add(words)
    for name, texts in unread.items():
        named = _PROMPT_NAMES.search(name) and not name.endswith("id")
        varies = len(texts) > 1 or len(rows) == 1
        prose = sum(bool(_PROSE.search(text)) for text in texts) > len(texts) / 2
        if named or (varies and prose):
            raise InputError(
                f"No row has a prompt, and the column {name!r} is not read ({rows[0].where} and"
                " below). If it is the prompt, rename it to 'prompt' with columns=. If not, remove"
                " it, and each prompt is cut from the start that the two sides share."
            )


def parse_example(row: SourceRow, implicit: bool) -> PreferenceExample:
    """With `implicit`, the words that two strings share are their prompt."""
    fields, good = _convert_row(row), None
    prompt = read_text(fields, "prompt", "question")
    answers = [read_text(fields, "chosen", "positive"), read_text(fields, "rejected", "negative")]
    if not any(answers) and forms.first_filled(fields, "completion", "answer"):
        answers = [read_text(fields, "completion", "answer")]
        try:
            good = parse_label(fields.get("label"), row.where)
        except InputError:
            raise UnusableRow("the label is neither true nor false") from None
    if not all(answers):
        raise UnusableRow("an answer is missing or blank")
    if good is None and _strip_text(answers[0]) == _strip_text(answers[1]):
        raise UnusableRow("equal sides")

    if implicit and good is None and isinstance(answers[0], str) and isinstance(answers[1], str):
        prompt, sides = _split_strings(answers[0], answers[1])
        answers = list(sides)
    found = PreferenceExample(row.where, forms.with_system(prompt, fields), answers, good)
    if not all(isinstance(text, str) for text in (found.prompt, *answers)):
        return _split_messages(to_chat(found))
    if not prompt:
        raise UnusableRow("no prompt")
    return found


def to_chat(row: PreferenceExample) -> PreferenceExample:
    # The space that joined a string to its prompt has no place in a message.
    answers = [answer.lstrip(" ") if isinstance(answer, str) else answer for answer in row.answers]
    return row._replace(
        prompt=as_messages(row.prompt, "user"),
        answers=[as_messages(a, "assistant") for a in answers],
    )


def strip_prompt(row: PreferenceExample) -> PreferenceExample | None:
    """The pair less its prompt, if each side is that string, a word boundary and more."""
    if not isinstance(row.prompt, str) or row.label is not None:
        return None
    rests = []
    for answer in map(str, row.answers):
        rest = answer.removeprefix(row.prompt)
        if rest == answer or not rest.strip() or (row.prompt[-1] + rest[0]).isalnum():
            return None
        rests.append(rest)
    return row._replace(answers=rests)
