"""Runs a grid of methods, hyperparameters and seeds."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from kit import processes
from kit.errors import InputError, unknown, warn
from kit.evaluation.reports import Other, as_comparison, evaluate
from kit.identities import described
from kit.lm import LM, check_lm
from kit.presets import Method, as_method, method, setting_names
from kit.probe import name_of
from kit.progress import bar, say
from kit.results import run as runs
from kit.results.report import Report
from kit.results.run import Run
from kit.results.sweep_table import FILE, Sweep, run_file
from kit.rows import Data, split
from kit.storage import PathLike, as_path, check_replaceable, fingerprint, write_versioned
from kit.training.loop import OPTIONS
from kit.training.sharing import shared_references
from kit.unlearning import checked, unlearn

_RECIPE = 1  # part of every run's fingerprint: raise it when the same call would give another result
_EVALUATION = ["max_new_tokens", "thresholds"]
_REFUSED = {"inplace": "every run starts from the same model", "checkpoint_dir": "a sweep resumes from out="}


class _Job(NamedTuple):
    shown: dict[str, Any]
    method: Method
    options: dict[str, Any]


def _shown(value: Any) -> Any:
    if isinstance(value, Method):
        return value.name + "".join(f" {name}={each}" for name, each in value.hyperparameters.items())
    value = value.item() if hasattr(value, "item") else value
    return name_of(value) if callable(value) else value if isinstance(value, str | int | float | None) else repr(value)


def _jobs(grid: Mapping[str, Any], fixed: Mapping[str, Any]) -> Iterator[_Job]:
    """The grid's distinct runs. A hyperparameter is varied only for the methods that have it."""
    if not isinstance(grid, Mapping) or not grid:
        raise InputError("grid must map option names to lists, as in {'method': ['ga', 'npo'], 'seed': [0, 1]}.")
    lists = {}
    for name, values in grid.items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable) or not (listed := list(values)):
            raise InputError(f"grid[{name!r}] must be a list of values. Give a single one as a keyword argument.")
        if name in fixed:
            raise InputError(f"{name} is both in the grid and a keyword argument.")
        lists[name] = [value.item() if hasattr(value, "item") else value for value in listed]
    lists = {name: [value] for name, value in fixed.items()} | lists
    if "method" not in lists:
        raise InputError("Say which method to run: 'method' in the grid, or method= as a keyword argument.")
    takes = [[] if isinstance(each, Method) else setting_names(as_method(each)) for each in lists["method"]]
    known = list(dict.fromkeys(["method", *itertools.chain(*takes), *OPTIONS, *_EVALUATION]))
    for name in lists:
        if name in _REFUSED:
            raise InputError(f"A sweep takes no {name}: {_REFUSED[name]}.")
        if name not in known:
            raise unknown("option of these methods", name, known)

    labels: list[str] = []
    for each, own in zip(lists["method"], takes, strict=True):
        labels.append(_shown(each))
        count = labels.count(labels[-1])
        names = [name for name in lists if name in (*own, *OPTIONS, *_EVALUATION)]
        for values in itertools.product(*(lists[name] for name in names)):
            options = dict(zip(names, values, strict=True))
            shown = {name: _shown(value) for name, value in options.items()}
            shown["method"] = labels[-1] + f" ({count})" * (count > 1)
            settings = {name: options.pop(name) for name in names if name in own and name not in OPTIONS}
            if settings.get("retain", ...) is None or (as_method(each).retain is None and "retain" not in settings):
                # With no retain term its weight means nothing, so one run stands for every weight.
                if settings.pop("retain_weight", ...) not in (..., *lists.get("retain_weight", ())[:1]):
                    continue
                shown.pop("retain_weight", None)
            yield _Job(shown, each if isinstance(each, Method) else method(each, **settings), options)


def _noise(first: Report, second: Report) -> dict[str, float]:
    """The second retrained model, judged like a run against the first, less the first itself."""
    columns = Report(second.splits, None, first).columns
    return {
        name: abs(value - columns["retrained"][name])
        for name, value in columns["model"].items()
        if name in columns["retrained"]
    }


def sweep(
    lm: LM,
    data: Data,
    grid: Mapping[str, Iterable[Any]],
    *,
    out: PathLike | None = None,
    retrained: Other | Sequence[Other] = None,
    **options: Any,
) -> Sweep:
    """Call `kit.unlearn` for every combination in `grid`, and keep the runs but not the models.

    grid: lists for "method" (names, functions or presets), the methods' hyperparameters, and options of `kit.train`.
    out: a folder that keeps each finished run under its fingerprint, so that a repeat does only what is missing.
    retrained: as for `kit.unlearn`; or two of them, from different seeds, whose gap is the noise floor.
    options: the same names, each with one value for all runs.

    A run that diverges or runs out of memory is a marked row. An interrupt returns the runs so far.
    """
    check_lm(lm, "The model")
    if out is not None:
        check_replaceable(out, FILE)
    jobs = list(_jobs(grid, options))
    data = {name: split(data, name) for name in data} if isinstance(data, Mapping) else data
    for job in jobs:
        checked(lm, data, job.method, {name: value for name, value in job.options.items() if name in OPTIONS})
    others = [
        as_comparison(each, "retrained") for each in (retrained if isinstance(retrained, list | tuple) else [retrained])
    ]
    if not 1 <= len(others) <= 2:
        raise InputError(f"retrained takes one model, or two for the noise floor, not {len(others)}.")

    length = {name: options[name] for name in ("max_new_tokens",) if name in options}
    measure: Callable[..., Report] = functools.partial(evaluate, data=data, **length)
    before = measure(lm, retrained=others[0])
    result = Sweep(list(grid), marks={"original": before.metrics})
    if before.retrained is not None:
        result.marks = {**result.marks, "retrained": before.columns["retrained"]}
        if len(others) == 2:
            result.noise = _noise(before.retrained, measure(lm, retrained=others[1]).retrained or before.retrained)
    against = others[0].fingerprint() if isinstance(others[0], LM) else others[0] and others[0].splits
    common = fingerprint(_RECIPE, lm.fingerprint(), data, against)
    for job in jobs:
        shown = {name: job.shown.get(name) for name in grid}
        used = [
            job.method.name,
            job.method.entry.rows,
            job.method.objective,
            job.method.retain,
            job.method.retain_weight,
        ]
        deciding = {name: value for name, value in job.options.items() if name not in ("log_with", "logging_dir")}
        key = fingerprint(common, described([*used, job.method.forget_weight, job.method.options, deciding]))
        result.points.append({"settings": shown, "fingerprint": key, "status": "not run"})

    with shared_references():
        try:
            _run_all(lm, data, jobs, others[0], result, out)
        except KeyboardInterrupt:
            say(f"Interrupted after {len(result.runs)} of {len(jobs)} runs.")
    return result


def _run_all(lm: LM, data: Data, jobs: Sequence[_Job], retrained: Other, result: Sweep, out: PathLike | None) -> None:
    if out is not None:
        for point in result.points:
            if processes.all_see(file := run_file(out, point["fingerprint"])):
                result.runs[point["fingerprint"]] = Run.load(file)
                point["status"] = result.runs[point["fingerprint"]].status
        result.write(out)
        if result.runs:
            say(f"{len(result.runs)} of {len(jobs)} runs are in {as_path(out)} already.")
    for job, point in bar(list(zip(jobs, result.points, strict=True)), "sweep", unit="run"):
        key = point["fingerprint"]
        if key not in result.runs and (run := _run(lm, data, job, retrained)) is not None:
            if out is not None:
                write_versioned(run_file(out, key), "run", runs.VERSION, run.to_dict())
            result.runs[key] = run
        point["status"] = result.runs[key].status if key in result.runs else "out of memory"
        if out is not None:
            result.write(out)


def _run(lm: LM, data: Data, job: _Job, retrained: Other) -> Run | None:
    """The finished run, or None if memory ran out. Its model is gone on return."""
    # Curves and recorded tokens would take as long as a small run itself, so they are there only on request.
    quick: dict[str, Any] = {"record": None, "eval_every": 1 << 30 if job.options.get("keep") is None else None}
    try:
        run = unlearn(lm, data, job.method, retrained=retrained, **quick | job.options)[1]
    except (MemoryError, torch.OutOfMemoryError) as error:
        if processes.count() > 1:  # the others are waiting inside this run
            raise
        warn(f"{job.shown} ran out of memory, and is left out: {error}")
        return None
    if run.report is None:
        raise KeyboardInterrupt
    return run
