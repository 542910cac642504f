"""Detect a file's format, and read files and folders as rows."""

import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from kit.io import binary, jsons, limits, streams, tables
from kit.io.fields import ColumnNames, Header, SourceRow
from kit.utils.errors import InputError
from kit.utils.progress import say
from kit.utils.storage import PathLike, as_path

_JSON = {".json", ".jsonl", ".ndjson"}
_CSV = {".csv", ".tsv", ".tab"}
_BINARY_SUFFIXES = {".xlsx", ".xlsm", ".parquet", ".arrow"}
_DATA = {*_JSON, *_CSV, *_BINARY_SUFFIXES, ".txt"}
_BINARY = {
    b"PK\3\4": binary.read_excel,
    b"PAR1": binary.read_parquet,
    b"\xff" * 4: binary.read_arrow,
}
_REFUSED = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file. Save it as .xlsx or CSV",
    b"%PDF-": "a PDF. Save its text as .txt",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`",
}
_LIKE_JSON = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:|\s*\[\s*"[^"]*"\s*[,\]]')
_LIST_LAYOUTS = {
    r"([\t;|]|\D[,:]) *[\d.]*\d$": "end in a count. Remove it, or save a CSV file with a header",
    r"^[-*] ": "start with a bullet. Remove it, or name the file .yaml",
}
_LITTER = (".", "~$", "__MACOSX")
_NOT_DATA = re.compile(
    r"(?i:(readme|licen[cs]e)(\.\w+)?|(dataset_infos?|state)\.json)|cache-.*\.arrow"
)


def _read_text_file(
    path: Path, names: ColumnNames, encoding: str | None, sep: str | None
) -> Iterator[SourceRow]:
    suffix, rest = streams.format_suffix(path), streams.read_lines(path, encoding)
    head = list(itertools.islice(rest, tables.HEAD))
    lines = itertools.chain(head, rest)
    if suffix in _JSON or _LIKE_JSON.match("".join(head)):
        return jsons.read_json_rows(lines, path, names)
    if suffix in _CSV or sep or names.header != "infer" or tables.is_table(head, names):
        return tables.read_csv(head, rest, path, names, sep)
    [column] = names(["text"], str(path))
    return (
        SourceRow(f"{path}, line {number}", {column: line.removesuffix("\n")})
        for number, line in enumerate(lines, 1)
        if line.strip()
    )


def _read_file(
    path: Path, names: ColumnNames, encoding: str | None, sep: str | None
) -> Iterator[SourceRow]:
    with streams.open_bytes(path) as stream:
        head = stream.read(32)
        for start, what in _REFUSED.items():
            if head.startswith(start):
                raise InputError(f"{path} is {what}.")
        if head[:4] in _BINARY:
            limits.check_stream(stream, path)
            yield from _BINARY[head[:4]](stream, path, names)
            return
    if head and path.suffix.lower() in _BINARY_SUFFIXES:
        raise InputError(
            f"{path}: the contents are not what the extension says. Rename it or save it again."
        )
    yield from _read_text_file(path, names, encoding, sep)


def has_data_suffix(path: Path) -> bool:
    """Whether the name is that of a data file, or has only a compression suffix."""
    return streams.format_suffix(path) in _DATA or (
        streams.format_suffix(path) == "" and path.suffix != ""
    )


def list_folder(folder: Path) -> list[Path]:
    """All that a folder holds at any depth, in sorted order; nothing, for a file.

    Hidden files, Excel's lock files and macOS's archive litter hold no new rows, and are left out.
    """
    return [
        path
        for path in sorted(folder.rglob("*"), key=lambda path: path.parts)
        if not any(part.startswith(_LITTER) for part in path.relative_to(folder).parts)
    ]


def say_skipped(folder: Path, files: list[Path] | None, what: str) -> None:
    if files:
        say(f"{folder}: skipped {len(files)} {what}, such as {files[0].name}.")


def data_files(folder: Path) -> list[Path]:
    """A folder's data files at any depth, in sorted order. A file stands for itself."""
    if not folder.is_dir():
        return [folder]
    if (folder / "dataset_dict.json").is_file():
        splits = ", ".join(sorted(item.name for item in folder.iterdir() if item.is_dir()))
        raise InputError(f"{folder} holds several splits. Name one of its folders: {splits}.")
    found: list[Path] = []
    others: list[Path] = []
    for path in list_folder(folder):
        if not (path.is_dir() or _NOT_DATA.fullmatch(path.name)):
            (found if has_data_suffix(path) else others).append(path)
    if not found:
        raise InputError(f"{folder} holds no data file ({', '.join(sorted(_DATA))}).")
    say_skipped(folder, others, "file(s) with other extensions")
    return found


def records(
    path: PathLike,
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    sep: str | None = None,
    header: Header = "infer",
) -> Iterator[SourceRow]:
    """Stream the rows of a file, or of a folder's data files in sorted order, each with its place.

    The options are those of `kit.data.read`.
    """
    path, names = as_path(path), ColumnNames(columns, header)
    if sep is not None and (not isinstance(sep, str) or len(sep) != 1 or sep in '"\r\n'):
        raise InputError(f"sep must be one character, such as ';' or '\\t', not {sep!r:.60}.")
    try:
        "".encode("utf-8" if encoding is None else encoding)
    except (LookupError, TypeError):
        raise InputError(f"encoding must be a name such as 'cp1251', not {encoding!r}.") from None
    for file in data_files(path):
        yield from _read_file(file, names, encoding, sep)
    names.check_used(path)


def text_lines(path: PathLike) -> list[str]:
    """The entries of a list that has one per line, stripped, whatever the file's extension.

    A list in another layout is refused, since its bullets or counts would be read as text.
    """
    lines = [line.strip() for line in streams.read_lines(as_path(path)) if line.strip()]
    head = "\n".join(lines[: tables.HEAD])
    if _LIKE_JSON.match(head) or re.match(r'\[\s*\[\s*"', head):
        raise InputError(f"{path} holds JSON, and not one entry per line. Name it .json.")
    body = lines[1:] or lines  # the first line may be a header
    for pattern, layout in _LIST_LAYOUTS.items():
        if body and all(re.search(pattern, line) for line in body):
            raise InputError(f"{path}: its lines, such as {body[0]!r:.60}, {layout}.")
    return lines
