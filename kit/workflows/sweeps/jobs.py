"""Turns a grid into the calls of `kit.unlearn` that it stands for."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from kit.core.trace import name_of
from kit.model.base import Model
from kit.training.config import FIELDS
from kit.training.rules import RULES
from kit.utils.errors import InputError, check_name
from kit.utils.grouping import keys_of
from kit.workflows.method import Method
from kit.workflows.presets import as_method, method, setting_names

_OF_UNLEARN = ["max_new_tokens", "thresholds", "kinds", "train_on_retain_eval"]
_REFUSED = {
    "inplace": "every run starts from the same model",
    "checkpoint_dir": "a sweep resumes from out=",
}


class Job(NamedTuple):
    """One run of a sweep. `cells` are its settings as the table shows them.

    Jobs that differ only in their training options share one `method` object.
    """

    cells: dict[str, Any]
    method: Method
    options: dict[str, Any]

    @property
    def training(self) -> dict[str, Any]:
        """The options that are for `kit.train`."""
        return {name: x for name, x in self.options.items() if name in FIELDS}


def table_cell(value: Any) -> Any:
    """A setting as a cell of the table."""
    if isinstance(value, Method):
        return value.label or value.name + "".join(
            f" {name}={each}" for name, each in value.hyperparameters.items()
        )
    if isinstance(value, Model):
        return value.name
    if callable(value):
        return name_of(value)
    value = _scalar(value)
    if isinstance(value, str | int | float | None):
        return value
    return re.sub(r" at 0x\w+", "", repr(value))[:200]  # an address is new in every process


def _scalar(value: Any) -> Any:
    return value.item() if getattr(value, "shape", None) in ((), (1,)) else value


def _lists(grid: Mapping[str, Any], fixed: Mapping[str, Any]) -> dict[str, list[Any]]:
    if not isinstance(grid, Mapping) or not grid:
        raise InputError(
            "grid must map option names to lists, as in {'method': ['ga', 'npo'], 'seed': [0, 1]}."
        )
    lists = {name: [value] for name, value in fixed.items()}
    for name, values in grid.items():
        several = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        listed = list(values) if several else []
        if not listed:
            raise InputError(
                f"grid[{name!r}] must be a list of values. Give a single one as a keyword argument."
            )
        if name in fixed:
            raise InputError(f"{name} is both in the grid and a keyword argument.")
        lists[name] = list(map(_scalar, listed))
    if "method" not in lists:
        raise InputError(
            "Say which method to run: 'method' in the grid, or method= as a keyword argument."
        )
    return lists


def jobs_of(grid: Mapping[str, Any], fixed: Mapping[str, Any]) -> Iterator[Job]:
    """The grid's runs. A hyperparameter is varied only for the methods that have it."""
    lists = _lists(grid, fixed)
    rules = [each for each in lists.get("rule", ()) if callable(each) or each in list(RULES)]
    takes = [
        [] if isinstance(each, Method) else setting_names(as_method(each).entry, rules)
        for each in lists["method"]
    ]
    known = keys_of([["method"], *takes, FIELDS, _OF_UNLEARN])
    for name in lists:
        if name in _REFUSED:
            raise InputError(f"A sweep takes no {name}: {_REFUSED[name]}.")
        check_name("option of these methods", name, known)

    labels: list[str] = []
    for each, own in zip(lists["method"], takes, strict=True):
        labels.append(table_cell(each))
        count = labels.count(labels[-1])
        base = as_method(each)
        training = filter(base.procedure.takes, FIELDS) if base.procedure else FIELDS
        meaningful = {*own, *training, *_OF_UNLEARN}
        names = [name for name in lists if name in meaningful]
        presets: dict[tuple[int, ...], Method] = {}
        for values in itertools.product(*(lists[name] for name in names)):
            options = dict(zip(names, values, strict=True))
            # A rule goes through the preset, which gives it its hyperparameters.
            its = [name for name in names if name in own and (name not in FIELDS or name == "rule")]
            settings = {name: options.pop(name) for name in its}
            unweighted = not base.procedure and settings.get("retain", base.retain) is None
            idle = ["retain_weight"] if unweighted else []
            if settings.get("rule", ...) in [None, *rules]:
                meant = setting_names(
                    dataclasses.replace(base.entry, rule=None), [settings["rule"]]
                )
                idle += [name for name in settings if name not in meant]
            # A setting has no effect without its term or its rule, so only its first value is run.
            idle = [name for name in idle if name in settings]
            if any(settings.pop(name) not in lists[name][:1] for name in idle):
                continue
            cells = {name: table_cell(value) for name, value in (settings | options).items()}
            cells["method"] = labels[-1] if count == 1 else f"{labels[-1]} ({count})"
            if (key := tuple(map(id, settings.values()))) not in presets:
                presets[key] = method(each, **settings) if settings else base
            yield Job(cells, presets[key], options)
