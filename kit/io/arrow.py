"""Rows as a `Dataset`, with an error that names the row if Arrow cannot hold them."""

import bisect
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from kit.io import limits
from kit.io.fields import SourceRow
from kit.utils.errors import InputError, first_line
from kit.utils.formatting import truncate
from kit.utils.grouping import distinct

if TYPE_CHECKING:
    from datasets import Dataset

_LONGEST_ORIGIN = 1000  # characters; a folder may have thousands of files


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
    raise InputError(
        f"{rows[bad].place}: in column {name!r}, {values[bad]!r:.60} cannot be stored with the rows"
        " above. A column's values must be of one type, and whole numbers must fit in 64 bits."
    )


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
    cells = sum(len(row.fields) for row in placed)
    is_sparse = len(placed) * len(columns) > max(limits.SPARSE_FLOOR, limits.SPARSE * cells)
    if is_sparse or len(columns) > limits.COLUMNS:
        raise InputError(
            f"{placed[-1].where}: the rows up to here have {len(columns):,} different columns, past"
            f" the limit of {limits.COLUMNS:,} columns or of {limits.SPARSE} cells for each one"
            " that is given. Give all rows the same keys, and keep ids in the values."
        )
    arrays = {name: _build_column(name, placed) for name in columns}
    files = distinct(row.where.rpartition(", ")[0] for row in placed)
    origin = truncate("; ".join(filter(None, files)), _LONGEST_ORIGIN) or None
    try:
        dataset = PlacedDataset(pyarrow.table(arrays), DatasetInfo(dataset_name=origin))
    except (pyarrow.ArrowException, ValueError, RecursionError) as error:
        raise InputError(
            f"{placed[0].where}: a dataset cannot hold these columns ({first_line(error)})."
        ) from None
    dataset.places = [row.where if isinstance(row, SourceRow) else None for row in rows]
    return dataset
