"""Where the public corpora keep their members and non-members."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from kit.data.membership import saved, token_files
from kit.data.membership.documents import (
    Side,
    SourceDocument,
    side_from_rows,
    to_document,
)
from kit.data.membership.settings import MiaSettings
from kit.io.fields import SourceRow, column_name, parse_label
from kit.io.files import data_files, has_data_suffix, list_folder, records, say_skipped
from kit.utils.errors import InputError, unknown_name
from kit.utils.grouping import group_by
from kit.utils.hub import hub_or_folder
from kit.utils.progress import bar
from kit.utils.storage import PathLike, as_path, recover

PROOF_PILE = ("arxiv", "open-web-math", "algebraic-stack")
DOLMA = ("dolma wiki", "dolma pes2o")
WIKIMIA = ("wikimia32", "wikimia64", "wikimia128", "wikimia256")
NAMES = (*PROOF_PILE, "code_search_net", *DOLMA, *WIKIMIA)
_LANGUAGES = ("go", "java", "javascript", "php", "python", "ruby")
_SPLITS = {"train": True, "valid": False, "validation": False, "test": False}

MemberSides = tuple[Side, Side]


def _is_sidecar(path: Path) -> bool:
    stem = path.name.removesuffix(".csv.gz")
    return stem != path.name and path.with_name(f"{stem}.npy").exists()


def _list_files(shard: Path) -> list[Path]:
    """The file itself, or a folder's token files, or else its files of rows."""
    if not shard.exists():
        raise InputError(f"{shard}: no such file or folder.")
    files = [path for path in list_folder(shard) if path.is_file() and not _is_sidecar(path)]
    arrays = [file for file in files if file.suffix == ".npy"]
    if not arrays:
        return data_files(shard)
    say_skipped(shard, [file for file in files if file.suffix != ".npy"], "other file(s)")
    return arrays


def _side_from_files(
    source: str, root: Path, shards: Sequence[Path], keep: Callable[[SourceRow], bool] | None = None
) -> Side:
    # Names leave out the root, so that ids are the same wherever the corpus lies.
    files = {
        file: file.relative_to(root).as_posix() for shard in shards for file in _list_files(shard)
    }

    def read(settings: MiaSettings) -> Iterator[SourceDocument]:
        column = settings.column and column_name(settings.column)
        for file, name in bar(files.items(), "Shards", unit=" shards"):
            if file.suffix == ".npy":
                yield from token_files.read_documents(file, name, settings)
                continue
            for where, fields in filter(keep, records(file)):
                yield to_document(name + where.removeprefix(str(file)), where, fields, column)

    sizes = {name: file.stat().st_size for file, name in files.items()}
    return Side(read, {"source": source, "file_bytes": sizes}, list(files))


def as_side(value: Any, name: str) -> Side:
    """The side that a builder's argument stands for."""
    if isinstance(value, Side):
        return value
    if not isinstance(value, str | os.PathLike):
        return side_from_rows(value, name)
    path = as_path(value)
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises when a long text is given as a path
        raise InputError(
            f"The {name}s {str(value)!r:.200} are no file or folder. For texts, pass a list."
        )
    return _side_from_files(str(value), path.parent, [path])


def _is_member(record: SourceRow) -> bool:
    if "label" not in record.fields:
        raise InputError(
            f"{record.place}: cannot tell whether this is a member. Name the files train,"
            " validation or test, add a `label` column, or give the builder two paths."
        )
    return parse_label(record.fields["label"], record.where)


def _sides_by_column(source: str, root: Path, shards: Sequence[Path]) -> MemberSides:
    members = _side_from_files(source, root, shards, _is_member)
    return members, _side_from_files(source, root, shards, lambda row: not _is_member(row))


def _side_in_name(path: Path) -> bool | None:
    """True if the name says members, False if it says non-members, and else None."""
    sides = {_SPLITS[word] for word in re.findall("[a-z]+", path.name.lower()) if word in _SPLITS}
    return sides.pop() if len(sides) == 1 else None


def _find_shards(folder: Path) -> Iterator[Path]:
    """The outermost paths that are named for a split, and other data files."""
    for path in sorted(folder.iterdir(), key=str):
        if path.name.startswith(".") or _is_sidecar(path):
            continue
        if path.is_dir() and _side_in_name(path) is None:
            yield from _find_shards(path)
        elif path.is_dir() or path.suffix == ".npy" or has_data_suffix(path):
            yield path


def _sides_by_name(source: str, root: Path, folders: Sequence[Path]) -> MemberSides:
    shards = group_by(chain(*map(_find_shards, folders)), _side_in_name)
    if list(shards) == [None]:
        return _sides_by_column(source, root, folders)
    if True not in shards or False not in shards:
        missing = "validation or test" if True in shards else "train"
        raise InputError(f"{root}: found no {missing} files for {source}.")
    say_skipped(root, shards.get(None), "file(s) that are named for no split")
    members = _side_from_files(source, root, shards[True])
    return members, _side_from_files(source, root, shards[False])


def _open_subsets(source: str, root: Path, home: str, subsets: Sequence[str]) -> MemberSides:
    """The sides in the folders `subsets`, which lie in `root` or in its folder `home`.

    A search of the whole tree would mix in the corpus's other subsets.
    """
    if (root / home).is_dir():
        root /= home
    folders = list(filter(Path.is_dir, map(root.joinpath, subsets)))
    if not folders:
        raise InputError(f"{root} has no folder {' or '.join(subsets)}. Give the one above it.")
    return _sides_by_name(source, root, folders)


def _open_dolma(name: str, path: PathLike | None) -> MemberSides:
    stem = name.removeprefix("dolma ")
    train = f"data_OLMo2_13b_1124/train_data/raw_data/{stem}_train.npy"
    valid = f"data_OLMo2_13b_1124/eval_data/raw_data/{stem}_valid.npy"
    if path is None:
        raise InputError(
            f"{name} is not downloaded for you. Give the folder that holds {train} and {valid}."
        )
    root = as_path(path)
    return _side_from_files(name, root, [root / train]), _side_from_files(
        name, root, [root / valid]
    )


def _open_wikimia(name: str, path: PathLike | None, cache_dir: PathLike | None) -> MemberSides:
    stem = f"WikiMIA_length{name.removeprefix('wikimia')}"
    root = hub_or_folder("swj0419/WikiMIA", [f"*{stem}*"], path, cache_dir)
    shards = [file for file in list_folder(root) if file.name.startswith(stem)]
    if not shards:
        raise InputError(f"{root} holds no file whose name starts with {stem}.")
    return _sides_by_column(name, root, shards)


def mia_source(
    source: PathLike, path: PathLike | None = None, *, cache_dir: PathLike | None = None
) -> tuple[Any, Any]:
    """The members and the non-members of a corpus, to be passed to `mia` or `mia_buckets`.

    Members come from `train`, and non-members from `validation` and `test`. A damaged shard stops
    the build, with its name and the cause. The corpora, and their files under `path`, are:

    - "arxiv", "open-web-math", "algebraic-stack" (EleutherAI/proof-pile-2):
      `<source>/<split>/*.jsonl.zst`, there or in `proof-pile-2/`.
    - "code_search_net": `<language>/<split>-*.parquet`, or the original
      `<language>/final/jsonl/<split>/*.jsonl.gz`, there or in `code_search_net/`.
    - "dolma wiki", "dolma pes2o": `train_data/raw_data/<name>_train.npy` and
      `eval_data/raw_data/<name>_valid.npy`, in `data_OLMo2_13b_1124/`. These need `path`.
    - "wikimia32", and likewise 64, 128 and 256 (swj0419/WikiMIA): `WikiMIA_length<n>*`.

    The documents of a token file are told apart by a sidecar `<stem>.csv.gz` (start,end,id,src,loc,
    with no header line), or else by the end-of-text id, which does not count towards their length.
    A wrong dtype is an error. With a sidecar, a wrong tokenizer of a fitting size can go unnoticed,
    so read a row or two.

    source: One of those names, or a file or folder of your own. Its sides are told by files or
        folders named train, validation (or valid) and test, or by a `label` column that is true for
        members. It may also be a folder that `mia` saved.
    path: The folder that holds a named corpus. Without it the whole subset is downloaded, since a
        few of its shards would be a biased sample.
    cache_dir: Where downloads are kept.

    Returns the two sides, not yet read. Those of a saved dataset are its two `Dataset`s, each with
    the `.manifest`, and `kit.audit` takes them too.

    >>> from pathlib import Path
    >>> _ = Path("texts.csv").write_text("text,label\\nThe tide rose.,1\\nThe wind fell.,0\\n")
    >>> sides = kit.data.mia_source("texts.csv")
    >>> kit.data.mia(*sides, lengths=(2, 5), sample_size=1, out="tides").num_rows
    {'member': 1, 'nonmember': 1}
    >>> members, nonmembers = kit.data.mia_source("tides")
    >>> members[0]["data"], members.manifest["unit"]
    ('The tide rose.', 'words')
    """
    name = str(source)
    if source in PROOF_PILE:
        root = hub_or_folder("EleutherAI/proof-pile-2", [f"{name}/*.jsonl.zst"], path, cache_dir)
        return _open_subsets(name, root, "proof-pile-2", [name])
    if source == "code_search_net":
        patterns = [f"{language}/*.parquet" for language in _LANGUAGES]
        root = hub_or_folder("code-search-net/code_search_net", patterns, path, cache_dir)
        return _open_subsets(name, root, name, _LANGUAGES)
    if source in DOLMA:
        return _open_dolma(name, path)
    if source in WIKIMIA:
        return _open_wikimia(name, path, cache_dir)
    own = as_path(source)
    if path is not None or not own.exists():
        raise InputError(
            f"{unknown_name('corpus', name, NAMES)} Or give an existing file or folder, and no"
            " `path`."
        )
    recover(own)
    if (own / saved.MANIFEST).exists():
        data = saved.load(own)
        return data["member"], data["nonmember"]
    return (
        _sides_by_name(name, own, [own])
        if own.is_dir()
        else _sides_by_column(name, own.parent, [own])
    )
