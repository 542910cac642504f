"""The commands' flags, as tables that both argparse and a sweep's file read.

This module imports no torch, so `--help` and a mistyped flag answer at once.
"""

import argparse
import contextlib
import json
import re
from typing import Any

from kit.training.config import FIELDS, option_names

DEFAULT_MODEL, DEFAULT_METHOD = "EleutherAI/pythia-14m", "npo_kl"
NEW_TOKENS = 200
# What --subject implies, where no flag says otherwise.
SUBJECT_DEFAULTS = {
    "model": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "method": "decoy",
    "lora": 16,
    "max_new_tokens": 32,
    "eval_every": 18,  # the whole of decoy's run, since a curve's point takes long on a CPU
    "teach": False,
}
FILE_SPLITS = ("forget", "retain", "retain_eval", "holdout")
TRAINING = [name for name, field in FIELDS.items() if field.metadata["flag"]]
# The settings that go to `kit.teach` too.
SHARED = ["precision", "memory", *option_names("memory", "checkpoints", "logging")]
_WORDS = {"none": None, "true": True, "false": False}

FlagKind = dict[str, Any]  # keyword arguments of argparse's `add_argument`
Flags = dict[str, tuple[FlagKind, str]]  # each flag's kind and help, by its name


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _parse_pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"{text!r} must look like name=value")
    return name, value


def _parse_setting(text: str) -> tuple[str, Any]:
    """Read NAME=VALUE, where the value is a number, JSON, or else text."""
    name, value = _parse_pair(text)
    for parse in (json.loads, float):
        with contextlib.suppress(ValueError):
            return name, parse(value)
    return name, _WORDS.get(value.lower(), value)


def _parse_job(text: str) -> tuple[int, int] | str:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if match and int(match[1]) < int(match[2]):
        return int(match[1]), int(match[2])
    if text != "rank":
        raise argparse.ArgumentTypeError(f"{text!r} must be I/N, with I from 0 to N - 1, or rank")
    return text


TEXT: FlagKind = {}
INT, FLOAT = {"type": int}, {"type": float}
FILE, DIR = {"metavar": "FILE"}, {"metavar": "DIR"}
FORMAT = {"type": lambda text: text.replace("\\n", "\n")}
# A switch that is not given is None, so that a method's own setting holds.
SWITCH = {"action": "store_true", "default": None}
REPEATED = {"action": "append", "default": []}
PAIRS = REPEATED | {"type": _parse_pair, "metavar": "NAME=VALUE"}
SETTINGS = PAIRS | {"type": _parse_setting}


def _training_flag(name: str) -> tuple[FlagKind, str]:
    (kind, text), default = FIELDS[name].metadata["flag"], FIELDS[name].default
    if kind is bool:
        return SWITCH, text
    if kind is list:
        return {"action": "append"}, text
    return {"type": kind}, text if default is None else f"{text} ({default})"


_MODEL: Flags = {
    "model": ({"required": True}, "a name on the Hugging Face hub, or a folder"),
    "revision": (TEXT, "a branch, tag or commit of --model on the hub"),
    "tokenizer": (TEXT, "a name or a folder, for a checkpoint that has no tokenizer"),
    "allow_pickle": ({"action": "store_true"}, "also open .bin weights, which are pickles"),
    "bits": (INT, "4 or 8: quantise frozen weights, with bitsandbytes"),
    "dtype": (TEXT, "of the frozen weights: float32, bfloat16 or float16"),
    "device": (TEXT, "cuda if there is one, else cpu"),
    "max_length": (INT, "the longest row in tokens, and the window for texts"),
    "template": ({"choices": ["auto", "plain"], "default": "auto"}, "auto takes the chat template"),
    "prompt_format": (FORMAT, "such as '[INST] {prompt} [/INST]'; \\n is a newline"),
    "answer_format": (FORMAT, "such as ' {answer}'"),
    "system": (TEXT, "a system prompt"),
    "chat_kwarg": (SETTINGS, "a variable of the chat template"),
}
DATA: Flags = {
    **{name: (FILE, f"the {name} rows") for name in FILE_SPLITS},
    "split": (PAIRS, "one more split to evaluate, as in forget_qa=FILE"),
    "column": (PAIRS, "rename a column, as in Frage=question"),
    "tofu": (TEXT, "forget01, forget05 or forget10"),
    "tofu_path": (DIR, "a copy of TOFU's files, instead of the hub"),
    "retain_rows": (INT, "use only TOFU's first so many retain rows"),
    "eval_rows": (INT, "evaluate at most so many rows of each TOFU utility set"),
}
_DATA_TITLE = "data (with none, the invented people are used)"
_EVALUATION: Flags = {
    "retrained": (
        REPEATED,
        "a model that never saw the forget rows, or its log; repeat it to measure their spread",
    ),
    "max_new_tokens": (
        {"type": int, "default": NEW_TOKENS},
        "the longest generation in an evaluation (%(default)s)",
    ),
    "metrics": (
        {"action": "extend", "nargs": "+", "default": [], "metavar": "FILE.py:NAME"},
        "your own functions of a model; COLUMN=FILE.py:NAME renames one",
    ),
}
_METHODS = "such as ga or rmu_4, or FILE.py:NAME for your own objective, procedure or preset"

# The groups of flags that `unlearn` and `sweep` share, by title.
_EXPERIMENT: dict[str, Flags] = {
    "model": {
        **_MODEL,
        "model": (TEXT, f"a name on the Hugging Face hub, or a folder ({DEFAULT_MODEL})"),
        "lora": (INT, "train a LoRA adapter of this rank, or with 0 none"),
        "teach": (
            {"action": argparse.BooleanOptionalAction},
            "first teach the model the data, and retrain it without the forget rows. This is the"
            " default for the invented people and for the default model; any other is taken to know"
            " its data",
        ),
        "teach_epochs": (FLOAT, "by default it follows the model's size"),
        "teach_lr": (FLOAT, "by default it follows the model's size"),
        "cache_dir": (DIR, "where taught models are kept"),
    },
    _DATA_TITLE: DATA,
    "evaluation": _EVALUATION,
    "training (the length, lr and batch size follow the model's size unless given)": {
        "set": (SETTINGS, "a method's setting: beta=0.1, rule=gru, small=true or student=MODEL"),
        "train_on_retain_eval": (
            {"action": argparse.BooleanOptionalAction},
            "whether retain terms train on retain_eval too, as retraining does",
        ),
        **{name: _training_flag(name) for name in TRAINING if name not in SHARED},
    },
    "large and long runs (for several processes: torchrun or accelerate launch, with -m kit)": {
        name: _training_flag(name) for name in TRAINING if name in SHARED
    },
    "stopping": {
        "keep": (TEXT, "save the step at which a curve, such as forget_prob, is lowest"),
        "keep_highest": (SWITCH, "or highest"),
        "keeping": (SETTINGS, "among steps with, say, retain_prob=0.95 of its start"),
        "patience": (INT, "stop after so many evaluations in a row that are not the best"),
    },
}
_UNLEARN: dict[str, Flags] = {
    "method and outputs": {
        "method": ({"default": DEFAULT_METHOD}, f"{_METHODS} (%(default)s)"),
        "save_adapter": (SWITCH, "save a LoRA adapter alone, even over fp32"),
        "merge": (SWITCH, "merge a LoRA adapter even over 16 bits or fewer, which changes scores"),
        "log_checkpoints": (SWITCH, "write TOFU's logs at every evaluation step"),
    },
    "a real subject, in place of the data (it implies decoy, LoRA and short generations)": {
        "subject": ({"metavar": "NAME"}, "a person, place or work that the model knows"),
        "subject_text": (FILE, "a paragraph on it, to take the facts from"),
        "neighbours": ({"nargs": "+", "metavar": "NAME"}, "similar subjects to keep"),
    },
    **_EXPERIMENT,
}
SWEEP: dict[str, Flags] = {
    "method and outputs": {
        "method": (TEXT, f"{_METHODS}, unless the grid has it"),
        "keep_models": (
            {"action": "store_true"},
            "save each run's model, so that a metric can be added with no training",
        ),
    },
    **_EXPERIMENT,
}
_EVALUATE: dict[str, Flags] = {
    "model": _MODEL,
    _DATA_TITLE: DATA,
    "evaluation": {
        **_EVALUATION,
        "original": (TEXT, "the model before unlearning, or its log"),
        "against": (
            DIR,
            "a folder of `unlearn`, to compare with its original and retrained models",
        ),
        "precision": ({"choices": ["auto", "fp32", "bf16"], "default": "auto"}, "of the products"),
        "truth_ratio": (
            {"choices": ["geometric", "arithmetic"], "default": "geometric"},
            "the mean over the wrong answers (geometric)",
        ),
        "probes": (
            {"nargs": "*"},
            "also try to recover the forget rows: by every probe, or those named, such as sampling"
            " or depth. This holds all the models in memory",
        ),
    },
}
_AUDIT: dict[str, Flags] = {
    "model": _MODEL,
    "data": {
        "members": (FILE, "texts or question rows that it trained on"),
        "nonmembers": (FILE, "others of the same kind"),
        "column": DATA["column"],
        "dataset": (DIR, "or both sides, as kit.data.mia saved them"),
    },
    "scores": {
        "scores": ({"nargs": "+"}, "such as loss, min_k, all, or FILE.py:NAME"),
        "reference": (TEXT, "for reference: a model that did not see the members"),
        "corpus": (FILE, "for dc_pdd: texts that give the tokens' frequencies"),
        "masked_lm": (TEXT, "for neighbour: a masked language model"),
        "neighbours": (INT, "for neighbour: the copies per row (25)"),
        "prefix": (INT, "for recall: how many non-members make the prefix (12)"),
        "k": (FLOAT, "for min_k and min_k_pp: the share of tokens (0.2)"),
        "seed": ({"type": int, "default": 0}, "of the intervals and the draws (0)"),
    },
}
_COMMANDS = {
    "unlearn": ("Unlearn, and write the model, metrics.json and report.html.", _UNLEARN),
    "evaluate": ("Judge a checkpoint, and write metrics.json and report.html.", _EVALUATE),
    "audit": ("Test for membership, and write metrics.json and report.html.", _AUDIT),
    "sweep": ("Run a grid, or what is missing of it, and write table.csv.", SWEEP),
}


def parser(**defaults: Any) -> argparse.ArgumentParser:
    """Build the parser. `defaults` are the values in a sweep's file, or those for a subject."""
    top = argparse.ArgumentParser(
        "python -m kit", description="Make a language model forget, and see what happened."
    )
    commands = top.add_subparsers(dest="command", required=True)
    for name, (about, groups) in _COMMANDS.items():
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.add_argument(
            "--out", required=True, help="a new or empty folder, or one that this command wrote"
        )
        for title, flags in groups.items():
            group = command.add_argument_group(title)
            for flag, (kind, text) in flags.items():
                group.add_argument(as_flag(flag), help=text, **kind)
        command.set_defaults(**defaults)
    sweep = commands.choices["sweep"]
    sweep.add_argument("file", metavar="FILE.yaml", help="the grid, and these flags by name")
    sweep.add_argument(
        "--job",
        type=_parse_job,
        metavar="I/N",
        help="do share I of N, counted from 0; under a launcher, rank gives each process its own",
    )
    return top
