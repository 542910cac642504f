"""Writes a model's folder: the model as it was evaluated, and none of the user's text."""

import copy
import dataclasses
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from kit.core.encoding import end_tokens
from kit.model import adapter_files, lora, parameters, quantization
from kit.model.base import Model
from kit.model.modifications import unsaved_changes
from kit.model.scoring.precision import format_name, half_dtype
from kit.utils import distributed
from kit.utils.errors import InputError, warn
from kit.utils.process_settings import hub_bars_off, patched_attribute
from kit.utils.progress import say
from kit.utils.storage import PathLike, new_folder, write_versioned

SETTINGS_FILE, FORMAT_VERSION = "kit.json", 1
GENERATION_FILE = "generation_config.json"


def check_savable(lm: Model) -> None:
    if change := next(unsaved_changes(lm.model), None):
        raise InputError(
            f"The saved model would not be this one, since {change}, which a checkpoint cannot"
            " hold. Undo that, save, and apply it again after loading."
        )


def save(lm: Model, path: PathLike, merge: bool | None) -> None:
    """See `Model.save`."""
    has_adapter = lora.is_adapted(lm.model)
    if merge is False and not has_adapter:
        raise InputError(
            "merge=False saves an adapter, and this model has none. Load it with lora=."
        )
    gathered = lm.whole("cpu" if distributed.is_main() else "meta")
    with new_folder(path, marker=SETTINGS_FILE) as folder, hub_bars_off():
        if not distributed.is_main():
            return
        check_savable(lm)
        settings = {
            "template": dataclasses.asdict(lm.template),
            "max_length": lm.max_length,
            "history": list(map(_without_user_text, lm.history)),
        }
        model = gathered.model
        is_quantized = getattr(model, "is_quantized", False)
        merging_is_exact = not is_quantized and not half_dtype(model)
        if merge is None and merging_is_exact:
            merge = True
        if merge and (has_adapter or quantization.layers(model)):
            model = lora.merge_adapter(model, "cpu")
            if not merging_is_exact:
                warn(
                    "merge=True saves fp32 weights, which score differently from the model that"
                    " was evaluated. Forgotten answers can return, above all if it is quantised"
                    " again. Evaluate it as it will be used."
                )
        if merge or not has_adapter:
            _write_checkpoint(model, folder)
        else:
            settings |= _write_adapter(gathered, folder, path, may_include_base=merge is None)
        settings["dtype"] = format_name(half_dtype(model))
        _write_generation_config(lm, folder)
        lm.tokenizer.save_pretrained(folder)
        write_versioned(folder / SETTINGS_FILE, "model", FORMAT_VERSION, settings)
    if has_adapter and not merge:
        say(
            "The model is saved as an adapter. Its base still knows all that the adapter has"
            " unlearned, so anyone who has the base can get that back."
        )


def _without_user_text(entry: Mapping[str, Any]) -> dict[str, Any]:
    """A history entry's built-in method, status and numeric settings.

    Any other name, and any nested key, may have been chosen by the user.
    """
    settings = entry.get("settings", {})
    return {
        "name": entry.get("method") or "custom",
        **{key: entry[key] for key in ("method", "status", "steps") if key in entry},
        "settings": {key: x for key, x in settings.items() if isinstance(x, Real)},
    }


def _write_checkpoint(model: Any, folder: Path) -> None:
    from transformers import GenerationConfig

    # transformers refuses some published generation settings, such as Llama-2-chat's.
    with patched_attribute(model, "generation_config", GenerationConfig()):
        # It cannot undo the conversions that it made while reading quantised weights.
        model.save_pretrained(folder, save_original_format=not quantization.layers(model))
    if half := half_dtype(model):
        # Trained weights stay fp32 in the file. Loading rounds them, as every forward pass did.
        config = copy.deepcopy(model.config)
        config.dtype = half
        config.save_pretrained(folder)


def _write_adapter(
    lm: Model, folder: Path, destination: PathLike, may_include_base: bool
) -> dict[str, Any]:
    """Returns the fields of the settings file that describe the adapter's base."""
    try:
        return adapter_files.save(lm.model, folder, destination, lm.allow_pickle)
    except adapter_files.UnknownBase:
        if not may_include_base:
            raise
    _write_checkpoint(
        parameters.copy_model(lm.model, ()).unload(), folder / adapter_files.BASE_FOLDER
    )
    adapter_files.write(lm.model, folder, adapter_files.BASE_FOLDER)
    return {"base": {}}


def _write_generation_config(lm: Model, folder: Path) -> None:
    """The model's own settings, with every token at which the kit stops."""
    config = copy.deepcopy(getattr(lm.model, "generation_config", None))
    if config is None:
        return
    ends = end_tokens(config)
    if missing := sorted(lm.encoder.stop_ids.difference(ends)):
        config.eos_token_id = [*ends, *missing]
    config.to_json_file(folder / GENERATION_FILE, keys_to_pop=["compile_config"])
