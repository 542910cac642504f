"""Conversations and lists of answers, which CSV and Excel can hold only as text."""

import itertools
import re
from collections.abc import Iterator

from kit.core.cells import parse_list
from kit.io.fields import CHATS, SourceRow, parse_list_cell
from kit.utils.errors import warn

_SAMPLE = 50  # rows
_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value|type|text)["']\s*:""")
_TEXTS = re.compile(r"""\s*\[\s*['"]""")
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


def parse_lists(rows: Iterator[SourceRow]) -> Iterator[SourceRow]:
    """Turn the lists that a table holds as text back into lists.

    Messages are recognised by their keys. A list of answers could be a program's output that is
    meant as text, so it counts only in a column whose first cells are all lists.
    """
    head = list(itertools.islice(rows, _SAMPLE))
    answers = []
    for name in _ANSWERS:
        cells = [row.fields[name] for row in head if row.fields.get(name)]
        lists = [
            isinstance(cell, str) and _TEXTS.match(cell) and parse_list(cell) for cell in cells
        ]
        if lists and all(lists):
            answers.append(name)
        elif any(lists):
            warn(
                f"{head[0].where} and below: only some cells of {name!r} are lists, so all are read"
                ' as text. For lists, write each cell as one, such as ["Oslo"].'
            )
    for row in itertools.chain(head, rows):
        for name, cell in row.fields.items():
            if name not in _CHAT_COLUMNS or not isinstance(cell, str):
                continue
            if _MESSAGES.match(cell) or (name in answers and cell.strip()):
                row.fields[name] = parse_list_cell(cell, name, row.place)
            elif not cell and name in (*answers, *CHATS):
                row.fields[name] = None
        yield row
