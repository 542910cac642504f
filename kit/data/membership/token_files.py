"""Dolma and OLMo token files: flat runs of ids, with or without a header or a sidecar."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kit.data.membership.documents import SourceDocument
from kit.data.membership.settings import MiaSettings
from kit.io.streams import read_lines
from kit.io.tables import split_cells
from kit.utils.errors import InputError, error_context, unknown_name

DTYPES = ("uint32", "uint16")
CHUNK = 1 << 22

_FileLayout = tuple[np.dtype, int, int]  # the ids' type, the first one's byte, and their number
_Spans = Iterator[tuple[int, int, object]]  # start, end, and what names the document


class TokenFile:
    """A file of token ids, which is read in parts so that its size does not matter."""

    def __init__(self, path: Path, dtype: str | None, vocabulary: int) -> None:
        if dtype not in (None, *DTYPES):
            raise unknown_name("dtype", dtype, DTYPES)
        self.path, self.vocabulary = path, vocabulary
        with path.open("rb") as file:
            has_header = file.read(6) == np.lib.format.MAGIC_PREFIX
        find_layout = _read_header if has_header else _infer_layout
        with error_context(path):
            self.dtype, self.offset, self.size = find_layout(path, dtype)
        # Small ids are all in a large vocabulary, so they would decode to nonsense with no error.
        if vocabulary > np.iinfo(self.dtype).max + 1:
            raise InputError(
                f"{path}: dtype {self.dtype} cannot hold a vocabulary of {vocabulary}. Give the"
                " tokenizer that wrote this file with `tokenizer`."
            )

    def read(self, start: int, end: int) -> np.ndarray:
        """The ids from `start` up to `end`, or to the end of the file."""
        offset = self.offset + start * self.dtype.itemsize
        ids = np.fromfile(self.path, self.dtype, min(end, self.size) - start, offset=offset)
        outside = (ids < 0) | (ids >= self.vocabulary)
        if outside.any():
            index = outside.argmax()
            raise InputError(
                f"{self.path}, token {start + index}: id {ids[index]} is outside the vocabulary of"
                f" {self.vocabulary}. Either the dtype is not {self.dtype} (older files are uint16)"
                " or the tokenizer is another."
            )
        return ids


def _read_header(path: Path, dtype: str | None) -> _FileLayout:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"not a complete array of token ids ({error}).") from None
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise InputError(
            f"expected one row of integer token ids, got dtype {array.dtype}, {array.shape}."
        )
    if dtype not in (None, array.dtype.name):
        raise InputError(f"its header says dtype {array.dtype}, not {dtype}.")
    return array.dtype, array.offset, array.size


def _infer_layout(path: Path, dtype: str | None) -> _FileLayout:
    item = np.dtype(dtype or "uint32").newbyteorder("<")
    size, rest = divmod(path.stat().st_size, item.itemsize)
    if rest:
        raise InputError(f"its size is no whole number of {item} ids. Wrong dtype, or cut short?")
    # Both halves of a uint32 id are valid ids, so only the small high halves show this mistake.
    if dtype == "uint16" and size >= 8 and np.fromfile(path, item, 1 << 16)[1::2].max() < 4:
        raise InputError("read as uint16, every second id is near 0. The file's dtype is uint32.")
    return item, 0, size


def _split_at_eos(tokens: TokenFile, eos: int | None) -> _Spans:
    begin = 0
    for start in range(0, tokens.size, CHUNK):
        ids = tokens.read(start, start + CHUNK)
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


def _split_by_sidecar(tokens: TokenFile, sidecar: Path) -> _Spans:
    previous = 0
    length = f"{tokens.path.name} has {tokens.size} tokens with dtype {tokens.dtype}"
    for where, row in split_cells(read_lines(sidecar, "utf-8"), sidecar, ",", padded=False):
        if len(row) != 5 or not (row[0].isdecimal() and row[1].isdecimal()):
            raise InputError(f"{where}: expected start,end,id,src,loc and no header line.")
        start, end = int(row[0]), int(row[1])
        if not previous <= start <= end <= tokens.size:
            raise InputError(
                f"{where}: tokens {start} to {end} overlap the span before, or lie outside the"
                f" file: {length}."
            )
        previous = end
        yield start, end, row[2]
    if previous < tokens.size:
        raise InputError(
            f"{sidecar}: its spans end at token {previous}, but {length}. Wrong dtype, or the"
            " sidecar of another file?"
        )


def read_documents(path: Path, name: str, settings: MiaSettings) -> Iterator[SourceDocument]:
    """Each document of a token file, without its closing end-of-text id."""
    if settings.column is not None:
        raise InputError(f"{path}: `column` is for rows, and this is a token file.")
    try:
        tokens = TokenFile(path, settings.dtype, len(settings.tokenizer))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    eos, sidecar = settings.tokenizer.eos_token_id, path.with_suffix(".csv.gz")
    spans = _split_by_sidecar(tokens, sidecar) if sidecar.exists() else _split_at_eos(tokens, eos)
    first, window = 0, np.empty(0)  # one read for each document would be 20 times slower
    for start, end, label in spans:
        if end > first + window.size:
            first, window = start, tokens.read(start, max(end, start + CHUNK))
        ids = window[start - first : end - first].astype("<u4")
        yield SourceDocument(f"{name}:{label}", ids[:-1] if ids.size and ids[-1] == eos else ids)
