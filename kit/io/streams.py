"""From a file to its bytes and its lines. xopen unpacks it, and chardet tells its encoding."""

import io
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kit.io import limits
from kit.utils.errors import InputError, first_line, warn

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_SAMPLE = 16_000_000  # the encoding is told from this many bytes
_ADVICE = "Save the file as UTF-8, or read it with kit.data.read(path, encoding=...)."


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """Yield the file's unpacked bytes. A library's error in the block becomes an `InputError`."""
    from xopen import xopen

    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder, a pipe or a device, and a file is needed here.")
    try:
        # Opened by descriptor, the file has no name, so its contents decide how it is unpacked.
        with os.fdopen(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)), "rb") as file:
            from_pzstd = file.peek(4).startswith(b"P*M\x18")
            with xopen(file, "rb", threads=0, format="zst" if from_pzstd else None) as stream:
                if path.stat().st_size < 2_000_000:  # refuse a small bomb before any parsing
                    limits.check_stream(stream, path)
                yield stream
    except (InputError, Warning, ImportError, MemoryError):
        raise
    # On a damaged file the libraries raise errors of nearly every class.
    except Exception as error:
        cause = getattr(error, "strerror", None)
        cause = cause or f"the file is damaged or incomplete ({first_line(error)})"
        raise InputError(f"{path}: {cause}.") from None


def _check_windows_1252(line: str, where: str) -> None:
    """Refuse a line that shows the guess to be wrong, since nearly any bytes pass for it."""
    raw = line.encode("cp1252")
    if raw.decode(errors="ignore").encode() == raw:
        raise InputError(f"{where}: UTF-8 among lines in another encoding. {_ADVICE}")
    # Western words have no four accented letters in a row. Misread Cyrillic or Chinese does.
    if re.search(rb"[\xa1-\xff]{4}", raw):
        raise InputError(f"{where}: neither UTF-8 nor Windows-1252. {_ADVICE}")


def lines(path: Path, encoding: str | None = None, guessed: bool = False) -> Iterator[str]:
    """Yield every line, ending in LF whatever the file used. A `guessed` encoding is checked."""
    import chardet

    with open_bytes(path) as stream:
        warned = undecided = False
        if encoding is None:
            sample = stream.read(_SAMPLE)
            found = chardet.detect(sample, max_bytes=_SAMPLE, include_encodings=_ENCODINGS)
            undecided = sample.isascii() and b"\0" not in sample
            # ASCII fits either encoding, and chardet may name either.
            encoding = "utf-8" if undecided else found["encoding"] or "utf-8"
            guessed = encoding == "Windows-1252"
        stream.seek(0)
        text = io.TextIOWrapper(stream, encoding)
        room, number = limits.unpacked(path), 0
        try:
            while line := text.readline(limits.LINE + 1):
                number += 1
                room -= len(line)
                if room < 0:
                    raise limits.too_packed(path)
                if "\0" in line:
                    raise InputError(f"{path}, line {number}: a zero byte, so this is not text.")
                if len(line) > limits.LINE:
                    raise InputError(
                        f"{path}, line {number}: longer than the limit of {limits.LINE:,}"
                        " characters. Save the data with one row per line."
                    )
                if guessed and not line.isascii():
                    _check_windows_1252(line, f"{path}, line {number}")
                    if not warned:
                        warn(
                            f"{path} is not UTF-8, so it is read as Windows-1252. Check line"
                            f" {number}: {line[:200].strip()!r}"
                        )
                    warned = True
                undecided = undecided and line.isascii()
                yield line.removeprefix("\ufeff")  # joined files have a mark at each seam
        except UnicodeDecodeError as error:
            if undecided:  # the first accent comes after the sample
                yield from itertools.islice(lines(path, "Windows-1252", True), number, None)
                return
            number += 1 + error.object[: error.start].count(b"\n")
            raise InputError(
                f"{path}, near line {number}: not valid {encoding}. {_ADVICE}"
            ) from None


def whole(source: Iterable[str], path: Path) -> str:
    """Join the lines of `path` into one string."""
    text = io.StringIO()
    for line in source:
        text.write(line)
        if text.tell() > limits.DOCUMENT:
            raise InputError(
                f"{path}: longer than the limit of {limits.DOCUMENT:,} characters for one document."
                " Save it as JSON Lines, which may be of any size."
            )
    return text.getvalue()


def suffix(path: Path) -> str:
    """The extension that tells the format: .jsonl for shard.JSONL.zst."""
    return Path(re.sub(r"(?<=.)\.(gz|gzip|zst|zstd)$", "", path.name.lower())).suffix
