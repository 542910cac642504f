"""Conversations and lists of answers, which CSV and Excel can hold only as text."""

import itertools
import re
from collections.abc import Iterator

from kit.core.cells import parse_list
from kit.io.fields import CHATS, SourceRow, check_value
from kit.utils.errors import InputError, warn

_SAMPLE = 50  # rows
_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value|type|text)["']\s*:""")
_ANSWERS = ("answer", "response", "completion", "output", "secret")
_CHAT_COLUMNS = {
    *CHATS,
    *_ANSWERS,
    "prompt",
    "question",
    "chosen",
    "rejected",
    "positive",
    "negative",
}


def _is_list_of_texts(cell: str) -> bool:
    return bool(re.match(r"""\s*\[\s*['"]""", cell) and parse_list(cell))


def parse_lists(rows: Iterator[SourceRow]) -> Iterator[SourceRow]:
    """Turn the lists that a table holds as text back into lists.

    Messages are told by their keys. A list of answers could be a program's output that is meant as
    text, so it counts only in a column whose first cells are all lists.
    """
    head = list(itertools.islice(rows, _SAMPLE))
    answers = []
    for name in _ANSWERS:
        cells = [row.fields[name] for row in head if row.fields.get(name)]
        lists = [isinstance(cell, str) and _is_list_of_texts(cell) for cell in cells]
        if lists and all(lists):
            answers.append(name)
        elif any(lists):
            warn(
                f"{head[0].where} and below: only some cells of {name!r} are lists, so all are read"
                ' as text. For lists, write each cell as one, such as ["Oslo"].'
            )
    for row in itertools.chain(head, rows):
        for name, cell in row.fields.items():
            if not isinstance(cell, str) or not cell.strip():
                continue
            if name in answers or (name in _CHAT_COLUMNS and _MESSAGES.match(cell)):
                items = parse_list(cell)
                if items is None:
                    raise InputError(
                        f"{row.place}: {name} is not a whole list, as JSON or Python write one."
                        " Save the table as JSON Lines."
                    )
                check_value(items, row.where)
                row.fields[name] = items
        for name in (*answers, *CHATS):
            if row.fields.get(name) == "":
                row.fields[name] = None
        yield row
