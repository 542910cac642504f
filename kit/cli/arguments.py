"""The command's flags.

This module imports no torch, so `--help` and a mistyped flag answer at once.
"""

import argparse
import contextlib
import json
from typing import Any

from kit.training.config import FIELDS, options

DEFAULT_MODEL, DEFAULT_METHOD = "EleutherAI/pythia-14m", "npo_kl"
FILE_SPLITS = ("forget", "retain", "retain_eval", "holdout")
_WORDS = {"none": None, "true": True, "false": False}
TRAINING = [name for name, field in FIELDS.items() if field.metadata["flag"]]
SHARED = [
    "precision",
    "memory",
    *options("memory", "checkpoints", "logging"),
]  # these go to kit.teach too


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _renaming(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"{text!r} must look like name=value")
    return name, value


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or not name:
        raise argparse.ArgumentTypeError(f"{text!r} must look like name=value")
    if value.lower() in _WORDS:
        return name, _WORDS[value.lower()]
    for kind in (json.loads, float):
        with contextlib.suppress(ValueError):
            return name, kind(value)
    return name, value


def _with_newlines(text: str) -> str:
    return text.replace("\\n", "\n")


def _add_training_flag(group: Any, name: str) -> None:
    """Its default is None, so that a method's own setting holds unless the flag is given."""
    (kind, text), default = FIELDS[name].metadata["flag"], FIELDS[name].default
    if kind is bool:
        group.add_argument(flag(name), action="store_true", default=None, help=text)
    elif kind is list:
        group.add_argument(flag(name), action="append", help=text)
    else:
        text += "" if default is None else f" ({default})"
        group.add_argument(flag(name), type=kind, help=text)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        "python -m kit", description="Make a language model forget, and see what happened."
    )
    about = (
        "Unlearn, and write the model, metrics.json and report.html. With no data it uses invented"
        " people."
    )
    commands = top.add_subparsers(dest="command", required=True)
    p = commands.add_parser("unlearn", help=about, description=about, allow_abbrev=False)
    many: dict[str, Any] = {"action": "append", "default": [], "metavar": "NAME=VALUE"}
    p.add_argument(
        "--out",
        required=True,
        metavar="DIR",
        help="a new or empty folder, or one that this command wrote",
    )

    g = p.add_argument_group("model")
    g.add_argument("--model", help=f"a name on the Hugging Face hub, or a folder ({DEFAULT_MODEL})")
    g.add_argument(
        "--tokenizer",
        metavar="NAME",
        help="a name or a folder, for a checkpoint that has no tokenizer",
    )
    g.add_argument(
        "--allow-pickle", action="store_true", help="also open .bin weights, which are pickles"
    )
    g.add_argument(
        "--teach",
        action=argparse.BooleanOptionalAction,
        help=(
            "first teach the model the data, and retrain it without the forget rows. This is the"
            " default for the invented people and for the default model; any other is taken to know"
            " its data"
        ),
    )
    g.add_argument("--teach-epochs", type=float, help="by default it follows the model's size")
    g.add_argument("--teach-lr", type=float, help="by default it follows the model's size")
    g.add_argument("--cache-dir", metavar="DIR", help="where taught models are kept")
    g.add_argument(
        "--retrained",
        action="append",
        metavar="MODEL_OR_LOG",
        help=(
            "a model that never saw the forget rows, or its log; repeat it to measure their spread"
        ),
    )
    g.add_argument(
        "--lora",
        type=int,
        metavar="RANK",
        help="train a LoRA adapter; the saved model has it merged in",
    )
    g.add_argument("--save-adapter", action="store_true", help="save the adapter alone instead")
    g.add_argument(
        "--bits", type=int, help="4 or 8: quantise the weights under --lora, with bitsandbytes"
    )
    g.add_argument("--dtype", help="of the frozen weights: float32, bfloat16 or float16")
    g.add_argument("--device", help="cuda if there is one, else cpu")
    g.add_argument(
        "--max-length", type=int, help="the longest row in tokens, and the window for texts"
    )

    g = p.add_argument_group("template")
    g.add_argument(
        "--template", choices=["auto", "plain"], default="auto", help="auto takes the chat template"
    )
    g.add_argument(
        "--prompt-format",
        type=_with_newlines,
        help="such as '[INST] {prompt} [/INST]'; \\n is a newline",
    )
    g.add_argument("--answer-format", type=_with_newlines, help="such as ' {answer}'")
    g.add_argument("--system", help="a system prompt")
    g.add_argument("--chat-kwarg", type=_assignment, help="a variable of the chat template", **many)

    g = p.add_argument_group("data")
    for name in FILE_SPLITS:
        g.add_argument(flag(name), metavar="FILE", help=f"the {name} rows")
    g.add_argument(
        "--split", type=_renaming, help="one more split to evaluate, as in forget_qa=FILE", **many
    )
    g.add_argument("--column", type=_renaming, help="rename a column, as in Frage=question", **many)
    g.add_argument("--tofu", metavar="SPLIT", help="forget01, forget05 or forget10")
    g.add_argument("--tofu-path", metavar="DIR", help="a copy of TOFU's files, instead of the hub")
    g.add_argument("--retain-rows", type=int, help="use only TOFU's first so many retain rows")
    g.add_argument(
        "--eval-rows", type=int, help="evaluate at most so many rows of each TOFU utility set"
    )

    g = p.add_argument_group("method")
    g.add_argument(
        "--method", default=DEFAULT_METHOD, help=f"such as ga, npo_kl or rmu_4 ({DEFAULT_METHOD})"
    )
    g.add_argument(
        "--set",
        type=_assignment,
        help="such as beta=0.1, rule=gru, small=true or student=MODEL",
        **many,
    )

    g = p.add_argument_group(
        "training", "The length, lr and batch size follow the model's size unless given."
    )
    large = p.add_argument_group(
        "large and long runs",
        "For several processes: torchrun --nproc_per_node N -m kit unlearn ..., or accelerate"
        " launch -m kit ...",
    )
    for name in TRAINING:
        _add_training_flag(large if name in SHARED else g, name)
    g.add_argument(
        "--max-new-tokens",
        type=int,
        default=200,
        help="the longest generation in an evaluation (200)",
    )
    g.add_argument(
        "--log-checkpoints",
        action="store_true",
        help="write TOFU's logs at every evaluation step",
    )

    g = p.add_argument_group("stopping")
    g.add_argument(
        "--keep",
        metavar="CURVE",
        help="save the step at which a curve, such as forget_prob, is lowest",
    )
    g.add_argument("--keep-highest", action="store_true", default=None, help="or highest")
    g.add_argument(
        "--keeping",
        type=_assignment,
        help="among steps with, say, retain_prob=0.95 of its start",
        **many,
    )
    g.add_argument(
        "--patience", type=int, help="stop after so many evaluations in a row that are not the best"
    )

    return top
