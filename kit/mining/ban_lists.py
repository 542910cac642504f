"""The entries of a list of bans, from memory or from the files in which such lists are kept."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from kit.core.rows import as_rows
from kit.io import config, records, streams, text_lines
from kit.utils.errors import InputError, check_type
from kit.utils.storage import PathLike, as_path

Banned = Iterable[str | re.Pattern[str]] | PathLike

_RUN_FILES = ("banned_slop_phrases.json", "banned_ngrams.json", "user_defined_regex_blocklist.json")


def _read_file(path: Path) -> list[Any]:
    suffix = streams.format_suffix(path)
    if suffix in ("", ".txt"):
        return text_lines(path)
    if suffix not in (".json", ".yaml", ".yml"):
        return [row.fields.get("text") for row in records(path, columns={"phrase": "text"})]
    found = config(path)
    check_type(found, list, f"{path}: expected a list of phrases, or of [phrase, count]")
    return found


def read_lists(banned: Banned) -> Mapping[str, Iterable[Any]]:
    """The entries of each list, by its file's path, or by "`banned`" for a list in memory."""
    if not isinstance(banned, str | os.PathLike):
        return {"`banned`": as_rows(banned, "`banned`")}
    path = as_path(banned)
    files = [path / name for name in _RUN_FILES] if path.is_dir() else [path]
    lists = {str(file): _read_file(file) for file in files if file.exists()}
    if not lists:
        raise InputError(
            f"{banned} is no file, and holds none of auto-antislop's lists {_RUN_FILES}. To ban one"
            " phrase, put it in a list."
        )
    return lists
