"""A run's whole state in one safetensors file, so that a kill leaves the old one or the new."""

import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from kit.model.vector import Vector
from kit.utils.errors import InputError, check_type
from kit.utils.storage import new_file

FILE, VERSION = "checkpoint.safetensors", 3
_FORMAT = "kit.checkpoint"


def _to_json(value: Any, tensors: dict[str, Tensor], taken: set[int]) -> Any:
    """`value` as JSON, with its tensors moved to `tensors`."""
    if isinstance(value, Tensor):
        value = value.detach().cpu().contiguous()
        # safetensors refuses tensors that share memory, as those in a rule's state may.
        memory = value.untyped_storage().data_ptr()
        tensors[key := str(len(tensors))] = value.clone() if memory in taken else value
        taken.add(memory)
        return {"tensor": key}
    if isinstance(value, Vector):
        return {"vector": _to_json(value.unscaled, tensors, taken), "scale": value.scale}
    if isinstance(value, Mapping):
        return {"items": [[key, _to_json(item, tensors, taken)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [_to_json(item, tensors, taken) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if hasattr(value, "tolist"):
        return _to_json(value.tolist(), tensors, taken)
    check_type(value, str | int | float | None, "A checkpoint holds tensors and plain values")
    return value


def _from_json(value: Any, stored: Any, device: torch.device | str) -> Any:
    if isinstance(value, list):
        return [_from_json(item, stored, device) for item in value]
    if not isinstance(value, dict):
        return value
    if "tensor" in value:
        # A copy, since a tensor that maps the file would keep Windows from replacing it.
        return stored.get_tensor(value["tensor"]).to(device, copy=True)
    if "vector" in value:
        return Vector(_from_json(value["vector"], stored, device)) * value["scale"]
    if "tuple" in value:
        return tuple(_from_json(value["tuple"], stored, device))
    return {key: _from_json(item, stored, device) for key, item in value["items"]}


def write(file: Path, state: Any, about: Mapping[str, Any], keep_old: bool) -> None:
    tensors: dict[str, Tensor] = {}
    text = json.dumps(_to_json(state, tensors, set()))
    tensors["state"] = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
    metadata = {"format": _FORMAT, "version": str(VERSION), "call": json.dumps(about)}
    with new_file(file) as staged:
        save_file(tensors, staged, metadata)
        if keep_old:
            file.rename(backup_path(file))


def backup_path(file: Path) -> Path:
    """A free name for the checkpoint of a run that starts again."""
    names = (file.with_name(f"earlier-{number}.safetensors") for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def read(file: Path, device: torch.device | None = None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keys of the call that wrote the file and, if a `device` is given, the run's state.

    The rule's state goes to that device, and the rest to the CPU. Of the keys, version 1 has only
    `set_up`.
    """
    try:
        with safe_open(file, "pt") as stored:
            about = stored.metadata() or {}
            if about.get("format") != _FORMAT:
                raise InputError(
                    f"{file} is not a checkpoint of this kit. Choose another checkpoint_dir."
                )
            if int(about["version"]) > VERSION:
                raise InputError(
                    f"{file} has format version {about['version']}; this kit reads up to {VERSION}."
                    " Upgrade."
                )
            if "call" in about:
                call = json.loads(about["call"])
            else:
                call = {"set_up": json.loads(about["set_up"])}
            if device is None:
                return call, {}
            parts = json.loads(stored.get_tensor("state").numpy().tobytes())["items"]
            return call, {
                name: _from_json(part, stored, device if name == "rule" else "cpu")
                for name, part in parts
            }
    except InputError:
        raise
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise InputError(
            f"{file} is damaged ({error}). Delete it to start the run again."
        ) from None
