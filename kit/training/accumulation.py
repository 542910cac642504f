"""A step's gradient: sums over the micro-batches, divided once by the whole step's counts."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from kit.model.losses import StepBatch, score_terms
from kit.training.record import RunRecord
from kit.training.set_up import State
from kit.utils import distributed

Sums = dict[tuple[str, str], Tensor]  # by term and name; detached, and still on the device
_SCALED_NORM = 1 << 13


class Totals(NamedTuple):
    """The parts of a step's unweighted losses, and a sum and a count for each of its notes."""

    parts: Sums
    notes: Sums

    @property
    def loss(self) -> Tensor:
        return torch.stack(list(self.parts.values())).sum()


def accumulate(
    state: State, batches: Mapping[str, StepBatch], weights: Mapping[str, float]
) -> Totals:
    """Give the parameters the gradient of the weighted terms, over the whole step.

    The passes are made again if their scaled gradient overflows, or if they run out of memory.
    """
    scale = _loss_scale(state.run)
    while True:
        totals = state.scorer.retry_smaller(partial(_run_passes, state, batches, weights, scale))
        if scale == 1:
            return totals
        if state.parallel.grad_norm().isfinite():
            break
        scale = max(1, scale >> 8)
    for parameter in state.parallel.parameters.values():
        if parameter.grad is not None:
            parameter.grad /= scale
    return totals


def _loss_scale(run: RunRecord) -> int:
    """The factor on the loss that keeps fp16's small gradients from rounding to zero.

    It would bring the last step's gradient near fp16's largest number, so a resumed run needs no
    more than its records. The first step starts too high, and comes down.
    """
    if run.settings["computed_in"] != "fp16":
        return 1
    norm = run.records["details"][-1]["grad_norm"] if run.step else 0
    return 1 << int(_SCALED_NORM / (norm + 1e-8)).bit_length()


def _run_passes(
    state: State, batches: Mapping[str, StepBatch], weights: Mapping[str, float], scale: int
) -> Totals:
    for parameter in state.parallel.parameters.values():
        parameter.grad = None  # what an earlier try has left
    parallel, zero = state.parallel, torch.zeros((), device=state.policy.device)
    parts = {(name, part): zero for name, batch in batches.items() for part in batch.counts}
    noted: Sums = {}
    examples = {name: batch.examples for name, batch in batches.items()}
    most_rows, most_tokens = state.plan.config.micro_batch_size, state.scorer.pass_tokens
    with parallel.summing():
        for micro_batch, idle in parallel.micro_batches(examples, most_rows, most_tokens):
            work = [(state.losses[n].models, x, batches[n].trace) for n, x in micro_batch.items()]
            outputs = score_terms(work)
            loss = zero
            for (name, rows), sides in zip(micro_batch.items(), outputs, strict=True):
                t = batches[name].tokens(rows, sides)
                shares = batches[name].shares(t, rows)
                for share in shares.values():
                    loss = loss + (0 if name in idle else weights[name]) * share
                if name in idle:
                    continue
                for part, share in shares.items():
                    parts[name, part] = parts[name, part] + share.detach()
                for note, values in t.noted.items():
                    sum_and_count = torch.stack([values.sum(), zero + values.numel()])
                    noted[name, note] = noted.get((name, note), zero) + sum_and_count
            if loss.requires_grad:
                parallel.backward(loss, scale)
            del outputs, sides, t
    if parallel.size > 1:
        return Totals(_sum_over_ranks(parts, zero), _sum_over_ranks(noted, zero))
    return Totals(parts, noted)


def _sum_over_ranks(values: Sums, zero: Tensor) -> Sums:
    """Over the processes. One that had no rows of a term has none of its notes."""
    totals: Sums = {}
    for theirs in distributed.all_gather({key: value.tolist() for key, value in values.items()}):
        for key, value in theirs.items():
            totals[key] = totals.get(key, zero) + zero.new_tensor(value)
    return totals
