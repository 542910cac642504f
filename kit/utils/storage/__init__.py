"""Atomic writes that touch nobody else's files, and versioned JSON.

Of several processes, only the main one writes.
"""

# ruff: noqa: F401
from kit.utils.storage.files import (
    new_file,
    nulls_to_nan,
    open_versioned,
    read_json,
    read_versioned,
    write_json,
    write_text,
    write_versioned,
)
from kit.utils.storage.folders import (
    SavedElsewhere,
    check_replaceable,
    make_private,
    new_folder,
    spare_folders,
)
from kit.utils.storage.paths import PathLike, StorageError, as_path, check_writable, local_name
from kit.utils.storage.staging import recover
