"""Changes several files of a folder as one step, which a kill cannot split.

    .kit-saving.lock            held while a draft is begun, put in place or cleared
    .kit-saving/<id>/lock       held while the draft's process lives
    .kit-saving/<id>/files/     the new files
    .kit-saving/<id>/plan.json  what to remove and what to add

Until the plan is there, the folder is as it was, and a dead draft is dropped. Once it is there,
whoever comes next carries it out.
"""

import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kit.utils import distributed
from kit.utils.errors import InputError
from kit.utils.storage import part_files
from kit.utils.storage.paths import (
    DRAFTS,
    PathLike,
    checksum,
    conflicting_path,
    is_inside,
    real_path,
    storing,
)

_LOCK, _PLAN = f"{DRAFTS}.lock", "plan.json"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Have `folder` to oneself, with any interrupted save in it completed or dropped."""
    from filelock import FileLock

    with FileLock(folder / _LOCK):
        try:
            for work in _drafts(folder):
                if (work / _PLAN).exists():
                    _carry_out(folder, work)
                with suppress(OSError):  # its process lives, or it is another user's
                    with FileLock(work / "lock", timeout=0):
                        pass
                    shutil.rmtree(work)
            yield
        finally:
            with suppress(OSError):  # other drafts remain
                (folder / DRAFTS).rmdir()
            with suppress(OSError):  # Windows removes it on release
                # One who waits on this file finds it unlinked, and makes another.
                (folder / _LOCK).unlink()


def _drafts(folder: Path) -> list[Path]:
    try:
        return [work for work in (folder / DRAFTS).iterdir() if real_path(work) == work]  # no links
    except OSError:
        return []


def _tidy(folder: Path) -> None:
    with locked(folder):
        pass


@contextmanager
def draft(folder: Path) -> Iterator[Path]:
    """Yield an empty scratch folder inside the real `folder`.

    What is not committed or moved out of it is dropped.
    """
    from filelock import FileLock

    made = [each for each in (folder, *folder.parents) if not each.exists()]
    work = folder / DRAFTS / uuid.uuid4().hex
    try:
        with ExitStack() as alive:
            with locked(folder):
                (work / "files").mkdir(parents=True)
                alive.enter_context(FileLock(work / "lock"))
            yield work / "files"
    finally:
        with suppress(InputError, OSError):  # the next save clears what this one cannot
            if not (work / _PLAN).exists():
                # A full disk may have no room for the lock.
                shutil.rmtree(work / "files", ignore_errors=True)
            _tidy(folder)
            for each in made:
                each.rmdir()  # if nothing was saved there


def commit(folder: Path, files: Path, remove: Mapping[str, str], add: Sequence[str]) -> None:
    """Remove the files that have these checksums, then move in the draft's, each in order.

    The caller holds `locked`.
    """
    unfinished = files.with_name("plan.unfinished")
    write_durably(unfinished, json.dumps({"version": 1, "remove": remove, "add": add}))
    unfinished.replace(files.with_name(_PLAN))
    _carry_out(folder, files.parent)


def write_durably(path: Path, text: str) -> None:
    # Half a character, which UTF-8 cannot hold, gets the escape that JSON has for it.
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def _carry_out(folder: Path, work: Path) -> None:
    """Remove all old files before adding any, so that other libraries never read a mixture."""
    plan, files = json.loads((work / _PLAN).read_bytes()), work / "files"
    waiting = [name for name in plan["add"] if is_inside(files, name) and (files / name).is_file()]
    if waiting == plan["add"]:
        for name, expected in plan["remove"].items():
            if checksum(folder, name) == expected:
                (folder / name).unlink()
        parents = {parent for name in plan["remove"] for parent in Path(name).parents}
        for parent in sorted(parents, reverse=True):
            if is_inside(folder, str(parent)) and not (files / parent).exists():
                with suppress(OSError):  # it holds something else
                    (folder / parent).rmdir()
    for name in waiting:
        found = conflicting_path(folder, name)
        if found:
            raise InputError(
                f"An unfinished save in {folder} needs the name {found}. Move that away, and try"
                " again."
            )
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (files / name).rename(folder / name)
    (work / _PLAN).unlink()


def recover(path: PathLike) -> None:
    """Complete any interrupted save that `path` belongs to, and clear what dead saves left."""
    path = real_path(path)
    # A save's files lie at most two levels down.
    for folder in (path.parent.parent, path.parent, path):
        if any(os.path.lexists(work / _PLAN) for work in _drafts(folder)):
            with storing(f"The unfinished save in {folder}"):
                _tidy(folder)
    if distributed.is_main():
        with suppress(OSError):  # a folder that is read-only can still be read
            if os.path.lexists(path / DRAFTS) or os.path.lexists(path / _LOCK):
                _tidy(path)
            part_files.clear(path)
