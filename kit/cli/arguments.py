"""The command's flags.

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
FILE_SPLITS = ("forget", "retain", "retain_eval", "holdout")
_WORDS = {"none": None, "true": True, "false": False}
_MANY: dict[str, Any] = {"action": "append", "default": [], "metavar": "NAME=VALUE"}
TRAINING = [name for name, field in FIELDS.items() if field.metadata["flag"]]
SHARED = [
    "precision",
    "memory",
    *option_names("memory", "checkpoints", "logging"),
]  # these go to kit.teach too


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _renaming(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"{text!r} must look like name=value")
    return name, value


def assignment(text: str) -> tuple[str, Any]:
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


def _job(text: str) -> tuple[int, int] | str:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if match and int(match[1]) < int(match[2]):
        return int(match[1]), int(match[2])
    if text != "rank":
        raise argparse.ArgumentTypeError(f"{text!r} must be I/N, with I from 0 to N - 1, or rank")
    return text


def _model_flags(p: argparse.ArgumentParser, *, required: bool) -> Any:
    """Returns the group, for the command's own flags."""
    g = p.add_argument_group("model")
    usual = "" if required else f" ({DEFAULT_MODEL})"
    g.add_argument(
        "--model", required=required, help=f"a name on the Hugging Face hub, or a folder{usual}"
    )
    g.add_argument(
        "--tokenizer",
        metavar="NAME",
        help="a name or a folder, for a checkpoint that has no tokenizer",
    )
    g.add_argument(
        "--allow-pickle", action="store_true", help="also open .bin weights, which are pickles"
    )
    g.add_argument("--bits", type=int, help="4 or 8: quantise frozen weights, with bitsandbytes")
    g.add_argument("--dtype", help="of the frozen weights: float32, bfloat16 or float16")
    g.add_argument("--device", help="cuda if there is one, else cpu")
    g.add_argument(
        "--max-length", type=int, help="the longest row in tokens, and the window for texts"
    )

    add = p.add_argument_group("template").add_argument
    add(
        "--template", choices=["auto", "plain"], default="auto", help="auto takes the chat template"
    )
    add(
        "--prompt-format",
        type=_with_newlines,
        help="such as '[INST] {prompt} [/INST]'; \\n is a newline",
    )
    add("--answer-format", type=_with_newlines, help="such as ' {answer}'")
    add("--system", help="a system prompt")
    add("--chat-kwarg", type=assignment, help="a variable of the chat template", **_MANY)
    return g


def _column_flag(group: Any) -> None:
    about = "rename a column, as in Frage=question"
    group.add_argument("--column", type=_renaming, help=about, **_MANY)


def _judging_flags(p: argparse.ArgumentParser) -> Any:
    """The data, and how a model is measured on it. Returns the second group."""
    g = p.add_argument_group("data", "With none, the invented people are used.")
    for name in FILE_SPLITS:
        g.add_argument(flag(name), metavar="FILE", help=f"the {name} rows")
    g.add_argument(
        "--split", type=_renaming, help="one more split to evaluate, as in forget_qa=FILE", **_MANY
    )
    _column_flag(g)
    g.add_argument("--tofu", metavar="SPLIT", help="forget01, forget05 or forget10")
    g.add_argument("--tofu-path", metavar="DIR", help="a copy of TOFU's files, instead of the hub")
    g.add_argument("--retain-rows", type=int, help="use only TOFU's first so many retain rows")
    g.add_argument(
        "--eval-rows", type=int, help="evaluate at most so many rows of each TOFU utility set"
    )

    g = p.add_argument_group("evaluation")
    g.add_argument(
        "--retrained",
        action="append",
        metavar="MODEL_OR_LOG",
        help=(
            "a model that never saw the forget rows, or its log; repeat it to measure their spread"
        ),
    )
    g.add_argument(
        "--max-new-tokens",
        type=int,
        default=NEW_TOKENS,
        help=f"the longest generation in an evaluation ({NEW_TOKENS})",
    )
    g.add_argument(
        "--metrics",
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE.py:NAME",
        help="your own functions of a model; COLUMN=FILE.py:NAME renames one",
    )
    return g


def _experiment_flags(p: argparse.ArgumentParser, method: str | None) -> None:
    g = _model_flags(p, required=False)
    g.add_argument("--lora", type=int, metavar="RANK", help="train a LoRA adapter")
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
    _judging_flags(p)

    g = p.add_argument_group("method")
    g.add_argument(
        "--method",
        default=method,
        help="such as ga, npo_kl or rmu_4, or FILE.py:NAME for an objective, a procedure or a"
        f" preset of your own ({method or 'the grid'})",
    )
    g.add_argument(
        "--set",
        type=assignment,
        help="such as beta=0.1, rule=gru, small=true or student=MODEL",
        **_MANY,
    )

    g = p.add_argument_group(
        "training", "The length, lr and batch size follow the model's size unless given."
    )
    large = p.add_argument_group(
        "large and long runs",
        "For several processes: torchrun --nproc_per_node N -m kit ..., or accelerate launch -m"
        " kit ...",
    )
    for name in TRAINING:
        _add_training_flag(large if name in SHARED else g, name)

    g = p.add_argument_group("stopping")
    g.add_argument(
        "--keep",
        metavar="CURVE",
        help="save the step at which a curve, such as forget_prob, is lowest",
    )
    g.add_argument("--keep-highest", action="store_true", default=None, help="or highest")
    g.add_argument(
        "--keeping",
        type=assignment,
        help="among steps with, say, retain_prob=0.95 of its start",
        **_MANY,
    )
    g.add_argument(
        "--patience", type=int, help="stop after so many evaluations in a row that are not the best"
    )


def _unlearn_flags(p: argparse.ArgumentParser) -> None:
    _experiment_flags(p, DEFAULT_METHOD)
    add = p.add_mutually_exclusive_group().add_argument
    add("--save-adapter", action="store_true", help="save a LoRA adapter alone, even over fp32")
    add(
        "--merge",
        action="store_true",
        help="merge a LoRA adapter even over 16 bits or fewer, which changes the model's scores",
    )
    p.add_argument(
        "--log-checkpoints", action="store_true", help="write TOFU's logs at every evaluation step"
    )


def sweep_flags(p: argparse.ArgumentParser) -> None:
    """Those that the file may set too."""
    _experiment_flags(p, None)
    p.add_argument(
        "--keep-models",
        action="store_true",
        help="save each run's model, so that a metric can be added with no training",
    )


def _evaluate_flags(p: argparse.ArgumentParser) -> None:
    _model_flags(p, required=True)
    add = _judging_flags(p).add_argument
    add("--original", metavar="MODEL_OR_LOG", help="the model before unlearning, or its log")
    add(
        "--against",
        metavar="RUN",
        help="a folder of `unlearn`, whose original and retrained models to compare with",
    )
    add("--precision", choices=["auto", "fp32", "bf16"], default="auto", help="of the products")
    add(
        "--truth-ratio",
        choices=["geometric", "arithmetic"],
        default="geometric",
        help="the mean over the wrong answers (geometric)",
    )
    add(
        "--probes",
        nargs="*",
        metavar="NAME",
        help="also try to recover the forget rows: by every probe, or those named, such as sampling"
        " or depth. This holds all the models in memory",
    )


def _audit_flags(p: argparse.ArgumentParser) -> None:
    _model_flags(p, required=True)
    g = p.add_argument_group("data")
    g.add_argument("--members", metavar="FILE", help="texts or question rows that it trained on")
    g.add_argument("--nonmembers", metavar="FILE", help="others of the same kind")
    _column_flag(g)
    g.add_argument("--dataset", metavar="DIR", help="or both sides, as kit.data.mia saved them")

    add = p.add_argument_group("scores").add_argument
    add("--scores", nargs="+", metavar="NAME", help="such as loss, min_k, all, or FILE.py:NAME")
    add("--reference", metavar="MODEL", help="for reference: a model that did not see the members")
    add("--corpus", metavar="FILE", help="for dc_pdd: texts that give the tokens' frequencies")
    add("--masked-lm", metavar="MODEL", help="for neighbour: a masked language model")
    add("--neighbours", type=int, help="for neighbour: the copies per row (25)")
    add("--prefix", type=int, help="for recall: how many non-members make the prefix (12)")
    add("--k", type=float, help="for min_k and min_k_pp: the share of tokens (0.2)")
    add("--seed", type=int, default=0, help="of the intervals and the draws (0)")


def parser(from_file: dict[str, Any] | None = None) -> argparse.ArgumentParser:
    """`from_file` has the values that a sweep's file gives its flags."""
    top = argparse.ArgumentParser(
        "python -m kit", description="Make a language model forget, and see what happened."
    )
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, about: str) -> argparse.ArgumentParser:
        p = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        folder = "a new or empty folder, or one that this command wrote"
        p.add_argument("--out", required=True, metavar="DIR", help=folder)
        return p

    files = "metrics.json and report.html"
    _unlearn_flags(command("unlearn", f"Unlearn, and write the model, {files}."))
    _evaluate_flags(command("evaluate", f"Judge a checkpoint, and write {files}."))
    _audit_flags(command("audit", f"Test for membership, and write {files}."))
    sweep = command("sweep", "Run a grid, or what is missing of it, and write table.csv.")
    sweep.add_argument("file", metavar="FILE.yaml", help="the grid, and these flags by name")
    sweep.add_argument(
        "--job",
        type=_job,
        metavar="I/N",
        help="do share I of N, counted from 0; under a launcher, rank gives each process its own",
    )
    sweep_flags(sweep)
    sweep.set_defaults(**from_file or {})
    return top
