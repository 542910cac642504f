"""One side of a dataset as a stream of documents, whatever it is read from."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kit.core.forms import as_document
from kit.core.rows import as_rows, at_row, locate_row
from kit.io import sources
from kit.model.tokenizer import as_tokenizer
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
TOKEN_FILE_TOKENIZER = "allenai/OLMo-2-1124-13B"
CODE_TOKEN_COLUMNS = ("func_code_tokens", "code_tokens")


class Document(NamedTuple):
    """A text, with its lexical tokens if it is code; or token ids from a token file."""

    id: str
    body: Any  # a string, or an array of ids
    code_tokens: list[str] | None = None

    @property
    def unit(self) -> str:
        if not isinstance(self.body, str):
            return "token ids"
        return "words" if self.code_tokens is None else "code tokens"


@dataclass(frozen=True)
class ReadOptions:
    """The builder's arguments that say how documents are read."""

    column: str | None
    dtype: str | None
    given_tokenizer: Any

    @cached_property
    def tokenizer(self) -> Any:
        """It is loaded only when it is needed, since the default one is a download."""
        given = self.given_tokenizer
        return as_tokenizer(TOKEN_FILE_TOKENIZER if given is None else given)


@public("")
@dataclass(frozen=True)
class Side:
    """Documents that have not been read yet.

    `read(options)` streams them, `origin` goes into the manifest, and `paths` are their files.
    """

    read: Callable[[ReadOptions], Iterable[Document]]
    origin: Mapping[str, Any]
    paths: Sequence[Path]


def document(name: str, where: str, row: Any, column: str | None) -> Document:
    """The document that a string or a row holds.

    `name` becomes its id, and `where` goes into errors.
    """
    if isinstance(row, str):
        return Document(name, row)
    if not isinstance(row, Mapping):
        raise InputError(
            f"{where}: expected a string or a row with a text column, got {type(row).__name__}."
        )
    wanted = [column] if column else TEXT_COLUMNS
    found = next((key for key in wanted if row.get(key) is not None), None)
    # Alpaca's `input` is only a part of its row.
    if not column and found in (None, "input"):
        with at_row(where, row):
            if whole := as_document(row):
                return Document(name, whole)
    if found is None:
        raise InputError(
            f"{where}: no text in {' or '.join(map(repr, wanted))}. The row has {list(row)}; choose"
            f" one with `column=`.{locate_row(row)}"
        )
    text = row[found]
    if not isinstance(text, str):
        raise InputError(
            f"{where}: {found!r} must be a string, got {type(text).__name__}." + locate_row(row)
        )
    tokens = next((row[key] for key in CODE_TOKEN_COLUMNS if key in row), None)
    # The tokens describe the code, and not another column such as its docstring.
    if tokens is None or found not in TEXT_COLUMNS:
        return Document(name, text)
    is_list = isinstance(tokens, list | tuple | np.ndarray)
    if not is_list or not all(isinstance(token, str) for token in tokens):
        raise InputError(f"{where}: the code tokens must be a list of strings.{locate_row(row)}")
    return Document(name, text, list(tokens))


def in_memory(rows: Any, side: str) -> Side:
    """The side that a list, a `Dataset` or a generator of strings or rows makes."""
    found = as_rows(rows, f"The {side}s")

    def read(options: ReadOptions) -> Iterator[Document]:
        if options.dtype is not None:
            raise InputError(f"`dtype` is for .npy token files, and the {side}s are rows.")
        places = sources.places(rows, f"{side} ")
        for index, (row, where) in enumerate(zip(found, places, strict=False)):
            if isinstance(row, os.PathLike):
                raise InputError(
                    f"{where} is a path. Pass one file, or the folder that holds the files."
                )
            yield document(f"{side}:{index}", where, row, options.column)

    return Side(read, {"source": "rows"}, sources.paths(rows))
