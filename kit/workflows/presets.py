"""`kit.method` and `kit.methods`: from a name or a function, and settings, to a `Method`."""

import functools
import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from kit.core.trace import Objective, name_of
from kit.model.base import Model
from kit.training.config import FIELDS
from kit.training.rules import RULES, as_rule
from kit.utils.errors import InputError, check_number, check_type, unknown_name, warn
from kit.workflows.catalogue import ALIASES, CATALOGUE, RETAIN, RETAIN_WEIGHTS
from kit.workflows.method import Entry, Method, default_arguments
from kit.workflows.procedures import Procedure

if TYPE_CHECKING:
    import pandas as pd

_NAME = re.compile(r"(.*?)(?:_(\d+(?:\.\d+)?))?(?:_(kl|nll))?", re.DOTALL)
_WEIGHTS = ("retain_weight", "forget_weight")


def _parameters(function: Callable[..., Any] | None) -> dict[str, inspect.Parameter]:
    """A function's parameters after those for its tokens, its step, or its model and data."""
    given = 2 if isinstance(function, Procedure) else 1
    return dict(list(inspect.signature(function).parameters.items())[given:]) if function else {}


def setting_names(entry: Entry, rules: Iterable[Any] = ()) -> list[str]:
    """The settings that `method` accepts for this entry, with its own rule or one of `rules`."""
    own = [name for name, p in _parameters(entry.objective).items() if p.kind is not p.VAR_KEYWORD]
    if isinstance(entry.objective, Procedure):
        return [*own, "small"]
    for rule in filter(None, [entry.rule, *rules]):
        own += _parameters(as_rule(rule))
    return [
        *own,
        *default_arguments(entry.adaptive),
        "retain",
        *_WEIGHTS,
        "small",
        "rule",
        "teachers",
    ]


def _parse_name(name: str) -> tuple[Entry, str | None, float, dict[str, Any]]:
    """A name's entry, retain term and retain weight, and any hyperparameter in it, as in rmu_21."""
    full = ALIASES.get(name, name)
    base, number, suffix = _NAME.fullmatch(full).groups()  # type: ignore[union-attr]
    try:
        entry = CATALOGUE["ga" if base in ALIASES else base]
        spelled = {}
        if number:
            key, kind = entry.numbered  # type: ignore[misc]
            spelled[key] = kind(number)
    except (KeyError, TypeError, ValueError):
        forms = ["gd", "KL", "wtnpo_<alpha>", "rmu_<layer>", "and any of them with _kl or _nll"]
        suffixed = [f"{each}_{term}" for each in CATALOGUE for term in ("kl", "nll")]
        raise unknown_name("method", name, [*CATALOGUE, *forms], suffixed) from None
    if suffix and isinstance(entry.objective, Procedure):
        raise InputError(f"{base} is a procedure, and takes no retain term in its name.")
    if suffix:
        return entry, suffix, RETAIN_WEIGHTS.get(full, 1.0), spelled
    return entry, entry.retain, entry.retain_weight, spelled


def _check_hyperparameters(name: str, entry: Entry, given: Mapping[str, Any]) -> None:
    takes = _parameters(entry.objective)
    # The `**options` of the kit's own procedures are for `train`, and are no settings.
    takes_any = not entry.paper and any(each.kind is each.VAR_KEYWORD for each in takes.values())
    for key, value in given.items():
        if key in takes and isinstance(takes[key].default, float):
            check_number(f"{name}: {key}", value, -math.inf)
        if key in takes or takes_any:
            continue
        if key in FIELDS:
            raise InputError(f"{key} is no setting of {name}. It goes to kit.unlearn or kit.train.")
        raise unknown_name(f"setting of {name}", key, setting_names(entry))


def _retain_objective(retain: Any, settings: Mapping[str, Any]) -> Objective | None:
    if retain is None or callable(retain):
        return retain
    if not isinstance(retain, str) or retain not in RETAIN:
        raise unknown_name("retain term", retain, [*RETAIN, "a function", "None"])
    if "layer" in _parameters(RETAIN[retain]):
        return functools.partial(RETAIN[retain], layer=settings.get("layer"))
    return RETAIN[retain]


def method(
    name_or_function: "str | Objective",
    *,
    retain: Any = ...,
    retain_weight: Any = ...,
    forget_weight: float | None = None,
    small: bool = False,
    rule: Any = ...,
    teachers: Any = ...,
    label: str | None = None,
    **hyperparameters: Any,
) -> Method:
    """Make a preset: a method with its settings, for `kit.unlearn` or `kit.sweep`.

    name_or_function: a name in `kit.methods()`, in any letter case, or an objective or a
        `kit.procedure` of your own.
        The suffix `_nll` or `_kl` adds that retain term at weight 1, except 20 in `npo_kl`. `gd` is
        `ga_nll` and `KL` is `ga_kl`. `wtnpo_<alpha>` and `rmu_<layer>` set that number.
    retain: "nll", "kl", "js", "hidden", "hidden_norm", an objective or None. Left out, it is the
        name's own, and "nll" for a function.
    retain_weight: a number, or a function of `run.history`. Left out, it is the name's own, and 1
        for any other retain term.
    forget_weight: the weight of the forget term; by default the name's own.
    small: start from the settings that were tested on pythia-14m, not from the paper's.
    rule: "sam", "gru", a function of a `kit.Step`, or None. Left out, it is the name's own.
    teachers: frozen models by name, which both objectives may read as `t.under(name)`.
    label: what runs, tables and figures call it, such as "NPO + KL". A new label repeats no run.
    hyperparameters: those of the objective, such as `beta`, then those of the rule, such as `rho`
        for "sam" and `gamma` for "gru". `pdu` also takes `eta`, `epsilon` and `dual_warmup`, for
        its adaptive retain weight. A procedure takes its own parameters and training options, but
        none of the arguments above that are about terms. If your function has a parameter named
        like one of those, set it with `functools.partial`.

    Returns a frozen preset, whose `.terms(data)` also suit `kit.train`.

    >>> kit.method("npo", beta=0.1, retain="nll")
    <npo_nll: npo(beta=0.1) on forget + 1 × nll on retain>
    """
    if isinstance(name_or_function, str):
        name = name_or_function.strip().lower()
        entry, own, weight, spelled = _parse_name(name)
    elif not callable(name_or_function):
        raise InputError(f"A method is a name or a function, not {name_or_function!r:.60}.")
    elif small:
        raise InputError("Only a method that is given by name has small settings.")
    else:
        name, spelled = name_of(name_or_function), {}
        entry, own, weight = _entry_of(name_or_function), "nll", 1.0

    check_type(label, str | None, f"{name}: label must be a text")
    settings = dict(entry.small) if small else {}
    extras = {key: x for key, x in (("rule", rule), ("teachers", teachers)) if x is not ...}
    if isinstance(entry.objective, Procedure):
        of_terms = {
            "retain": retain,
            "retain_weight": retain_weight,
            "forget_weight": forget_weight,
        }
        extras |= {key: x for key, x in of_terms.items() if x is not ... and x is not None}
        return _procedure_method(name, entry, settings | extras | hyperparameters, label)
    options: dict[str, Any] = {key: settings.pop(key) for key in FIELDS if key in settings}
    # A weight holds only for the retain term that it was chosen for.
    small_retain = settings.pop("retain", entry.retain)
    small_weight = settings.pop("retain_weight", weight)
    usual = own or small_retain
    if retain is ...:
        retain = usual
    if retain_weight is not ... and retain is None:
        raise InputError(
            f"{name} has no retain term for retain_weight to weigh. Add retain='nll' or"
            " retain='kl'."
        )
    if retain_weight is ... and retain != usual:
        retain_weight = 1.0
    elif retain_weight is ...:
        retain_weight = small_weight if usual == small_retain else weight
    if isinstance(name_or_function, str) and retain != own:
        name = re.sub("_(kl|nll)$", "", ALIASES.get(name, name))
        if retain is not None:
            name += f"_{retain if isinstance(retain, str) else name_of(retain)}"
    usual_forget_weight = settings.pop("forget_weight", entry.forget_weight)
    if forget_weight is None:
        forget_weight = usual_forget_weight
    check_number("forget_weight", forget_weight)

    settings |= spelled | hyperparameters
    weights: tuple[Any, Any] = forget_weight, retain_weight
    if not callable(retain_weight):
        check_number("retain_weight", retain_weight)
        if entry.adaptive and retain:
            its = {
                key: settings.pop(key)
                for key in default_arguments(entry.adaptive)
                if key in settings
            }
            weights = entry.adaptive(*weights, **its)
    rule = extras.get("rule", entry.rule)
    if rule != entry.rule:
        name += f"+{'no rule' if rule is None else name_of(as_rule(rule))}"
        for key in _parameters(RULES.get(entry.rule or "")).keys() - hyperparameters.keys():
            settings.pop(key, None)  # a small setting of the rule that is replaced
    if rule is not None:
        names = _parameters(as_rule(rule)).keys() - _parameters(entry.objective).keys()
        its = {key: settings.pop(key) for key in list(settings) if key in names}
        options["rule"] = functools.partial(as_rule(rule), **its)
    _check_hyperparameters(name, entry, settings)
    return Method(
        name,
        entry,
        MappingProxyType(settings),
        _retain_objective(retain, settings),
        forget_weight=weights[0],
        retain_weight=weights[1],
        options=MappingProxyType(options),
        teachers=extras.get("teachers") or {},
        label=label,
    )


def _procedure_method(
    name: str, entry: Entry, settings: dict[str, Any], label: str | None
) -> Method:
    options = {key: settings.pop(key) for key in FIELDS if key in settings}
    _check_hyperparameters(name, entry, settings)
    nested = {}
    if entry.nested:
        inner = (default_arguments(entry.objective) | settings)[entry.nested]
        nested[entry.nested] = inner if isinstance(inner, Model) else as_method(inner)
    return Method(
        name,
        entry,
        MappingProxyType(settings),
        options=MappingProxyType(options),
        label=label,
        nested=nested,
    )


def built_in_name(preset: Method) -> str | None:
    """Its name, unless the user chose any part of that. Only such a name is safe to publish."""
    with suppress(InputError):
        if _parse_name(preset.name)[0] is preset.entry:
            return preset.name
    return None


def _entry_of(function: Objective) -> Entry:
    """A built-in objective keeps its adaptive weight and its trainable parameters."""
    for entry in CATALOGUE.values():
        if entry.objective is function and entry.rule is None:
            if entry.rows == "refusals":
                warn(
                    f"As a function, {name_of(function)} teaches the answers in the forget rows. To"
                    f" put refusals in their place, give its name: {name_of(function)!r}."
                )
            return Entry(function, adaptive=entry.adaptive, trainable=entry.trainable)
    return Entry(function)


def as_method(value: Any) -> Method:
    return value if isinstance(value, Method) else method(value)


def methods() -> "pd.DataFrame":
    """List the built-in methods.

    In the formulas, l is a token's log-probability and p = exp l; z is the logits; h is a hidden
    state; ⁰ marks the reference; Δ = Σ(l − l⁰) over a row; and sg stops the gradient. θ is the
    weights, and ⁺ marks a model that was fine-tuned on the forget rows.

    Returns a table by name, with the `formula`, the `paper`, its `defaults`, what the method
    `needs`, what `small=True` changes, and its `kind`: "objective", "rule" or "procedure".

    >>> kit.methods().loc["npo", "formula"]
    '(2/β) softplus(βΔ)'
    """
    import pandas as pd

    def spelled(settings: Mapping[str, Any]) -> str:
        return ", ".join(f"{key}={value}" for key, value in settings.items() if value is not None)

    rows = {}
    for name, entry in CATALOGUE.items():
        defaults = default_arguments(entry.objective) | {"retain": entry.retain}
        defaults |= {key: getattr(entry, key) for key in _WEIGHTS if getattr(entry, key) != 1}
        kind = "procedure" if isinstance(entry.objective, Procedure) else "objective"
        rows[name] = {
            "formula": entry.formula,
            "paper": entry.paper,
            "defaults": spelled(
                defaults
                | default_arguments(entry.adaptive)
                | default_arguments(RULES.get(entry.rule or ""))
            ),
            "needs": entry.needs,
            "small": spelled(entry.small),
            "kind": "rule" if entry.rule else kind,
        }
    return pd.DataFrame.from_dict(rows, "index")
