"""The one training loop. `kit.train` builds its plan, its record and its callbacks."""

import math
from collections.abc import Sequence
from contextlib import suppress

from kit.model.base import Model
from kit.training.callbacks import Callback
from kit.training.plan import Plan
from kit.training.record import RunRecord
from kit.training.set_up import State, set_up
from kit.training.step import train_step
from kit.utils.errors import warn


def fit(plan: Plan, run: RunRecord, callbacks: Sequence[Callback]) -> Model:
    """Train as the plan says, and return the trained model. `run.status` says how it ended."""
    with set_up(plan, run) as state:
        try:
            _take_steps(state, callbacks)
        except KeyboardInterrupt:
            # It reaches each process at another point, so they cannot go on together.
            if state.parallel.size > 1:
                raise
            run.status = "interrupted"
            with suppress(KeyboardInterrupt):  # a second one skips this
                for callback in callbacks:
                    callback.on_interrupt(state)
        for callback in callbacks:
            callback.on_exit(state)
    return state.policy


def _take_steps(state: State, callbacks: Sequence[Callback]) -> None:
    run = state.run
    for callback in callbacks:
        callback.on_start(state)
    while run.status == "running":
        examples = next(state.batches, None)
        if examples is None:
            run.status = "finished"
            break
        train_step(state, examples)
        if _has_diverged(run):
            run.status = "diverged"
            break
        for callback in callbacks:
            callback.on_step(state)
    for callback in callbacks:
        callback.on_end(state)


def _has_diverged(run: RunRecord) -> bool:
    """Whether the last step's loss or gradient was not finite, which gets a warning."""
    values = {f"the {term} loss": loss for term, loss in run.records["history"][-1].items()}
    values["the gradient"] = run.records["details"][-1]["grad_norm"]
    for name, value in values.items():
        if not math.isfinite(value):
            warn(
                f"{run.name} stopped at step {run.step - 1}: {name} is not finite. Try a lower lr."
            )
            return True
    return False
