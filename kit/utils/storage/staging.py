"""Replaces several files of a folder atomically, so that a kill leaves the old save or the new.

    .kit-saving.lock            held while a save is begun, committed or cleaned up
    .kit-saving/<id>/lock       held while the saving process lives
    .kit-saving/<id>/files/     the new files
    .kit-saving/<id>/plan.json  what to remove and what to add

Until the plan is written the folder is as it was, and the files of a dead process are dropped. Once
it is written, whoever next opens the folder carries it out.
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
from kit.utils.storage.paths import (
    STAGING,
    PathLike,
    checksum,
    conflicting_path,
    explain_write_errors,
    is_inside,
    real_path,
)

_LOCK, _PLAN = f"{STAGING}.lock", "plan.json"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Have `folder` to oneself, with any interrupted save in it completed or dropped."""
    from filelock import FileLock

    with FileLock(folder / _LOCK):
        try:
            for work in _staged_saves(folder):
                if (work / _PLAN).exists():
                    _apply_plan(folder, work)
                with suppress(OSError):  # its process lives, or it is another user's
                    with FileLock(work / "lock", timeout=0):
                        pass
                    shutil.rmtree(work)
            yield
        finally:
            with suppress(OSError):  # other saves are in progress
                (folder / STAGING).rmdir()
            with suppress(OSError):  # Windows removes it on release
                # One who waits on this file finds it unlinked, and makes another.
                (folder / _LOCK).unlink()


def _staged_saves(folder: Path) -> list[Path]:
    try:
        return [
            work for work in (folder / STAGING).iterdir() if real_path(work) == work
        ]  # no links
    except OSError:
        return []


def _clean_up(folder: Path) -> None:
    with locked(folder):
        pass


@contextmanager
def staging_dir(folder: Path) -> Iterator[Path]:
    """Yield an empty scratch folder inside the real `folder`.

    What is not committed or moved out of it is dropped.
    """
    from filelock import FileLock

    made = [each for each in (folder, *folder.parents) if not each.exists()]
    work = folder / STAGING / uuid.uuid4().hex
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
            _clean_up(folder)
            for each in made:
                each.rmdir()  # if nothing was saved there


def commit(folder: Path, files: Path, remove: Mapping[str, str], add: Sequence[str]) -> None:
    """Remove the files that have these checksums, then move in the staged ones, each in order.

    The caller holds `locked`.
    """
    unfinished = files.with_name("plan.unfinished")
    unfinished.write_text(json.dumps({"version": 1, "remove": remove, "add": add}))
    flush(unfinished)
    unfinished.replace(files.with_name(_PLAN))
    _apply_plan(folder, files.parent)


def flush(file: Path) -> None:
    """Force a staged file to disk, and give it the umask's mode, where safetensors keeps 0600."""
    with file.open("rb+") as opened:
        os.fsync(opened.fileno())
    mode = file.parent.stat().st_mode & 0o666
    if file.stat().st_mode & 0o666 != mode:
        file.chmod(mode)


def _apply_plan(folder: Path, work: Path) -> None:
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
        if any(os.path.lexists(work / _PLAN) for work in _staged_saves(folder)):
            with explain_write_errors(f"The unfinished save in {folder}"):
                _clean_up(folder)
    if distributed.is_main():
        with suppress(OSError):  # a folder that is read-only can still be read
            if os.path.lexists(path / STAGING) or os.path.lexists(path / _LOCK):
                _clean_up(path)
