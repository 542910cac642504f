"""The builders `mia` and `mia_buckets`."""

import sqlite3
from collections.abc import Iterable
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kit.data.membership import saved
from kit.data.membership.documents import Side
from kit.data.membership.length_units import choose_unit
from kit.data.membership.pool import DocumentPool
from kit.data.membership.sampling import fill_pools
from kit.data.membership.selection import (
    LengthRange,
    MeasuredPool,
    MiaBucket,
    SampledRow,
    fill_buckets,
)
from kit.data.membership.settings import MiaSettings
from kit.data.membership.sources import as_side
from kit.io.fields import plain_value
from kit.io.sources import check_outside
from kit.utils.errors import InputError, check_count, warn
from kit.utils.hashing import fingerprint
from kit.utils.progress import bar, say
from kit.utils.storage import PathLike, as_path, check_replaceable, new_folder

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

Lengths = tuple[int, int]
LONGEST = 1000
BUCKETS = tuple(pairwise([5, *range(100, LONGEST + 1, 100)]))
DECILES = tuple(pairwise(range(0, 101, 10)))
_IN_MANIFEST = ("method", "sample_size", "seed", "pool_size", "ngram", "max_overlap")


def _validate_lengths(lengths: Any, method: str) -> Lengths:
    try:
        lo, hi = lengths
    except (TypeError, ValueError):
        raise InputError(f"lengths must be a pair such as (100, 200); got {lengths!r}.") from None
    check_count("The first of lengths", lo, 0)
    check_count("The second of lengths", hi, lo + 1)
    if method == "relative" and hi > 100:
        raise InputError(
            f"With method 'relative', lengths are percentiles such as (0, 10); got {lengths!r}."
        )
    return int(lo), int(hi)


def _to_dataset(rows: list[SampledRow]) -> "Dataset":
    import pyarrow
    from datasets import Dataset

    schema = pyarrow.schema(
        {"data": pyarrow.string(), "id": pyarrow.string(), "length": pyarrow.int64()}
    )
    table = pyarrow.Table.from_pylist([row._asdict() for row in rows], schema)
    return Dataset(table, fingerprint=fingerprint(rows))


def _report_bucket(bucket: MiaBucket, wanted: int, unit: str) -> None:
    count = len(bucket.rows["member"])
    drops = [
        f"{number} {side} rows ({reason.replace('_', ' ')})"
        for side, reasons in bucket.dropped.items()
        for reason, number in reasons.items()
        if number
    ]
    name = f"Bucket {bucket.span.lo} to {bucket.span.hi} {unit}"
    note = f" Left out: {', '.join(drops)}." if drops else ""
    if count < wanted:
        scarce = "non-members" if bucket.missing else "members"
        warn(
            f"{name} is short: {count} rows a side, where {wanted} were asked for. The {scarce} ran"
            f" out.{note}"
        )
    elif drops:
        say(f"{name} is full.{note}")


def _sample_buckets(
    sides: dict[str, Side], wanted: Iterable[Lengths], settings: MiaSettings
) -> tuple[list[MiaBucket], dict[str, Any]]:
    """The filled buckets, and the part of the manifest that they share."""
    if settings.given_tokenizer is not None:
        _ = settings.tokenizer  # a wrong name should fail now, and not after an hour of reading
    with ExitStack() as stack:
        pools = {
            name: stack.enter_context(closing(DocumentPool(settings.pool_size, settings.seed)))
            for name in sides
        }
        kind, counts = fill_pools(sides, pools, settings)
        unit = choose_unit(kind, settings)
        progress = stack.enter_context(bar(None, "Measuring", unit=" documents"))
        members, nonmembers = (MeasuredPool(pool, unit, progress) for pool in pools.values())
        if settings.method == "relative":
            edge = nonmembers.percentile
            spans = [LengthRange(edge(lo), edge(hi), hi == 100) for lo, hi in wanted]
        else:
            spans = [LengthRange(lo, hi, hi == LONGEST) for lo, hi in wanted]
        buckets = fill_buckets(spans, members, nonmembers, settings)
    origins = {name: side.origin for name, side in sides.items()}
    return buckets, {
        "source": {**origins, "column": settings.column, "dtype": settings.dtype},
        "unit": unit.name,
        "tokenizer": getattr(unit.tokenizer, "name_or_path", None),
        "documents": counts,
    }


def _build(
    members: Any, nonmembers: Any, targets: dict[Lengths, Path | None], settings: MiaSettings
) -> dict[Lengths, "DatasetDict"]:
    """A dataset for each of the lengths, saved in its folder if it has one."""
    from datasets import DatasetDict

    sides = {"member": as_side(members, "member"), "nonmember": as_side(nonmembers, "nonmember")}
    paths = {lengths: path for lengths, path in targets.items() if path}
    for path in paths.values():
        for side in sides.values():
            check_outside(side.paths, path)
        check_replaceable(path, saved.MANIFEST)
    try:
        buckets, description = _sample_buckets(sides, targets, settings)
    except sqlite3.OperationalError as error:
        raise InputError(
            f"Cannot keep the sample on disk ({error}). Set TMPDIR to a folder with room."
        ) from None
    # NumPy's numbers become Python's, so that a manifest does not depend on which were given.
    chosen = {name: plain_value(getattr(settings, name), name) for name in _IN_MANIFEST}
    built = {}
    for lengths, bucket in zip(targets, buckets, strict=True):
        _report_bucket(bucket, settings.sample_size, description["unit"])
        data = DatasetDict({side: _to_dataset(rows) for side, rows in bucket.rows.items()})
        data.manifest = {
            **description,
            "settings": {"lengths": list(lengths), **chosen},
            "bucket": bucket.span._asdict(),
            "rows": data.num_rows,
            "dropped": bucket.dropped,
        }
        data.saved_in = None
        built[lengths] = data
        if lengths in paths and not bucket.rows["member"] and saved.has_rows(paths[lengths]):
            warn(f"The empty bucket is not saved. {paths.pop(lengths)} keeps its earlier dataset.")
    try:
        with ExitStack() as stack:  # none is put in place until all are written
            for lengths, path in paths.items():
                draft = stack.enter_context(new_folder(path, marker=saved.MANIFEST, checked=True))
                saved.save(built[lengths], draft)
    except InputError as error:
        warn(
            f"{error} The rows are returned, but not all are saved. Their save_to_disk writes them"
            " elsewhere."
        )
        return built
    for lengths, path in paths.items():
        saved.set_folder(built[lengths], path)
    return built


def mia(
    members: Any,
    nonmembers: Any,
    *,
    lengths: Lengths = BUCKETS[0],
    method: str = "truncated",
    sample_size: int = 1000,
    seed: int = 0,
    tokenizer: Any = None,
    max_overlap: float | None = 0.8,
    ngram: int = 13,
    pool_size: int = 200_000,
    column: str | None = None,
    dtype: str | None = None,
    batch_size: int = 100,
    out: PathLike | None = None,
) -> "DatasetDict":
    r"""A dataset for membership inference: members and non-members of like length.

    Blank documents are left out, and equal ones count once. A non-member goes if it equals any
    member, sampled or not, or if it overlaps the sampled members. A text appears once in a bucket,
    and the larger side is cut to the size of the smaller. A short or empty bucket gives a warning
    that says which side ran out. None of this removes a shift in date or topic, for which
    `kit.audit` has its blind baseline.

    members, nonmembers: Strings, rows, a file or folder (of rows or `.npy` token ids), or from
        `mia_source`. A prompt and its answer, or a conversation, are one text.
    lengths: `(lo, hi)` in words; in code tokens for rows with `func_code_tokens` or `code_tokens`;
        in model tokens for token files, or with a tokenizer.
    method: "truncated" keeps lengths from `lo` up, and cuts them at `hi`. "untruncated" keeps whole
        texts with `lo <= length < hi`, and includes a `hi` of 1000. "relative" does the same
        between two percentiles of the sampled non-members' lengths, and includes the 100th.
    sample_size: The most rows per side.
    seed: The same seed gives the same texts, whatever the order of the source.
    tokenizer: A tokenizer or its name; text needs a fast one. A cut inside a character moves back
        to its start. Token files are decoded with OLMo-2's tokenizer if none is given.
    max_overlap, ngram: A non-member goes if this share of its first 200 word `ngram`s occurs in the
        sampled members (MIMIR; Duan et al., 2024). None turns the filter off; 0.2, or an `ngram` of
        7, is stricter. A text of fewer than `ngram` words has overlap 0.
    pool_size: How many distinct documents of each side are sampled before anything else. They are
        kept in a temporary file, so TMPDIR needs room for their text.
    column: The text column, if it is not `text`, `data`, `input`, `content` or CodeSearchNet's.
    dtype: Of token files that have no header: "uint32" (the default) or "uint16".
    batch_size: How many members the overlap filter holds at once. It affects memory and speed,
        never rows.
    out: A folder to save into. One that holds other work, or the source, is refused before any
        reading. An empty result replaces no saved rows. `kit.data.mia_source(out)` opens the folder
        again, as does `datasets.load_from_disk`.

    If a member and a non-member are equal after cutting, the member stays. Overlap is measured
    against the sampled members only, so with the whole training set it may be higher.

    Returns a `DatasetDict` with the splits `member` and `nonmember`. Their columns are `data` (the
    cut text, with its whitespace as it was), `id` (its place in the source) and `length`. Its
    `.manifest` has the source, settings and counts. Its `.saved_in` is `out`, or None after the
    warning that it was not saved.

    >>> data = kit.data.mia(["a b\nc d"], ["e  f g"], lengths=(2, 3), sample_size=1)
    >>> data["member"][0]
    {'data': 'a b\nc', 'id': 'member:0', 'length': 3}
    """
    settings = MiaSettings(
        method,
        sample_size,
        seed,
        tokenizer,
        max_overlap,
        ngram,
        pool_size,
        column,
        dtype,
        batch_size,
    )
    lengths = _validate_lengths(lengths, method)
    target = {lengths: None if out is None else as_path(out)}
    return _build(members, nonmembers, target, settings)[lengths]


def mia_buckets(
    members: Any,
    nonmembers: Any,
    *,
    method: str = "truncated",
    sample_size: int = 1000,
    seed: int = 0,
    tokenizer: Any = None,
    max_overlap: float | None = 0.8,
    ngram: int = 13,
    pool_size: int = 200_000,
    column: str | None = None,
    dtype: str | None = None,
    batch_size: int = 100,
    out: PathLike | None = None,
    domain: str = "",
) -> dict[Lengths, "DatasetDict"]:
    """All ten length buckets from one pass over the source, each just as `mia` builds it.

    With "truncated", a long document can appear in several buckets.

    members, nonmembers: Strings, rows, a file or folder, or from `mia_source`.
    method, sample_size, seed, tokenizer, max_overlap, ngram: As for `kit.data.mia`.
    pool_size, column, dtype, batch_size: As for `kit.data.mia`.
    out: Each bucket is saved in `<out>/<lo>_<hi>_<method>/<domain>`, or for "relative" in
        `<out>/<lo>/<domain>`. None is put in place until all are written.
    domain: The last part of those paths.

    Returns the datasets by their lengths: (5, 100), (100, 200), ..., (900, 1000). For "relative"
    the keys are the percentiles (0, 10), ..., (90, 100).

    >>> buckets = kit.data.mia_buckets(["tide " * 1000], ["wind " * 1000], sample_size=1)
    >>> buckets[100, 200]["member"][0]["length"]
    200
    """
    settings = MiaSettings(
        method,
        sample_size,
        seed,
        tokenizer,
        max_overlap,
        ngram,
        pool_size,
        column,
        dtype,
        batch_size,
    )
    if domain and (out is None or Path(domain).name != domain or domain == ".."):
        raise InputError(
            f"domain names one folder inside each bucket's, and needs `out`; got {domain!r}."
        )
    targets = {}
    for lo, hi in DECILES if method == "relative" else BUCKETS:
        name = str(lo) if method == "relative" else f"{lo}_{hi}_{method}"
        targets[lo, hi] = None if out is None else as_path(out) / name / domain
    return _build(members, nonmembers, targets, settings)
