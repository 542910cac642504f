"""Rows from a grid of cells: CSV, and the search for the header, which Excel shares."""

import csv
import itertools
import re
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kit.io import limits, streams
from kit.io.fields import TEXT, ColumnNames, SourceRow, make_row
from kit.io.list_cells import parse_lists
from kit.utils.errors import InputError, warn
from kit.utils.progress import say

HEAD = 50  # the header is looked for in this many rows
GridRow = tuple[str, list[str]]  # a row's place and its cells
_SEPARATORS = ",;|\t"


class AmbiguousCell(str):
    """A date, formula or formatted number, from which the typed text cannot be recovered."""


def _place(where: str, cells: list[str]) -> str:
    return SourceRow(where, {"text": next(filter(str.strip, cells))}).place


def count_filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def find_header(rows: Sequence[GridRow], names: ColumnNames) -> tuple[int, int]:
    """The header's index among a table's first rows, and how many of its names the kit knows."""
    widths = [count_filled(cells) for _, cells in rows]
    single = None
    for index, (_, cells) in enumerate(rows):
        known = names.count_known(cells)
        if known >= 2:
            return index, known
        # One familiar word may be data. It counts only if the rows above are too narrow to be a
        # header, or if the table has one column.
        credible = max(widths[:index], default=0) < widths[index] or max(widths[index:]) == 1
        if known and credible and single is None:
            single = index
    if single is not None:
        return single, 1
    # With no name to go by, only a lone cell above mostly wider rows is taken for a title.
    wide = [index for index, width in enumerate(widths) if width > 1]
    if len(wide) > 1 and 2 * len(wide) >= len(rows) - wide[0]:
        return wide[0], 0
    return 0, 0


def _is_sentence(cell: str) -> bool:
    """Whether a cell reads as data, and not as a column's name."""
    words, cell = len(cell.split()), cell.rstrip()
    return words > 5 or (words > 1 and cell.endswith(tuple(".?!"))) or cell.endswith(tuple("。？"))


def _infer_header(head: list[GridRow], names: ColumnNames) -> int:
    start, known = find_header(head, names)
    where, cells = head[start]
    if not known:
        place = _place(where, cells)
        advice = (
            "If it is a row, name the columns, as in kit.data.read(path, header=['question',"
            f" 'answer']). If it is the header, give header={start}."
        )
        if any(map(_is_sentence, cells)):
            raise InputError(f"{place}: this does not look like a header. {advice}")
        say(f"{place} is taken for the header. {advice}")
    if start:
        say(f"{where} is the header. Skipped {start} title row(s) above it.")
    return start


def _pop_header(head: list[GridRow], names: ColumnNames) -> GridRow:
    """The header. It and any titles above it are removed from the table's first rows."""
    given = names.header
    if given is None or isinstance(given, list | tuple):
        where, cells = head[0]
        return where, list(given or (f"column_{n}" for n, _ in enumerate(cells, 1)))
    start = given if isinstance(given, int) else _infer_header(head, names)
    if start >= len(head):
        raise InputError(f"{head[-1][0]} is the last row, so header={start} is past the end.")
    del head[:start]
    return head.pop(0)


def read_grid(rows: Iterator[GridRow], names: ColumnNames) -> Iterator[SourceRow]:
    """Yield the rows below the header, given the rows that are not empty."""
    head = list(itertools.islice(rows, names.header + 1 if isinstance(names.header, int) else HEAD))
    if not head:
        return
    where, header = _pop_header(head, names)
    while not header[-1].strip():
        header.pop()
    columns = names([cell.strip() or f"column_{n}" for n, cell in enumerate(header, 1)], where)
    for where, cells in itertools.chain(head, rows):
        if cells[: len(header)] == header and len(header) > 1:
            say(f"{where} repeats the header, and is skipped.")
            continue
        if count_filled(cells[len(header) :]) or not TEXT.isdisjoint(columns[len(cells) :]):
            raise InputError(
                f"{_place(where, cells)}: {len(cells)} cell(s) under a header of"
                f" {len(header)} ({reprlib.repr(header)}). Name every column, and in a CSV file put"
                " quotes around text that holds a separator or a line break."
            )
        fields = {}
        for name, title, cell in itertools.zip_longest(columns, header, cells, fillvalue=""):
            if isinstance(cell, AmbiguousCell) and name in TEXT:
                raise InputError(
                    f"{_place(where, cells)}: {name} holds {cell}, which is a date, formula,"
                    " error or formatted number. Format the column as Text and type it again, or"
                    " save the sheet as CSV."
                )
            if title.strip() or cell.strip():  # a margin of empty columns is no part of the table
                fields[name] = str(cell)
        yield make_row(where, fields, fields.values())


def _find_header_line(head: Sequence[str], names: ColumnNames) -> tuple[str, int]:
    """The line that holds the header, whatever its separator, and how many names the kit knows."""
    rows = [(line, re.split("[,;|\t]", line[:20_000].replace('"', ""))) for line in head]
    rows = [row for row in rows if count_filled(row[1])] or [("", [])]
    if isinstance(names.header, int):
        line, cells = rows[min(names.header, len(rows) - 1)]
    else:
        line, cells = max(
            (row for row in rows if names.count_known(row[1])),
            key=lambda row: (min(names.count_known(row[1]), 2), count_filled(row[1]) > 1),
            default=rows[find_header(rows, names)[0]],
        )
    return line, names.count_known(cells)


def is_table(head: Sequence[str], names: ColumnNames) -> bool:
    """Whether a text file has a header of two known columns, and not just prose with them."""
    line, known = _find_header_line(head, names)
    if known < 2 or _is_sentence(re.split("[,;|\t]", line)[-1]):
        return False
    # Prose has a space after each comma, so such a line counts only at the top.
    return line == next(filter(str.strip, head)) or not re.search("[,;] ", line)


def _choose_separator(line: str, path: Path, names: ColumnNames, default: str) -> str:
    """The separator of a header line.

    It is a tab, or else the one that gives the most known columns, or else the most frequent.
    """
    ranks = {
        sep: (sep == "\t", names.count_known(line.split(sep)), line.count(sep))
        for sep in _SEPARATORS
        if sep in line
    }
    best = [sep for sep in ranks if ranks[sep] == max(ranks.values())] or [default]
    if len(best) > 1:
        raise InputError(
            f"{path}: in {line.strip()!r:.60}, the separator could be any of {best}. Say which,"
            " with sep= in kit.data.read, or a first line such as sep=;"
        )
    return best[0]


def _check_not_merged(cells: list[str], where: str, path: Path) -> None:
    """Refuse a row of several lines that are each a whole row. Many TSV writers quote nothing."""
    tabs = [line.count("\t") for line in "\t".join(cells).split("\n") if line]
    if len(cells) < 2 or len(tabs) < 2 or set(tabs) != {len(cells) - 1}:
        return
    message = (
        f"{_place(where, cells)}: a quote opens here and closes on a later line, which joins"
        f" {len(tabs)} whole rows into one. Put quotes around that cell, and write a quote inside"
        ' it as "".'
    )
    if streams.format_suffix(path) != ".csv":
        raise InputError(f"{message} If it is one row, name the file .csv.")
    warn(message)  # a writer of CSV quotes its cells, so this is most likely one row


def split_cells(
    lines: Iterable[str], path: Path, separator: str, padded: bool
) -> Iterator[GridRow]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=True)
    line = 1
    try:
        for cells in reader:
            where = f"{path}, line {line}"
            if separator == "\t" and reader.line_num > line:
                _check_not_merged(cells, where, path)
            if count_filled(cells):
                yield where, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quoted cell does not end properly ({error}). "
            'Put quotes around the whole cell, and write a quote inside it as "".'
        ) from None


def read_csv(
    head: list[str], rest: Iterator[str], path: Path, names: ColumnNames, sep: str | None
) -> Iterator[SourceRow]:
    """Read a file's first lines and the rest."""
    declared = re.fullmatch(r'"?sep=([,;|\t:])"?\s*', "".join(head[:1]))  # Excel's own hint
    if declared:
        sep, head[0] = sep or declared[1], "\n"
    padded = False
    if not sep:
        # Only the header is used, since the texts below it are full of punctuation.
        line, _ = _find_header_line(head, names)
        # Unquote the cells, each up to any separator inside it.
        line = re.sub(r'" *([^",;|\t]*)[^"]*"', r"\1", line[:20_000])
        sep = _choose_separator(
            line, path, names, "," if streams.format_suffix(path) == ".csv" else "\t"
        )
        padded = line.count(sep) == line.count(f"{sep} ") > 0  # as in "question, answer"
    return parse_lists(
        read_grid(split_cells(itertools.chain(head, rest), path, sep, padded), names)
    )
