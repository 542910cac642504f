"""The command's folder: what can be checked before training, and where to save if it fails."""

import shutil
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from kit.model.lm import LM
from kit.model.lora import is_adapted
from kit.model.saving import SETTINGS_FILE
from kit.model.scoring.precision import half_dtype
from kit.results import report as reports
from kit.results import run as runs
from kit.utils.disk_space import storage_problem
from kit.utils.errors import InputError, warn
from kit.utils.interrupts import Interrupted
from kit.utils.storage import (
    PathLike,
    StorageError,
    as_path,
    check_replaceable,
    make_private,
    new_folder,
    spare_folders,
)


def check_folder(options: Namespace) -> None:
    children = {"model": SETTINGS_FILE}
    if options.steps is not None and options.keep is None:
        children[f"checkpoint-{options.steps}"] = reports.FILE
    check_replaceable(options.out, runs.FILE, names=["metrics.json"], children=children)


def check_model(options: Namespace, lm: LM) -> None:
    out = as_path(options.out).resolve()
    if options.save_adapter and not is_adapted(lm.model):
        raise InputError("--save-adapter needs --lora.")
    merging_is_inexact = is_adapted(lm.model) and (options.bits or half_dtype(lm.model))
    if options.save_adapter or (merging_is_inexact and not options.merge):
        if Path(lm.model.config.name_or_path).resolve() == out / "model":
            raise InputError(
                f"{out / 'model'} is the adapter's base, and the adapter would replace it. Choose"
                " another --out."
            )
        return
    needed = sum(parameter.nbytes for parameter in lm.model.parameters())
    if trouble := storage_problem(out, needed):
        raise StorageError(f"{options.out}: there is no room for the model, since {trouble}.")


def _write(
    path: PathLike, run: runs.Run, logs: Path | None, model: LM | None, merge: bool | None
) -> None:
    with new_folder(path, marker=runs.FILE, checked=True) as folder:
        # Saves wait for all processes, so they come before anything that could fail in one alone.
        if model is not None:
            model.save(folder / "model", merge=merge)
        if logs is not None:
            shutil.copytree(logs, folder, dirs_exist_ok=True)
        elif run.report is not None:
            run.report.save(folder / f"checkpoint-{run.kept['step'] if run.kept else run.step}")
        run.write(folder)


def _merge_option(options: Namespace, model: LM | None) -> bool | None:
    """The `merge` of `model.save` that the flags ask for."""
    if options.save_adapter and model is not None and is_adapted(model.model):
        return False
    return options.merge or None


def _write_elsewhere(
    options: Namespace, label: str, model: LM | None, run: runs.Run, logs: Path | None
) -> str | None:
    """Save what can be saved in a new folder, and say what is where.

    It tries the model as the flags ask, then the model in the default way, and then no model.
    """
    attempts = [(model, _merge_option(options, model)), (model, None), (None, None)]
    for kept, merge in dict.fromkeys(attempts):
        for spare in spare_folders(options.out, label):
            with suppress(InputError):
                _write(spare, run, logs, kept, merge)
                make_private(spare)
                what = "The run, with no model, is" if kept is None else "The run and the model are"
                return f"{what} in {spare}."
    return None


def save(options: Namespace, model: LM, run: runs.Run, logs: Path | None) -> None:
    """Write the results into --out, or else into a new folder, which the error names."""
    if options.save_adapter and not is_adapted(model.model):
        warn(f"{run.name} changed the weights under the adapter, so the whole model is saved.")
    try:
        _write(options.out, run, logs, model, _merge_option(options, model))
    except InputError as error:
        if place := _write_elsewhere(options, "rescued", model, run, logs):
            raise StorageError(f"{error} {place}") from error
        raise


def save_partial(options: Namespace, stop: Interrupted, logs: Path | None) -> str:
    """Write an interrupted run beside --out, which holds only finished ones, and say where."""
    if stop.run is None or not stop.run.step:
        return "Nothing was saved."
    place = _write_elsewhere(options, "interrupted", stop.model, stop.run, logs)
    return place or "The partial run could not be saved."
