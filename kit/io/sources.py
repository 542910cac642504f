"""Reads a builder's source: a path, a hub id or rows in memory. Each row has its location."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from kit.core.rows import as_rows, origin_of, places_of
from kit.io.fields import ColumnNames, SourceRow, make_row, plain_value
from kit.io.files import has_data_suffix, list_folder, records
from kit.utils.errors import InputError, check_type, first_line
from kit.utils.progress import bar
from kit.utils.storage import PathLike, as_path
from kit.utils.storage.paths import real_path

Source = PathLike | Iterable[Mapping[str, Any]] | Mapping[str, Any]
_SPLIT = re.compile(r"(train|test|validation|valid|dev)([._-]|$)")
_COUNTED = re.compile(r"\s*(\w+)(?:\[(\d*):(\d*)\])?\s*")  # a split whose slice needs no length


def _is_hub_id(source: object) -> bool:
    if not isinstance(source, str) or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
        return False
    return not has_data_suffix(Path(source)) and not as_path(source).exists()


def row_places(rows: Any, prefix: str) -> Iterator[str]:
    """Each row's place in the user's source if `rows` remembers it, and else its number."""
    return (place or f"{prefix}row {n}" for n, place in enumerate(places_of(rows)))


def source_paths(source: Any) -> list[Path]:
    """The files or folders that a source is read from, as far as they are known."""
    if isinstance(source, str | os.PathLike):
        return [as_path(source)]
    if isinstance(source, Mapping):
        return [path for split in source.values() for path in source_paths(split)]
    if not hasattr(source, "cache_files"):  # one column of a `Dataset` has it as its `source`
        parent = getattr(source, "source", None)
        return source_paths(parent) if hasattr(parent, "cache_files") else []
    names = [file["filename"] for file in source.cache_files]
    names += (origin_of(source) or "").split("; ")
    return [as_path(name) for name in names if os.path.lexists(name)]


def check_outside(read: Iterable[Path], out: PathLike) -> None:
    """Refuse to save a build in the folder that holds its source."""
    folder = real_path(out)
    for path in read:
        if real_path(path).is_relative_to(folder):
            raise InputError(
                f"{out} holds the source of this build ({path}), which the save would replace."
                " Choose another `out`."
            )


def _read_memory(rows: Any, prefix: str, columns: Mapping[str, str] | None) -> Iterator[SourceRow]:
    names = ColumnNames(columns)
    found = as_rows(rows, "The source, if it is no path or hub id,")
    for row, where in zip(found, row_places(rows, prefix), strict=False):
        check_type(row, Mapping, f"{where}: expected a mapping of columns to values")
        fields = plain_value(dict(row), where)
        yield make_row(where, names(list(map(str, fields)), where), fields.values())
    names.check_used(prefix.rstrip(", ") or "rows")


def _find_split(path: Path, split: str) -> list[Path]:
    """A folder's files or subfolders of that name. If it has no splits, all of it is `train`."""
    inside = list_folder(path)
    parts: list[Path] = []
    for item in inside:
        if re.match(rf"{split}([.-]|$)", item.name) and not any(map(item.is_relative_to, parts)):
            parts.append(item)
    if not parts and (split != "train" or any(_SPLIT.match(item.name) for item in inside)):
        raise InputError(f"{path} has no split {split!r}, which is a file or folder of that name.")
    return parts or [path]


def _read_split(
    source: Any,
    split: str,
    columns: Mapping[str, str] | None = None,
    config: str | None = None,
    cache_dir: PathLike | None = None,
    **hub_options: Any,
) -> Iterator[SourceRow]:
    """The rows of one split. Only a hub dataset's may be sliced, as in "train[:10]"."""
    if _is_hub_id(source):
        import datasets

        if config is not None:
            hub_options["name"] = config
        cache = cache_dir and str(as_path(cache_dir))
        try:
            rows = datasets.load_dataset(source, split=split, cache_dir=cache, **hub_options)
        # The client lets through the errors of its HTTP library and of Arrow.
        except Exception as error:
            raise InputError(
                f"{source} is no local path, and the hub did not give its split {split!r}"
                f" ({first_line(error)})."
            ) from error
        # Row numbers count from the start of the split, or of its slice.
        return _read_memory(rows, f"{source}, {split}, ", columns)
    if config is not None:
        raise InputError(
            "`config` names a part of a hub dataset, and this source is local. Give that part's"
            " path."
        )
    if isinstance(source, str | os.PathLike):
        parts = _find_split(as_path(source), split)
        return (row for part in parts for row in records(part, columns=columns))
    known = source if isinstance(source, Mapping) else {"train": source}
    if split not in known:
        raise InputError(
            f"The source has no split {split!r}. Pick one of its own: {', '.join(map(str, known))}."
        )
    return _read_memory(known[split], f"{split}, " if known is source else "", columns)


def can_stream(split: str) -> bool:
    """Whether `split` can be taken without knowing the number of rows."""
    return isinstance(split, str) and all(map(_COUNTED.fullmatch, split.split("+")))


def stream(source: Source, *, split: str = "train", **options: Any) -> Iterator[SourceRow]:
    """The rows that `load` gives, one at a time."""
    if not can_stream(split):
        raise InputError(
            "A stream's length is unknown, so slice it by row, as in 'train[:1000]', not"
            f" {split!r}."
        )
    parts = _COUNTED.findall(split)
    repeats = len({name for name, _, _ in parts}) < len(parts)
    if repeats and not isinstance(source, str | os.PathLike):  # a generator gives its rows once
        yield from load(source, split=split, **options)
        return
    for name, start, stop in parts:
        rows = _read_split(source, name, streaming=True, **options)
        yield from itertools.islice(rows, int(start or 0), int(stop) if stop else None)


def load(source: Source, *, split: str = "train", **options: Any) -> list[SourceRow]:
    """The rows of `split`, written as for `datasets`: "train", "train[:1%]" or "train+test".

    options: `columns`, `config`, `cache_dir` and `num_proc`, as in `kit.data.text`.
    """
    from datasets import ReadInstruction

    def read(name: str) -> list[SourceRow]:
        return list(bar(_read_split(source, name, **options), "Reading", unit=" rows"))

    check_type(split, str, "`split` must be a string such as 'train[:1%]'")
    if _is_hub_id(source):
        return read(split)
    names = dict.fromkeys(re.findall(r"(?:^|\+)\s*(\w+)", split))
    splits = {name: read(name) for name in names}
    if isinstance(source, str | os.PathLike) and splits and not any(splits.values()):
        raise InputError(f"{source} holds no rows.")
    sizes = {name: len(rows) for name, rows in splits.items()}
    try:
        cuts = ReadInstruction.from_spec(split).to_absolute(sizes)
    except (ValueError, KeyError) as error:
        raise InputError(f"Cannot take the split {split!r} ({error}).") from None
    return [row for cut in cuts for row in splits[cut.splitname][cut.from_ : cut.to]]
