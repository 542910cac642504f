"""From flags to the data, the models and the user's functions, for every command."""

import functools
import re
import runpy
import sys
import traceback
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import kit
from kit.cli.arguments import FILE_SPLITS, as_flag
from kit.core.splits import Splits, validate_splits
from kit.core.template import PLAIN, Template
from kit.evaluation.custom import CustomMetrics
from kit.evaluation.reports import as_comparison
from kit.model import adapter_files
from kit.model.lm import LM
from kit.utils import distributed
from kit.utils.errors import InputError, first_line, unknown_name
from kit.utils.storage import as_path, recover

_IN_FILE = re.compile(r"(.+\.py):(\w+)")


def pick(options: Namespace, *names: str) -> dict[str, Any]:
    """The values of those of these flags that were given."""
    return {name: x for name in names if (x := getattr(options, name)) not in (None, [])}


def refuse(options: Namespace, names: Iterable[str], reason: str) -> None:
    for name in pick(options, *names):
        raise InputError(f"{as_flag(name)} {reason}.")


def show(value: object) -> None:
    if distributed.is_main():
        print(value)


def read_data(options: Namespace) -> Splits:
    file_flags = [*FILE_SPLITS, "split", "column"]
    if options.tofu:
        refuse(options, file_flags, "cannot go with --tofu")
        sizes = pick(options, "retain_rows", "eval_rows")
        return validate_splits(kit.data.tofu(options.tofu, options.tofu_path, **sizes))
    refuse(options, ["tofu_path", "retain_rows", "eval_rows"], "needs --tofu")
    if not options.forget:
        refuse(options, file_flags, "needs --forget")
        return validate_splits(kit.data.authors())
    data = {}
    for name, file in (*pick(options, *FILE_SPLITS).items(), *options.split):
        if name in data:
            raise InputError(f"The split {name!r} is given twice.")
        if file:
            data[name] = read_rows(options, file)
    return validate_splits(data)


def read_rows(options: Namespace, file: str) -> Any:
    return kit.data.read(file, columns=dict(options.column) or None)


def _make_template(options: Namespace) -> str | Template:
    prompt, answer = options.prompt_format, options.answer_format
    if not pick(options, "prompt_format", "answer_format", "system", "chat_kwarg"):
        return options.template
    if options.template == "plain":
        prompt = prompt or (f"{{system}}\n{PLAIN.prompt}" if options.system else PLAIN.prompt)
        answer = answer or PLAIN.answer
    return Template(prompt, answer, options.system, dict(options.chat_kwarg) or None)


def make_loader(options: Namespace, **more: Any) -> "functools.partial[LM]":
    """`kit.load` with the flags, which hold for every model of the command."""
    given = pick(options, "dtype", "device", "tokenizer", "bits", "allow_pickle", "max_length")
    return functools.partial(kit.load, template=_make_template(options), **given | more)


def open_log(name: str) -> Any:
    """The report at that path, or None if the name is a model's."""
    path = as_path(name)
    recover(path)
    is_model = any((path / file).exists() for file in ("config.json", adapter_files.CONFIG_FILE))
    if path.is_file() or path.suffix == ".json" or (path.is_dir() and not is_model):
        return as_comparison(name, "The log")
    return None


def resolve(value: Any) -> Any:
    """Load what FILE.py:NAME names. Any other value is returned as it is."""
    if not isinstance(value, str):
        return value
    if value.endswith(".py"):
        raise InputError(f"Name a function in that file, as in {value}:NAME.")
    if not (match := _IN_FILE.fullmatch(value)):
        return value
    file, name = as_path(match[1]), match[2]
    if not file.is_file():
        raise InputError(f"There is no file {file}.")
    names = _run_file(file.resolve(), file.read_bytes())
    if name not in names:
        public = [key for key, x in names.items() if callable(x) and not key.startswith("_")]
        raise unknown_name(f"name in {file}:", name, public)
    return names[name]


@functools.cache
def _run_file(file: Path, contents: bytes) -> dict[str, Any]:
    """Run the file once per `contents`, and return its globals. It can import its neighbours."""
    sys.path.append(str(file.parent))
    try:
        return runpy.run_path(str(file))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {each.lineno}" for each in frames if each.filename == str(file)]
        place = f"{file}{lines[-1] if lines else ''}"
        raise InputError(f"{place}: {type(error).__name__}: {first_line(error)}") from None


def load_metrics(options: Namespace) -> CustomMetrics:
    functions = {}
    for text in options.metrics:
        name, _, place = text.rpartition("=")
        match = _IN_FILE.fullmatch(place)
        if match is None:
            raise InputError(f"A metric is given as FILE.py:NAME, and not as {text!r}.")
        name = name or match[2]
        if name in functions:
            raise InputError(f"The metric {name!r} is given twice.")
        functions[name] = resolve(place)
    return CustomMetrics(functions)
