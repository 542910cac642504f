"""One step: the gradient, the update, and a row of the run's tables."""

import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from kit.core.rows import Example
from kit.training.accumulation import Totals, accumulate
from kit.training.optimizer import update
from kit.training.rule_step import apply_rule
from kit.training.set_up import State
from kit.utils.seeding import seeded


def train_step(state: State, examples: Mapping[str, Sequence[Example]]) -> None:
    """Update the policy once, and add a row to the run's history and details."""
    plan, run, optimizer = state.plan, state.run, state.optimizer
    for group, peak in zip(optimizer.param_groups, state.peak_lrs, strict=True):
        lr = peak * plan.lr_factor(run.step)
        # A compiled optimiser holds it in a tensor, so that a new value compiles nothing.
        group["lr"] = group["lr"].fill_(lr) if isinstance(group["lr"], Tensor) else lr
    weights = {name: term.next_weight(run, name) for name, term in plan.terms.items()}
    rule_notes: dict[str, float] = {}

    device, seed = state.policy.device, (plan.config.seed * 1_000_003 + run.step) % 2**63
    with seeded(device, seed):
        batches = {name: state.losses[name].batch(each) for name, each in examples.items()}
        if plan.rule is None:
            totals = accumulate(state, batches, weights)
        else:
            totals, rule_notes = apply_rule(plan.rule, state, batches, weights)

    with _defer_interrupt():
        norm = state.parallel.grad_norm()
        metrics = StepMetrics(totals, norm)
        parameters = list(state.parallel.parameters.values())
        # Stochastic rounding must fall alike in all processes, and again in a resumed run.
        with seeded(device, seed ^ 1 << 62):
            update(optimizer, parameters, totals.loss, plan.config.clip, norm)
        history, details = metrics.rows()
        for name, term in plan.terms.items():
            if callable(term.weight):
                details[f"{name}_weight"] = weights[name]
        run.add("history", [history])  # which advances `run.step`
        run.add(
            "details", [{"lr": float(optimizer.param_groups[0]["lr"]), **details, **rule_notes}]
        )


class StepMetrics:
    """A step's numbers, on their way from the device in one transfer.

    The transfer starts before the update, so a GPU updates while the host goes on.
    """

    def __init__(self, totals: Totals, norm: Tensor) -> None:
        means = [total / count for total, count in totals.notes.values()]
        values = torch.stack([norm, *totals.parts.values(), *means])
        self._totals, self._arrived = totals, None
        self._values = values.to("cpu", non_blocking=norm.is_cuda)
        if norm.is_cuda:
            self._arrived = torch.cuda.current_stream(norm.device).record_event()

    def rows(self) -> tuple[dict[str, float], dict[str, float]]:
        """The step's row of `run.history` and of `run.details`."""
        if self._arrived is not None:
            self._arrived.synchronize()
        values = iter(self._values.tolist())
        history: dict[str, float] = {}
        details = {"grad_norm": next(values)}
        for term, part in self._totals.parts:
            value = next(values)
            history[term] = history.get(term, 0.0) + value
            if part != "loss":
                details[f"{term}_{part}"] = value
        for term, note in self._totals.notes:
            details[f"{term}_{note}"] = next(values)
        return history, details


@contextmanager
def _defer_interrupt() -> Iterator[None]:
    """Hold back Ctrl-C, so that a step is either made and recorded, or neither."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if held:
        handler(*held[0])
