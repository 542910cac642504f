"""Path checks, file checksums, and the error for a failed write."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kit.utils import distributed
from kit.utils.errors import InputError, check_type, first_line

PathLike = str | os.PathLike[str]
STAGING = ".kit-saving"
_IN_STAGING = re.compile(rf"[/\\]{re.escape(STAGING)}[/\\]\w+[/\\]files")
_BLOCK, _BLOCKS = 1 << 16, 256


class StorageError(InputError, OSError):
    """Something could not be stored, as on a disk that is full or read-only."""


def local_name(name_or_path: PathLike) -> str:
    """A path or a hub name as the user gave it. In a notebook no shell has expanded its `~`."""
    check_type(name_or_path, str | os.PathLike, "Expected the path of a file or folder")
    if not name_or_path:  # such as an unset shell variable, which Path would take for "."
        raise InputError("A path or a model's name is empty.")
    # Path would raise on ~$book.xlsx, and on Windows would turn a hub name's slash.
    return os.path.expanduser(name_or_path)  # noqa: PTH111


def as_path(path: PathLike) -> Path:
    return Path(local_name(path))


def real_path(path: PathLike) -> Path:
    """The absolute path, with links followed.

    Unlike `Path.resolve`, it accepts a link that leads to itself.
    """
    return Path(os.path.realpath(as_path(path)))


@contextmanager
def explain_write_errors(path: PathLike) -> Iterator[None]:
    """Turn the system's errors in the block into a `StorageError` that names `path`.

    A staged path is named as it would have been once in place.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        # safetensors and tokenizers write from Rust, whose errors arrive under other types.
        if not isinstance(error, OSError) and "(os error " not in str(error):
            raise
        cause = getattr(error, "strerror", None) or first_line(error)
        raise StorageError(
            f"{_IN_STAGING.sub('', str(path))}: cannot write here ({cause})."
        ) from error


def check_writable(path: Path) -> None:
    """Refuse a file that could not be made."""
    if not distributed.is_main():
        return
    parent = next(each for each in real_path(path).parents if os.path.lexists(each))
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise StorageError(
            f"{path}: cannot write here, since {parent} is not a folder that takes new files."
        )


def is_inside(folder: Path, name: str) -> bool:
    """Whether `name` leads to a place in the real `folder`, by way of no link."""
    path = folder / name
    return path.is_relative_to(folder) and real_path(path) == path


def checksum(folder: Path, name: str) -> str | None:
    """A hash of a file in `folder`, or None for anything else.

    Of a file above 16 MB it reads evenly spread blocks.
    """
    path = folder / name
    if not is_inside(folder, name) or not path.is_file():
        return None
    size = path.stat().st_size
    hasher = hashlib.sha256(str(size).encode())
    # Of another user's private file, only the size counts.
    with suppress(PermissionError), path.open("rb") as file:
        for start in range(0, size, max(_BLOCK, size // _BLOCKS)):
            file.seek(start)
            hasher.update(file.read(_BLOCK))
    return hasher.hexdigest()[:16]


def conflicting_path(folder: Path, name: str) -> Path | None:
    """What blocks a new file: anything at its name, or a link or file where it needs a folder."""
    path = folder
    for part in Path(name).parts[:-1]:
        path = path / part
        if path.is_symlink() or (path.exists() and not path.is_dir()):
            return path
    return folder / name if os.path.lexists(folder / name) else None
