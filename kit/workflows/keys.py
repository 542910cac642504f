"""What identifies a training run: its plain settings, and exact keys of its models and code."""

import numbers
from collections.abc import Mapping
from typing import Any

from kit.core.trace import name_of
from kit.model.base import Model
from kit.training.config import option_names
from kit.training.plan import Plan
from kit.utils.hashing import exact_key


def _summary(value: Any) -> Any:
    """A model by its weights, and a function by its name and plain hyperparameters."""
    if isinstance(value, Model):
        return value.fingerprint()
    if not callable(value):
        return value
    keywords = getattr(value, "keywords", {}).items()
    return [
        name_of(value),
        {k: x for k, x in keywords if isinstance(x, str | numbers.Number | None)},
    ]


def settings_keys(plan: Plan, settings: Mapping[str, Any]) -> dict[str, str]:
    """A hash of each setting that decides what a run learns. Checkpoints store these by name."""
    values = vars(plan.config) | dict(settings) | {"trainable": plan.trained, "rule": plan.rule}
    names = [name for name in (*option_names("learning"), "eval_every") if name != "batch_size"]
    parts = {name: _summary(values[name]) for name in names}
    if plan.rule is None:
        del parts["rule"]
    if not plan.config.lean:
        del parts["memory"]
    parts |= {f"the {role}": _summary(x) for role, x in plan.frozen.items() if role != "reference"}
    parts["model"] = settings["model_fingerprint"]
    for name, term in plan.terms.items():
        own = settings["terms"][name]
        parts[f"the rows of {name!r}"] = [own["fingerprint"], own["batch_size"]]
        functions = [term.objective, term.prepare, term.weight]
        parts[f"the objective or weight of {name!r}"] = list(map(_summary, functions))
    parts["the order of the terms"] = list(plan.terms)
    return {name: exact_key(part) for name, part in parts.items()}


def code_keys(plan: Plan) -> dict[str, str]:
    """An exact key of each model and function, which an edit changes though the settings stay."""
    config = plan.config
    parts: dict[str, Any] = {
        "the model": plan.lm,
        "the reference or a teacher": plan.frozen,
        "the optimiser": config.optimizer,
        "the rule": plan.rule,
        "evaluate": config.evaluate,
    }
    for name, term in plan.terms.items():
        parts[f"the code of the {name!r} term"] = [term.objective, term.prepare, term.weight]
    return {name: exact_key(part) for name, part in parts.items()}
