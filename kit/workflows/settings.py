"""What `run.settings` records: every setting that a run trained with, as plain values."""

import functools
import importlib.metadata
import numbers
from collections.abc import Mapping
from typing import Any

from kit.core.trace import name_of
from kit.model.base import Model
from kit.training.config import FIELDS, option_names
from kit.training.plan import Plan
from kit.utils import distributed

_LIBRARIES = ("unlearning-kit", "torch", "transformers", "accelerate")
_SCALARS = [
    name
    for name in option_names("learning", "memory")
    if FIELDS[name].metadata["flag"] and name != "trainable"
]


def model_settings(lm: Model, others: Mapping[str, Model]) -> dict[str, Any]:
    """Those that describe the starting model, the `others` by role, and the libraries."""
    settings = {
        "model": lm.name,
        "parameters": lm.size,
        "model_fingerprint": lm.fingerprint(),
        "device": lm.device.type,
        "versions": {name: _version(name) for name in _LIBRARIES},
    }
    if others:
        settings["models"] = {
            role: {"name": x.name, "fingerprint": x.fingerprint()} for role, x in others.items()
        }
    return settings


def run_settings(plan: Plan) -> dict[str, Any]:
    config = plan.config
    given = {
        "lr": config.lr,
        "batch_size": config.batch_size,
        "epochs": config.epochs or config.steps,
    }
    settings = {
        **model_settings(plan.lm, plan.frozen),
        "terms": {name: _term_settings(plan, name) for name in plan.terms},
        **{name: getattr(config, name) for name in _SCALARS},
        **{name: getattr(plan, name) for name in ("steps", "epochs", "lr", "batch_size")},
        "by_default": [name for name, value in given.items() if value is None],
        "shard": config.sharded,
        "processes": distributed.world_size(),
    }
    if plan.rule is not None:
        settings["rule"] = function_settings(plan.rule)
    return settings


def _term_settings(plan: Plan, name: str) -> dict[str, Any]:
    term, sampler = plan.terms[name], plan.samplers[name]
    return {
        "objective": name_of(term.objective),
        "hyperparameters": function_settings(term.objective)["hyperparameters"],
        "weight": "adaptive" if callable(term.weight) else term.weight,
        "rows": sampler.size,
        "batch_size": sampler.batch_size,
        "fingerprint": sampler.fingerprint(),
    }


def function_settings(function: Any) -> dict[str, Any]:
    """A function's name, and the hyperparameters that are bound to it."""
    bound = {key: _plain_value(value) for key, value in getattr(function, "keywords", {}).items()}
    return {"name": name_of(function), "hyperparameters": bound}


def _plain_value(value: Any) -> Any:
    """Anything but a plain value is only described, since a run must keep no tensor alive."""
    if isinstance(value, list | tuple):
        return [_plain_value(item) for item in value]
    return value if isinstance(value, numbers.Real | str | None) else f"{value!r:.200}"


@functools.cache
def _version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None
