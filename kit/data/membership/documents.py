"""One side of a dataset as a stream of documents, whatever it is read from."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from kit.core.forms import as_document
from kit.core.rows import as_rows, at_row
from kit.data.membership.settings import MiaSettings
from kit.io import sources
from kit.io.fields import plain_value
from kit.utils.errors import InputError
from kit.utils.public import public

# CodeSearchNet's hub names come before those of its original files, and whole functions before
# their code part.
TEXT_COLUMNS = (
    "text",
    "data",
    "input",
    "content",
    "whole_func_string",
    "original_string",
    "func_code_string",
    "code",
)
CODE_TOKEN_COLUMNS = ("func_code_tokens", "code_tokens")


class SourceDocument(NamedTuple):
    """A text, with its lexical tokens if it is code; or token ids from a token file."""

    id: str
    body: Any  # a string, or an array of ids
    code_tokens: list[str] | None = None

    @property
    def unit(self) -> str:
        if not isinstance(self.body, str):
            return "token ids"
        return "words" if self.code_tokens is None else "code tokens"


@public("")
@dataclass(frozen=True)
class Side:
    """Documents that have not been read yet.

    `read(settings)` streams them, `origin` goes into the manifest, and `paths` are their files.
    """

    read: Callable[[MiaSettings], Iterable[SourceDocument]]
    origin: Mapping[str, Any]
    paths: Sequence[Path]


def _read_text(row: Mapping[str, Any], column: str | None) -> tuple[str, Any]:
    """A row's text, and its code tokens if it has any."""
    wanted = [column] if column else TEXT_COLUMNS
    found = next((key for key in wanted if row.get(key) is not None), None)
    # Alpaca's `input` is only a part of its row.
    if not column and found in (None, "input") and (whole := as_document(row)):
        return whole, None
    if found is None or not isinstance(row[found], str):
        raise InputError(
            f"no text as a string in any of {wanted}. The row has {list(row)}; choose one with"
            " `column=`"
        )
    tokens = next((row[key] for key in CODE_TOKEN_COLUMNS if key in row), None)
    # The tokens describe the code, and not another column such as its docstring.
    if tokens is None or found not in TEXT_COLUMNS:
        return row[found], None
    is_list = isinstance(tokens, list | tuple)
    if not is_list or not all(isinstance(token, str) for token in tokens):
        raise InputError("the code tokens must be a list of strings")
    return row[found], list(tokens)


def to_document(name: str, where: str, row: Any, column: str | None) -> SourceDocument:
    """The document in a string or a row. `name` becomes its id, and `where` goes into errors."""
    if isinstance(row, str):
        return SourceDocument(name, row)
    if not isinstance(row, Mapping):
        raise InputError(
            f"{where}: expected a string or a row with a text column, not {row!r:.60}. For files,"
            " pass one path: the file, or the folder that holds them."
        )
    with at_row(where, row):
        return SourceDocument(name, *_read_text(row, column))


def side_from_rows(rows: Any, side: str) -> Side:
    """The side for a list, a `Dataset` or a generator of strings or rows."""
    found = as_rows(rows, f"The {side}s")

    def read(settings: MiaSettings) -> Iterator[SourceDocument]:
        places = sources.row_places(rows, f"{side} ")
        for index, (row, where) in enumerate(zip(found, places, strict=False)):
            yield to_document(f"{side}:{index}", where, plain_value(row, where), settings.column)

    return Side(read, {"source": "rows"}, sources.source_paths(rows))
