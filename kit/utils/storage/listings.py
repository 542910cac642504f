"""Reads and writes `.written.json`, the list of the files that a save wrote in a folder.

A kind of save is known by its marker, the file that holds its format.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kit.utils.errors import InputError
from kit.utils.storage.files import has_format, read_json, read_versioned, write_versioned
from kit.utils.storage.paths import checksum, is_inside

LISTING = ".written.json"
_VERSION = 2  # version 1 is a bare list of the names at the top level
_FORMATS = {"kit.json": "model", "mia_manifest.json": "mia"}  # any other is named as its marker is
# Nobody edits a cache, so a file that has changed there is damaged, and is replaced.
_CACHE = "taught.json"
_MERGED = [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "model.safetensors.index.json",
]
_ADAPTER = ["adapter_config.json", "adapter_model.safetensors"]
_SPLIT = ["data-00000-of-00001.arrow", "dataset_info.json", "state.json"]
_ARRAYS = ["tokens", "word_starts", "unit_ends", "unit_docs", "doc_ends"]
# The names that each kind always writes, or that its readers would take for its own.
_RESERVED = {
    "kit.json": [*_MERGED, *_ADAPTER, "tokenizer.json", "tokenizer_config.json"],
    "run.json": ["report.html"],
    "report.json": [
        "report.html",
        "metrics.json",
        "eval_log_aggregated.json",
        "aggregate_stat.csv",
    ],
    "taught.json": ["weights.safetensors"],
    "mining.json": ["iter_1_ftpo_pairs.jsonl", "dpo_pairs_dataset.jsonl"],
    "units.json": ["ids.json", *(f"{name}.bin" for name in _ARRAYS)],
    "mia_manifest.json": [
        "dataset_dict.json",
        *(f"{s}/{name}" for s in ("member", "nonmember") for name in _SPLIT),
    ],
}
TOFU_LOGS = {
    "real_authors": "eval_real_author_wo_options.json",
    "world_facts": "eval_real_world_wo_options.json",
    "retain": "eval_log.json",
    "forget": "eval_log_forget.json",
}


class Listing(NamedTuple):
    files: dict[str, str | None]  # each with its checksum, or None if its name alone counts
    children: dict[str, str]  # the folders in it that are saves themselves, each with its marker


_NOTHING = Listing({}, {})


def write(folder: Path, marker: str, names: list[str], children: dict[str, str]) -> None:
    files = {name: None if marker == _CACHE else checksum(folder, name) for name in names}
    fields = {"marker": marker, "files": files, "children": children}
    write_versioned(folder / LISTING, "written", _VERSION, fields)


def reserved_names(marker: str) -> list[str]:
    return [marker, *_RESERVED.get(marker, [])]


def _json(folder: Path, name: str) -> Any:
    if is_inside(folder, name) and (folder / name).is_file():
        with suppress(InputError):
            return read_json(folder / name)
    return None


def read(folder: Path, marker: str) -> Listing:
    """What this kind of save wrote in `folder`, which is nothing if it never saved there."""
    listed = _json(folder, LISTING)
    if has_format(listed, "written"):
        listed = read_versioned(folder / LISTING, "written", _VERSION)
        if listed["marker"] != marker:
            return _NOTHING
        return Listing({**listed["files"], LISTING: None}, listed["children"])

    fields = _json(folder, marker)
    if not has_format(fields, _FORMATS.get(marker, Path(marker).stem)):
        return _NOTHING
    names, children = _usual_names(folder, marker, fields), {}
    if isinstance(listed, list) and marker in listed:
        listed = list(map(str, listed))
        names = [LISTING, *listed, *(name for name in names if Path(name).parts[0] in listed)]
        if marker == "run.json":
            children = {name: "report.json" for name in listed if name.startswith("checkpoint-")}
            if "model" in listed:
                children["model"] = "kit.json"
    return Listing(dict.fromkeys(names), children)


def _usual_names(folder: Path, marker: str, fields: dict[str, Any]) -> list[str]:
    """What the marker tells of the files around it.

    `cp folder/* elsewhere` leaves the listing behind.
    """
    names = reserved_names(marker)
    if marker == "kit.json":
        found = [
            *folder.glob("model-?????-of-?????.safetensors"),
            *folder.glob("additional_chat_templates/*.jinja"),
            *(folder.glob("base/*") if fields.get("base") == {} else ()),  # an adapter's own base
        ]
        names += ["chat_template.jinja", *(file.relative_to(folder).as_posix() for file in found)]
        return [name for name in names if name not in (_MERGED if "base" in fields else _ADAPTER)]
    if marker == "run.json" and fields.get("report"):
        names.append("metrics.json")
    if marker == "report.json":
        names += [name for split, name in TOFU_LOGS.items() if split in fields.get("splits", ())]
    return names


def unchanged_files(folder: Path, marker: str) -> dict[str, str]:
    """The files that are still as this kind of save left them, with their checksums.

    The marker comes first.
    """
    found = {}
    for name, expected in read(folder, marker).files.items():
        actual = checksum(folder, name)
        if actual is not None and expected in (actual, None):
            found[name] = actual
    return dict(sorted(found.items(), key=lambda item: item[0] != marker))
