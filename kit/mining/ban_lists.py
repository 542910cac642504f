"""The entries of a list of bans, from memory or from the files in which such lists are kept."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from kit.core.rows import text_of
from kit.io import SourceRow, config, records, streams, text_lines
from kit.utils.errors import InputError, error_context
from kit.utils.storage import PathLike, as_path

Banned = Iterable[str | re.Pattern[str]] | PathLike

_RUN_FILES = ("banned_slop_phrases.json", "banned_ngrams.json", "user_defined_regex_blocklist.json")
_REGEX_FLAGS = re.IGNORECASE | re.MULTILINE | re.DOTALL  # as auto-antislop compiles them
_NGRAM_FILE = re.compile(r"(?<![a-z])(n|bi|tri)[-_]?grams?(?![a-z])")
_LIKE_A_PATTERN = re.compile(r"\\b|\\[dswDSW](?![a-z])|\(\?[:=!<i]|\w\.[*+]|\(\w[\w ]*\|")


class NGram(NamedTuple):
    """Words from a text whose stop words and marks were taken out."""

    words: str


def _read_phrase(row: SourceRow) -> str:
    with error_context(row.where):
        if "text" not in row.fields:
            raise InputError("a table of banned phrases needs a column 'phrase'.")
        return text_of(row.fields["text"], "phrase")


def _read_file(path: Path) -> list[Any]:
    suffix = streams.suffix(path)
    if suffix in ("", ".txt"):
        return text_lines(path)
    if suffix not in (".json", ".yaml", ".yml"):
        return [_read_phrase(row) for row in records(path, columns={"phrase": "text"})]
    found = config(path)
    if not isinstance(found, list):
        raise InputError(f"{path}: expected a list of phrases, or of [phrase, count].")
    return found


def _parse_entries(
    values: Iterable[Any], source: object, name: str = ""
) -> Iterator[tuple[str, Any]]:
    """Only a file's `name` tells auto-antislop's lists of patterns and n-grams from phrases."""
    for index, entry in enumerate(values):
        where = f"{source}, entry {index}"
        match entry:
            case [phrase] | [phrase, int() | float()]:  # alone, or with its count
                entry = phrase
        if not isinstance(entry, str):
            yield where, entry
        elif "regex" in name:
            try:
                yield where, re.compile(entry, _REGEX_FLAGS)
            except re.error as error:
                raise InputError(f"{where}: {entry!r:.60} is no valid pattern ({error}).") from None
        elif _LIKE_A_PATTERN.search(entry):
            raise InputError(
                f"{where}: {entry!r:.60} looks like a regular expression, and a phrase is matched"
                " as it is written. Compile it with re.compile, or keep it in a file with 'regex'"
                " in its name."
            )
        else:
            yield where, NGram(entry) if _NGRAM_FILE.search(name) else entry


def read_entries(banned: Banned) -> Iterator[tuple[str, Any]]:
    """Each entry with its place. A good one is a phrase, an `NGram` or a compiled pattern."""
    if not isinstance(banned, str | os.PathLike):
        if hasattr(banned, "columns") or not isinstance(banned, Iterable):
            raise InputError(
                f"`banned` must be a list or one column of a table, not {type(banned).__name__}."
            )
        yield from _parse_entries(banned, "`banned`")
        return
    path = as_path(banned)
    if not path.exists():
        raise InputError(f"{banned}: no such file. To ban one phrase, put it in a list.")
    files = [path / name for name in _RUN_FILES] if path.is_dir() else [path]
    files = list(filter(Path.exists, files))
    if not files:
        raise InputError(f"{banned} holds none of auto-antislop's lists: {', '.join(_RUN_FILES)}.")
    for file in files:
        yield from _parse_entries(_read_file(file), file, file.name.lower())
