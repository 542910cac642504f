"""Atomic writes, versioned JSON and fingerprints. Of several processes, only the main one writes."""

import hashlib
import json
import math
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kit import processes
from kit.errors import InputError

PathLike = str | os.PathLike[str]
_LISTING = ".written.json"


def as_path(path: PathLike) -> Path:
    """A path as the user gave it. In a notebook no shell has expanded its `~`."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file or folder, not {path!r:.60}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises on a name such as ~$book.xlsx)


def local_name(name_or_path: PathLike) -> str:
    """The same for what may be a hub name, whose slash must stay one on Windows."""
    as_path(name_or_path)
    return os.path.expanduser(name_or_path)  # noqa: PTH111


def _beside(path: Path) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot write here ({error.strerror}).") from None
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 so that `path` holds either its old contents or all of the new."""
    if not processes.is_main():
        return
    path = as_path(path)
    draft = _beside(path)
    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_replaceable(path: PathLike, marker: str) -> None:
    """Raise now what `new_folder` would raise after the long work."""
    path = as_path(path)
    if path.is_file() or (path.is_dir() and any(path.iterdir()) and not (path / marker).exists()):
        raise InputError(f"{path} holds other files, which saving would replace. Choose a new or empty folder.")
    check_writable(path)


def check_writable(path: Path) -> None:
    if not processes.is_main():
        return
    parent = next(each for each in path.resolve().parents if each.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"{path}: cannot write here, since {parent} is not a folder that takes new files.")


@contextmanager
def new_folder(path: PathLike, *, marker: str) -> Iterator[Path]:
    """Yield a scratch folder that takes the place of `path` if the block succeeds.

    A folder that has contents is replaced only if it holds the file `marker`, the sign that
    the same kind of save made it. Anything else is somebody's work, and is refused. Files
    that were put into the folder since that save stay in it.

    Other processes than the main one get a folder that is thrown away, and wait for its save.
    """
    path = as_path(path).resolve()
    check_replaceable(path, marker)
    processes.wait()  # the others may still be reading what is about to be replaced
    with _replacing(path) if processes.is_main() else tempfile.TemporaryDirectory() as folder:
        yield Path(folder)
    processes.wait()


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    draft, old = _beside(path), _beside(path)
    draft.mkdir()
    try:
        yield draft
        written = sorted(entry.name for entry in draft.iterdir())
        write_json(draft / _LISTING, written)
        if (path / _LISTING).exists():
            ours = {_LISTING, *written, *read_json(path / _LISTING)}
            for entry in path.iterdir():
                if entry.name not in ours:
                    (shutil.copytree if entry.is_dir() else shutil.copy2)(entry, draft / entry.name)
        if path.exists():
            path.rename(old)
        draft.rename(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        shutil.rmtree(draft, ignore_errors=True)
        shutil.rmtree(old, ignore_errors=True)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def restored(value: Any) -> Any:
    """Numbers that were written as null, as NaN again. For tables that hold no None of their own."""
    if isinstance(value, dict):
        return {key: restored(item) for key, item in value.items()}
    if isinstance(value, list):
        return [restored(item) for item in value]
    return math.nan if value is None else value


def write_json(path: PathLike, value: Any) -> None:
    """Write strict JSON, in which a number that is not finite becomes null."""
    write_text(path, json.dumps(_plain(value), ensure_ascii=False, indent=1, default=repr) + "\n")


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(as_path(path).read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except (UnicodeDecodeError, RecursionError):
        raise InputError(f"{path}: not a JSON file.") from None


def write_versioned(path: PathLike, kind: str, version: int, fields: Mapping[str, Any]) -> None:
    write_json(path, {"format": f"kit.{kind}", "version": version, **fields})


def read_versioned(path: PathLike, kind: str, version: int) -> dict[str, Any]:
    """Read what `write_versioned` wrote at `version` or before."""
    fields = read_json(path)
    if not isinstance(fields, dict) or fields.get("format") != f"kit.{kind}":
        raise InputError(f"{path} is not a saved {kind}.")
    if not isinstance(fields.get("version"), int) or fields["version"] > version:
        raise InputError(f"{path} has format version {fields.get('version')}; this kit reads up to {version}. Upgrade.")
    return fields


@contextmanager
def opening(path: PathLike, file: str, kind: str, version: int) -> Iterator[dict[str, Any]]:
    """Yield the fields of a versioned `file`, given it or its folder. A missing field means a damaged file."""
    path = as_path(path)
    path = path / file if path.is_dir() else path
    fields = read_versioned(path, kind, version)
    try:
        yield fields
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error!r}.") from None


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def fingerprint(*parts: Any) -> str:
    """A short hash of JSON-like values that is the same in every process."""
    return digest(json.dumps(_plain(parts), sort_keys=True, default=repr))
