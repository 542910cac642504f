"""A token's weight: the loss's derivative by its log-probability, taken by autograd."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from kit.core.outputs import Field, ModelShape, Outputs, OutputsBySide
from kit.core.rows import ANSWER, Example, Span
from kit.core.tokens import Tokens
from kit.core.trace import Objective, Trace, name_of, trace_objective
from kit.utils.errors import InputError


def _as_leaves(outputs: Outputs) -> Outputs:
    """The same values, cut off from the model, so that each collects its own gradient."""
    return Outputs(lambda name: outputs[name].detach().requires_grad_(), outputs.project)


def token_weights(
    trace: Trace,
    examples: Sequence[Example],
    sides: OutputsBySide,
    constants: Mapping[str, Any],
    counts: Mapping[str, Any],
    step_rows: Sequence[int] | None = None,
) -> tuple[str, dict[str, Tensor]]:
    """Each side's "weight", or its "loss" if any gradient bypasses the log-probabilities.

    Values are those before the loss is divided by its count; with several parts, by the first's.
    """
    leaves = {side: (_as_leaves(own), reference) for side, (own, reference) in sides.items()}
    t = Tokens(examples, leaves, trace.shape, step_rows=step_rows)
    first = next(iter(counts.values()))
    with torch.enable_grad():
        parts = trace.values(t, examples, constants)
        parts = {name: values * (first / counts[name]) for name, values in parts.items()}
        read = [leaf for own, _ in leaves.values() for leaf in own.values.values()]
        torch.stack([values.sum() for values in parts.values()]).sum().backward(inputs=read)
    bypassed = any(
        name != "logp" and leaf.grad is not None
        for own, _ in leaves.values()
        for name, leaf in own.values.items()
    )
    found = {}
    for side, (own, _) in leaves.items():
        rows = t.side(side).row
        found[side] = torch.zeros_like(rows, dtype=torch.float32)
        if not bypassed:
            if "logp" in own.values and own["logp"].grad is not None:
                found[side] = own["logp"].grad
            continue
        for name, values in parts.items():
            losses, level = values.detach().reshape(len(values), -1).sum(1), trace.levels[name]
            if level not in sides and len(losses) == len(examples):
                found[side] += losses[rows]  # a row's loss is shown on each of its tokens
            elif level == side or (level not in sides and len(losses) == len(rows)):
                found[side] += losses
    return "loss" if bypassed else "weight", found


def stored_weights(
    objective: Objective, ids: Sequence[int], logp: Sequence[float], ref_logp: Sequence[float]
) -> list[float]:
    """One row's weights from its stored scores, with no model."""

    def refuse(name: Field | Tensor) -> Tensor:
        raise InputError(
            f"{name_of(objective)} reads more than log-probabilities, and only those are stored."
        )

    examples = [Example(0, {}, {ANSWER: Span(tuple(ids), tuple(ids))})]
    own, reference = (
        Outputs(refuse, refuse, {"logp": torch.tensor(list(x))}) for x in (logp, ref_logp)
    )
    trace = trace_objective(objective, examples, ModelShape(0, 1, 1, torch.device("cpu")), {})
    sides, counts = {ANSWER: (own, reference)}, trace.counts(examples, {})
    return token_weights(trace, examples, sides, {}, counts)[1][ANSWER].tolist()
