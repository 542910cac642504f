"""`python -m kit sweep`."""

from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from filelock import FileLock

import kit
from kit.cli import inputs
from kit.cli.arguments import NEW_TOKENS
from kit.cli.experiment import Experiment
from kit.results.sweep_folder import OUT_OF_MEMORY, Folder
from kit.training.config import check_options
from kit.utils.errors import InputError, check_count, check_type, error_context
from kit.utils.storage import as_path, check_writable
from kit.workflows.sweeps.jobs import jobs_of


def _read_method(value: Any) -> Any:
    """A name, FILE.py:NAME, or a mapping with one of those as its `name`, and its settings."""
    if not isinstance(value, dict):
        return inputs.resolve(value)
    settings = {key: inputs.resolve(each) for key, each in value.items()}
    if "name" not in settings:
        raise InputError(f"{value} needs a name, as in {{name: npo, label: NPO}}.")
    return kit.method(settings.pop("name"), **settings)


def _read_grid(given: dict[str, Any], fixed: dict[str, Any]) -> dict[str, Any]:
    """Load the grid's methods and functions, and check every run's options."""
    grid = {}
    for name, values in given.items():
        with error_context(f"grid.{name}"):
            check_type(values, list, f"must be a list of values, such as [{values}]")
            grid[name] = list(map(_read_method if name == "method" else inputs.resolve, values))
    with error_context("grid"):
        for job in jobs_of(grid, fixed):
            check_options(job.training)
            check_count("max_new_tokens", job.options.get("max_new_tokens", 0), least=0)
    return grid


def _teaching_lock(options: Namespace) -> AbstractContextManager[Any]:
    """One job teaches and the others load its models, since each GPU run would differ a little."""
    if not isinstance(options.job, tuple):
        return nullcontext()
    as_path(options.out).mkdir(parents=True, exist_ok=True)
    return FileLock(as_path(options.out) / ".teaching.lock")


def run(options: Namespace) -> int:
    folder = Folder(options.out)
    folder.read(new=True)
    check_writable(as_path(options.out) / "table.csv")
    with error_context(options.file):
        experiment = Experiment(options)
        fixed = experiment.training | experiment.settings
        fixed |= inputs.pick(options, "train_on_retain_eval")
        if options.method:
            fixed["method"] = inputs.resolve(options.method)
        if options.max_new_tokens != NEW_TOKENS:
            fixed["max_new_tokens"] = options.max_new_tokens
        grid, data = _read_grid(options.grid, fixed), inputs.read_data(options)
        logs = {name: inputs.open_log(name) for name in options.retrained}

    # Retrained models are passed as models: their weights identify them on every machine.
    lm, retrained = experiment.load_model(), [log or experiment.load(x) for x, log in logs.items()]
    if experiment.teaches:
        with _teaching_lock(options):
            lm, *retrained = experiment.teach(lm, data)
    result = kit.sweep(
        lm,
        data,
        grid,
        out=options.out,
        retrained=retrained,
        job=options.job,
        metrics=experiment.metrics or None,
        keep_models=options.keep_models,
        **fixed | experiment.load_student(),
    )
    inputs.show(f"{result}\n\nThe table is {folder.table_path(folder.read())}.")
    number, count = options.job if isinstance(options.job, tuple) else (0, 1)
    return int(any(point["status"] == OUT_OF_MEMORY for point in result.points[number::count]))
