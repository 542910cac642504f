"""A step's gradient under a rule, which gets each term's gradient and combines them."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from kit.core.trace import name_of
from kit.model.losses import StepBatch
from kit.model.parameters import lazy_copy
from kit.model.scoring.precision import round_unbiased
from kit.model.vector import Vector, check_fits
from kit.training.accumulation import Totals, accumulate
from kit.training.rules import Rule, Step
from kit.training.set_up import State
from kit.utils.errors import check_type
from kit.utils.process_settings import patched_attribute


def _as_vector(value: Any, like: Mapping[str, Tensor], what: str) -> Vector:
    check_type(value, Vector, f"{what} must be a kit.Vector, such as step.gradient(term)")
    check_fits(like, value.unscaled, f"{what} and the trained weights")
    check_fits(value.unscaled, like, f"{what} and the trained weights")
    return value


@contextmanager
def _shift_weights(parameters: Mapping[str, nn.Parameter], by: Vector) -> Iterator[None]:
    """The parameters point to other memory inside the block, so their own is never rounded."""
    with ExitStack() as stack:
        for name, value in (Vector(parameters) + by).items():
            rounded = round_unbiased(value, parameters[name].dtype)
            stack.enter_context(patched_attribute(parameters[name], "data", rounded))
        yield


def apply_rule(
    rule: Rule, state: State, batches: Mapping[str, StepBatch], weights: Mapping[str, float]
) -> tuple[Totals, dict[str, float]]:
    """Give the parameters the rule's gradient. Returns the terms' totals and the rule's notes."""
    parameters = state.parallel.parameters
    totals: dict[str, Totals] = {}
    reached: set[str] = set()

    def gradient(term: str, at: Vector | None) -> Vector:
        with torch.enable_grad():
            if at is None:
                totals[term] = accumulate(state, {term: batches[term]}, weights)
            else:
                with _shift_weights(parameters, _as_vector(at, parameters, "at=")):
                    accumulate(state, {term: batches[term]}, weights)
        grads = {}
        for name, parameter in parameters.items():
            if parameter.grad is None:
                grads[name] = torch.zeros_like(parameter)
            else:
                grads[name], parameter.grad = parameter.grad, None
                reached.add(name)
        return Vector(grads)

    @torch.no_grad()
    def totals_of(term: str) -> Totals:
        if term not in totals:
            totals[term] = accumulate(state, {term: batches[term]}, weights)
        return totals[term]

    step = Step(
        list(batches),
        state.run.step,
        state.rule_state,
        gradient,
        lambda term: totals_of(term).loss,
    )
    result = _as_vector(rule(step), parameters, f"What the rule {name_of(rule)} returns")
    whole = Totals({}, {})
    for term in batches:
        whole.parts.update(totals_of(term).parts)
        whole.notes.update(totals_of(term).notes)
    for name, parameter in parameters.items():
        # With no rule, weight decay spares a parameter that no term reaches.
        if name in reached or result.unscaled[name].any():
            # Clipping works in place, and the rule may keep its result. If not, nothing is copied.
            parameter.grad = lazy_copy(result[name].to(parameter).contiguous())
    return whole, step.notes
