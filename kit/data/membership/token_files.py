"""Dolma and OLMo token files: flat runs of ids, with or without a header or a sidecar."""

import csv
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kit.data.membership.documents import Document, ReadOptions
from kit.utils.errors import InputError, unknown_name

DTYPES = ("uint32", "uint16")
CHUNK = 1 << 22

_Spans = Iterator[tuple[int, int, object]]  # start, end, and what names the document


class TokenFile(NamedTuple):
    path: Path
    dtype: np.dtype
    offset: int
    size: int

    def chunk(self, start: int, stop: int) -> np.ndarray:
        # One map of the whole file would count every page that was ever touched as this process's
        # memory.
        position = self.offset + start * self.dtype.itemsize
        count = min(stop, self.size) - start
        return np.asarray(np.memmap(self.path, self.dtype, "r", position, count))


def _with_header(path: Path, dtype: str | None) -> TokenFile:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"{path}: not a complete array of token ids ({error}).") from None
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise InputError(
            f"{path}: expected one row of integer token ids, got dtype {array.dtype},"
            f" {array.shape}."
        )
    if dtype not in (None, array.dtype.name):
        raise InputError(f"{path}: its header says dtype {array.dtype.name}, not {dtype}.")
    return TokenFile(path, array.dtype, array.offset, array.size)


def _open(path: Path, dtype: str | None) -> TokenFile:
    if dtype not in (None, *DTYPES):
        raise unknown_name("dtype", dtype, DTYPES)
    with path.open("rb") as file:
        if file.read(6) == np.lib.format.MAGIC_PREFIX:
            return _with_header(path, dtype)
    item, size = np.dtype(dtype or DTYPES[0]).newbyteorder("<"), path.stat().st_size
    if size % item.itemsize:
        raise InputError(
            f"{path}: {size} bytes is no whole number of {item.name} ids. Wrong dtype, or cut"
            " short?"
        )
    tokens = TokenFile(path, item, 0, size // item.itemsize)
    # Halves of uint32 ids are all valid ids, so the vocabulary cannot expose this mistake. Their
    # high halves can.
    if item.itemsize == 2 and tokens.size >= 8 and tokens.chunk(0, 1 << 16)[1::2].max() < 4:
        raise InputError(
            f"{path}: read with dtype uint16, every second id is near 0. The file's dtype is"
            " uint32."
        )
    return tokens


def _check_ids(ids: np.ndarray, tokens: TokenFile, start: int, vocabulary: int) -> None:
    if ids.min() < 0 or ids.max() >= vocabulary:
        index = int(((ids < 0) | (ids >= vocabulary)).argmax())
        raise InputError(
            f"{tokens.path}, token {start + index}: id {ids[index]} is outside the vocabulary of"
            f" {vocabulary}. Either the dtype is not {tokens.dtype.name} (older files are uint16)"
            " or the tokenizer is another."
        )


def _eos_spans(tokens: TokenFile, eos: int | None, vocabulary: int) -> _Spans:
    begin = 0
    for start in range(0, tokens.size, CHUNK):
        ids = tokens.chunk(start, start + CHUNK)
        _check_ids(ids, tokens, start, vocabulary)
        for end in (np.flatnonzero(ids == eos) + start + 1).tolist():
            yield begin, end, begin
            begin = end
    if tokens.size and not begin:
        raise InputError(
            f"{tokens.path}: no sidecar and no end-of-text id ({eos}), so its documents cannot be"
            " told apart. Is this the tokenizer that wrote it?"
        )
    if begin < tokens.size:
        yield begin, tokens.size, begin


def _sidecar_spans(tokens: TokenFile, sidecar: Path) -> _Spans:
    previous = 0
    try:
        with gzip.open(sidecar, "rt", encoding="utf-8", newline="") as file:
            for line, row in enumerate(csv.reader(file), 1):
                if not row:
                    continue
                if len(row) != 5 or not (row[0].isdecimal() and row[1].isdecimal()):
                    raise InputError(
                        f"{sidecar}, line {line}: expected start,end,id,src,loc and no header line."
                    )
                start, end = int(row[0]), int(row[1])
                if not previous <= start <= end <= tokens.size:
                    raise InputError(
                        f"{sidecar}, line {line}: tokens {start} to {end} overlap the span before,"
                        f" or lie outside the {tokens.size} that {tokens.path.name} has with dtype"
                        f" {tokens.dtype.name}."
                    )
                previous = end
                yield start, end, row[2]
    except (OSError, EOFError, zlib.error, UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{sidecar}: not a complete gzip CSV file ({error}).") from None
    if previous < tokens.size:
        raise InputError(
            f"{sidecar}: its spans end at token {previous}, but {tokens.path.name} has"
            f" {tokens.size} with dtype {tokens.dtype.name}. Wrong dtype, or the sidecar of another"
            " file?"
        )


def documents(path: Path, name: str, options: ReadOptions) -> Iterator[Document]:
    """Each document of a token file, without its closing end-of-text id."""
    if options.column is not None:
        raise InputError(f"{path}: `column` is for rows, and this is a token file.")
    try:
        tokens = _open(path, options.dtype)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    eos, vocabulary = options.tokenizer.eos_token_id, len(options.tokenizer)
    # Small ids are all in a large vocabulary, so they would decode to nonsense with no error.
    if vocabulary > np.iinfo(tokens.dtype).max + 1:
        raise InputError(
            f"{path}: dtype {tokens.dtype.name} cannot hold a vocabulary of {vocabulary}. "
            "Give the tokenizer that wrote this file with `tokenizer`."
        )
    sidecar = path.with_suffix(".csv.gz")
    if sidecar.exists():
        spans = _sidecar_spans(tokens, sidecar)
    else:
        spans = _eos_spans(tokens, eos, vocabulary)
    first, window = 0, np.empty(0, tokens.dtype)
    for start, end, label in spans:
        if start < end and end > first + window.size:
            first, window = start, tokens.chunk(start, max(end, start + CHUNK))
            _check_ids(window, tokens, first, vocabulary)
        ids = window[start - first : end - first].astype("<u4")
        yield Document(f"{name}:{label}", ids[:-1] if ids.size and ids[-1] == eos else ids)
