"""Rows from JSON and JSON Lines."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kit.io import limits
from kit.io.fields import CHATS, TEXT, ColumnNames, SourceRow, column_name, make_row, plain_value
from kit.io.streams import join_lines
from kit.utils.errors import InputError, check_type

_WRAPPERS = {"data", "rows", "records", "items", "examples", "questions", "pairs", "train"}
_CONTENT = (TEXT | CHATS) - {"data"}  # an object with one of these wraps no rows
_NOT_SPACE = re.compile(r"\S")


class _Decimal(float):
    """A number that keeps its spelling, so that 1.50 in a text column stays "1.50"."""

    def __init__(self, written: str) -> None:
        self.written = written

    def __str__(self) -> str:
        return self.written


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {key!r} appears twice")
        fields[key] = value
    return fields


def _parse_values(
    text: str, path: Path, line: int, number: type = float
) -> Iterator[tuple[int, Any]]:
    """Yield the JSON values that follow one another in `text`, each with its first line."""
    # `strict=False` admits a tab typed inside a string.
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_float=number, strict=False)
    start = end = 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            line += text.rstrip().count("\n", start, error.pos)
            cause = error.msg.removesuffix(" at")
            raise InputError(f"{path}, line {line}: not valid JSON ({cause}).") from None
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {str(error).partition(';')[0]}.") from None
        except RecursionError:
            raise limits.too_deep(f"{path}, line {line}") from None
        yield line, value


def parse_document(text: str, path: Path) -> Any:
    """The one JSON value that `text` holds."""
    (_, value), *more = itertools.islice(_parse_values(text, path, 1), 2)
    if more:
        raise InputError(f"{path}, line {more[0][0]}: more follows the end of the JSON document.")
    return value


def _rows_inside(value: Any) -> list[Any] | None:
    """The rows of an array, of an object that wraps one, or of an object of columns.

    None if `value` is itself a row.
    """
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    named = {column_name(key): item for key, item in value.items()}
    first = next((item for name, item in named.items() if name in _CONTENT), None)
    if first is None:
        lists = [named[name] for name in _WRAPPERS if isinstance(named.get(name), list)]
        wraps = len(lists) == 1 and all(isinstance(row, dict) for row in lists[0])
        return lists[0] if wraps and named.keys().isdisjoint(_CONTENT) else None
    columns = value.values()
    if any(type(column) is not type(first) for column in columns):
        return None
    # DataFrame.to_json() keys each column by the row's number.
    numbered = isinstance(first, dict) and all(map(str.isdigit, first))
    if numbered and all(column.keys() == first.keys() for column in columns):
        return [{name: column[key] for name, column in value.items()} for key in first]
    # A list of objects is one conversation, and no column.
    listed = isinstance(first, list) and first and not isinstance(first[0], dict)
    if listed and all(len(column) == len(first) for column in columns):
        return [dict(zip(value, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return None


def _parse_rows(text: str, path: Path, first_line: int, names: ColumnNames) -> Iterator[SourceRow]:
    for line, value in _parse_values(text, path, first_line, _Decimal):
        inside = _rows_inside(value)
        for number, row in enumerate([value] if inside is None else inside, 1):
            where = f"{path}, line {line}" if inside is None else f"{path}, row {number}"
            if isinstance(row, str):
                row = {"text": row}
            check_type(row, dict, f"{where}: a row must be a JSON object")
            if row := plain_value(row, where):
                yield make_row(where, names(row, where), row.values())


def read_json_rows(lines: Iterable[str], path: Path, names: ColumnNames) -> Iterator[SourceRow]:
    """Stream one value per line if the first line is whole, and else parse the file at once."""
    numbered = enumerate(lines, 1)
    start, first = next((pair for pair in numbered if pair[1].strip()), (1, ""))
    try:
        next(_parse_values(first, path, start), None)
    except InputError:
        first = join_lines(itertools.chain([first], (line for _, line in numbered)), path)
    for number, text in itertools.chain([(start, first)], numbered):
        yield from _parse_rows(text, path, number, names)
