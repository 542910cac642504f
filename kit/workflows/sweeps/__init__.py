"""Runs a grid of methods, hyperparameters and seeds."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from kit.core.rows import Data
from kit.core.splits import validate_splits
from kit.evaluation.custom import CustomMetrics, Functions
from kit.evaluation.reports import Other, as_comparisons, evaluate, evaluation_precision
from kit.model.lm import LM, check_lm
from kit.results.report import Report
from kit.results.sweep_folder import add_custom_metrics
from kit.results.sweep_table import Sweep
from kit.utils import distributed
from kit.utils.errors import InputError, check_count
from kit.utils.grouping import keys_of
from kit.utils.interrupts import Interrupted, interruptible
from kit.utils.progress import bar
from kit.utils.storage import PathLike
from kit.workflows.sweeps.jobs import Job, jobs_of
from kit.workflows.sweeps.keys import make_points
from kit.workflows.sweeps.runs import Runner
from kit.workflows.sweeps.store import Store
from kit.workflows.unlearning import training_options


def _noise(retrained: Sequence[Report]) -> dict[str, float]:
    """For each metric, the largest gap between two retrained models, judged against the first."""
    metrics = [Report(each.splits, None, retrained[0]).metrics for each in retrained]
    values = {name: [each[name] for each in metrics if name in each] for name in keys_of(metrics)}
    return {name: float(np.ptp(each)) for name, each in values.items() if len(each) > 1}


@interruptible
def sweep(
    lm: LM,
    data: Data,
    grid: Mapping[str, Iterable[Any]],
    *,
    out: PathLike | None = None,
    retrained: Other | Sequence[Other] = None,
    job: tuple[int, int] | str | None = None,
    metrics: Functions | None = None,
    keep_models: bool = False,
    **options: Any,
) -> Sweep:
    """Call `kit.unlearn` for every combination in `grid`, and keep the runs.

    Every combination is checked before the first is run. A run that diverges or runs out of memory
    is a marked row. An interrupt raises `kit.Interrupted`, whose `.run` is the sweep of the
    finished runs. Runs share the encoded rows, and the evaluations of the original and retrained
    models.

    lm, data: as for `kit.unlearn`.
    grid: lists for "method" (names, functions or presets), the methods' settings, options of
        `kit.train`, and `train_on_retain_eval`. A setting is varied only for the methods that have
        it, and a preset is taken as it is. One that no method has is an error. `seed` is always the
        run's seed.
    out: a folder that keeps each finished run, so that a repeat does only what is missing. A run is
        reused only if the call is known to be the same. Any number of calls and processes may share
        the folder. Each call returns its own grid's runs, and `kit.Sweep.load` those of all.
    retrained: as for `kit.unlearn`. The largest gap between several, from different seeds, is the
        noise floor.
    job: do only a share of the runs, into `out`. With `(i, n)` this is job i of n, counted from 0.
        Under a launcher, "rank" gives each process its own runs, and returns all of them to each.
    metrics: your own, as in `kit.unlearn`. A stored run gets those that are new or edited from its
        kept model, or else is trained again for them.
    keep_models: save each run's model as `<out>/models/<fingerprint>`, which `kit.load` opens. With
        LoRA that is the adapter alone. One that cannot be saved, as with a hook, is not kept.
    options: the same names as in `grid`, each with one value for all runs. Curves between the ends
        need `eval_every`.

    A repeat tries again any run that ran out of memory.

    Returns a `kit.Sweep`.

    >>> result = kit.sweep(lm, data, {"method": ["ga", "npo"]}, steps=1, max_new_tokens=0)
    >>> list(result.table["method"])
    ['ga', 'npo']
    """
    check_lm(lm, "The model")
    custom = CustomMetrics(metrics)
    if keep_models and out is None:
        raise InputError("keep_models= needs out=, the folder to keep them in.")
    jobs, rows = list(jobs_of(grid, options)), validate_splits(data)
    for each in jobs:
        training_options(lm, rows, each.method, each.training)
    number, count = _resolve_job(job, out, lm)
    others, result = as_comparisons(retrained), Sweep(list(grid))

    @functools.cache
    def measured(max_new_tokens: int, precision: str) -> Report:
        return evaluate(
            lm,
            rows,
            retrained=others,
            metrics=custom,
            max_new_tokens=max_new_tokens,
            precision=precision,
        )

    def before(job: Job) -> Report:
        """The report of `lm`, with those of the retrained models."""
        return measured(job.options.get("max_new_tokens", 200), evaluation_precision(job.options))

    with distributed.independent_ranks() if job == "rank" else nullcontext():
        store = Store(out, result)
        points = distributed.all_gather(make_points(jobs, lm, rows, others, grid, options))[0]
        by_key = {point["fingerprint"]: each for each, point in zip(jobs, points, strict=True)}
        result.points = list({point["fingerprint"]: point for point in points}.values())
        first = before(jobs[0])
        for name in first.custom.keys() & {*grid, *options}:
            raise InputError(f"The metric's name {name!r} is a setting's too. Choose another.")
        result.marks = {"original": first.columns["model"]}
        if first.retrained:
            result.marks["retrained"] = first.columns["retrained"]
        result.noise = _noise(first.references)
        store.open()
        result.marks = add_custom_metrics(result.marks, result.runs)
        runner = Runner(lm, rows, custom, out, keep_models)
        try:
            for point in bar(result.points[number::count], "sweep", unit="run"):
                key = point["fingerprint"]
                each = by_key[key]
                if not store.find(point):
                    store.add(point, runner.run(each, key, before(each)))
                elif custom and (
                    run := runner.add_metrics(result.runs[key], each, key, before(each))
                ):
                    store.add(point, run)
        except KeyboardInterrupt:
            message = f"{len(result.runs)} of the sweep's {len(by_key)} runs are finished."
            raise Interrupted(message, None, result) from None
    if job is not None:
        for point in result.points:  # other jobs have finished some meanwhile
            store.find(point)
    return result


def _resolve_job(job: Any, out: PathLike | None, lm: LM) -> tuple[int, int]:
    """This job's number, and how many there are."""
    if job is None:
        return 0, 1
    if out is None:
        raise InputError("job= needs out=, the folder that the jobs share.")
    if job == "rank":
        if lm.sharded:
            raise InputError("With job='rank' each process needs a whole model. Leave out shard=.")
        return distributed.rank(), distributed.world_size()
    if not isinstance(job, tuple | list) or len(job) != 2:
        raise InputError(f"job must be a pair such as (0, 4), or 'rank', not {job!r:.60}.")
    check_count("The number of jobs", job[1])
    check_count("The job's number", job[0], 0, job[1] - 1)
    return job[0], job[1]
