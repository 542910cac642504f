"""Gradient rules: functions from a step's gradients to the one that is applied."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kit.utils.errors import InputError, check_name, check_number, check_share, unknown_name
from kit.utils.public import public

if TYPE_CHECKING:
    from torch import Tensor

    from kit.model.vector import Vector

Rule = Callable[..., "Vector"]


@public("terms number state gradient loss note")
@dataclass
class Step:
    """What a rule receives at each step of a run.

    A rule is `fn(step)`, and returns the `kit.Vector` that is clipped and given to the optimiser.
    Its gradients are those of the whole step, so micro-batches and processes change only rounding.

    terms: the names of the run's terms.
    number: how many steps have been taken before this one.
    state: a dict that lasts the whole run. Checkpoints keep it, so it may hold vectors, tensors,
        numbers and text, and lists and dicts of them.
    """

    terms: Collection[str]
    number: int
    state: dict[str, Any]
    _gradient: Callable[[str, "Vector | None"], "Vector"]
    _loss: Callable[[str], "Tensor"]
    notes: dict[str, Any] = field(default_factory=dict)

    def _known(self, term: str) -> str:
        check_name("term in the rule", term, self.terms)
        return term

    def gradient(self, term: str, at: "Vector | None" = None) -> "Vector":
        """A term's weighted gradient over the trained parameters. Each call computes it.

        term: the term's name.
        at: take it at the weights plus this vector. The weights are then put back, to the bit.
        """
        return self._gradient(self._known(term), at)

    def loss(self, term: str) -> "Tensor":
        """A term's unweighted loss in this step, which is also its entry in `run.history`.

        term: the term's name.
        """
        return self._loss(self._known(term))

    def note(self, name: str, value: "float | Tensor") -> None:
        """Record a number in `run.details`.

        name: the column is `rule_<name>`.
        value: a number, or a tensor of one.
        """
        try:
            self.notes[f"rule_{name}"] = float(value)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"step.note takes one number, not {value!r:.60}.") from None


def sam(step: Step, rho: float = 0.01) -> "Vector":
    """Sharpness-aware unlearning (Fan et al., 2025): the forget gradient from a step uphill."""
    check_number("rho", rho)
    forget = step.gradient("forget")
    forget = step.gradient("forget", at=rho * forget / (forget.norm() + 1e-12))
    return sum((step.gradient(term) for term in step.terms if term != "forget"), forget)


def gru(step: Step, gamma: float = 0.8) -> "Vector":
    """Gradient-rectified unlearning (Wang et al., 2025): forget, but never against retain."""
    check_share("gamma", gamma, zero=False)
    # The running mean r ← γ g + (1 − γ) r, over γ. Only its direction matters.
    retain = step.gradient("retain") + (1 - gamma) * step.state.pop("retain", 0)
    step.state["retain"] = retain
    forget = step.gradient("forget")
    conflict = forget.dot(retain)
    step.note("projected", conflict < 0)
    return forget - conflict / retain.dot(retain) * retain if conflict < 0 else forget


RULES: dict[str, Rule] = {"sam": sam, "gru": gru}


def as_rule(rule: Any) -> Rule:
    if callable(rule):
        return rule
    if not isinstance(rule, str) or rule not in RULES:
        raise unknown_name("rule", rule, [*RULES, "a function of the step"])
    return RULES[rule]
