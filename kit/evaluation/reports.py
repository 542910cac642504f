"""Evaluates a model and those it is compared with."""

import dataclasses
import os
from collections import OrderedDict
from typing import Any

from kit import processes
from kit.errors import InputError, check_count
from kit.evaluation import splits
from kit.lm import LM, check_lm
from kit.out_of_memory import frees_memory
from kit.results import report as reports
from kit.results.report import Report
from kit.results.verdict import Thresholds
from kit.rows import Data
from kit.storage import PathLike, as_path, check_replaceable, fingerprint

Other = LM | Report | PathLike | None

# The last few evaluations by fingerprint: an ablation compares every run with the same two models.
_recent: OrderedDict[str, Report] = OrderedDict()
_RECENT = 6


@frees_memory("in an evaluation. Lower max_new_tokens, or pass max_length or dtype='bfloat16' to kit.load.")
def evaluate(
    lm: LM,
    data: Data,
    *,
    original: Other = None,
    retrained: Other = None,
    truth_ratio: str = "geometric",
    max_new_tokens: int = 200,
    thresholds: Thresholds | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> Report:
    """Measure `lm` on every split of `data`, and judge it.

    original, retrained: the model before unlearning, and one that never saw the forget rows. Each is a model,
        a report, or the path of a saved report or a published TOFU log.
    max_new_tokens: the longest generation. With 0 there are none, and no ROUGE.
    out: a folder to save the report in. One that is there is reused if its model and data are these,
        unless `overwrite` is set.
    """
    check_lm(lm, "The model")
    check_count("max_new_tokens", max_new_tokens, least=0)
    if out is not None:
        check_replaceable(out, reports.FILE)
    frame = Report({}, truth_ratio=truth_ratio, thresholds=thresholds or Thresholds())
    given = {"original": original, "retrained": retrained}
    others = {who: as_comparison(other, who) for who, other in given.items()}
    own = _measured(lm, data, max_new_tokens, overwrite, out)
    for who, other in others.items():
        if isinstance(other, LM):
            others[who] = _measured(other, data, max_new_tokens, overwrite)
    report = dataclasses.replace(frame, splits=own.splits, about=own.about, **others)  # type: ignore[arg-type]
    if out is not None:
        report.save(out)
    return report


def as_comparison(other: Any, who: str) -> LM | Report | None:
    """The model itself, or a report without its own comparisons."""
    if other is None or isinstance(other, LM):
        return other
    if not isinstance(other, Report | str | os.PathLike):
        raise InputError(f"{who} must be a model, a Report or the path of a log, but it is a {type(other).__name__}.")
    return dataclasses.replace(reports.opened(other), original=None, retrained=None)


def _measured(lm: LM, data: Data, max_new_tokens: int, overwrite: bool, folder: PathLike | None = None) -> Report:
    about = {
        "model": lm.name,
        "model_fingerprint": lm.fingerprint(),
        "data_fingerprint": fingerprint(list(splits.rows_of(data).items()), max_new_tokens),
    }
    key = fingerprint(about)
    if not overwrite and folder is not None and processes.all_see(as_path(folder) / reports.FILE):
        saved = Report.load(folder)
        if all(saved.about.get(name) == about[name] for name in ("model_fingerprint", "data_fingerprint")):
            return Report(saved.splits, about=about)
    if overwrite or not all(processes.gathered(key in _recent)):
        _recent[key] = Report(splits.measure_all(lm, data, max_new_tokens), about=about)
    _recent.move_to_end(key)
    while len(_recent) > _RECENT:
        _recent.popitem(last=False)
    return _recent[key]
