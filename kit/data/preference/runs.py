"""Training data from an auto-antislop run folder, under that project's config keys."""

import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kit import io
from kit.data.preference.text_rows import pairs
from kit.data.preference.token_rows import final_token, ftpo
from kit.utils.errors import (
    InputError,
    check_count,
    check_name,
    check_type,
    warn,
)
from kit.utils.progress import say
from kit.utils.storage import PathLike, as_path

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

MODES = ("ftpo", "dpo", "dpo_final_token", "orpo_final_token", "kto_final_token")
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
# For each key of the config, the builders' option.
_OPTIONS = {
    "finetune_max_seq_length": "max_length",
    "finetune_max_train_examples": "max_rows",
    "finetune_shuffle_seed": "seed",
    "ftpo_sample_rejected_regularisation_strength": "rejected_strength",
    "ftpo_sample_chosen_regularisation_strength": "chosen_strength",
    "ftpo_sample_min_chosen_tokens": "min_chosen",
}
_KEYS = {*_OPTIONS, "finetune_mode", "finetune_ftpo_dataset", "finetune_base_model_id", "model_id"}


def _find_config(folder: Path) -> Path:
    found = [path for path in folder.glob("*config*") if path.suffix.lower() in _CONFIG_SUFFIXES]
    # A run that is resumed writes its config again, and the names hold the time.
    if found and all(path.name.startswith("run_config_") for path in found):
        say(f"Reading the settings in {max(found)}.")
        return max(found)
    if len(found) != 1:
        raise InputError(
            f"{folder} holds {len(found)} config files. Give the folder of one run, or name the"
            " YAML or JSON config to use."
        )
    return found[0]


def _read_settings(config: PathLike | Mapping[str, Any]) -> dict[str, Any]:
    """The config's keys that have a value."""
    given = io.config(config) if isinstance(config, str | os.PathLike) else config
    where = "config" if given is config else config
    check_type(given, Mapping, f"{where}: expected keys and values")
    # Most keys of such a config are for generation and training, so only a near miss is reported.
    for key in given.keys() - _KEYS:
        for close in difflib.get_close_matches(str(key), _KEYS - given.keys(), n=1, cutoff=0.9):
            warn(f"{where}: {key!r} is not read. Did you mean {close!r}?")
    settings = {key: value for key, value in given.items() if value not in (None, "")}
    if "finetune_max_seq_length" not in settings:
        raise InputError(f"{where}: `finetune_max_seq_length` is required.")
    return settings


def _find_ftpo_file(folder: Path, named: str | None) -> Path:
    if named is not None:
        path = as_path(str(named))
        return folder / path if (folder / path).exists() else path
    # Early runs call the method TDPO.
    numbered = {
        (int(match[1]), match[2] == "ftpo"): path
        for path in folder.iterdir()
        if (match := re.fullmatch(r"iter_(\d+)_(ftpo|tdpo)_pairs\.jsonl", path.name))
    }
    if not numbered:
        raise InputError(
            f"{folder} holds no iter_<k>_ftpo_pairs.jsonl. Name a file as `finetune_ftpo_dataset`."
        )
    return numbered[max(numbered)]


def antislop(
    folder: PathLike,
    config: PathLike | Mapping[str, Any] | None = None,
    *,
    tokenizer: Any = None,
    mode: str | None = None,
    validation: float = 0.0,
) -> "Dataset | DatasetDict":
    """The rows that an auto-antislop run trains on, under that project's config keys.

    These keys are read. A near miss of one gives a warning, and the others are left alone.

    - `finetune_mode`: "dpo" reads `dpo_pairs_dataset.jsonl`. "ftpo" (the default),
      "dpo_final_token", "orpo_final_token" and "kto_final_token" read the highest-numbered
      `iter_<k>_ftpo_pairs.jsonl` (`tdpo` in early runs), or the file `finetune_ftpo_dataset`.
    - `finetune_max_seq_length` is `max_length`, and is required.
    - `finetune_max_train_examples` is `max_rows`. A KTO couple counts as two and stays whole.
    - `finetune_shuffle_seed` is `seed`: 3407.
    - `ftpo_sample_rejected_regularisation_strength` (0.8),
      `ftpo_sample_chosen_regularisation_strength` (0) and `ftpo_sample_min_chosen_tokens` (3) are
      the options of `kit.data.ftpo`.
    - `finetune_base_model_id`, or else `model_id`, names the tokenizer.

    folder: The run's folder, or one that `kit.mining.mine(...).save` wrote.
    config: A YAML or JSON file, or a mapping. By default the folder's one file with "config" in its
        name, or the latest `run_config_<time>.yaml` of a run that was resumed.
    tokenizer: A tokenizer, a `kit.LM` or a name, in place of the config's model.
    mode: In place of the config's `finetune_mode`.
    validation: The share of the prompts to hold out.

    Returns what `kit.data.pairs`, `kit.data.ftpo` or `kit.data.final_token` does for the mode.

    >>> from pathlib import Path
    >>> pair = '{"prompt": "Name a tree.", "chosen": "Oak.", "rejected": "No."}'
    >>> _ = Path("dpo_pairs_dataset.jsonl").write_text(pair)
    >>> kit.data.antislop(".", {"finetune_max_seq_length": 64}, tokenizer=lm, mode="dpo").report
    Kept 1 of 1 rows.
    """
    folder = as_path(folder)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. It should be an auto-antislop run.")
    settings = _read_settings(_find_config(folder) if config is None else config)
    mode = str(mode or settings.get("finetune_mode", "ftpo")).lower()
    check_name("finetune_mode", mode, MODES)
    if tokenizer is None:
        tokenizer = settings.get("finetune_base_model_id") or settings.get("model_id")
    if tokenizer is None:
        raise InputError(
            "Give a tokenizer, or name the model as `finetune_base_model_id` or `model_id` in the"
            " config."
        )
    options = {"tokenizer": tokenizer, "validation": validation}
    for key, option in _OPTIONS.items():
        if key in settings and (mode != "dpo" or key.startswith("finetune_")):
            options[option] = settings[key]
    if mode == "dpo":
        return pairs(folder / "dpo_pairs_dataset.jsonl", **options)
    path = _find_ftpo_file(folder, settings.get("finetune_ftpo_dataset"))
    say(f"Reading {path} for {mode}.")
    unpaired = mode == "kto_final_token"
    if unpaired and "max_rows" in options:
        check_count("finetune_max_train_examples, with two rows a couple,", options["max_rows"], 2)
        options["max_rows"] //= 2
    rows = ftpo(path, **options)
    return rows if mode == "ftpo" else final_token(rows, unpaired=unpaired)
