"""Methods that are functions from a model to a model, and the run that follows their stages."""

import copy
import dataclasses
import functools
import inspect
import time
from collections.abc import Callable, Mapping
from typing import Any

from kit.core.rows import row_identity
from kit.core.splits import Splits
from kit.evaluation.diagnostics.tokens import token_records
from kit.model.base import Model
from kit.model.lm import LM, check_language_model, same_vocabulary
from kit.model.losses import TermModels
from kit.results.run import Run
from kit.training.callbacks import Callback
from kit.training.config import TrainConfig, option_names
from kit.training.set_up import State
from kit.utils.errors import InputError
from kit.utils.formatting import pluralize
from kit.utils.interrupts import Interrupted
from kit.utils.process_settings import patched_variable
from kit.utils.public import public
from kit.utils.seeding import seeded
from kit.utils.storage import as_path
from kit.workflows import provenance
from kit.workflows.settings import function_settings, model_settings
from kit.workflows.training import OBSERVERS

_FOR_THE_WHOLE = ("name", "evaluate", "eval_every", "record", "seed")
_FOR_EACH_STAGE = option_names("memory", "checkpoints", "logging")
_REFUSED = ("inplace", "keep", "g_effect")


@public("")
class Procedure(functools.partial[LM]):
    """What `kit.procedure` returns. Calling it calls the function."""

    def takes(self, option: str) -> bool:
        """Whether it accepts this option of `kit.train`."""
        return option in (*_FOR_THE_WHOLE, *_FOR_EACH_STAGE, *self.own_options({option: None}))

    def own_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the `given` options that go to the function itself."""
        parameters = inspect.signature(self.func).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        others = {*_FOR_THE_WHOLE, *_FOR_EACH_STAGE, *_REFUSED} - {"seed"}
        return {
            name: value
            for name, value in given.items()
            if name in parameters or (takes_any and name not in others)
        }


def procedure(fn: Callable[..., LM]) -> Procedure:
    """Make a method of a function from a model to a model. Use it as a decorator.

    It then goes wherever a method goes: `kit.method`, `kit.unlearn`, `kit.sweep` and so on. Each
    `kit.train` or `kit.unlearn` that it calls is a stage of one run, whose curves go across the
    stages and whose `seconds` are the whole cost. `run.stages` lists them. Where the model changes
    outside a stage, as by a `kit.Vector`, the run has one step with no losses.

    Every stage gets the call's options for memory, checkpoints and logging. `evaluate`,
    `eval_every` and `record` are the whole run's. `inplace`, `keep` and `g_effect` are refused.

    fn: `fn(lm, data, **settings)` returns a new `LM`. Its settings come from `kit.method`, and it
        gets the other training options that it has parameters for, or all with `**options`.

    Returns a procedure, which can also be called as `fn` is.

    >>> @kit.procedure
    ... def halfway(lm, data, **options):
    ...     unlearned, _ = kit.train(lm, kit.method("ga").terms(data), **options)
    ...     return lm + (unlearned - lm) / 2
    >>> model, run = kit.unlearn(lm, data, halfway, steps=2, max_new_tokens=0)
    >>> list(run.curves.index)
    [0, 1, 2, 3]
    """
    try:
        inspect.signature(fn).bind_partial(None, None)
    except (TypeError, ValueError):
        raise InputError(f"A procedure is a function of (lm, data), not {fn!r:.60}.") from None
    made = Procedure(fn)
    made.__doc__ = made.func.__doc__
    return made


class Stages(Callback):
    """Calls a procedure, and joins the runs that it makes into one.

    `trained_on` has the identity of every row that a stage's terms held.
    """

    def __init__(self, lm: LM, fn: Callable[..., LM], given: Mapping[str, Any]) -> None:
        self.trained_on: set[str] = set()
        self._lm, self._fn, self._given = lm, fn, given
        self._fingerprint = lm.fingerprint()
        self._measured: int | None = None
        self._resumed_seconds = 0.0
        self._recorded = lm.encoder.encode(given["record"], "record") if given["record"] else None
        models = {k: x for k, x in getattr(fn, "keywords", {}).items() if isinstance(x, Model)}
        own = {"procedure": function_settings(fn), "seed": given.get("seed", 0), "stages": {}}
        settings = model_settings(lm, models) | own
        made = provenance.record(lm, models, {}, [fn, *filter(callable, given.values())])
        self.run = Run(given["name"], settings, provenance=made)

    def call(self, data: Splits) -> tuple[LM, Run]:
        run, started = self.run, time.perf_counter()
        with run.live():
            try:
                self._measure(self._lm)
                model = self._result(data)
                self._follow(model)
                failed = any(x["status"] == "diverged" for x in run.settings["stages"].values())
                run.status = "diverged" if failed else "finished"
            except KeyboardInterrupt:
                # A stage's model is no unlearned one: it may have been tuned on the forget rows.
                run.status = "interrupted"
                message = f"{run.name} stopped after {pluralize(run.step, 'step')}, with no model."
                raise Interrupted(message, None, run) from None
            finally:
                run.settings["steps"] = run.step
                run.seconds = time.perf_counter() - started + self._resumed_seconds
        model = copy.copy(model)
        model.lineage = (*self._lm.lineage, run.name)
        return model, run

    def _result(self, data: Splits) -> LM:
        # It gets copies, so that nothing it does in place reaches the caller's model or rows.
        lm, rows = self._lm.copy(()), {name: list(split) for name, split in data.items()}
        seed = self.run.settings["seed"]
        with patched_variable(OBSERVERS, [*OBSERVERS.get(), self]), seeded(lm.device, seed):
            model = self._fn(lm, rows, **Procedure(self._fn).own_options(self._given))
        check_language_model(model, f"The result of the procedure {self.run.name}")
        return model

    def _measure(self, model: Model) -> None:
        run, step = self.run, {"step": self.run.step}
        if run.step == self._measured or not isinstance(model, LM):
            return
        self._measured = run.step
        run.add("curves", [self._given["evaluate"](model, run) | step])
        if self._recorded and same_vocabulary(model, self._lm):
            models = TermModels.of(model, self._lm)
            records, run.records["prompts"] = token_records(
                self._recorded, models, None, True, with_secret=True
            )
            run.add("tokens", [step | record for record in records])
        run.refresh()

    def _follow(self, model: Model) -> None:
        """Measure `model`. If its weights changed outside a stage, that counts as one step."""
        if model.fingerprint() != self._fingerprint:
            self.run.add("history", [{}])
            self.run.add("details", [{}])
        self._measure(model)

    def configure(self, config: TrainConfig) -> TrainConfig:
        shared = {name: self._given[name] for name in _FOR_EACH_STAGE if self._given.get(name)}
        if "checkpoint_dir" in shared:
            number = len(self.run.settings["stages"]) + 1
            shared["checkpoint_dir"] = as_path(shared["checkpoint_dir"]) / f"stage-{number}"
        return dataclasses.replace(config, **shared)

    def on_start(self, state: State) -> None:
        self._started, self._copied = state.started, 0
        self._follow(state.policy)
        for sampler in state.plan.samplers.values():
            self.trained_on.update(row_identity(example.columns) for example in sampler.examples)
        self._stage = {"name": state.run.name, "start": self.run.step}
        self.run.settings["stages"][str(len(self.run.settings["stages"]) + 1)] = self._stage
        state.stack.callback(self._close, state)

    def _copy_steps(self, state: State) -> None:
        number, records = len(self.run.settings["stages"]), state.run.records
        for step in range(self._copied, state.run.step):
            losses = {f"stage{number}_{term}": x for term, x in records["history"][step].items()}
            self.run.add("history", [losses])
            self.run.add("details", [records["details"][step]])
        self._copied = state.run.step

    def on_step(self, state: State) -> None:
        self._copy_steps(state)
        if state.run.step % (self._given.get("eval_every") or state.plan.interval) == 0:
            self._measure(state.policy)

    def on_end(self, state: State) -> None:
        self._copy_steps(state)
        self._measure(state.policy)
        self._fingerprint = state.policy.fingerprint()

    def _close(self, state: State) -> None:
        self._copy_steps(state)
        state.update_seconds()
        self._resumed_seconds += self._started - state.started
        stage = state.run
        self._stage |= {"steps": stage.step, "seconds": stage.seconds, "status": stage.status}
        self._stage["settings"] = stage.settings
