"""From a file to its bytes and its lines. xopen unpacks it, and chardet detects its encoding."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kit.io import limits
from kit.utils.errors import InputError, first_line, warn

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_SAMPLE = 16_000_000  # the encoding is detected from this many bytes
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


def _detect_encoding(stream: Any) -> str:
    import chardet

    sample = stream.read(_SAMPLE)
    stream.seek(0)
    if sample.isascii() and b"\0" not in sample:  # chardet may call this Windows-1252
        return "utf-8"
    found = chardet.detect(sample, max_bytes=_SAMPLE, include_encodings=_ENCODINGS)
    return found["encoding"] or "utf-8"


def _check_windows_1252(line: str, where: str) -> None:
    """Refuse a line in another encoding. Nearly any bytes decode as Windows-1252."""
    raw = line.encode("cp1252")
    is_utf8 = raw.decode(errors="ignore").encode() == raw
    # Western words have no four accented letters in a row. Misread Cyrillic or Chinese does.
    if is_utf8 or re.search(rb"[\xa1-\xff]{4}", raw):
        raise InputError(f"{where}: the file is neither all UTF-8 nor all Windows-1252. {_ADVICE}")


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield every line, ending in LF whatever the file used."""
    with open_bytes(path) as stream:
        text = io.TextIOWrapper(stream, encoding or _detect_encoding(stream))
        guessed = not encoding and text.encoding == "Windows-1252"
        room, number, warned = limits.max_unpacked(path), 0, False
        try:
            while line := text.readline(limits.LINE + 1):
                number += 1
                where = f"{path}, line {number}"
                room -= len(line)
                if room < 0:
                    raise limits.too_packed(path)
                if "\0" in line:
                    raise InputError(f"{where}: a zero byte, so this is not text.")
                if len(line) > limits.LINE:
                    raise InputError(
                        f"{where}: longer than the limit of {limits.LINE:,} characters. Save the"
                        " data with one row per line."
                    )
                if guessed and not line.isascii():
                    _check_windows_1252(line, where)
                    if not warned:
                        warn(
                            f"{path} is not UTF-8, so it is read as Windows-1252. Check line"
                            f" {number}: {line[:200].strip()!r}"
                        )
                    warned = True
                yield line.removeprefix("\ufeff")  # concatenated files keep their byte order marks
        except UnicodeDecodeError as error:
            number += 1 + error.object[: error.start].count(b"\n")
            raise InputError(
                f"{path}, near line {number}: not valid {text.encoding}. {_ADVICE}"
            ) from None


def join_lines(source: Iterable[str], path: Path) -> str:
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


def format_suffix(path: Path) -> str:
    """The extension that tells the format: .jsonl for shard.JSONL.zst."""
    return Path(re.sub(r"(?<=.)\.(gz|gzip|zst|zstd)$", "", path.name.lower())).suffix
