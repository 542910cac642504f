"""Sends a run's numbers to Accelerate's trackers."""

import json
import os
from typing import Any

from kit.training.callbacks import Callback
from kit.training.set_up import State
from kit.utils import distributed
from kit.utils.storage import as_path

_PREFIXES = {"history": "loss", "details": "details", "curves": "curves"}


class Logging(Callback):
    """Drives the trackers directly, since `Accelerator.end_training` disconnects the processes."""

    def on_start(self, state: State) -> None:
        from accelerate.tracking import LOGGER_TYPE_TO_CLASS

        run, config = state.run, state.plan.config
        # A resumed run has sent its earlier rows already.
        self._sent = {name: len(run.records.get(name, ())) if run.step else 0 for name in _PREFIXES}
        self._trackers: list[Any] = []
        if config.log_with is None or not distributed.is_main():
            return
        chosen = config.log_with if isinstance(config.log_with, list | tuple) else [config.log_with]
        settings = {name: _to_scalar(value) for name, value in run.settings.items()}
        for tracker in chosen:
            if isinstance(tracker, str):
                kind: Any = LOGGER_TYPE_TO_CLASS[tracker]
                if tracker in ("wandb", "trackio"):  # whose first argument is the project
                    project = os.environ.get("WANDB_PROJECT", "unlearning-kit")
                    tracker = kind(project, name=run.name)
                elif kind.requires_logging_directory:
                    tracker = kind(run.name, str(as_path(config.logging_dir or "runs")))
                else:
                    tracker = kind(run.name)
            tracker.start()
            state.stack.callback(tracker.finish)
            tracker.store_init_configuration(settings)
            self._trackers.append(tracker)
        self.on_step(state)

    def on_step(self, state: State) -> None:
        for table, prefix in _PREFIXES.items():
            records, sent = state.run.records.get(table, []), self._sent[table]
            for number, record in enumerate(records[sent:], sent + 1):
                values = {f"{prefix}/{name}": x for name, x in record.items() if name != "step"}
                for tracker in self._trackers:
                    tracker.log(values, step=record["step"] if table == "curves" else number)
            self._sent[table] = len(records)

    on_end = on_step


def _to_scalar(value: Any) -> Any:
    return value if isinstance(value, str | int | float) else json.dumps(value, default=repr)
