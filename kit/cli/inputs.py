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
from kit.cli.arguments import FILE_SPLITS, flag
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


def refuse(options: Namespace, names: Iterable[str], reason: str) -> None:
    for name in names:
        if getattr(options, name) not in (None, []):
            raise InputError(f"{flag(name)} {reason}.")


def show(value: object) -> None:
    if distributed.is_main():
        print(value)


def data(options: Namespace) -> Splits:
    if options.tofu:
        refuse(options, [*FILE_SPLITS, "split", "column"], "cannot go with --tofu")
        sizes = {"retain_rows": options.retain_rows, "eval_rows": options.eval_rows}
        return validate_splits(kit.data.tofu(options.tofu, options.tofu_path, **sizes))
    refuse(options, ["tofu_path", "retain_rows", "eval_rows"], "needs --tofu")
    if not options.forget:
        refuse(options, [*FILE_SPLITS, "split", "column"], "needs --forget")
        return validate_splits(kit.data.authors())
    columns, files = dict(options.column) or None, _files(options)
    return validate_splits(
        {name: kit.data.read(file, columns=columns) for name, file in files.items()}
    )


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


def loader(options: Namespace, **more: Any) -> "functools.partial[LM]":
    """`kit.load` with the flags, which hold for every model of the command."""
    names = "dtype", "device", "tokenizer", "bits", "allow_pickle", "max_length"
    given = {name: getattr(options, name) for name in names}
    return functools.partial(kit.load, template=_template(options), **given | more)


def log(name: str) -> Any:
    """The report at that path, or None if the name is a model's."""
    path = as_path(name)
    recover(path)
    is_model = any((path / file).exists() for file in ("config.json", adapter_files.CONFIG_FILE))
    if path.is_file() or path.suffix == ".json" or (path.is_dir() and not is_model):
        return as_comparison(name, "The log")
    return None


def resolved(value: Any) -> Any:
    """What FILE.py:NAME names, or any other value as it is."""
    if isinstance(value, str) and value.endswith(".py"):
        raise InputError(f"Name a function in that file, as in {value}:NAME.")
    match = _IN_FILE.fullmatch(value) if isinstance(value, str) else None
    if match is None:
        return value
    file, name = as_path(match[1]), match[2]
    if not file.is_file():
        raise InputError(f"There is no file {file}.")
    names = _names_in(file.resolve(), file.read_bytes())
    if name not in names:
        public = [key for key, x in names.items() if callable(x) and not key.startswith("_")]
        raise unknown_name(f"name in {file}:", name, public)
    return names[name]


@functools.cache
def _names_in(file: Path, contents: bytes) -> dict[str, Any]:
    """Run the file once. Like a script, it can import its neighbours."""
    sys.path.append(str(file.parent))
    try:
        return runpy.run_path(str(file))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {each.lineno}" for each in frames if each.filename == str(file)]
        place = f"{file}{lines[-1] if lines else ''}"
        raise InputError(f"{place}: {type(error).__name__}: {first_line(error)}") from None


def metrics(options: Namespace) -> CustomMetrics:
    functions = {}
    for text in options.metrics:
        name, _, place = text.rpartition("=")
        match = _IN_FILE.fullmatch(place)
        if match is None:
            raise InputError(f"A metric is given as FILE.py:NAME, and not as {text!r}.")
        if (name or match[2]) in functions:
            raise InputError(f"The metric {name or match[2]!r} is given twice.")
        functions[name or match[2]] = resolved(place)
    return CustomMetrics(functions)
