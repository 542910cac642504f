"""LoRA adapters. One that is saved without its base is right only on the very weights that it was trained on."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from kit import weights
from kit.errors import InputError
from kit.progress import hub_bars_off
from kit.reading.hub import out_of_reach
from kit.seeding import seeded
from kit.storage import PathLike, as_path, read_json

CONFIG_FILE = "adapter_config.json"
_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_WRAPPERS = re.compile(r"\.(base_layer|original_module)\b")
_MERGE = "Save with merge=True."


def is_adapted(model: Any) -> bool:
    return hasattr(model, "peft_config")


def added(model: Any, lora: Any, **defaults: Any) -> Any:
    """`model` under a new adapter. `lora` is True, a rank, arguments for `peft.LoraConfig`, or such a config."""
    from peft import LoraConfig, get_peft_model

    config = {} if lora is True else {"r": lora} if isinstance(lora, int) else lora
    try:
        if isinstance(config, Mapping):
            rank = config.get("r", 16)
            usual = {"r": rank, "lora_alpha": 2 * rank, "target_modules": "all-linear"}
            config = LoraConfig(**{**usual, **defaults, **config})
        # The adapter starts the same every time, so fingerprints and the caches behind them hold.
        with seeded(torch.device("cpu"), 0):
            return get_peft_model(model, config)
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"lora={lora!r:.80} cannot be applied to this model: {error}") from error


def _stored_base(model: Any, name: str) -> Any:
    """The model that `name` opens, provided that it is the one under the adapter."""
    base = weights.base_model(model)
    try:
        with hub_bars_off():
            stored = type(base).from_pretrained(
                name, dtype="auto", use_safetensors=True, local_files_only=out_of_reach(name)
            )
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"An adapter needs its base, and {name!r} cannot be opened. {_MERGE}") from error
    own = {_WRAPPERS.sub("", key): value for key, value in base.named_parameters(remove_duplicate=False)}
    for key, value in stored.named_parameters():
        if key not in own or not torch.equal(own[key].cpu(), value.to(own[key].dtype)):
            raise InputError(f"{key} differs from that of {name}, and an adapter alone would lose the change. {_MERGE}")
    return stored


def save(model: Any, folder: Path, destination: PathLike) -> dict[str, str]:
    """Write the adapter into `folder`, which will become `destination`. Returns its base's digests, by dtype."""
    name = model.config.name_or_path
    if not name:
        raise InputError(f"An adapter needs its base, and this one was never saved. {_MERGE}")
    if Path(name).is_dir():
        name = str(Path(name).resolve())
        if Path(name) == as_path(destination).resolve():
            raise InputError(f"{destination} holds this adapter's base, which saving would replace.")
    stored = _stored_base(model, name)
    model.save_pretrained(folder, save_embedding_layers=False)
    settings = copy.deepcopy(model.active_peft_config)
    settings.base_model_name_or_path, settings.inference_mode = name, True
    settings.save_pretrained(str(folder))
    return {str(dtype): weights.digest(stored, dtype) for dtype in _DTYPES}


def base_of(path: PathLike) -> str | None:
    """The name of the base model, if `path` is a folder that holds only an adapter."""
    file = as_path(path) / CONFIG_FILE
    if not file.is_file() or (as_path(path) / "config.json").exists():
        return None
    settings = read_json(file)
    if not isinstance(settings, dict) or not (name := settings.get("base_model_name_or_path")):
        raise InputError(f"{file} names no base_model_name_or_path.")
    return str(name)


def attached(base: Any, path: PathLike, digests: Mapping[str, str] | None, allow_pickle: bool) -> Any:
    """`base` with the adapter in `path`, ready to train on. An adapter that the kit did not save has no `digests`."""
    from peft import PeftModel

    if not (as_path(path) / "adapter_model.safetensors").is_file() and not allow_pickle:
        raise InputError(f"{path} has no adapter_model.safetensors. Weights in a .bin file need allow_pickle=True.")
    dtype = base.dtype if base.dtype in _DTYPES else torch.float32
    if digests is not None and digests.get(str(dtype)) != weights.digest(base, dtype):
        raise InputError(
            f"The adapter in {path} was trained on other weights than {base.config.name_or_path} has now. "
            f"Point base_model_name_or_path in its {CONFIG_FILE} to a copy of the original."
        )
    with torch.random.fork_rng(devices=[]):
        return PeftModel.from_pretrained(base, str(path), is_trainable=True, torch_device="cpu")
