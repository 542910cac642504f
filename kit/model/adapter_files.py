"""Saves and opens a LoRA adapter, which is right only on the weights that it was trained on."""

import copy
import math
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from kit.model import parameters, quantization
from kit.utils.errors import InputError, first_line
from kit.utils.hub import hub_is_unreachable
from kit.utils.seeding import seeded
from kit.utils.storage import PathLike, as_path, read_json

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_WRAPPERS = re.compile(r"\.(base_layer|original_module|token_adapter)\b")
BASE_FOLDER = "base"  # inside an adapter's folder, if no other name opens its base
_ADVICE = "Leave out merge=False to save the whole model."


class UnknownBase(InputError):
    """No lasting name opens the weights that are under an adapter."""


def _load_base(base: Any, name: str, allow_pickle: bool) -> Any:
    """The model that `name` opens, in the format of its files."""
    try:
        return parameters.read(
            type(base),
            name,
            offline=hub_is_unreachable(name),
            allow_pickle=allow_pickle,
            dtype="auto",
            **parameters.loaded_with(base),
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise UnknownBase(
            f"An adapter needs its base, and {name!r} cannot be opened. {_ADVICE}"
        ) from error


def _plain_name(name: str) -> str:
    """A parameter's name as it is in the model without the adapter."""
    return _WRAPPERS.sub("", name).removeprefix("base_model.model.")


def _changed_weights(base: Any, stored: Any) -> Iterator[str]:
    """The names of the stored weights that are not those under the adapter."""
    own = {_plain_name(key): value for key, value in base.named_parameters(remove_duplicate=False)}
    packed = {layer.weight: layer for layer in quantization.layers(base)}
    for key, value in stored.named_parameters(remove_duplicate=False):
        if key not in own:
            yield key
        elif own[key] in packed and not quantization.is_packed(value):
            if not quantization.matches_weight(packed[own[key]], value.to(base.dtype)):
                yield key
        elif not torch.equal(own[key].data.cpu(), value.data.to("cpu", own[key].dtype)):
            yield key


def _add_weights(file: Path, model: Any, keys: Collection[str]) -> None:
    """Put some of the base's weights beside the adapter's.

    peft would leave out the head if it adapts the embedding.
    """
    from safetensors.torch import load, save_file

    tensors = load(file.read_bytes())
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if _plain_name(name) in keys:
            tensors[name] = parameter.detach().to("cpu", copy=True)
    save_file(tensors, file, metadata={"format": "pt"})


def write(model: Any, folder: Path, base_name: str) -> None:
    """Write peft's files for the adapter alone."""
    if not hasattr(model, "unload") or list(model.peft_config) != ["default"]:
        raise InputError(
            "Only a peft.PeftModel with one adapter, named 'default', is saved as an adapter. Save"
            " this one with merge=True."
        )
    for layer in model.modules():
        if "default" in vars(layer).get("lora_alpha", ()):
            rank = layer.r["default"] ** (0.5 if layer.use_rslora.get("default") else 1)
            if not math.isclose(layer.scaling["default"], layer.lora_alpha["default"] / rank):
                raise InputError("The adapter was rescaled, which its files cannot hold.")
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()  # a blank model card
    settings = copy.deepcopy(model.active_peft_config)
    settings.base_model_name_or_path, settings.inference_mode = base_name, True
    settings.revision = parameters.loaded_with(model).get("revision")
    if base_name == BASE_FOLDER:
        settings.init_lora_weights = True  # other ways to start an adapter change its base again
    if parameters.base_model(model).can_generate():
        settings.task_type = "CAUSAL_LM"  # which peft's AutoPeftModelForCausalLM asks for
    settings.save_pretrained(str(folder))


def save(model: Any, folder: Path, destination: PathLike, allow_pickle: bool) -> dict[str, Any]:
    """Write the adapter into `folder`, which will become `destination`.

    Returns what `load_adapter` must know of its base.

    An embedding or a head that differs from the stored base's, as after tokens were added, is saved
    with it.
    """
    from peft import get_peft_model_state_dict

    name, base = model.config.name_or_path, parameters.base_model(model)
    if not name:
        raise UnknownBase(f"An adapter needs its base, and this one was never saved. {_ADVICE}")
    if Path(name).is_dir():
        name = str(Path(name).resolve())
        if Path(name).is_relative_to(as_path(destination).resolve()):
            raise UnknownBase(
                f"{destination} holds this adapter's base, which saving would replace. {_ADVICE}"
            )
        if Path(name).name == BASE_FOLDER and Path(name).with_name(CONFIG_FILE).exists():
            raise UnknownBase(f"{name} lasts only until the next save beside it. {_ADVICE}")
    stored = _load_base(base, name, allow_pickle)
    ends = (stored.get_input_embeddings(), stored.get_output_embeddings())
    # peft saves some of the base's weights itself, such as biases.
    included = set(map(_plain_name, get_peft_model_state_dict(model, save_embedding_layers=False)))
    changed = [key for key in _changed_weights(base, stored) if key not in included]
    for key in changed:
        if stored.get_submodule(key.rpartition(".")[0]) not in ends:
            raise UnknownBase(
                f"{key} differs from that of {name}, and an adapter alone would lose the change."
                f" {_ADVICE}"
            )
    write(model, folder, name)
    if changed:
        _add_weights(folder / WEIGHTS_FILE, model, changed)
    return {
        "base": {str(dtype): parameters.digest(stored, dtype) for dtype in _DTYPES},
        "vocabulary": len(base.get_input_embeddings().weight),
        "quantization": None if quantization.layers(stored) else quantization.settings(base),
    }


def download_adapter(name: str, revision: str | None, offline: bool, allow_pickle: bool) -> str:
    """The folder of the files of a hub repository that holds an adapter.

    Any other name stays as it is.
    """
    from huggingface_hub import snapshot_download
    from transformers.utils import find_adapter_config_file

    if Path(name).exists():
        return name
    try:
        file = find_adapter_config_file(name, revision=revision, local_files_only=offline)
    except OSError:  # no such repository, which loading it as a model explains
        return name
    if file is None:
        return name
    if not offline:
        patterns = ["*.json", "*.safetensors", "*.jinja", "*.model", "merges.txt"]
        includes_base = read_json(file).get("base_model_name_or_path") == BASE_FOLDER
        snapshot_download(
            name,
            revision=revision,
            allow_patterns=[*patterns, "*.bin"] if allow_pickle else patterns,
            ignore_patterns=None if includes_base else "*/*",
        )
    return str(Path(file).parent)


def base_name(path: PathLike) -> str | None:
    """The name of the base model, if `path` is a folder that holds only an adapter."""
    file = as_path(path) / CONFIG_FILE
    if not file.is_file() or (as_path(path) / "config.json").exists():
        return None
    settings = read_json(file)
    name = isinstance(settings, dict) and settings.get("base_model_name_or_path")
    if not name:
        raise InputError(f"{file} names no base_model_name_or_path.")
    included = as_path(path) / BASE_FOLDER
    return str(included if name == BASE_FOLDER and included.is_dir() else name)


def load_adapter(
    base: Any, path: PathLike, saved: Mapping[str, Any], tokens: int, allow_pickle: bool
) -> Any:
    """`base` with the adapter in `path`, ready to train on.

    saved: what `save` returned, and empty for an adapter that the kit did not save.
    tokens: how many the adapter's tokenizer has.
    """
    from peft import PeftModel

    if not (as_path(path) / WEIGHTS_FILE).is_file() and not allow_pickle:
        raise InputError(
            f"{path} has no {WEIGHTS_FILE}. Weights in a .bin file need allow_pickle=True"
            " (--allow-pickle)."
        )
    if saved.get("base"):
        name = base.config.name_or_path
        dtype = base.dtype if base.dtype in _DTYPES else torch.float32
        stored = _load_base(base, name, allow_pickle) if quantization.layers(base) else base
        if saved["base"].get(str(dtype)) != parameters.digest(stored, dtype):
            raise InputError(
                f"The adapter in {path} was trained on other weights than {name} has now. "
                f"Point base_model_name_or_path in its {CONFIG_FILE} to a copy of the original."
            )
    rows = len(base.get_input_embeddings().weight)
    vocabulary = saved.get("vocabulary", rows if saved else max(rows, tokens))
    with seeded(base.device, 0):
        if vocabulary != rows:
            base.resize_token_embeddings(vocabulary, mean_resizing=False)
        try:
            model = PeftModel.from_pretrained(
                base, str(path), is_trainable=True, torch_device="cpu"
            )
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"The adapter in {path} cannot be put on its base: {first_line(error)}"
            ) from error
    # Of peft's two ways to load, only this one says which keys it has used.
    report = model.load_adapter(str(path), "default", is_trainable=True, torch_device="cpu")
    if unfit := report.missing_keys + report.unexpected_keys:
        raise InputError(
            f"The adapter in {path} does not fit a {type(base).__name__}: only one of them has"
            f" {min(unfit)}. If it is for another class, open both yourself and use kit.LM."
        )
    return model
