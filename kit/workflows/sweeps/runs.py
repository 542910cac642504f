"""Makes a sweep's runs, keeps their models, and adds metrics to those that are stored."""

import dataclasses
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from kit.core.rows import Data
from kit.evaluation.custom import CustomMetrics
from kit.model.lm import LM
from kit.model.loading import load
from kit.model.saving import SETTINGS_FILE
from kit.results.report import Report
from kit.results.run import Run
from kit.utils import distributed
from kit.utils.errors import InputError, warn
from kit.utils.progress import say
from kit.utils.storage import PathLike, as_path, recover
from kit.workflows import provenance
from kit.workflows.sweeps.jobs import Job
from kit.workflows.unlearning import unlearn


class Runner(NamedTuple):
    """Makes the runs of one sweep.

    In the methods, `key` is a run's fingerprint, and `before` is the report of `lm`, which holds
    the reports of the retrained models.
    """

    lm: LM
    data: Data
    custom: CustomMetrics
    out: PathLike | None
    keep_models: bool

    def add_metrics(self, run: Run, job: Job, key: str, before: Report) -> Run | None:
        """A stored run with the metrics that it lacks, or None if there is nothing to add."""
        report = run.report
        if report is None or not (missing := self.custom.missing_from(report)):
            return None
        if model := self._kept(key):
            report = self.custom.added_to(report, model, forgiving=True)
        else:
            say(
                f"{job.cells['method']} is trained again for {', '.join(missing)}, since its model"
                " was not kept. keep_models=True (--keep-models) avoids that."
            )
            again = self.run(job, key, before)
            if again is None or again.report is None:
                return None
            report = _with_metrics_of(report, again.report)
            if report.about["model_fingerprint"] != again.report.about["model_fingerprint"]:
                note = f"{', '.join(missing)}: from a repeat of this run, whose weights differ."
                about = {**report.about, "notes": [*report.about.get("notes", ()), note]}
                report = dataclasses.replace(report, about=about)
        others: dict[str, Any] = {
            who: _with_metrics_of(theirs, fresh)
            for who, fresh in (("original", before), ("retrained", before.retrained))
            if fresh and (theirs := getattr(report, who))
        }
        code = run.provenance.get("functions", {}) | provenance.sources(self.custom.values())
        made = run.provenance | {"functions": code}
        return dataclasses.replace(
            run, report=dataclasses.replace(report, **others), provenance=made
        )

    def run(self, job: Job, key: str, before: Report) -> Run | None:
        """The finished run, or None if memory ran out. Its model is freed on return."""
        # Curves and recorded tokens would take as long as a small run itself, so they are there
        # only on request.
        quick: dict[str, Any] = {
            "record": None,
            "eval_every": 1 << 30 if job.options.get("keep") is None else None,
        }
        try:
            model, run = unlearn(
                self.lm,
                self.data,
                job.method,
                original=before.alone(),
                retrained=before.references,
                metrics=self.custom,
                **quick | job.options,
            )
        except (MemoryError, torch.OutOfMemoryError) as error:
            if distributed.world_size() > 1:  # the others are waiting inside this run
                raise
            settings = ", ".join(f"{name}={cell}" for name, cell in job.cells.items())
            warn(f"The run with {settings} ran out of memory, and is left out: {error}")
            return None
        if self.keep_models:
            self._keep(model, key)
        return run

    def _folder(self, key: str) -> Path:
        return as_path(self.out or "") / "models" / key

    def _keep(self, model: LM, key: str) -> None:
        with suppress(InputError):  # as for a model with no adapter, or whose base has changed
            return model.save(self._folder(key), merge=False)
        try:
            model.save(self._folder(key))
        except InputError as error:
            warn(f"The model of this run could not be kept. {error}")

    def _kept(self, key: str) -> LM | None:
        folder, lm = self._folder(key), self.lm
        recover(folder)
        if not distributed.exists_on_all_ranks(folder / SETTINGS_FILE):
            return None
        return load(folder, device=lm.device, allow_pickle=lm.allow_pickle, shard=lm.sharded)


def _with_metrics_of(report: Report, other: Report) -> Report:
    return dataclasses.replace(report, measured={**report.measured, **other.measured})
