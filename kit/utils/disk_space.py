"""Finds out before the work whether its result can be stored."""

import shutil
import tempfile
from pathlib import Path

from kit.utils import distributed


def storage_problem(folder: Path, size: int) -> str | None:
    """Why `size` more bytes cannot go into `folder`, which need not exist yet; or None."""
    if not distributed.is_main():
        return None
    try:
        nearest = next(
            each for each in (folder.resolve(), *folder.resolve().parents) if each.exists()
        )
        tempfile.TemporaryFile(dir=nearest).close()
        disk = shutil.disk_usage(nearest)
    except OSError as error:
        return f"{folder} takes no new files ({error.strerror})"
    if disk.total and disk.free < size:  # a network drive may report no size at all
        return (
            f"it needs at least {size / 1e6:,.1f} MB, and the disk of {folder} has"
            f" {disk.free / 1e6:,.1f} MB free"
        )
    return None
