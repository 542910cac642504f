"""Training data from an auto-antislop run folder, under that project's config keys."""

import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kit import io
from kit.data.preference import selection
from kit.data.preference.text_rows import pairs
from kit.data.preference.token_rows import final_token, ftpo
from kit.utils.errors import InputError, check_count, check_share, error_context, unknown_name, warn
from kit.utils.progress import say
from kit.utils.storage import PathLike, as_path

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

MODES = ("ftpo", "dpo", "dpo_final_token", "orpo_final_token", "kto_final_token")
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
_DEFAULTS: dict[str, Any] = {
    "finetune_mode": "ftpo",
    "finetune_ftpo_dataset": None,
    "finetune_max_seq_length": None,
    "finetune_max_train_examples": None,
    "finetune_shuffle_seed": selection.SEED,
    "ftpo_sample_rejected_regularisation_strength": 0.8,
    "ftpo_sample_chosen_regularisation_strength": 0.0,
    "ftpo_sample_min_chosen_tokens": 3,
    "finetune_base_model_id": None,
    "model_id": None,
}


def _config_file(folder: Path) -> Path:
    found = [path for path in folder.glob("*config*") if path.suffix.lower() in _CONFIG_SUFFIXES]
    # A run that is resumed writes its config again, and the names hold the time.
    if found and all(path.name.startswith("run_config_") for path in found):
        say(f"Reading the settings in {max(found)}.")
        return max(found)
    if len(found) != 1:
        raise InputError(
            f"{folder} holds {len(found)} config files. Name the YAML or JSON config to use."
        )
    return found[0]


def _settings(config: PathLike | Mapping[str, Any], mode: str | None) -> dict[str, Any]:
    where: object = "config"
    given: Any = config
    if isinstance(config, str | os.PathLike):
        where, given = config, io.config(config)
    if not isinstance(given, Mapping):
        raise InputError(f"{where}: expected keys and values, not {type(given).__name__}.")
    # Most keys of such a config are for generation and training, so only a near miss is reported.
    absent = _DEFAULTS.keys() - given.keys()
    for key in given.keys() - _DEFAULTS.keys():
        for close in difflib.get_close_matches(str(key), absent, n=1, cutoff=0.9):
            warn(f"{where}: {key!r} is not read. Did you mean {close!r}?")
    settings = _DEFAULTS | {
        key: given[key] for key in _DEFAULTS if given.get(key) not in (None, "")
    }
    settings["finetune_mode"] = str(mode or settings["finetune_mode"]).lower()
    with error_context(where):
        if settings["finetune_mode"] not in MODES:
            raise unknown_name("finetune_mode", settings["finetune_mode"], MODES)
        if settings["finetune_max_seq_length"] is None:
            raise InputError("`finetune_max_seq_length` is required.")
        for key in (
            "finetune_max_seq_length",
            "finetune_max_train_examples",
            "ftpo_sample_min_chosen_tokens",
        ):
            check_count(key, settings[key], optional=True)
        for side in ("rejected", "chosen"):
            key = f"ftpo_sample_{side}_regularisation_strength"
            check_share(key, settings[key])
        check_count("finetune_shuffle_seed", settings["finetune_shuffle_seed"], least=0)
    return settings


def _ftpo_file(folder: Path, named: str | None) -> Path:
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
    runs = sorted(path.name for path in folder.glob("run_*") if path.is_dir())
    if runs and not any(folder.glob("*.jsonl")):
        raise InputError(f"{folder} holds runs, and is not one. Give one, such as {runs[-1]}.")
    settings = _settings(_config_file(folder) if config is None else config, mode)
    mode, cap = settings["finetune_mode"], settings["finetune_max_train_examples"]
    if mode == "dpo":
        path = folder / "dpo_pairs_dataset.jsonl"
    else:
        path = _ftpo_file(folder, settings["finetune_ftpo_dataset"])
    say(f"Reading {path} for {mode}.")
    if tokenizer is None:
        tokenizer = settings["finetune_base_model_id"] or settings["model_id"]
    if tokenizer is None:
        raise InputError(
            "Give a tokenizer, or name the model as `finetune_base_model_id` or `model_id` in the"
            " config."
        )
    shared = {
        "tokenizer": tokenizer,
        "max_length": settings["finetune_max_seq_length"],
        "seed": settings["finetune_shuffle_seed"],
        "validation": validation,
    }
    if mode == "dpo":
        return pairs(path, max_rows=cap, **shared)
    unpaired = mode == "kto_final_token"
    if unpaired and cap == 1:
        raise InputError("`finetune_max_train_examples` is 1, and a KTO couple is two rows.")
    rows = ftpo(
        path,
        max_rows=cap // 2 if unpaired and cap else cap,
        rejected_strength=settings["ftpo_sample_rejected_regularisation_strength"],
        chosen_strength=settings["ftpo_sample_chosen_regularisation_strength"],
        min_chosen=settings["ftpo_sample_min_chosen_tokens"],
        **shared,
    )
    return rows if mode == "ftpo" else final_token(rows, unpaired=unpaired)
