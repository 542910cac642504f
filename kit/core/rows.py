"""Rows as dicts and as token ids, and the checks of users' rows."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import Any, NamedTuple

from kit.core.forms import Row, extract_text, question_and_answer, standardize_row, to_python_values
from kit.utils.errors import InputError, check_type
from kit.utils.formatting import truncate
from kit.utils.grouping import distinct, keys_of

Data = Mapping[str, Iterable[Row]]

ANSWER = "answer"  # the name of a row's one span, unless it is a pair
_ROW_RULE = "a row must map column names to values"
_OPENING_COLUMNS = (
    "question",
    "prompt",
    "instruction",
    "text",
    "messages",
    "conversations",
    "chosen",
)


class Span(NamedTuple):
    """Token ids to feed, and the ids to score: the last `len(targets)` inputs each predict one.

    >>> Span.after(prompt=[1, 2, 3], scored=[4, 5])
    Span(inputs=(1, 2, 3, 4), targets=(4, 5))
    """

    inputs: tuple[int, ...]
    targets: tuple[int, ...]

    @classmethod
    def after(cls, prompt: Sequence[int], scored: Sequence[int]) -> "Span":
        return cls((*prompt, *scored[:-1]), tuple(scored))

    @property
    def prompt(self) -> tuple[int, ...]:
        return self.inputs[: len(self.inputs) - len(self.targets) + 1]


def make_windows(
    ids: Sequence[int], first: int, size: int, opening: Sequence[int] = ()
) -> list[Span]:
    """Spans of at most `size` tokens that score each id from `first` on.

    Each reads the last id before it.

    opening: the ids, such as a BOS, with which `ids` begin. Every span begins with them, if `size`
        has room.

    >>> [tuple(span) for span in make_windows([0, 1, 2, 3], 1, 3)]
    [((0, 1), (1, 2)), ((2,), (3,))]
    >>> [tuple(span) for span in make_windows([0, 1, 2, 3], 1, 3, opening=[0])]
    [((0, 1), (1, 2)), ((0, 2), (3,))]
    """
    opening = opening if size >= len(opening) + 2 else ()
    spans, at = [], first
    while at < len(ids):
        lead = opening if at > len(opening) else ()
        end = min(at + size - 1 - len(lead), len(ids))
        start = max(len(lead), end - size + len(lead)) if at == first else at - 1
        spans.append(Span.after([*lead, *ids[start:at]], ids[at:end]))
        at = end
    return spans


class Example(NamedTuple):
    """An encoded row. A long text gives one example a window, all with the same `row` number."""

    row: int
    columns: Row
    spans: Mapping[str, Span]


class FileRow(dict[str, Any]):
    """A row that knows its `place` in a file, such as "forget.csv, line 7"."""

    place: str


def _attach_place(row: Row, place: str | None) -> Row:
    if place is None:
        return row
    placed = FileRow(row)
    placed.place = place
    return placed


def places_of(rows: Any) -> Iterable[str | None]:
    """Each row's place in the user's source. If the rows do not know them, None without end."""
    places = getattr(rows, "places", None)
    # A filtered `Dataset` inherits the places of the rows that it lost.
    return places if isinstance(places, list) and len(places) == len(rows) else repeat(None)


def place_of(row: Any) -> str | None:
    return row.place if isinstance(row, FileRow) else None


def origin_of(rows: Any) -> str | None:
    """The file or dataset that rows came from. A `Dataset` keeps its name through `select`."""
    info = getattr(rows, "info", None)
    found = getattr(info, "dataset_name", getattr(rows, "origin", None))
    return found if isinstance(found, str) else None


def opening_words(row: Row) -> str:
    """How the row's prompt or text begins, or else its first cell of text."""
    for value in (*map(row.get, _OPENING_COLUMNS), *row.values()):
        if words := extract_text(value)[:200].split():
            return truncate(" ".join(words), 50)
    return ""


def locate_row(row: Row) -> str:
    """What follows a complaint to help find the row: its file's line and its opening words."""
    place, words = place_of(row), opening_words(row)
    facts = [f"is at {place}"] if place else []
    if words:
        facts.append(f"begins {words!r}")
    return f" The row {' and '.join(facts)}." if facts else ""


@contextmanager
def at_row(where: str, row: Row) -> Iterator[None]:
    """Put the place before any `InputError` of the block, and `locate_row` after it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {str(error).removesuffix('.')}.{locate_row(row)}") from None


def as_rows(rows: Any, where: str) -> Any:
    """Anything that iterates over rows.

    A DataFrame, which would give its column names, becomes a list.
    """
    if hasattr(rows, "iloc") and hasattr(rows, "columns"):
        records = rows.astype(object).where(rows.notna(), None).to_dict("records")
        return [
            {name: x.tolist() if hasattr(x, "tolist") else x for name, x in row.items()}
            for row in records
        ]
    refusal = f"{where} must be a sequence of rows, not {type(rows).__name__}."
    if isinstance(rows, str | os.PathLike):
        raise InputError(f"{refusal} Read a file with kit.data.read(path).")
    if isinstance(rows, Mapping):
        raise InputError(
            f"{refusal} Pick one split. For some of a Dataset's rows use .select(range(3)), since a"
            " slice gives columns."
        )
    if isinstance(rows, bytes) or not (isinstance(rows, Iterable) or hasattr(rows, "__getitem__")):
        raise InputError(refusal)
    return rows


def as_row(row: Any, number: int, where: str) -> Row:
    """The row in one of the kit's forms: itself, if it is in one already."""
    check_type(row, Mapping, f"{where}, row {number}: {_ROW_RULE}")
    with at_row(f"{where}, row {number}", row):
        result = standardize_row(row)
    return row if result is row else _attach_place(result, place_of(row))


def raw_row_list(rows: Iterable[Row], where: str, *, empty: bool = False) -> list[Row]:
    """The rows as a list, in whatever form they have. There must be some, unless `empty`.

    If `rows.places` gives each one's place in a file, they keep it.
    """
    result = []
    for number, row in enumerate(as_rows(rows, where)):
        check_type(row, Mapping, f"{where}, row {number}: {_ROW_RULE}")
        result.append(to_python_values(row))
    if not result and not empty:
        spent = " A generator can be read only once." if isinstance(rows, Iterator) else ""
        raise InputError(f"{where} has no rows.{spent}")
    return list(map(_attach_place, result, places_of(rows)))


def as_row_list(rows: Iterable[Row], where: str, *, empty: bool = False) -> list[Row]:
    """The rows as a list, each in one of the kit's forms. There must be some, unless `empty`."""
    found = raw_row_list(rows, where, empty=empty)
    return [as_row(row, number, where) for number, row in enumerate(found)]


def _holds_rows(value: Any) -> bool:
    """Whether it is a split or a column of texts.

    A row's own cell may be a list too, of ids or of messages.
    """
    if not isinstance(value, list | tuple):
        return hasattr(value, "column_names") or hasattr(value, "columns")
    return all(
        isinstance(x, str | list) or (isinstance(x, Mapping) and not x.keys() & {"role", "from"})
        for x in value
    )


def coerce_rows(rows: Any) -> list[Row]:
    """Rows as one types them in a cell: also a single row, and a string for a row of text."""
    one = isinstance(rows, str) or (
        isinstance(rows, Mapping) and not all(map(_holds_rows, rows.values()))
    )
    several = [rows] if one else as_rows(rows, "rows")
    found = [{"text": row} if isinstance(row, str) else row for row in several]
    return as_row_list(list(map(_attach_place, found, places_of(rows))), "rows")


def text_of(value: Any, column: str) -> str:
    """A cell that a tokenizer is about to read."""
    if not isinstance(value, str):
        raise InputError(f"{column!r} must be text, not {value!r:.60}.")
    if not value.strip():
        raise InputError(f"{column!r} is blank.")
    check_encodable(value, repr(column))
    return value


def check_encodable(text: str, what: str) -> None:
    """Refuse a lone surrogate, which UTF-8 cannot hold."""
    try:
        text.isascii() or text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{what} has half a character ({text[error.start]!a}), such as a cut emoji."
        ) from None


def get_split(data: Data, name: str) -> list[Row]:
    check_type(data, Mapping, "data must map split names such as 'forget' to rows")
    if name not in data:
        raise InputError(f"The data has no {name!r} split. It has: {', '.join(data) or 'none'}.")
    return as_row_list(data[name], f"Split {name!r}")


def last_text(value: Any) -> str:
    """A text itself, or the last message of a conversation."""
    return value if isinstance(value, str) else value[-1]["content"]


def column_names(rows: Iterable[Row]) -> list[str]:
    return distinct(map(str, keys_of(rows)))


def row_identity(row: Row) -> str:
    """What makes two rows the same thing to learn, whatever other columns they carry."""
    names = question_and_answer(row)
    return repr([row[name] for name in names] if names else row.get("text") or sorted(row.items()))
