"""The callback that writes checkpoints, and restores a run from one."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from kit.training.callbacks import BestModel, Callback, Evaluate, UserCallbacks
from kit.training.set_up import State
from kit.utils import distributed
from kit.utils.disk_space import storage_problem
from kit.utils.errors import InputError, warn
from kit.utils.progress import say
from kit.utils.storage import PathLike, as_path, check_writable
from kit.workflows.checkpoints import file as checkpoint_file
from kit.workflows.checkpoints.matching import CallKeys

_RUN_FIELDS = ("status", "seconds", "records")


class Checkpoints(Callback):
    """Stores all that the steps change. Rows and random numbers follow from the seed and the step.

    Making one refuses a folder that holds the checkpoint of other settings.
    """

    def __init__(
        self,
        folder: PathLike,
        keys: CallKeys,
        evaluate: Evaluate,
        best: BestModel,
        user: UserCallbacks,
    ) -> None:
        self._file, self._keys = as_path(folder) / checkpoint_file.FILE, keys
        self._evaluate, self._best, self._user = evaluate, best, user
        self._keeps_old = self._had_ended = False
        self._stored = None  # the keys of the call that wrote the checkpoint, if there is one
        if distributed.exists_on_all_ranks(self._file):
            self._stored = checkpoint_file.read(self._file)[0]
            self._refuse(keys.other_settings(self._stored))
        elif any(distributed.all_gather(self._file.is_file())):
            raise InputError(
                f"Only some processes see {self._file}. Copy it to every machine, or use a shared"
                " disk."
            )
        else:
            check_writable(self._file)

    def _refuse(self, differing: list[str]) -> None:
        if differing:
            again = " After a run in place, load the model again." if "model" in differing else ""
            raise InputError(
                f"{self._file} is of another run. These differ: {', '.join(differing)}. Make the"
                f" same call as before, or choose another checkpoint_dir.{again}"
            )

    def on_start(self, state: State) -> None:
        state.batches = self._keys.hash_streams(state.batches)
        if self._stored is not None:
            self._resume(state, self._stored)
        self._had_ended = state.run.status != "running"
        size = sum(parameter.nbytes for parameter in state.parallel.parameters.values())
        if not self._had_ended and (trouble := storage_problem(self._file.parent, size)):
            warn(f"This run cannot save checkpoints, since {trouble}.")

    def on_step(self, state: State) -> None:
        run, every = state.run, state.plan.config.checkpoint_every or state.plan.interval
        if run.status == "running" and run.step % every == 0 and run.step != state.plan.steps:
            self._save(state)

    def on_end(self, state: State) -> None:
        if state.run.status != "diverged" and not self._had_ended:
            self._save(state)

    def _save(self, state: State) -> None:
        def gather(name: str, tensor: Tensor) -> Tensor | None:
            tensor = state.parallel.gather(name, tensor)
            return tensor.detach().cpu() if distributed.is_main() else None

        state.update_seconds()
        saved = {
            "weights": state.parallel.parameters,
            "best": self._best.weights,
            "optimizer": state.optimizer.state_dict(),
            "run": {name: getattr(state.run, name) for name in _RUN_FIELDS},
            "watched": self._evaluate.last_step,
            # Stored, since their rounding depends on the batch that they were first computed in.
            "references": distributed.all_gather(state.caches[0].state()),
            "teachers": distributed.all_gather([cache.state() for cache in state.caches[1:]]),
            "rule": state.rule_state,
        }
        saved = _map_parameter_tensors(saved, state, gather)
        if distributed.is_main():
            call = self._keys.to_dict(self._user.stopped_by)
            try:
                checkpoint_file.write(self._file, saved, call, self._keeps_old)
                self._keeps_old = False
            except OSError as error:
                warn(f"{error} The run goes on, and the checkpoint before, if any, is whole.")
        distributed.barrier()

    def _resume(self, state: State, stored: Mapping[str, Any]) -> None:
        run, file, checked = state.run, self._file, "code" in stored
        if differing := distributed.all_gather(self._keys.edits(stored))[0]:
            warn(
                f"{run.name} starts again, since {file} may be of another call. These have changed"
                f" or have no exact key: {'; '.join(differing)}. The first save moves it to"
                f" {checkpoint_file.backup_path(file).name}."
            )
            self._keeps_old = True
            return
        saved = checkpoint_file.read(file, state.policy.device)[1]
        for name in _RUN_FIELDS:
            setattr(run, name, saved["run"][name])
        config = state.plan.config
        can_stop = config.callbacks or (config.keep and config.keep.patience)
        if not checked and run.status == "stopped" and not can_stop:
            run.status = "running"
        if len(set(distributed.all_gather(run.step))) > 1:
            raise InputError(
                f"The machines' copies of {file} are of different steps. Copy the first machine's."
            )
        # Reading one batch past a finished run tells whether its stream has grown.
        for _ in itertools.islice(state.batches, run.step + (run.status == "finished")):
            pass
        self._refuse(self._keys.other_streams(stored))
        self._restore(state, _map_parameter_tensors(saved, state, state.parallel.shard))
        say(f"Resumed {run.name} after step {run.step}, from {file}.")
        if not checked:
            say("An earlier release stored it, so edits to functions or hooks cannot be checked.")
        elif config.callbacks:
            say("Callbacks see only the steps from there on.")

    @torch.no_grad()
    def _restore(self, state: State, saved: Mapping[str, Any]) -> None:
        for name, parameter in state.parallel.parameters.items():
            parameter.copy_(saved["weights"][name])
        state.optimizer.load_state_dict(saved["optimizer"])
        state.started -= state.run.seconds
        self._best.weights, self._evaluate.last_step = saved["best"], saved["watched"]
        rank = state.parallel.rank % len(saved["references"])
        teachers = saved["teachers"][rank] if "teachers" in saved else []
        for cache, values in zip(
            state.caches, [saved["references"][rank], *teachers], strict=False
        ):
            cache.restore(values)
        state.rule_state = saved.get("rule", {})


def _map_parameter_tensors(
    saved: Mapping[str, Any], state: State, convert: Callable[[str, Tensor], Any]
) -> dict[str, Any]:
    """`saved`, with `convert` applied to each tensor that goes with a parameter."""
    names = {parameter: name for name, parameter in state.parallel.parameters.items()}
    order = [names.get(p, "") for group in state.optimizer.param_groups for p in group["params"]]
    moments = {
        number: {
            key: convert(order[number], x) if isinstance(x, Tensor) else x
            for key, x in each.items()
        }
        for number, each in saved["optimizer"]["state"].items()
    }
    weights = {
        part: {name: convert(name, x) for name, x in saved[part].items()}
        for part in ("weights", "best")
    }
    return {**saved, **weights, "optimizer": {**saved["optimizer"], "state": moments}}
