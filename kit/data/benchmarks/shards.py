"""One part of a benchmark, from whichever of its published layouts a folder has."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from kit.data.corpora import numbered_texts
from kit.io import SourceRow, records
from kit.utils.errors import InputError
from kit.utils.progress import bar

ShardRows = list[dict[str, Any]]


def _read(
    folder: Path, patterns: Sequence[str], most: int | None, take: Callable[..., Iterable[Any]]
) -> list[Any]:
    """The first `most` of what `take` makes of the files' records.

    Only the first pattern that matches is read, since a later one would repeat its rows.
    """
    for pattern in patterns:
        if files := sorted(folder.glob(pattern)):
            found = take(itertools.chain.from_iterable(map(records, files)))
            kept = list(bar(itertools.islice(found, most), "Reading", unit=" rows"))
            if not kept:
                raise InputError(f"{folder}: the files for {patterns[0]} hold no rows.")
            return kept
    raise InputError(f"{folder} holds none of {', '.join(patterns)}.")


def read_corpus(folder: Path, patterns: Sequence[str], most: int | None) -> ShardRows:
    """The first `most` texts."""
    return [{"text": text} for _, text in _read(folder, patterns, most, numbered_texts)]


def read_rows(
    folder: Path, patterns: Sequence[str], columns: Sequence[str], most: int | None = None
) -> list[SourceRow]:
    """The first `most` rows, which must have the `columns`."""
    rows = _read(folder, patterns, most, iter)
    for where, fields in rows:
        for name in columns:
            if fields.get(name) is None:
                raise InputError(f"{where}: no {name!r}. These rows need {', '.join(columns)}.")
    return rows


def read_columns(
    folder: Path, patterns: Sequence[str], columns: Sequence[str], most: int | None = None
) -> ShardRows:
    """Just those `columns` of the first `most` rows."""
    rows = read_rows(folder, patterns, columns, most)
    return [{name: fields[name] for name in columns} for _, fields in rows]
