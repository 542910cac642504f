"""Rows from Excel, Parquet and Arrow files."""

import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from kit.io import limits
from kit.io.fields import ColumnNames, SourceRow, make_row
from kit.io.list_cells import parse_lists
from kit.io.tables import HEAD, AmbiguousCell, GridRow, count_filled, find_header, read_grid
from kit.utils.errors import InputError
from kit.utils.progress import say

_EXCEL_ROWS = 1_048_576


def _cell_text(cell: Any, typed: Any) -> str:
    value = cell.value
    if value is None:
        # Scripts store any text that starts with "=" as a formula, and no result for it.
        return (
            AmbiguousCell(typed.value) if typed.data_type == "f" and cell.data_type == "n" else ""
        )
    if cell.data_type == "e":
        return AmbiguousCell(value)
    if isinstance(value, str):
        # The second is how Excel stores a carriage return.
        return re.sub(r"(\r|_x000D_)\n", "\n", value)
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float):  # a date, a time or a duration
        return AmbiguousCell(str(value).removesuffix(" 00:00:00"))
    # 000 shows 7 as 007, and 0.00 as 7.00.
    if digits := re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format):
        decimals = len(digits[2] or "")
        return f"{value:0{len(digits[0])}.{decimals}f}"
    text = f"{value:.15g}"  # all the digits that Excel keeps
    return (
        text if cell.number_format in ("General", "@") and "e+" not in text else AmbiguousCell(text)
    )


def _read_sheet(sheet: Any, formulas: Any, path: Path) -> Iterator[GridRow]:
    """Yield the rows that are not empty. `formulas` is the same sheet without saved results."""
    # Some writers declare too few rows, which would be dropped.
    sheet.reset_dimensions()
    formulas.reset_dimensions()
    width = 0
    for number, (row, typed) in enumerate(zip(sheet.rows, formulas.rows, strict=True), 1):
        if number > _EXCEL_ROWS:
            raise InputError(f"{path}: goes past Excel's limit of {_EXCEL_ROWS:,} rows.")
        cells = list(map(_cell_text, row, typed))
        if count_filled(cells):
            width = max(width, len(cells))
            yield f"{path}, row {number}", cells + [""] * (width - len(cells))


def _choose_sheet(
    sheets: dict[str, Iterator[GridRow]], path: Path, names: ColumnNames
) -> Iterator[GridRow]:
    """The rows of the one sheet that has any, or of the one with known columns."""
    heads = {title: list(itertools.islice(rows, HEAD)) for title, rows in sheets.items()}
    used = [title for title in heads if heads[title]]
    known = [title for title in used if find_header(heads[title], names)[1]]
    title, *others = known or used or sheets
    if others and used:
        raise InputError(
            f"{path}: sheets {', '.join(map(repr, known or used))} all hold rows. Save each as its"
            " own file."
        )
    if len(used) > 1:
        say(f"{path}: reading sheet {title!r}, the only one with known columns.")
    return itertools.chain(heads[title], sheets[title])


def read_excel(file: BinaryIO, path: Path, names: ColumnNames) -> Iterator[SourceRow]:
    import openpyxl

    parts = zipfile.ZipFile(file).infolist()
    if not any(part.filename.startswith("xl/") for part in parts):
        raise InputError(
            f"{path}: a zip archive, but no .xlsx workbook. Unpack it, or save it as .xlsx."
        )
    # zipfile never gives more than the declared sizes.
    if sum(part.file_size for part in parts) > limits.max_unpacked(path):
        raise limits.too_packed(path)
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        formulas = openpyxl.load_workbook(file, read_only=True)
    sheets = {
        sheet.title: _read_sheet(sheet, formulas[sheet.title], path)
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
    }
    return parse_lists(read_grid(_choose_sheet(sheets, path, names), names))


def _read_batches(batches: Iterator[Any], path: Path, names: ColumnNames) -> Iterator[SourceRow]:
    room, number = limits.max_unpacked(path), 0
    for batch in batches:
        room -= batch.nbytes
        if room < 0:
            raise limits.too_packed(path)
        columns = names(batch.schema.names, str(path))
        for row in batch.to_pylist():
            number += 1
            yield make_row(f"{path}, row {number}", columns, row.values())


def read_parquet(file: BinaryIO, path: Path, names: ColumnNames) -> Iterator[SourceRow]:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(file)
    groups = map(table.metadata.row_group, range(table.num_row_groups))
    size = sum(group.total_byte_size for group in groups)
    if max(size, table.metadata.num_rows) > limits.max_unpacked(path):
        raise limits.too_packed(path)
    # The declared size counts a repeated value once, so batches are small and are measured too.
    return _read_batches(table.iter_batches(batch_size=64, use_threads=False), path, names)


def read_arrow(file: BinaryIO, path: Path, names: ColumnNames) -> Iterator[SourceRow]:
    """Read the format of `Dataset.save_to_disk`."""
    import pyarrow.ipc

    return _read_batches(pyarrow.ipc.open_stream(file), path, names)
