"""Column names and cell types, which are the same for every file format."""

import functools
import json
import math
import re
import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kit.core.cells import parse_list
from kit.core.rows import check_encodable, opening_words
from kit.io import limits
from kit.utils.errors import InputError, unknown_name
from kit.utils.words import normalize_text

Header = Sequence[str] | int | None
_OPTIONAL = frozenset({"paraphrased_question", "paraphrased_answer"})
LISTS = frozenset({"perturbed_answer", "choices"})
TEXT = _OPTIONAL | {
    *("question", "answer", "prompt", "completion", "text", "chosen", "rejected", "subject"),
    *("instruction", "input", "output", "response", "gt", "data"),
}
CHATS = frozenset({"messages", "conversations"})
_TYPED_AS_TEXT = TEXT | {"query", "secret"}  # a short row of a table may leave these two out
KNOWN = _TYPED_AS_TEXT | LISTS | CHATS | {"label"}
_SQUEEZED = {name.replace("_", ""): name for name in KNOWN}
_BRACKETED = re.compile(r"\s*\[.*\]\s*", re.DOTALL)
_LABELS = dict.fromkeys(["true", "t", "yes", "y"], True)
_LABELS |= dict.fromkeys(["false", "f", "no", "n"], False)


class SourceRow(NamedTuple):
    """A row and its place, such as "data/forget.csv, line 7"."""

    where: str
    fields: dict[str, Any]

    @property
    def place(self) -> str:
        """The place with the row's opening words, for a message. `where` alone is the row's id.

        >>> SourceRow("a.csv, line 7", {"id": "12", "text": "Ada was born in Oslo."}).place
        "a.csv, line 7 ('Ada was born in Oslo.')"
        """
        words = opening_words(self.fields)
        return f"{self.where} ({words!r})" if words else self.where


@functools.lru_cache(maxsize=1024)  # each row of a JSON file repeats the keys
def column_name(header: str) -> str:
    """The name under which a file's column is read.

    >>> column_name(" Perturbed Answer "), column_name("paraphrasedAnswer")
    ('perturbed_answer', 'paraphrased_answer')
    """
    name = "_".join(re.findall(r"[^\s\u200b\ufeff-]+", header.lower()))
    return _SQUEEZED.get(name, name)


class ColumnNames:
    """Normalizes column names, and then renames them as `columns` asks.

    header: where a table has its names, as in `kit.data.read`.
    """

    def __init__(self, columns: Mapping[str, str] | None, header: Header = "infer") -> None:
        if isinstance(header, list | tuple):
            valid = header and all(isinstance(name, str) and name.strip() for name in header)
        else:
            valid = (
                header is None or str(header) == "infer" or (type(header) is int and header >= 0)
            )
        if not valid:
            raise InputError(
                "header must be a list of column names, a row number from 0, or None, not"
                f" {header!r:.60}."
            )
        self.header = header
        columns = {} if columns is None else columns
        if not isinstance(columns, Mapping) or not all(
            isinstance(x, str) for pair in columns.items() for x in pair
        ):
            raise InputError(
                "columns must map a file's names to new ones, like {'Q': 'question'}, not"
                f" {columns!r}."
            )
        self._mapped = {column_name(old): new for old, new in columns.items()}
        self._seen: dict[str, None] = {}

    def count_known(self, cells: Iterable[str]) -> int:
        """How many of the cells name a column that the kit knows or the caller mapped."""
        tidy = (column_name(cell) for cell in cells if len(cell) < 200)
        return sum(name in KNOWN or name in self._mapped for name in tidy)

    def __call__(self, headers: Collection[str], where: str) -> list[str]:
        if len(headers) > limits.COLUMNS:
            raise InputError(f"{where}: more than the limit of {limits.COLUMNS:,} columns.")
        sources: dict[str, str] = {}
        for header in headers:
            tidy = column_name(header)
            name = self._mapped.get(tidy, tidy)
            if name in sources:
                raise InputError(
                    f"{where}: columns {sources[name]!r} and {header!r} are both {name!r}. Rename"
                    " one."
                )
            sources[name] = header
            if self._mapped:
                self._seen[tidy] = None
        return list(sources)

    def check_used(self, path: object) -> None:
        """Refuse a mapping of a column that no row had."""
        for name in self._mapped:
            if self._seen and name not in self._seen:
                raise InputError(f"{path}: {unknown_name('column', name, self._seen)}")


def parse_label(value: object, where: str) -> bool:
    """A yes or no, however it was typed.

    >>> parse_label("TRUE", "line 2"), parse_label(0, "line 3")
    (True, False)
    """
    text = str(value).strip().lower()
    try:
        return _LABELS[text] if text in _LABELS else {0.0: False, 1.0: True}[float(text)]
    except (KeyError, ValueError):
        raise InputError(
            f"{where}: the label {reprlib.repr(value)} is none of true/false, yes/no and 1/0."
        ) from None


def plain_value(value: Any, where: object, depth: int = 0) -> Any:
    """The value with NumPy's and torch's arrays as lists, at any depth.

    It refuses what would crash later: deep nesting, and text that UTF-8 cannot hold.
    """
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str):
        check_encodable(value, f"{where}: a text")
    if not isinstance(value, dict | list):
        return value
    if depth >= limits.NESTING:
        raise limits.too_deep(where)
    if isinstance(value, list):
        return [plain_value(item, where, depth + 1) for item in value]
    return {
        plain_value(key, where): plain_value(item, where, depth + 1) for key, item in value.items()
    }


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, float) and math.isnan(value):  # how pandas writes a missing value
        return None
    return value if value is None or isinstance(value, str | list | dict) else str(value)


def parse_list_cell(cell: str, name: str, where: str) -> list[Any]:
    """The list that is written out in a cell of the column `name`."""
    items = parse_list(cell)
    if items is None:
        raise InputError(
            f'{where}: {name} is not a whole list. Write it as JSON, such as ["one", "two"].'
        )
    return plain_value(items, where)


def _as_list(value: Any, name: str, where: str) -> list[Any] | None:
    """A cell that holds one value or several, as a list. None if it is blank."""
    value = _as_text(value)
    if isinstance(value, str) and _BRACKETED.fullmatch(value):
        value = parse_list_cell(value, name, where)
    if isinstance(value, list):
        return list(map(_as_text, value))
    return [value] if normalize_text(value) else None


def make_row(where: str, columns: Iterable[str], cells: Iterable[Any]) -> SourceRow:
    """Make a row, in which the kit's own columns have their types. Others stay as they came."""
    fields = dict(zip(columns, cells, strict=True))
    for name, value in fields.items():
        if name in LISTS:
            fields[name] = _as_list(value, name, where)
        elif name in _OPTIONAL and value == "":
            fields[name] = None
        elif name in _TYPED_AS_TEXT and not isinstance(value, str):
            if isinstance(value, bytes):
                raise InputError(f"{where}: {name} holds bytes. Save the column as text.")
            fields[name] = _as_text(value)
    # Beside choices, the answer is an index.
    if fields.get("choices") and re.fullmatch(r"\d{1,4}", str(fields.get("answer"))):
        fields["answer"] = int(fields["answer"])
    return SourceRow(where, fields)
