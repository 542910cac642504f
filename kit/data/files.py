"""A file as a dataset."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from kit.io import records, to_dataset
from kit.utils.errors import InputError
from kit.utils.progress import bar
from kit.utils.storage import PathLike, recover

if TYPE_CHECKING:
    from datasets import Dataset


def read(
    path: PathLike,
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    sep: str | None = None,
    header: Sequence[str] | int | None = "infer",
) -> "Dataset":
    """Read a file, or a folder of files, as a `Dataset`.

    It reads these forms, plain or compressed with gzip or zstd:

    - JSON Lines, under any extension.
    - JSON: an array of objects or of strings, `{"data": [...]}`, or pandas' object of columns.
    - CSV and TSV.
    - Excel (.xlsx): the one visible sheet with rows, or the one with known columns. A formula gives
      its saved result.
    - Parquet and Arrow, which includes a split's folder from `save_to_disk`.
    - Plain text: a `text` row for each line that is not blank. With a header of two known columns,
      it is a table.

    path: the file or folder. A folder gives its data files and those of its subfolders in sorted
        order, without hidden files, README and LICENSE.
    columns: new names for the file's columns, as in `{"Q": "question"}`. Before that, names become
        lower case, with `_` for spaces and hyphens.
    encoding: a text file's encoding, such as "cp1251". By default it is found among UTF-8, UTF-16,
        UTF-32 and Windows-1252. The last is a guess, for which other legacy encodings can pass, so
        it comes with a warning that shows a line.
    sep: the character between a table's cells. By default it is the comma, semicolon, tab or `|`
        of the header, or the one that a first line `sep=;` declares.
    header: for CSV, TSV and Excel, a list of names if the file has none, or the header's row number
        (from 0, not counting empty rows), or None for the names `column_1`, `column_2` and so on.
        By default it is found in the first 50 rows by the columns that the kit knows. With none of
        those it is the first row below any title, which is refused if it holds a sentence.

    Empty rows are skipped. So are titles above the header and repeats of it, with a notice.

    Text stays as written, spaces included: `007`, `None` and the JSON number `1.50` are text in the
    columns `question`, `answer`, their paraphrases, `prompt`, `completion`, `text`, `chosen`,
    `rejected`, `subject`, `secret`, `instruction`, `input`, `output`, `query`, `response`, `gt` and
    `data`. Other columns keep their JSON or Parquet type, and are text in CSV and Excel.

    A cell of `perturbed_answer` or `choices` holds one value or a list such as `["Oslo", "Lima"]`.
    Beside `choices`, a whole-number `answer` is an index. In CSV and Excel, a list of messages is
    read as one, whether JSON, pandas or `datasets` wrote it. So is a list of texts under `answer`,
    `response`, `completion`, `output` or `secret`, if the column's first 50 rows all hold lists.

    What is ambiguous raises `kit.InputError` with the file, the line and the cause: a row with more
    cells than the header, an unclosed quote, a repeated column or key, mixed encodings, a cut-off
    download, or an answer that Excel has turned into a date. So does a file past a limit:

    - 64 million characters in a line or a cell, and 256 million in JSON that is not JSON Lines;
    - 100 levels of nesting, and 20,000 columns;
    - for rows with different keys, 100 cells for each one that is given, or 2 million if more;
    - unpacked, 200 times the file's size, or 64 MB if that is more.

    Returns a `datasets.Dataset`, all in memory, with every column that any row has. Where a row
    lacks one, it holds None.

    >>> from pathlib import Path
    >>> _ = Path("forget.csv").write_text("Who built it?;Ada\\nWhich badge?;007\\n")
    >>> kit.data.read("forget.csv", header=["question", "answer"])[1]
    {'question': 'Which badge?', 'answer': '007'}
    """
    recover(path)
    found = records(path, columns=columns, encoding=encoding, sep=sep, header=header)
    rows = list(bar(found, "Reading", unit=" rows"))
    if not rows:
        raise InputError(f"{path} holds no rows.")
    return to_dataset(rows)
