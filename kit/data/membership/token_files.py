"""Dolma and OLMo token files: flat runs of ids, with or without a header or a sidecar."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kit.data.membership.documents import SourceDocument
from kit.data.membership.settings import MiaSettings
from kit.io.streams import read_lines
from kit.io.tables import split_cells
from kit.utils.errors import InputError, error_context

_ADVICE = "Either the dtype is wrong (older files are uint16), or the tokenizer is another."
CHUNK = 1 << 22

_Spans = Iterator[tuple[int, int, object]]  # start, end, and what names the document


def _map_ids(path: Path, dtype: str | None, vocabulary: int) -> np.ndarray:
    """The file's ids, mapped into memory, so that its size does not matter."""
    if not path.stat().st_size:  # an empty file cannot be mapped
        return np.empty(0)
    try:
        with path.open("rb") as file:
            has_header = file.read(6) == np.lib.format.MAGIC_PREFIX
        if has_header:
            ids = np.load(path, mmap_mode="r", allow_pickle=False)
        else:
            ids = np.memmap(path, dtype or "uint32", "r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"cannot be read as token ids ({error}). Wrong dtype, or cut short?"
        ) from None
    if ids.ndim != 1 or ids.dtype.kind not in "iu" or dtype not in (None, ids.dtype.name):
        raise InputError(
            f"expected one row of {dtype or 'integer'} ids, got dtype {ids.dtype}, {ids.shape}."
        )
    # Both halves of a uint32 id are valid ids, so only the small high halves show this mistake.
    if dtype == "uint16" and ids.size >= 8 and ids[1:65536:2].max() < 4:
        raise InputError("read as uint16, every second id is near 0. The file's dtype is uint32.")
    # Small ids are all in a large vocabulary, so they would decode to nonsense with no error.
    if vocabulary > np.iinfo(ids.dtype).max + 1:
        raise InputError(
            f"dtype {ids.dtype} cannot hold a vocabulary of {vocabulary}. Give the tokenizer that"
            " wrote this file with `tokenizer`."
        )
    return np.asarray(ids)


def _split_at_eos(ids: np.ndarray, eos: int | None) -> _Spans:
    begin = 0
    for start in range(0, ids.size, CHUNK):
        for end in (np.flatnonzero(ids[start : start + CHUNK] == eos) + start + 1).tolist():
            yield begin, end, begin
            begin = end
    if ids.size and not begin:
        raise InputError(
            f"no sidecar and no end-of-text id ({eos}), so its documents cannot be told apart."
            f" {_ADVICE}"
        )
    if begin < ids.size:
        yield begin, ids.size, begin


def _split_by_sidecar(size: int, sidecar: Path) -> _Spans:
    previous = 0
    for where, row in split_cells(read_lines(sidecar, "utf-8"), sidecar, ",", padded=False):
        if len(row) != 5 or not (row[0].isdecimal() and row[1].isdecimal()):
            raise InputError(f"{where}: expected start,end,id,src,loc and no header line.")
        start, end = int(row[0]), int(row[1])
        if not previous <= start <= end <= size:
            raise InputError(
                f"{where}: tokens {start} to {end} overlap the span before, or lie past the file's"
                f" {size}. Wrong dtype?"
            )
        previous = end
        yield start, end, row[2]
    if previous < size:
        raise InputError(
            f"{sidecar}: its spans end at token {previous} of {size}. Wrong dtype, or the sidecar"
            " of another file?"
        )


def read_documents(path: Path, name: str, settings: MiaSettings) -> Iterator[SourceDocument]:
    """Each document of a token file, without its closing end-of-text id."""
    vocabulary, eos = len(settings.tokenizer), settings.tokenizer.eos_token_id
    sidecar = path.with_suffix(".csv.gz")
    with error_context(path):
        ids = _map_ids(path, settings.dtype, vocabulary)
        spans = (
            _split_by_sidecar(ids.size, sidecar) if sidecar.exists() else _split_at_eos(ids, eos)
        )
        for start, end, label in spans:
            body = ids[start:end].astype("<u4")  # a negative id becomes a large one
            if body.max(initial=0) >= vocabulary:
                raise InputError(
                    f"after token {start}, an id is outside the vocabulary of {vocabulary}."
                    f" {_ADVICE}"
                )
            yield SourceDocument(f"{name}:{label}", body[:-1] if eos in body[-1:] else body)
