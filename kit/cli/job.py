"""From the flags to the files."""

import tempfile
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import kit
from kit.cli import output
from kit.cli.arguments import DEFAULT_MODEL, FILE_SPLITS, SHARED, TRAINING, flag
from kit.core.rows import Data
from kit.core.splits import Rows, Splits, checked
from kit.core.template import PLAIN, Template
from kit.evaluation.reports import as_comparison
from kit.model import lora
from kit.training.config import check_options
from kit.utils import distributed
from kit.utils.errors import InputError, check_count
from kit.utils.storage import as_path, recover
from kit.workflows.unlearning import training_options


def _refuse(options: Namespace, names: Any, reason: str) -> None:
    for name in names:
        if getattr(options, name) not in (None, []):
            raise InputError(f"{flag(name)} {reason}.")


def _data(options: Namespace) -> Splits:
    if options.tofu:
        _refuse(options, [*FILE_SPLITS, "split", "column"], "cannot go with --tofu")
        sizes = {"retain_rows": options.retain_rows, "eval_rows": options.eval_rows}
        return checked(kit.data.tofu(options.tofu, options.tofu_path, **sizes))
    _refuse(options, ["tofu_path", "retain_rows", "eval_rows"], "needs --tofu")
    if not options.forget:
        _refuse(options, [*FILE_SPLITS, "split", "column"], "needs --forget")
        return checked(kit.data.authors())
    data = Splits()
    for name, file in _files(options).items():
        rows = kit.data.read(file, columns=dict(options.column) or None)
        data[name] = Rows(rows, f"Split {name!r}")
    return data


def _files(options: Namespace) -> dict[str, str]:
    files = {name: file for name in FILE_SPLITS if (file := getattr(options, name))}
    for name, file in options.split:
        if name in files:
            raise InputError(f"The split {name!r} is given twice.")
        files[name] = file
    return files


def _template(options: Namespace) -> str | Template:
    prompt, answer = options.prompt_format, options.answer_format
    if prompt is None and answer is None and options.system is None and not options.chat_kwarg:
        return options.template
    if options.template == "plain":
        prompt = prompt or (f"{{system}}\n{PLAIN.prompt}" if options.system else PLAIN.prompt)
        answer = answer or PLAIN.answer
    return Template(prompt, answer, options.system, dict(options.chat_kwarg) or None)


def _is_log(name: str) -> bool:
    path = as_path(name)
    recover(path)
    is_model = any((path / file).exists() for file in ("config.json", lora.CONFIG_FILE))
    return path.is_file() or path.suffix == ".json" or (path.is_dir() and not is_model)


def _retrained(name: str, options: Namespace, loading: dict[str, Any], data: Data) -> Any:
    """Its report.

    Only its numbers are needed, so the model leaves memory before training starts.
    """
    if _is_log(name):
        return as_comparison(name, "retrained")
    other = kit.load(name, max_length=options.max_length, **loading)
    return kit.evaluate(other, data, max_new_tokens=options.max_new_tokens)


def _training(options: Namespace) -> dict[str, Any]:
    training = {name: x for name in TRAINING if (x := getattr(options, name)) is not None}
    if options.keep is None:
        _refuse(options, ["keep_highest", "keeping", "patience"], "needs --keep")
    else:
        rule = {"keeping": dict(options.keeping), "patience": options.patience}
        training["keep"] = kit.Best(options.keep, highest=bool(options.keep_highest), **rule)
    folders = {
        "checkpoint_dir": options.checkpoint_dir,
        "logging_dir": options.log_with and (options.logging_dir or "runs"),
    }
    for name, folder in folders.items():
        if folder and as_path(folder).resolve().is_relative_to(as_path(options.out).resolve()):
            raise InputError(
                f"{flag(name)} must lie outside --out, which would be refused as in use after a"
                " kill."
            )
    if options.log_checkpoints:
        _refuse(
            options,
            ["checkpoint_dir"],
            "cannot go with --log-checkpoints: a kill would lose the logs so far",
        )
    if options.save_adapter:
        _refuse(options, ["trainable"], "cannot go with --save-adapter")
    return training


def _show(value: object) -> None:
    if distributed.is_main():
        print(value)


def run(options: Namespace) -> int:
    output.check_folder(options)
    training = _training(options)
    config = check_options(training)
    check_count("max_new_tokens", options.max_new_tokens, least=0)
    settings = dict(options.set)
    student = settings.pop("student", None)
    method, data = kit.method(options.method, **settings), _data(options)
    teach = options.teach
    if teach is None:
        teach = options.model is None or not (options.tofu or options.forget)
    if not teach:
        _refuse(options, ["teach_epochs", "teach_lr", "cache_dir"], "needs --teach")
    else:
        _refuse(
            options,
            ["retrained"],
            "cannot go with teaching, which makes that model. Add --no-teach",
        )

    loading = {
        "template": _template(options),
        "dtype": options.dtype or ("bfloat16" if config.lean else None),
        "device": options.device,
        "tokenizer": options.tokenizer,
        "bits": options.bits,
        "allow_pickle": options.allow_pickle,
        "shard": config.sharded,
    }
    lm = kit.load(
        options.model or DEFAULT_MODEL, lora=options.lora, max_length=options.max_length, **loading
    )
    if options.save_adapter and not lora.is_adapted(lm.model):
        raise InputError("--save-adapter needs --lora.")
    output.check_model(options, lm)
    if student is not None:
        settings["student"] = kit.load(student, max_length=options.max_length, **loading)
        method = kit.method(options.method, **settings)
    training_options(lm, data, method, training)
    retrained: Any = [_retrained(name, options, loading, data) for name in options.retrained or ()]
    if teach:
        shared = {name: training.get(name) for name in SHARED}
        teaching = {"epochs": options.teach_epochs, "lr": options.teach_lr}
        lm, retrained = kit.teach(lm, data, cache_dir=options.cache_dir, **teaching, **shared)

    with ExitStack() as stack:
        logs = None
        if options.log_checkpoints:
            logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        evaluation = {"max_new_tokens": options.max_new_tokens, "log_dir": logs}
        model, result = kit.unlearn(lm, data, method, retrained=retrained, **evaluation, **training)
        _show(result)
        output.save(options, model, result, logs)
    _show(f"\nThe report is {as_path(options.out) / 'report.html'}, and the model is beside it.")
    return {"diverged": 1, "interrupted": 130}.get(result.status, 0)
