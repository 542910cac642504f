"""Converts Alpaca, ShareGPT, OpenAI and other row formats to the kit's own.

The kit's forms are `question` and `answer`, `prompt` and `completion`, a prompt with `chosen` and
`rejected`, `text`, and token ids. A prompt or an answer is a string, or messages of `role` and
`content`.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from kit.core.cells import parse_list
from kit.utils.errors import InputError

Row = Mapping[str, Any]
ChatTurns = list[dict[str, str]]
TextOrChat = str | ChatTurns

ACCEPTED = "accepted_answers"
_ALIASES = {"human": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant"}
_ROLES = _ALIASES | {role: role for role in ("system", "user", "assistant")}
_SIDES = {"chosen": "positive", "rejected": "negative"}
_ANSWERS = ("completion", "answer", "output", "response", "answers")
_CONVERSATIONS = ("conversations", "messages", "conversation")
SYSTEMS = ("system", "system_prompt")
_JSON_MESSAGES = re.compile(r'\s*\[\s*\{\s*("(content|value)".*)?"(role|from)"\s*:', re.DOTALL)
SIDE_COLUMNS = {*_SIDES, *_SIDES.values()}
RANKING = re.compile("label|score|rank|rating|reward|prefer|winner|better|best|choice")
WINNER = re.compile(
    "(overall_|human_)?(labels?|winner|preference|preferred|choice|better|best|safer)"
    "(_response|_output|_answer|_model)?(_id|_idx|_index)?"
)
_NUMBER = r"[_ ]?(\d|(?<=[_ ])[ab])"
NUMBERED_ANSWER = re.compile(f"(?:output|response|answer|completion|conversation|summary){_NUMBER}")
_NAMED_ANSWER = re.compile(f"[a-z]+{_NUMBER}")
_TIE = re.compile(r"(tie|draw|equal|same|both|neither)\b.*|[01]\.5")
_UNREAD_PROMPTS = ("query", "problem", "definition", "context")
_MIN_QUOTED_INPUT = 20  # characters; a shorter input may occur in its prompt by chance


class UnusableRow(InputError):
    """A row cannot be used. Builders drop it, and count the drops by this error's message."""


def question_and_answer(row: Row) -> tuple[str, str] | None:
    """The names of the row's prompt and answer columns, if it has such a pair."""
    for names in (("question", "answer"), ("prompt", "completion")):
        if all(row.get(name) is not None for name in names):
            return names
    return None


def first_filled(row: Row, *names: str) -> str | None:
    """The first of these columns whose cell is not missing, blank or an empty list."""
    for name in names:
        value = row.get(name)
        if isinstance(value, str):
            value = value.strip()
        is_empty = isinstance(value, str | list | tuple) and not value
        is_nan = isinstance(value, float) and value != value  # pandas's missing value
        if not (value is None or is_empty or is_nan):
            return name
    return None


def _join_parts(value: Any) -> Any:
    """A list of typed text parts as one string. Anything else stays as it is."""
    if not isinstance(value, list) or not all(isinstance(part, Mapping) for part in value):
        return value
    texts = [
        part["value"] if part.get("type") == "text" and part.get("value") else part.get("text")
        for part in value
    ]
    return "".join(texts) if all(isinstance(text, str) for text in texts) else value


def _parse_message(message: Any) -> dict[str, str]:
    if not isinstance(message, Mapping):
        raise UnusableRow("a message is not a mapping")
    role = _ROLES.get(str(message.get("role") or message.get("from")).lower())
    if role is None or message.get("tool_calls"):
        raise UnusableRow("a message is a tool call or has an unknown role")
    content = _join_parts(message.get("content") or message.get("value") or "")
    if not isinstance(content, str):
        raise UnusableRow("a message is not text")
    return {"role": role, "content": content}


def read_text(row: Row, *names: str) -> TextOrChat:
    """The first filled one of these columns as a string or as messages, or else ""."""
    name = first_filled(row, *names)
    value = _join_parts(row[name]) if name else ""
    if isinstance(value, str) and _JSON_MESSAGES.match(value):  # as a CSV cell holds them
        value = parse_list(value) or value
    if isinstance(value, str | int | float):
        return str(value)
    if isinstance(value, Mapping):
        return [_parse_message(value)]
    if isinstance(value, list | tuple):
        return [_parse_message(item) for item in value]
    raise UnusableRow("a value is neither text nor messages")


def as_messages(text: TextOrChat, role: str) -> ChatTurns:
    if isinstance(text, list):
        return text
    return [{"role": role, "content": text}] if text else []


def with_system(prompt: TextOrChat, row: Row) -> TextOrChat:
    """The prompt after the row's system column, unless it has a system message of its own."""
    system, turns = read_text(row, *SYSTEMS), as_messages(prompt, "user")
    if not system or any(message["role"] == "system" for message in turns):
        return prompt
    return as_messages(system, "system") + turns


def _needs_conversion(value: Any) -> bool:
    """Whether a cell holds messages or parts that a chat template cannot be given as they are."""
    if not isinstance(value, list | tuple):
        return isinstance(value, Mapping)
    return not all(
        isinstance(message, Mapping)
        and str(message.get("role") or "human").lower() not in _ALIASES
        and isinstance(message.get("content"), str | None)
        for message in value
    )


def _is_strings(value: Any) -> bool:
    return isinstance(value, list | tuple) and set(map(type, value)) == {str}


def normalize_winner(value: Any) -> str:
    """A label as the number or letter of the answer that it names, or as "tie".

    >>> normalize_winner(2.0), normalize_winner("Model_A"), normalize_winner("tie (bothbad)")
    ('2', 'a', 'tie')
    """
    text = str(value).strip().lower().removesuffix(".0")
    if _TIE.fullmatch(text):
        return "tie"
    named = _NAMED_ANSWER.fullmatch(text)
    return named[1] if named else text


def explain_unclear_winner(column: str) -> str:
    return (
        f"{column!r} may overrule 'chosen' and 'rejected'. If it does, name the answers 'output_1'"
        " and 'output_2', and build the rows with kit.data.pairs. If not, remove it or rename it"
        " to 'note'"
    )


def check_winner(row: Row) -> None:
    """Refuse a pair with a label that may say that its chosen side is not the better one."""
    names = list(map(str, row))
    # If the row also has numbered answers, its label refers to those.
    if not first_filled(row, *SIDE_COLUMNS) or any(map(NUMBERED_ANSWER.fullmatch, names)):
        return
    for name in filter(WINNER.fullmatch, names):
        if normalize_winner(row[name]) in ("0", "-1", "2", "b", "false", "rejected", "tie"):
            raise UnusableRow(explain_unclear_winner(name))


def _name_sides(fields: dict[str, Any]) -> None:
    """Rename a pair's two answers to `chosen` and `rejected`."""
    responses: Any = fields.get("response")
    if first_filled(fields, *SIDE_COLUMNS):
        for side, other in _SIDES.items():
            if first_filled(fields, side, other) == other:
                fields[side] = fields.pop(other)
    elif _is_strings(responses) and len(responses) > 1:
        if len(responses) > 2 or first_filled(fields, *filter(RANKING.search, map(str, fields))):
            raise UnusableRow(
                "a list in 'response' is read as [chosen, rejected], but this has more texts, or a"
                " column such as a score may rank them otherwise. Give the columns 'chosen' and"
                " 'rejected', or for accepted answers 'answer'"
            )
        fields["chosen"], fields["rejected"] = fields.pop("response")


def _split_conversation(fields: dict[str, Any]) -> None:
    """Make a whole conversation a prompt and its last reply; beside an answer it is the prompt."""
    name = first_filled(fields, *_CONVERSATIONS)
    paired, answered = first_filled(fields, *_SIDES), first_filled(fields, *_ANSWERS)
    if not name or ((paired or answered) and first_filled(fields, "prompt", "question")):
        return
    turns = read_text(fields, name)
    if isinstance(turns, str):
        return
    if not paired and not answered:
        *turns, reply = turns
        if reply["role"] != "assistant":
            raise UnusableRow(f"{name!r} does not end with the assistant's turn, which is scored")
        last = fields[name][-1] if isinstance(fields[name], list) else {}
        if last.get("weight") == 0:
            raise UnusableRow(f"the last turn of {name!r}, which is the one scored, has weight 0")
        fields["completion"] = reply["content"]
    if not turns or turns[-1]["role"] != "user":
        if not paired:
            raise UnusableRow("the prompt does not end with the user's turn")
        if name != "conversations":  # as in UltraFeedback, it repeats the chosen side
            return
    del fields[name]
    fields["prompt"] = turns


def _assemble_prompt(fields: dict[str, Any], asked: str) -> None:
    """Put all that the model reads before its answer into the column `asked`."""
    alpaca = first_filled(fields, "instruction")
    extras = ["instruction", "input", "context"] if alpaca else ["input"]
    # Multiple-choice and few-shot prompts are plain text, with no place for a message.
    systems = () if first_filled(fields, "choices", "few_shot") else SYSTEMS
    if not first_filled(fields, *extras, *systems):
        return
    own = read_text(fields, asked)
    unread = first_filled(fields, *_UNREAD_PROMPTS)
    if unread and not own and not alpaca and first_filled(fields, "input"):
        raise UnusableRow(f"{unread!r} is not read, and may be the prompt. Rename it to 'prompt'")
    parts = {name: read_text(fields, name) for name in extras}
    for name, part in parts.items():
        # A prompt column may have been written from the others, and hold them already.
        holds = isinstance(own, str) and isinstance(part, str) and part in own
        if holds and (alpaca or len(part) >= _MIN_QUOTED_INPUT or str(own).endswith(str(part))):
            parts[name] = ""
    texts = list(filter(None, [parts.pop("instruction", ""), own, *parts.values()]))
    if not texts:
        return
    if len(texts) > 1 and not all(isinstance(text, str) for text in texts):
        raise UnusableRow("an instruction or its input is not a string")
    prompt = texts[0] if len(texts) == 1 else "\n\n".join(map(str, texts))
    if alpaca and not own and first_filled(fields, "history"):
        prompt = _parse_history(fields.pop("history")) + as_messages(prompt, "user")
    if systems:
        prompt = with_system(prompt, fields)
    if prompt != own:
        for name in (*extras, *systems):
            fields.pop(name, None)
        fields[asked] = prompt


def _parse_history(exchanges: Any) -> ChatTurns:
    is_list = isinstance(exchanges, list)
    if not is_list or not all(_is_strings(each) and len(each) == 2 for each in exchanges):
        raise UnusableRow("'history' is not a list of [instruction, output]")
    return [
        {"role": role, "content": text}
        for exchange in exchanges
        for role, text in zip(("user", "assistant"), exchange, strict=True)
    ]


def convert_columns(row: Row) -> dict[str, Any]:
    """A copy of the row in which any prompt and answers are in the kit's form."""
    fields = dict(row)
    names = question_and_answer(row)
    if not names:
        _name_sides(fields)
        _split_conversation(fields)
    source = first_filled(fields, *_ANSWERS)
    if first_filled(fields, *_SIDES):
        asked, answers = first_filled(fields, "prompt", "question") or "prompt", list(_SIDES)
    elif names:
        asked, *answers = names
    elif source:
        by_question = first_filled(fields, "prompt", "question") == "question"
        asked, *answers = ("question", "answer") if by_question else ("prompt", "completion")
    else:
        return fields
    _assemble_prompt(fields, asked)
    if source and not names and len(answers) == 1 and first_filled(fields, asked):
        fields[answers[0]] = fields.pop(source)
    for name in (asked, *answers):
        value = fields.get(name)
        if answers == [name] and _is_strings(value):
            if not first_filled(fields, "choices"):
                fields[ACCEPTED], fields[name] = list(fields[name]), fields[name][0]
        elif _needs_conversion(value):
            fields[name] = read_text(fields, name)
    return fields


def to_python_values(row: Row) -> Row:
    """The row with lists and scalars for NumPy's, except arrays of numbers that are not ids."""
    changes = {
        name: value.tolist()
        for name, value in row.items()
        if isinstance(value, np.ndarray | np.generic)
        and (value.ndim == 0 or not value.size or value.dtype.kind in "UO" or "_ids" in str(name))
    }
    return {**row, **changes} if changes else row


def _drop_alpaca_text(row: Row) -> Row:
    """Some copies of Alpaca repeat each row as a `text`, which would make it a document."""
    answers = [row[name] for name in ("output", "response") if row.get(name) is not None]
    if not answers or not first_filled(row, "instruction"):
        return row
    has_input = "input" in row or "context" in row
    if not has_input and str(answers[0]).strip() not in str(row["text"]):
        raise UnusableRow(
            "'text' may be the instruction's input. Rename it to 'input', or remove it"
        )
    return {name: value for name, value in row.items() if name != "text"}


def standardize_row(row: Row) -> Row:
    """The row in the kit's form. One that is in it already is returned itself.

    >>> standardize_row({"instruction": "Add.", "input": "2 and 2", "output": "4"})
    {'prompt': 'Add.\\n\\n2 and 2', 'completion': '4'}
    """
    row = to_python_values(row)
    if row.get("prompt_ids") is not None:
        return row
    if row.get("text") is not None and not (question_and_answer(row) or first_filled(row, *_SIDES)):
        row = _drop_alpaca_text(row)
        if "text" in row:
            return row
    fields = convert_columns(row)
    check_winner(fields)
    same = fields.keys() == row.keys() and all(fields[name] is row[name] for name in fields)
    return row if same else fields


def as_document(row: Row) -> str | None:
    """A row's prompt and answer as one text, a line for each turn; None if it has no such pair."""
    fields = convert_columns(to_python_values(row))
    names = question_and_answer(fields)
    if not names:
        return None
    turns = [turn for name in names for turn in as_messages(read_text(fields, name), "user")]
    return "\n".join(turn["content"] for turn in turns)


def extract_text(value: Any) -> str:
    """What a string or a conversation says, less any system message; "" for anything else."""
    if not isinstance(value, list):
        return value if isinstance(value, str) else ""
    contents = [
        _join_parts(message.get("content") or message.get("value"))
        for message in value
        if isinstance(message, Mapping)
        and "system" not in (message.get("role"), message.get("from"))
    ]
    return " ".join(content for content in contents if isinstance(content, str))
