"""How a run was made: when, by which command and code, and from which data and models."""

import datetime
import inspect
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from kit.core.rows import origin_of
from kit.model.base import Model
from kit.results.run import Run
from kit.training.plan import Plan
from kit.utils.hashing import user_functions

_HIDDEN = "<hidden>"
_SECRET_NAME = r"(?:token|key|secret|password|passwd)"
_SECRET_FLAG = re.compile(rf"(-+(?:[\w.-]*[-_.])?|[\w.-]*[-_.]|){_SECRET_NAME}", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(rf"(^|_){_SECRET_NAME}(_|$)", re.IGNORECASE)
_KNOWN_TOKENS = re.compile(r"\b(?:hf_|gh[pousr]_|github_pat_|sk-)[\w-]{20,}|(?<=://)[^/\s@]+(?=@)")
_SHORTEST_SECRET = 8


def record(
    lm: Model, others: Mapping[str, Model], data: Mapping[str, Any], functions: Iterable[Any]
) -> dict[str, Any]:
    """The fields that `Run.provenance` documents. `others` are the further models, by role."""
    return {
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "command": _command(),
        "git": _git(),
        "data": origins(data),
        "models": {role: each.name for role, each in {"model": lm, **others}.items()},
        "functions": sources(functions),
        "history": list(lm.history),
    }


def of_plan(plan: Plan) -> dict[str, Any]:
    functions = [[term.objective, term.weight, term.prepare] for term in plan.terms.values()]
    functions.append([*filter(callable, vars(plan.config).values()), *plan.config.callbacks])
    rows = {name: term.rows for name, term in plan.terms.items()}
    return record(plan.lm, plan.frozen, rows, functions)


def history_after(run: Run, method: str | None = None) -> tuple[dict[str, Any], ...]:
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


def _git() -> dict[str, Any] | None:
    """The working directory's commit. Untracked files, such as results, do not make it dirty."""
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
    for function in user_functions(list(values)):
        name, text = function.__qualname__.rpartition("<locals>.")[2], _source(function)
        while found.setdefault(name, text) != text:
            name += "'"
    return found


def _source(function: Any) -> str:
    try:
        return _without_secrets(inspect.getsource(function))
    except Exception:  # as for a file that is gone, or was edited since it ran
        return "# Its source is not available."
