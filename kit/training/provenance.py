"""How a run was made: when, by which command and code, and from which data and models."""

import datetime
import functools
import inspect
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from kit.core.rows import origin_of
from kit.results.matching import Record
from kit.results.run import Run
from kit.utils.fingerprint import names_in

_HIDDEN = "<hidden>"
_SECRET_NAME = r"(?:token|key|secret|password|passwd)"
_SECRET_FLAG = re.compile(rf"(-+(?:[\w.-]*[-_.])?|[\w.-]*[-_.]|){_SECRET_NAME}", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(rf"(^|_){_SECRET_NAME}(_|$)", re.IGNORECASE)
_KNOWN_TOKENS = re.compile(r"\b(?:hf_|gh[pousr]_|github_pat_|sk-)[\w-]{20,}|(?<=://)[^/\s@]+(?=@)")
_SHORTEST_SECRET = 8


def record(
    models: Mapping[str, str], data: Mapping[str, Any], functions: Iterable[Any] = ()
) -> dict[str, Any]:
    """What `Run.provenance` documents, but for the history. `models` are names by role."""
    return {
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "command": _command(),
        "git": _git(),
        "data": origins(data),
        "models": dict(models),
        "functions": sources(functions),
    }


def history_after(run: Run, method: str | None = None) -> tuple[Record, ...]:
    """The history of the model that the run made. `method` is a built-in name, safe to publish."""
    entry = {"name": run.name, "method": method, "status": run.status, "steps": run.step}
    entry |= {key: value for key, value in run.provenance.items() if key != "history"}
    return (*run.provenance["history"], entry | {"settings": run.settings})


def origins(data: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: _without_secrets(origin_of(rows) or "rows in memory") for name, rows in data.items()
    }


def _without_secrets(text: str) -> str:
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_VARIABLE.search(name):
            text = text.replace(value, _HIDDEN)
    return _KNOWN_TOKENS.sub(_HIDDEN, text)


def _command() -> str:
    words = [Path(sys.executable).name]
    for word in sys.orig_argv[1:]:
        name, equals, _ = word.partition("=")
        if words[-1].startswith("-") and _SECRET_FLAG.fullmatch(words[-1]):
            word = _HIDDEN
        elif equals and _SECRET_FLAG.fullmatch(name):
            word = f"{name}={_HIDDEN}"
        words.append(_without_secrets(word))
    return shlex.join(words)


def _git() -> Record | None:
    """Of the working directory. Untracked files, such as results, do not make it dirty."""
    git = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false"]
    status = ["status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--untracked-files=no"]
    try:
        done = subprocess.run([*git, *status], capture_output=True, check=True, timeout=20)
    except (OSError, subprocess.SubprocessError):
        return None
    commit = re.search(rb"^# branch\.oid ([0-9a-f]+)$", done.stdout, re.MULTILINE)
    changed = any(not line.startswith(b"#") for line in done.stdout.splitlines())
    return {"commit": commit[1].decode(), "dirty": changed} if commit else None


def sources(values: Iterable[Any]) -> dict[str, str]:
    """The source of each of the user's functions among `values`, and of those that they name."""
    found: dict[str, str] = {}
    reached = list(values)
    for value in reached:  # which grows on the way
        if inspect.isfunction(value) and _is_users(value):
            name, text = value.__qualname__.rpartition("<locals>.")[2], _source(value)
            while found.setdefault(name, text) != text:
                name += "'"
        new = [each for each in _named_by(value) if callable(each) and not inspect.isclass(each)]
        reached += [each for each in new if not any(each is known for known in reached)]
    return found


def _is_users(function: Any) -> bool:
    package = (function.__module__ or "").partition(".")[0]
    is_installed = re.search("(site|dist)-packages", function.__code__.co_filename)
    return package not in (*sys.stdlib_module_names, "kit") and not is_installed


def _source(function: Any) -> str:
    try:
        return _without_secrets(inspect.getsource(function))
    except Exception:  # as for a file that is gone, or was edited since it ran
        return "# Its source is not available."


def _named_by(value: Any) -> list[Any]:
    own = list(getattr(value, "__dict__", {}).values())
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values(), *own]
    if inspect.ismethod(value):
        return [value.__func__]
    if not inspect.isfunction(value):
        return [type(value).__call__, *own] if callable(value) else []
    if not _is_users(value):
        return own
    named = [value.__globals__.get(name) for name in names_in(value.__code__)]
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            named.append(cell.cell_contents)
    return [*named, *(value.__defaults__ or ()), *own]
