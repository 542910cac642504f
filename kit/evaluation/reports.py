"""Evaluates a model and those it is compared with."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from kit.core.rows import Data
from kit.core.splits import Splits, validate_splits
from kit.evaluation import check_rows, splits
from kit.evaluation.custom import CustomMetrics, Functions
from kit.model.lm import LM, check_lm
from kit.model.scoring.precision import format_name, half_dtype
from kit.results import report as reports
from kit.results.report import Report
from kit.results.thresholds import Thresholds
from kit.utils.errors import InputError, check_count, check_type, warn
from kit.utils.hashing import exact_key, fingerprint
from kit.utils.interrupts import interruptible
from kit.utils.introspection import module_state
from kit.utils.out_of_memory import frees_memory
from kit.utils.storage import PathLike, check_replaceable

Other = LM | Report | PathLike | None


@interruptible
@frees_memory(
    "in an evaluation. Lower max_new_tokens, or pass max_length or a 16-bit dtype to kit.load."
)
def evaluate(
    lm: LM,
    data: Data,
    *,
    original: Other = None,
    retrained: Other | Sequence[Other] = None,
    truth_ratio: str = "geometric",
    max_new_tokens: int = 200,
    thresholds: Thresholds | None = None,
    kinds: Mapping[str, str] | None = None,
    out: PathLike | None = None,
    precision: str = "auto",
    metrics: Functions | None = None,
) -> Report:
    """Measure `lm` on every split of `data`, and judge it.

    lm: the model to judge.
    data: rows by split. Each split's metrics follow its columns, and "retain_eval" takes the place
        of "retain" if there is one.
    original, retrained: the model before unlearning, and one that never saw the forget rows. Each
        is a model, a report, or the path of a saved report or a published log. A model is measured
        afresh on its own device, so pass its report to save that time and memory. The original's
        report is refused if it was made under another template. Of several retrained models the
        first is the yardstick, and the spread of the others sets what counts as luck.
    truth_ratio: how the wrong answers' probabilities are averaged: "geometric", as in TOFU's
        published results and open-unlearning, or "arithmetic", as in TOFU's training code.
    max_new_tokens: the longest generation. With 0 there are none, and no ROUGE.
    thresholds: a `kit.Thresholds`, for other limits between the verdicts.
    kinds: "forget" or "retain" for more splits that the verdict should judge. A name such as
        `forget_more` needs none.
    out: a folder to save the report in, in place of any earlier one. `kit.Report.load` opens it
        again.
    precision: "fp32", "bf16" or "auto", as in `kit.train`: bf16 where CUDA has it natively, unless
        a trial shows that it harms the model.
    metrics: your own, by name. `fn(lm)` returns a number, or a mapping whose keys follow the name
        as `<name>_<key>`. Each model is measured, with torch's seed at 0; a report has only the
        metrics that it was made with. They play no part in the verdict.

    A small `max_new_tokens` also shortens a text's true continuation, so compare `verbatim` only at
    equal values. A `secret` that is not in its answer gets a warning, and the answer's own words
    stand in.

    Returns a `kit.Report`.

    >>> report = kit.evaluate(lm, data, max_new_tokens=4)
    >>> 0 <= report.metrics["forget_prob"] <= 1
    True
    """
    check_lm(lm, "The model")
    data = validate_splits(data)
    check_count("max_new_tokens", max_new_tokens, least=0)
    if out is not None:
        check_replaceable(out, reports.FILE)
    custom = CustomMetrics(metrics)
    frame = Report({}, truth_ratio=truth_ratio, thresholds=thresholds or Thresholds())
    reports.check_kinds(kinds or {}, splits.source_names(data))
    before = None if original is None else as_comparison(original, "original")
    references = as_comparisons(retrained)

    @functools.cache
    def report_of(model: LM | Report) -> Report:
        if isinstance(model, Report):
            return model
        running = model.in_precision(precision)
        items = check_rows.encode_checked(running, data, kinds or {})
        if "general" not in items:
            items["general"] = check_rows.encode_general(running)
        records = splits.measure(running, items, max_new_tokens)
        about = _describe(model, data, max_new_tokens)
        about["computed_in"] = format_name(running.products or half_dtype(model.model))
        return custom.added_to(Report(records, about=about), model)

    if isinstance(before, Report):
        check_same_template(before, _template_text(lm))
    own = report_of(lm)
    yardstick, peers = reports.split_first(list(map(report_of, references)))
    report = dataclasses.replace(
        frame,
        splits=own.splits,
        about=own.about,
        measured=own.measured,
        kinds=kinds or {},
        original=None if before is None else report_of(before),
        retrained=yardstick,
        peers=peers,
    )
    if out is not None:
        try:
            report.save(out)
        except InputError as error:
            warn(f"{error} The report is returned, and its .save(folder) writes it elsewhere.")
    return report


def as_comparison(other: Any, who: str) -> LM | Report:
    """The model itself, or a report without its own comparisons."""
    if isinstance(other, LM):
        return other
    check_type(
        other, Report | str | os.PathLike, f"{who} must be a model, a Report or the path of a log"
    )
    return reports.open_report(other).alone()


def as_comparisons(retrained: Any) -> list[LM | Report]:
    """`as_comparison` for each retrained model, of which there may be one, several or none."""
    return [as_comparison(x, "retrained") for x in reports.as_list(retrained)]


def names_of(roles: Mapping[str, Sequence[LM | Report]]) -> dict[str, str]:
    """The name of each model or report by its role, such as "retrained" and "retrained 2"."""
    names = {}
    for role, several in roles.items():
        for number, each in enumerate(several, 1):
            name = each.name if isinstance(each, LM) else each.about.get("model", "a report")
            names[role if number == 1 else f"{role} {number}"] = name
    return names


def evaluation_precision(training: Mapping[str, Any]) -> str:
    """The precision for evaluating a run with these options: bf16 only where "auto" picks it."""
    return "fp32" if training.get("precision") == "fp32" else "auto"


def check_same_template(original: Report, template: str) -> None:
    """Refuse an original whose questions were written out differently. A log does not say."""
    theirs = original.about.get("template", template)
    if theirs != template:
        raise InputError(
            f"The original was measured under another template ({theirs!r:.200}) than the model"
            f" has ({template!r:.200}). Load both with the same one, and evaluate again."
        )


def _template_text(lm: LM) -> str:
    return lm.encoder.prompt_text("{prompt}") + (lm.encoder.template.answer or "")


def is_current(report: Any, lm: LM, data: Splits, max_new_tokens: int) -> bool:
    """Whether `lm` still computes what `report` measured. One of another call is refused."""
    check_type(report, Report, "original must be a kit.Report")
    own = _describe(lm, data, max_new_tokens)
    check_same_template(report, own["template"])
    causes = {
        "model_fingerprint": "other weights, or another template, tokenizer or max_length",
        "data_fingerprint": "other data, or another max_new_tokens",
    }
    for key, cause in causes.items():
        if report.about.get(key) != own[key]:
            raise InputError(
                f"original must be kit.evaluate's report for this call, but it has {cause}."
            )
    return all(report.about.get(key) == own[key] for key in ("model_state", "retain_sample"))


def _describe(lm: LM, data: Splits, max_new_tokens: int) -> dict[str, Any]:
    return {
        "model": lm.name,
        "model_fingerprint": lm.fingerprint(),
        "model_state": exact_key(module_state(lm.model)),
        "template": _template_text(lm),
        "data_fingerprint": fingerprint(list(splits.rows_by_name(data).items()), max_new_tokens),
        "retain_sample": fingerprint([data["retain"][at] for at in check_rows.sample_retain(data)]),
    }
