"""Rows as a `Dataset`, with an error that names the row if Arrow cannot hold them."""

import bisect
import reprlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from kit.io import limits
from kit.io.fields import SourceRow
from kit.utils.errors import InputError, first_line

if TYPE_CHECKING:
    from datasets import Dataset

_NAMED_FILES = 5


def _to_array(values: list[Any]) -> Any:
    """The values as an Arrow array, or None if they do not make one."""
    import pyarrow

    # Arrow would spell a string out as a list of letters, and turn true into 1.0.
    kinds = {(isinstance(x, list), isinstance(x, bool)) for x in values if x is not None}
    try:
        return pyarrow.array(values) if len(kinds) <= 1 else None
    except (pyarrow.ArrowException, OverflowError, TypeError, ValueError):
        return None


def _build_column(name: str, rows: list[SourceRow]) -> Any:
    values = [row.fields.get(name) for row in rows]
    array = _to_array(values)
    if array is not None:
        return array
    bad = bisect.bisect(range(len(rows)), False, key=lambda n: _to_array(values[: n + 1]) is None)
    first = next(index for index, value in enumerate(values) if value is not None)
    clash = "cannot be stored"
    if first < bad:
        clash = f"does not go with {reprlib.repr(values[first])} ({rows[first].where})"
    raise InputError(
        f"{rows[bad].place}: in column {name!r}, {reprlib.repr(values[bad])} {clash}. "
        "A column's values must be of one type, and whole numbers must fit in 64 bits."
    )


def _name_files(rows: Iterable[SourceRow]) -> str | None:
    """The first few files that the rows' places name."""
    files = list(dict.fromkeys(filter(None, (row.where.rpartition(", ")[0] for row in rows))))
    more = [f"and {len(files) - _NAMED_FILES} more"] if len(files) > _NAMED_FILES else []
    return "; ".join(files[:_NAMED_FILES] + more) or None


def to_dataset(rows: Iterable[Mapping[str, Any] | SourceRow]) -> "Dataset":
    """A dataset with every column that any row has. Where a row lacks one, it holds None.

    It keeps the places of `SourceRow`s, for later messages about a row.
    """
    import pyarrow
    from datasets import DatasetInfo

    from kit.io.placed import PlacedDataset

    rows = list(rows)
    placed = [
        row if isinstance(row, SourceRow) else SourceRow(f"row {index}", dict(row))
        for index, row in enumerate(rows)
    ]
    columns = dict.fromkeys(name for row in placed for name in row.fields)
    if len(columns) > limits.COLUMNS:
        raise InputError(
            f"{placed[-1].where}: the rows up to here have over the limit of {limits.COLUMNS:,}"
            " columns."
        )
    cells = sum(len(row.fields) for row in placed)
    if len(placed) * len(columns) > max(limits.SPARSE_FLOOR, limits.SPARSE * cells):
        raise InputError(
            f"{placed[-1].where}: the {len(placed):,} rows up to here have {len(columns):,}"
            f" different columns, past the limit of {limits.SPARSE} cells for each one that is"
            " given. Give all rows the same keys, and keep ids in the values."
        )
    arrays = {name: _build_column(name, placed) for name in columns}
    try:
        dataset = PlacedDataset(
            pyarrow.table(arrays), DatasetInfo(dataset_name=_name_files(placed))
        )
    except (pyarrow.ArrowException, ValueError, RecursionError) as error:
        raise InputError(
            f"{placed[0].where}: a dataset cannot hold these columns ({first_line(error)})."
        ) from None
    dataset.places = [row.where if isinstance(row, SourceRow) else None for row in rows]
    return dataset
