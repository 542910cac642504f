"""The callbacks that run between the steps. Each callback keeps its own state."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kit.core.trace import name_of
from kit.training.best import Best, best_of
from kit.training.plan import Plan
from kit.training.set_up import State
from kit.utils import distributed
from kit.utils.errors import check_type, warn
from kit.utils.progress import bar


class Callback:
    """A callback stops the run by setting its status."""

    def on_start(self, state: State) -> None:
        """Before the first step."""

    def on_step(self, state: State) -> None:
        """After each update."""

    def on_end(self, state: State) -> None:
        """Once the run has finished, been stopped by a callback, or diverged."""

    def on_interrupt(self, state: State) -> None:
        """In place of `on_end`, after Ctrl-C."""

    def on_exit(self, state: State) -> None:
        """After either, while the model is still laid out for training."""


class ProgressBar(Callback):
    def on_start(self, state: State) -> None:
        progress = bar(None, state.run.name, total=state.plan.steps, initial=state.run.step)
        self._bar = state.stack.enter_context(progress)

    def on_step(self, state: State) -> None:
        self._bar.set_postfix(state.run.records["history"][-1], refresh=False)
        self._bar.update()


def validate_metrics(metrics: Any) -> dict[str, float]:
    """What `evaluate=` returned in the main process, so that all processes decide alike on it."""
    check_type(metrics, Mapping, "evaluate must return a mapping of names to numbers")
    return distributed.all_gather({name: float(value) for name, value in metrics.items()})[0]


class Evaluate(Callback):
    """At each evaluation step, adds a row to the run's curves and then calls each of `also`."""

    def __init__(self, plan: Plan, also: Sequence[Callable[[State], None]]) -> None:
        self.last_step: int | None = None
        self._every, self._also = plan.config.eval_every or plan.interval, also

    def _measure(self, state: State) -> None:
        run, evaluate, step = state.run, state.plan.config.evaluate, {"step": state.run.step}
        if run.step == self.last_step:
            return
        self.last_step = run.step
        if evaluate is not None:  # a metric named "step" must not replace the index
            run.add("curves", [step | validate_metrics(evaluate(state.policy, run)) | step])
        for function in self._also:
            function(state)

    on_start = on_end = on_interrupt = _measure

    def on_step(self, state: State) -> None:
        if state.run.step % self._every == 0:
            self._measure(state)


class BestModel(Callback):
    """Holds the weights of the best evaluation step in the host's memory, and puts them back."""

    def __init__(self, rule: Best | None) -> None:
        self.weights: dict[str, Tensor] = {}
        self._rule = rule

    def _consider(self, state: State) -> None:
        run, curves = state.run, state.run.records.get("curves", [])
        if self._rule is None or curves[-1]["step"] != run.step:
            return
        best = best_of(self._rule, curves)
        if best is curves[-1]:
            for name, parameter in state.parallel.parameters.items():
                self.weights[name] = parameter.detach().to("cpu", copy=True)
        since = sum(each["step"] > best["step"] for each in curves)
        if since >= (self._rule.patience or math.inf) and run.status == "running":
            run.status = "stopped"

    on_start = on_step = on_end = _consider

    @torch.no_grad()
    def on_exit(self, state: State) -> None:
        """Put the best weights back, and record the choice."""
        rule, run, evaluate = self._rule, state.run, state.plan.config.evaluate
        if rule is None or evaluate is None or not self.weights:
            return
        best = best_of(rule, run.records["curves"])
        if best["step"] != run.step:
            for name, parameter in state.parallel.parameters.items():
                parameter.copy_(self.weights[name])
        run.settings["kept"] = {
            "step": best["step"],
            "rule": str(rule),
            "values": {name: best[name] for name in (rule.metric, *rule.keeping)},
            "rows": f"the rows that {name_of(evaluate)} measures",
        }
        if best["step"] == 0:
            warn(
                f"No step of {run.name} beat its start by the rule ({rule}), so the model is"
                " unchanged."
            )


class UserCallbacks(Callback):
    """Calls the functions in `callbacks=`. `stopped_by` has the numbers of any that said True."""

    stopped_by: Collection[int] = ()

    def on_step(self, state: State) -> None:
        answers = [each(state.policy, state.run) for each in state.plan.config.callbacks]
        stops = [number for number, answer in enumerate(answers) if _is_true(answer)]
        self.stopped_by = set().union(*distributed.all_gather(stops))
        if self.stopped_by:
            state.run.status = "stopped"


def _is_true(answer: Any) -> bool:
    """A comparison may give NumPy's or torch's True. A merely truthy value does not count."""
    if isinstance(answer, Tensor):
        return answer.dtype == torch.bool and bool(answer)
    return isinstance(answer, bool | np.bool_) and bool(answer)
