"""Whether a call is the one that a stored result came from.

A key of plain settings finds the result. Then checks, each under a name for a message, confirm it:
the code of each function, and what the model and the functions do. Checks are compared with
`differences`.
"""

import numbers
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import torch

from kit.core.rows import Example
from kit.core.trace import name_of, uniform, unwrapped
from kit.evaluation.diagnostics import behaviour
from kit.evaluation.diagnostics.behaviour import Record, Summary
from kit.model.base import Model
from kit.model.losses import prepare_of
from kit.training.applying import try_rule
from kit.training.config import TrainConfig, options
from kit.training.optimizer import make_optimizer
from kit.training.plan import Plan
from kit.training.rules import Rule
from kit.training.terms import Term
from kit.utils import distributed
from kit.utils.errors import InputError
from kit.utils.fingerprint import attributes, key_of

Checks = dict[str, Record | str | None]

UNCHECKED = (
    "An earlier release stored it, so edits to your functions or to the model's hooks cannot be"
    " checked."
)
_HISTORY_LENGTHS = (*range(128), *(2**power for power in range(7, 15)))


def differences(stored: Mapping[str, Any], now: Checks) -> list[str]:
    """The names of the checks that fail.

    One that only one side has is of something that the key covers.
    """
    return [
        name
        for name, check in now.items()
        if name in stored and not behaviour.same(stored[name], check)
    ]


def is_plain(value: Any) -> bool:
    return isinstance(value, str | numbers.Number | None)


def is_the_kits(function: Any) -> bool:
    return (getattr(unwrapped(function), "__module__", None) or "").startswith("kit.")


def label(function: Any) -> Any:
    """A function's name and plain hyperparameters, which an edit leaves as they are."""
    if not callable(function):
        return function
    return [
        name_of(function),
        {name: x for name, x in getattr(function, "keywords", {}).items() if is_plain(x)},
    ]


def settings_keys(plan: Plan, first_release: bool = False) -> dict[str, str]:
    """A key for each setting that decides what a run learns.

    first_release: as in version 1 of the checkpoint, where a function counts by its code.
    """
    short = (lambda function: function) if first_release else label
    # What the plan has completed, or else what was given. The batch size goes with each term.
    values = vars(plan.config) | plan.settings | {"trainable": plan.trained, "rule": plan.rule}
    names = [name for name in (*options("learning"), "eval_every") if name != "batch_size"]
    parts = {name: short(values[name]) for name in names}
    # Checkpoints from before these options have no key for them.
    if plan.rule is None:
        del parts["rule"]
    if not plan.config.lean:
        del parts["memory"]
    parts |= {f"the {role}": each for role, each in plan.frozen.items() if role != "reference"}
    parts["model"] = plan.settings["model_fingerprint"]
    for name, term in plan.terms.items():
        settings = plan.settings["terms"][name]
        parts[f"the rows of {name!r}"] = [settings["fingerprint"], settings["batch_size"]]
        functions = [term.objective, term.prepare, term.weight]
        parts[f"the objective or weight of {name!r}"] = list(map(short, functions))
    parts["the order of the terms"] = list(plan.terms)
    return {name: key_of(part, first_release=first_release) for name, part in parts.items()}


def check_processes_agree(plan: Plan) -> None:
    """Refuse processes that would add up the gradients of different runs."""
    if distributed.world_size() == 1:
        return
    first, *others = distributed.all_gather(settings_keys(plan))
    # A function's settings may rightly differ by process, such as the path of a log.
    names = [name for name in first if not name.startswith(("the objective", "optimizer", "rule"))]
    differing = [name for name in names if any(each.get(name) != first[name] for each in others)]
    if differing:
        raise InputError(
            f"The processes differ in: {', '.join(differing)}. Give each the same model, all the"
            " rows and the same seed; the kit divides the work."
        )


def of_term(
    lm: Model, name: str, term: Term, examples: Sequence[Example], names: Iterable[str]
) -> Checks:
    """The checks of one term, from its encoded rows and the names of all the run's terms."""
    checks: Checks = {
        f"the code of the {name!r} term": key_of([term.objective, term.prepare, term.weight])
    }
    if is_the_kits(term.objective) and term.prepare is None:  # these look no row up
        examples = examples[:2]
    prepare = prepare_of(term.objective, term.prepare)
    checks[f"what the {name!r} objective computes"] = behaviour.of_objective(
        lm, term.objective, prepare, examples, term.teachers
    )
    rows = [example.fields for example in examples]
    for role, model in term.frozen.items():
        checks[f"what the {role} of {name!r} computes"] = behaviour.of_model(model, rows)
    if callable(term.weight) and not is_the_kits(term.weight):
        checks[f"what the {name!r} weight computes"] = _of_weight(lm, term.weight, list(names))
    return checks


def _of_weight(lm: Model, weight: Callable[[Any], float], names: list[str]) -> Record:
    import pandas as pd

    losses = (3 * uniform("history", max(_HISTORY_LENGTHS), len(names))).exp().double().numpy()
    history, summary = pd.DataFrame(losses, columns=names).rename_axis("step"), Summary()
    with behaviour.repeatable(lm.device):
        for length in _HISTORY_LENGTHS:
            try:
                summary.add(float(weight(history.iloc[:length].copy())))
            except Exception:  # a schedule may end with the run's last step
                break
    return behaviour.record(lm, [summary])


def of_rule(
    lm: Model, rule: Rule | None, trained: Collection[str], terms: Collection[str]
) -> Checks:
    """Its code, and what it returns for made-up gradients."""
    if rule is None:
        return {}
    checks: Checks = {"the rule's code": key_of([rule, attributes(rule)])}
    with behaviour.repeatable(lm.device):
        results = try_rule(rule, lm, trained, terms)
    if results is None:
        return checks
    summary = Summary()
    for vector in results:
        summary.add(torch.cat([tensor.flatten() for tensor in vector.values()]))
    return checks | {"what the rule does": behaviour.record(lm, [summary])}


def of_optimizer(lm: Model, factory: Callable[..., Any] | None) -> Checks:
    """Its code, and a few of its steps on a made-up matrix."""
    checks: Checks = {"the optimiser's code": key_of(factory)}
    if factory is None:
        return checks
    matrix, summary = torch.nn.Parameter(uniform("matrix", 8, 8).to(lm.device)), Summary()
    try:
        with behaviour.repeatable(lm.device):
            optimizer = make_optimizer(TrainConfig(optimizer=factory), [matrix], 0.1)
            for step in range(3):
                before, matrix.grad = matrix.detach().clone(), uniform(step, 8, 8).to(lm.device)
                optimizer.step()
                summary.add(matrix - before)
    except Exception:  # a factory may expect the model's own parameters
        return checks
    return checks | {"what the optimiser does": behaviour.record(lm, [summary])}
