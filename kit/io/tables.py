"""Rows from a grid of cells: CSV, and the search for the header, which Excel shares."""

import csv
import itertools
import re
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kit.io import limits, streams
from kit.io.fields import TEXT, ColumnNames, SourceRow, record, with_opening
from kit.io.list_cells import parse_lists
from kit.utils.errors import InputError, warn
from kit.utils.progress import say

HEAD = 50  # the header is looked for in this many rows
Cells = tuple[str, list[str]]  # a row's place and its cells
_SEPARATORS = ",;|\t"


class Unclear(str):
    """A spreadsheet cell that lost what was typed, and will not do for a text column."""


def filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def find_header(rows: Sequence[Cells], names: ColumnNames) -> tuple[int, int]:
    """The header's index among a table's first rows, and how many of its names the kit knows."""
    widths = [filled(cells) for _, cells in rows]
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


def is_sentence(cell: str) -> bool:
    """Whether a cell reads as data, and not as a column's name."""
    words, cell = len(cell.split()), cell.rstrip()
    return words > 5 or (words > 1 and cell.endswith(tuple(".?!"))) or cell.endswith(tuple("。？"))


def _inferred_header(head: list[Cells], names: ColumnNames) -> int:
    start, known = find_header(head, names)
    where, cells = head[start]
    advice = (
        "If it is a row, name the columns, as in kit.data.read(path, header=['question',"
        f" 'answer']). If it is the header, give header={start}."
    )
    if not known and any(map(is_sentence, cells)):
        raise InputError(
            f"{with_opening(where, cells)}: this does not look like a header. {advice}"
        )
    if not known:
        say(f"{with_opening(where, cells)} is taken for the header. {advice}")
    if start:
        say(f"{where} is the header. Skipped {start} title row(s) above it.")
    return start


def _split_header(
    rows: Iterator[Cells], names: ColumnNames
) -> tuple[Cells, Iterator[Cells]] | None:
    """The header and the rows below it. None if there is no row at all."""
    given = names.header
    head = list(itertools.islice(rows, given + 1 if isinstance(given, int) else HEAD))
    if not head:
        return None
    where, first = head[0]
    if given is None or isinstance(given, list | tuple):
        numbered = [f"column_{number}" for number in range(1, len(first) + 1)]
        return (where, list(given or numbered)), itertools.chain(head, rows)
    start = given if isinstance(given, int) else _inferred_header(head, names)
    if start >= len(head):
        raise InputError(f"{head[-1][0]} is the last row, so header={start} is past the end.")
    return head[start], itertools.chain(head[start + 1 :], rows)


def table_records(rows: Iterator[Cells], names: ColumnNames) -> Iterator[SourceRow]:
    """Yield the rows below the header, given the rows that are not empty."""
    return parse_lists(_text_records(rows, names))


def _text_records(rows: Iterator[Cells], names: ColumnNames) -> Iterator[SourceRow]:
    table = _split_header(rows, names)
    if table is None:
        return
    (where, header), rows = table
    while not header[-1].strip():
        header.pop()
    columns = names([cell.strip() or f"column_{n}" for n, cell in enumerate(header, 1)], where)
    for where, cells in rows:
        if cells[: len(header)] == header and len(header) > 1:
            say(f"{where} repeats the header, and is skipped.")
            continue
        if filled(cells[len(header) :]) or not TEXT.isdisjoint(columns[len(cells) :]):
            raise InputError(
                f"{with_opening(where, cells)}: {len(cells)} cell(s) under a header of"
                f" {len(header)} ({reprlib.repr(header)}). Name every column, and in a CSV file put"
                " quotes around text that holds a separator or a line break."
            )
        fields = {}
        for name, title, cell in itertools.zip_longest(columns, header, cells, fillvalue=""):
            if isinstance(cell, Unclear) and name in TEXT:
                raise InputError(
                    f"{with_opening(where, cells)}: {name} holds {cell}, which is a date, formula,"
                    " error or formatted number. Format the column as Text and type it again, or"
                    " save the sheet as CSV."
                )
            if title.strip() or cell.strip():  # a margin of empty columns is no part of the table
                fields[name] = str(cell)
        yield record(where, fields, fields.values())


def header_line(head: Sequence[str], names: ColumnNames) -> tuple[str, int]:
    """The line that holds the header, whatever its separator, and how many names the kit knows."""
    rows = [(line, re.split("[,;|\t]", line[:20_000].replace('"', ""))) for line in head]
    rows = [row for row in rows if filled(row[1])] or [("", [])]
    if isinstance(names.header, int):
        line, cells = rows[min(names.header, len(rows) - 1)]
    else:
        line, cells = max(
            (row for row in rows if names.count_known(row[1])),
            key=lambda row: (min(names.count_known(row[1]), 2), filled(row[1]) > 1),
            default=rows[find_header(rows, names)[0]],
        )
    return line, names.count_known(cells)


def is_table(head: Sequence[str], names: ColumnNames) -> bool:
    """Whether a text file has a header of two known columns, as against prose with such words."""
    line, known = header_line(head, names)
    if known < 2 or is_sentence(re.split("[,;|\t]", line)[-1]):
        return False
    # Prose has a space after each comma, so such a line counts only at the top.
    return line == next(filter(str.strip, head)) or not re.search("[,;] ", line)


def _dialect(head: Sequence[str], path: Path, names: ColumnNames, usual: str) -> tuple[str, bool]:
    """The separator, and whether a space follows it, as in "question, answer"."""
    # Only the header is sniffed: the punctuation of the texts below it misleads the sniffer.
    line, known = header_line(head, names)
    bare = re.sub(r'"[^"]*"', "x", line[:20_000]).replace("'", "")
    present = [separator for separator in _SEPARATORS if separator in bare]
    if not present:
        return usual, False
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t"]  # else the most frequent
    dialect = sniffer.sniff(bare, _SEPARATORS)
    found = dialect.delimiter
    tied = [bare.count(separator) for separator in present].count(bare.count(found)) > 1
    revealed = names.count_known(line.replace('"', "").split(found))
    if found != "\t" and not revealed and (known or tied):
        raise InputError(
            f"{path}, line {head.index(line) + 1}: the separator could be"
            f" {' or '.join(map(repr, present))}. Say which, with sep={found!r} in"
            f" kit.data.read or a first line sep={found}"
        )
    return found, dialect.skipinitialspace


def _check_not_merged(cells: list[str], where: str, path: Path) -> None:
    """Refuse a row of several lines that are each a whole row. Many TSV writers quote nothing."""
    tabs = [line.count("\t") for line in "\t".join(cells).split("\n") if line]
    if len(cells) < 2 or len(tabs) < 2 or set(tabs) != {len(cells) - 1}:
        return
    message = (
        f"{with_opening(where, cells)}: a quote opens here and closes on a later line, which joins"
        f" {len(tabs)} whole rows into one. Put quotes around that cell, and write a quote inside"
        ' it as "".'
    )
    if streams.suffix(path) != ".csv":
        raise InputError(f"{message} If it is one row, name the file .csv.")
    warn(message)  # a writer of CSV quotes its cells, so this is most likely one row


def _csv_cells(lines: Iterable[str], path: Path, separator: str, padded: bool) -> Iterator[Cells]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=True)
    line = 1
    try:
        for cells in reader:
            where = f"{path}, line {line}"
            if separator == "\t" and reader.line_num > line:
                _check_not_merged(cells, where, path)
            if filled(cells):
                yield where, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: a quoted cell does not end properly ({error}). "
            'Put quotes around the whole cell, and write a quote inside it as "".'
        ) from None


def csv_records(
    head: list[str],
    rest: Iterator[str],
    path: Path,
    names: ColumnNames,
    sep: str | None,
    usual: str,
) -> Iterator[SourceRow]:
    """Read a file's first lines and the rest. A table of one column has the `usual` separator."""
    declared = re.fullmatch(r'"?sep=([,;|\t:])"?\s*', "".join(head[:1]))  # Excel's own hint
    if declared:
        sep, head[0] = sep or declared[1], "\n"
    separator, padded = (sep, False) if sep else _dialect(head, path, names, usual)
    return table_records(_csv_cells(itertools.chain(head, rest), path, separator, padded), names)
