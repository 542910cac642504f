"""A membership dataset on disk: what `datasets` saves, and a manifest beside it."""

from pathlib import Path
from typing import TYPE_CHECKING

from kit.utils.errors import InputError, first_line
from kit.utils.storage import open_versioned, read_json, write_versioned
from kit.utils.storage.paths import real_path

if TYPE_CHECKING:
    from datasets import DatasetDict

MANIFEST = "mia_manifest.json"
_VERSION = 1


def save(data: "DatasetDict", folder: Path) -> None:
    from datasets import utils

    shown = not utils.are_progress_bars_disabled()
    utils.disable_progress_bars()  # twenty bars, for a moment's work
    try:
        # An empty split would otherwise get no shard, and fail to load.
        data.save_to_disk(str(folder), num_shards=dict.fromkeys(data, 1))
    finally:
        if shown:
            utils.enable_progress_bars()
    write_versioned(folder / MANIFEST, "mia", _VERSION, data.manifest)


def has_rows(folder: Path) -> bool:
    """Whether the folder holds a saved dataset that is not empty."""
    return (folder / MANIFEST).is_file() and any(read_json(folder / MANIFEST)["rows"].values())


def set_folder(data: "DatasetDict", folder: Path) -> None:
    """Note where the dataset is saved, so that no build from its rows replaces it."""
    data.saved_in = folder
    for side, rows in data.items():
        rows.info.dataset_name = str(real_path(folder) / side)


def load(folder: Path) -> "DatasetDict":
    """The dataset as `mia` returned it. Each split has the `.manifest` too."""
    from datasets import DatasetDict

    with open_versioned(folder, MANIFEST, "mia", _VERSION) as manifest:
        del manifest["format"], manifest["version"]
        try:
            # In memory, so that a later save can replace the files.
            data = DatasetDict.load_from_disk(str(folder), keep_in_memory=True)
        except (OSError, ValueError) as error:
            raise InputError(f"{folder} is damaged: {first_line(error)}") from None
    for part in (data, *data.values()):
        part.manifest = manifest
    set_folder(data, folder)
    return data
