"""Saves into a folder, replacing only what the same kind of save wrote there."""

import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kit.utils import distributed
from kit.utils.errors import InputError
from kit.utils.storage import listings, staging
from kit.utils.storage.files import read_json
from kit.utils.storage.listings import LISTING
from kit.utils.storage.paths import (
    STAGING,
    PathLike,
    StorageError,
    check_writable,
    conflicting_path,
    explain_write_errors,
    is_inside,
    real_path,
)


class SavedElsewhere(StorageError):
    """A save is whole, but in another `folder` than it was meant for."""

    folder: Path


def check_replaceable(
    path: PathLike,
    marker: str,
    *,
    names: Iterable[str] = (),
    children: Mapping[str, str] | None = None,
) -> None:
    """Raise now what `new_folder` would raise after the long work.

    names: files that the save will write, other than those that its kind always does.
    children: the folders in it that will be saves themselves, each with its marker.
    """
    folder = real_path(path)
    with explain_write_errors(path), ExitStack() as stack:
        staging.recover(folder)
        if folder.is_file():
            raise InputError(f"{path} is a file. Choose a new or empty folder.")
        check_writable(folder / marker)
        if folder.is_dir() and distributed.is_main():
            stack.enter_context(staging.locked(folder))  # another save may be halfway in
        if folder.exists() and _in_use(folder) and not listings.read(folder, marker).files:
            raise InputError(
                f"{path} holds other files, and no {marker} of the kit's. Choose a new or empty"
                " folder."
            )
        _files_to_replace(folder, marker, names, children or {})


def _in_use(path: Path) -> bool:
    """Hidden files and empty folders do not count."""
    if path.is_symlink() or not path.is_dir():
        return True
    return any(_in_use(entry) for entry in path.iterdir() if not entry.name.startswith("."))


def _files_to_replace(
    folder: Path, marker: str, names: Iterable[str], children: Mapping[str, str]
) -> dict[str, str]:
    """The files that a save takes the place of, with their checksums.

    Refuses if any other is in its way.
    """
    old = listings.unchanged_files(folder, marker)
    needed = [*listings.reserved_names(marker), LISTING, *names]
    if children:  # a save with none, such as that of a run alone, leaves the earlier ones
        for child, kind in (*listings.read(folder, marker).children.items(), *children.items()):
            if is_inside(folder, child):
                staging.recover(folder / child)
                for name, checksum in listings.unchanged_files(folder / child, kind).items():
                    old[f"{child}/{name}"] = checksum
        for child, kind in children.items():
            needed += [f"{child}/{name}" for name in listings.reserved_names(kind)]
    for name in needed:
        found = name not in old and conflicting_path(folder, name)
        if found:
            raise InputError(
                f"{found} is in the way: this kind of save did not write it, or it has been changed"
                " since. Move it away, or choose another folder."
            )
    for name in (*old, *needed):
        check_writable(folder / name)
    return old


@contextmanager
def new_folder(
    path: PathLike, *, marker: str, checked: bool = False, divert: bool = False
) -> Iterator[Path]:
    """Yield a scratch folder, whose files replace the last save's in `path` if the block succeeds.

    marker: the file that tells this kind of save. A folder that is in use and lacks it is refused.
    checked: `check_replaceable` passed before the long work, so files that came since do not count
        as such use.
    divert: if the files cannot go in, move them to a spare folder and raise `SavedElsewhere`.

    Other processes than the main one get a folder that is thrown away. They wait for its save, and
    fail if it does.
    """
    folder = real_path(path)
    with ExitStack() as stack:
        with _on_all_ranks(
            path
        ):  # also, the others may still be reading what is about to be replaced
            if not distributed.is_main():
                scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            else:
                if not checked:
                    check_replaceable(path, marker)
                scratch = stack.enter_context(staging.staging_dir(folder))
        with _on_all_ranks(path), stack:
            yield scratch
            if distributed.is_main():
                _put_in_place(folder, scratch, marker, divert)


@contextmanager
def _on_all_ranks(path: PathLike) -> Iterator[None]:
    """Wait for all processes, and raise the same error on every rank."""
    try:
        with explain_write_errors(path):
            yield
    except InputError as error:
        distributed.all_gather(str(error))
        raise
    for failure in filter(None, distributed.all_gather("")):
        raise StorageError(failure)


def _put_in_place(folder: Path, files: Path, marker: str, divert: bool) -> None:
    children = {
        listing.parent.name: read_json(listing)["marker"]
        for listing in sorted(files.glob(f"*/{LISTING}"))
    }
    found = (file.relative_to(files).as_posix() for file in files.rglob("*") if file.is_file())
    # A save into this staging folder may have failed to clear its own.
    names = sorted(name for name in found if STAGING not in name)
    own = [name for name in names if Path(name).parts[0] not in children]
    with ExitStack() as stack:
        try:
            with explain_write_errors(folder):
                staging.recover(folder)
                listings.write(
                    files, marker, own, children or listings.read(folder, marker).children
                )
                for name in (LISTING, *own):
                    staging.flush(files / name)
                stack.enter_context(staging.locked(folder))
                old = _files_to_replace(folder, marker, names, children)
        except InputError as error:
            if not divert:
                raise
            for spare in spare_folders(folder):
                with suppress(OSError):
                    shutil.move(files, spare)
                    make_private(spare)
                    break
            else:
                raise
            diverted = SavedElsewhere(f"{error} The new files are in {spare}.")
            diverted.folder = spare
            raise diverted from error
        markers = [*(f"{child}/{kind}" for child, kind in children.items()), marker]
        # A marker goes in after the files that it vouches for.
        order = sorted([LISTING, *names], key=lambda name: (name == marker, name in markers))
        staging.commit(folder, files, old, order)


def spare_folders(path: PathLike, label: str = "rescued") -> list[Path]:
    """New names for work that `path` could not take: beside it, and in the temporary folder."""
    folder = real_path(path)
    name = f"{folder.name}-{label}-{uuid.uuid4().hex[:8]}"
    return [folder.parent / name, Path(tempfile.gettempdir(), name)]


def make_private(spare: Path) -> None:
    """Keep other users out of a spare folder, which may lie in the shared temporary one."""
    with suppress(OSError):  # only the main process has it, and not every disk has modes
        spare.chmod(0o700)
