"""The main job: build a method's terms, train on them, and evaluate before, during and after."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from kit.core.rows import Data, as_row_list, row_identity
from kit.core.splits import Splits, encode_rows, training_splits, validate_splits
from kit.core.trace import Objective
from kit.data.checks import find_problems
from kit.evaluation import check_rows, documents, splits, subset
from kit.evaluation.custom import CustomMetrics, Functions
from kit.evaluation.reports import (
    Other,
    as_comparisons,
    evaluate,
    evaluation_precision,
    is_current,
    names_of,
)
from kit.model.lm import LM, check_lm
from kit.model.losses import Loss, TermModels
from kit.model.parameters import select
from kit.results.report import Report, check_kinds
from kit.results.run import Run
from kit.results.thresholds import Thresholds
from kit.training.callbacks import validate_metrics
from kit.training.config import FIELDS, check_options
from kit.training.memory import check_fits
from kit.utils.errors import InputError, check_type, unknown_name, warn
from kit.utils.grouping import pick_evenly
from kit.utils.interrupts import Interrupted, interruptible
from kit.utils.out_of_memory import frees_memory
from kit.utils.progress import say
from kit.utils.storage import PathLike, as_path
from kit.workflows import provenance
from kit.workflows.method import Method
from kit.workflows.presets import as_method, built_in_name
from kit.workflows.procedures import Stages
from kit.workflows.training import train

_RECORDED, _LISTED = 3, 5
_MARKED = ("forget_prob", "retain_prob")  # the curves on which a report gives the retrained level


@interruptible
@frees_memory("around the training. Pass max_length or a 16-bit dtype to kit.load.")
def unlearn(
    lm: LM,
    data: Data,
    method: str | Objective | Method,
    *,
    retrained: Other | Sequence[Other] = None,
    original: Report | None = None,
    thresholds: Thresholds | None = None,
    kinds: Mapping[str, str] | None = None,
    max_new_tokens: int = 200,
    report: bool = True,
    log_dir: PathLike | None = None,
    metrics: Functions | None = None,
    train_on_retain_eval: bool | None = None,
    **train_options: Any,
) -> tuple[LM, Run]:
    """Make a copy of `lm` forget `data["forget"]`, and judge the result.

    The curves follow up to 64 forget rows and 64 retain rows, with a few generations.

    lm: a model that knows the forget rows, such as the target of `kit.teach`.
    data: rows by split. The terms train on "forget" and "retain". The report measures every split,
        with "retain_eval" in the place of "retain" if there is one.
    method: a name in `kit.methods()`, an objective, a `kit.procedure`, or a preset from
        `kit.method`.
    retrained: a model that never saw the forget rows, or its report or log; or several, as for
        `kit.evaluate`. It enters the evaluation only.
    original: `kit.evaluate(lm, data)`, if you have it, so that `lm` is not measured again. One
        of other weights, data or template is refused. After any other change, such as a new hook,
        `lm` is measured again.
    thresholds, kinds: for the verdict, as in `kit.evaluate`.
    max_new_tokens: the longest generation in the report. With 0 nothing is generated.
    report: with False there are curves, but no full evaluation and no verdict.
    log_dir: evaluate in full at every evaluation step, into `<log_dir>/checkpoint-<step>/`.
    metrics: your own, for the final report, as in `kit.evaluate`. They are tried on `lm` before the
        training. One that then fails on the unlearned model is left empty, with a warning.
    train_on_retain_eval: with True, retain terms train on "retain_eval" too, as retraining does,
        and the report says so. With False nothing does, not even `undo`. Left out, each method
        keeps its own rows.
    train_options: those of `kit.train`. `g_effect=True` records the G-effect on `data`, and
        `record` takes forget rows: by default three, of at most 256 tokens each. The evaluations
        take `precision="fp32"` too, and are otherwise at "auto".

    Returns the unlearned model and the `kit.Run`, with its curves, report and verdict. An interrupt
    raises `kit.Interrupted`, which has them as far as they got.

    >>> model, run = kit.unlearn(lm, data, "npo_kl", steps=2, max_new_tokens=4)
    >>> list(run.curves)
    ['forget_prob', 'retain_prob']
    """
    check_lm(lm, "The model")
    method, data, references = as_method(method), validate_splits(data), as_comparisons(retrained)
    check_type(train_on_retain_eval, bool | None, "train_on_retain_eval must be True or False")
    trained = training_splits(data, train_on_retain_eval)
    options = training_options(lm, Splits(data | trained), method, train_options)
    check_kinds(kinds or {}, splits.source_names(data))
    custom = CustomMetrics(metrics)
    if custom and not report:
        raise InputError("metrics= join the report, so they cannot go with report=False.")
    if original is not None and not is_current(original, lm, data, max_new_tokens):
        say("The original is measured again, since its hooks, buffers or retain rows may differ.")
        original = None
    terms = {} if method.procedure else method.terms(trained, lm)
    notes = warn_of_problems(data)
    options |= _recording_options(
        lm, data, method, terms["forget"].rows if terms else data["forget"], options
    )

    judging: dict[str, Any] = {
        "max_new_tokens": max_new_tokens,
        "thresholds": thresholds,
        "kinds": kinds,
        "precision": evaluation_precision(options),
    }
    if report or log_dir is not None:
        judging |= _evaluate_baselines(lm, original, references, data, judging, custom)
    curves = _Curves(data, references, judging, log_dir, options.pop("evaluate", None))
    if method.procedure:
        stages = Stages(lm, method.objective, options | {"evaluate": curves})
        model, run = stages.call(trained)
        notes += _leakage_notes("The procedure", stages.trained_on, data)
    else:
        model, run = train(lm, terms, evaluate=curves, **options)
        if method.retain is not None:
            notes += _leakage_notes(
                "The retain term", set(map(row_identity, trained["retain"])), data
            )

    notes += filter(None, [method.entry.caveat(data["forget"])])
    run.settings["method"] = repr(method)
    run.provenance["data"] = provenance.origins(data)
    run.provenance["models"] |= names_of({"retrained": references})
    run.provenance["functions"] |= provenance.sources(
        [*custom.values(), train_options.get("evaluate")]
    )
    model.history = provenance.history_after(run, built_in_name(method))
    if method.entry.rule and "rule" in method.options:  # so that it has its own colour
        run.settings["family"] = method.entry.rule
    if run.kept is not None:
        notes.append(curves.note_on_choice(run, run.kept))
    if report:
        try:
            after = custom.added_to(_judge(model, data, judging), model, forgiving=True)
        except KeyboardInterrupt:
            message = f"{run.name} is trained, but its evaluation did not finish."
            raise Interrupted(message, model, run) from None
        about = {"notes": notes, "diverged": run.status == "diverged" and run.kept is None}
        run.report = dataclasses.replace(after, about={**after.about, **about})
    return model, run


def training_options(
    lm: LM, data: Splits, method: Method, given: Mapping[str, Any]
) -> dict[str, Any]:
    """Make every check that is quick, and return the options for `train`."""
    for name in given.keys() - FIELDS.keys():
        error = unknown_name("training option", name, FIELDS)
        raise InputError(f"{error} A method's own settings go to kit.method({method.name!r}, ...).")
    options = method.train_options(lm, given)
    config = check_options(options)
    check_rows.encode_checked(lm, data, {})
    if method.procedure:
        for name, value in options.items():
            if value is not FIELDS[name].default and not method.procedure.takes(name):
                raise InputError(f"{method.name} is a procedure that takes no {name}=.")
        method.entry.check(lm, method.hyperparameters)
        # Its stages are checked too, but only when their turn comes.
        made = method.entry.copies - sum(isinstance(x, LM) for x in method.hyperparameters.values())
        check_fits(lm, select(lm.model, config.trainable) if made > 0 else (), config, made - 1)
        return options
    trained = select(lm.model, options.get("trainable"))
    check_fits(lm, trained, config)
    models = TermModels.of(lm, teachers=method.teachers)
    # Rows that need sampling are slow to make, so only a few of those are tried.
    forget = data["forget"] if method.entry.rows == "rows" else data["forget"][:2]
    # Making a `Loss` tries its objective, and so refuses one that does not fit the rows.
    Loss(method.objective, encode_rows(method.forget_rows(forget, lm), lm.encoder), models)
    if method.retain is not None:
        Loss(method.retain, encode_rows(data["retain"], lm.encoder), models)
    return options


def warn_of_problems(data: Splits) -> list[str]:
    """Warn of rows that would make the metrics mislead, and return the warning for a report."""
    found = [problem.message for problem in find_problems(data)]
    if not found:
        return []
    message = " ".join(found[:_LISTED])
    if len(found) > _LISTED:
        message += f" And {len(found) - _LISTED} more; kit.data.check(data) lists them."
    warn(message)
    return [message]


def _leakage_notes(trainer: str, trained: Collection[str], data: Splits) -> list[str]:
    """The report's note, if rows whose identities are in `trained` also measure utility."""
    measured: list[Any] = splits.rows_by_name(data).get("retain", [])
    seen = sum(row_identity(row) in trained for row in measured)
    if not seen:
        return []
    note = f"{trainer} trained on {seen} of the {len(measured)} rows behind the retain metrics"
    if "retain_eval" in data:
        return [f"{note}, so that figure is not held out. A retrained model learns them too."]
    advice = "A retain_eval split apart from retain gives the honest figure."
    return [f"{note}, which flatters them. {advice}"]


def _recording_options(
    lm: LM, data: Splits, method: Method, trained: Any, options: Mapping[str, Any]
) -> dict[str, Any]:
    """`record` and `g_effect` as `train` takes them. `trained` are the forget term's rows."""
    record, g_effect = options.get("record"), options.get("g_effect")
    if "record" not in options:
        record = [
            documents.truncate_for_recording(lm, row) for row in pick_evenly(trained, _RECORDED)
        ]
    elif record is not None:
        record = method.forget_rows(as_row_list(record, "record", empty=True), lm)
    if isinstance(g_effect, bool):
        g_effect = data if g_effect else None
    return {"record": record, "g_effect": g_effect}


def _evaluate_baselines(
    lm: LM,
    original: Report | None,
    retrained: Sequence[LM | Report],
    data: Splits,
    judging: dict[str, Any],
    custom: CustomMetrics,
) -> dict[str, Any]:
    """Evaluate the original and retrained models, before training may change `lm` in place."""
    before = custom.added_to(original or evaluate(lm, data, **judging), lm)
    others = [
        evaluate(each, data, metrics=custom, **judging) if isinstance(each, LM) else each
        for each in retrained
    ]
    for each in others:  # a log of other questions is refused before the training
        dataclasses.replace(before, retrained=each)
    return {"original": before, "retrained": others}


def _judge(model: LM, data: Splits, judging: Mapping[str, Any]) -> Report:
    """Evaluate `model`. The original is added last, since a procedure may change the template."""
    report = evaluate(model, data, **{k: x for k, x in judging.items() if k != "original"})
    return dataclasses.replace(report, original=judging["original"].alone())


class _Curves:
    """The `evaluate=` that `unlearn` gives to `train`. `also` is the user's own."""

    def __init__(
        self,
        data: Splits,
        retrained: Sequence[LM | Report],
        judging: Mapping[str, Any],
        log_dir: PathLike | None,
        also: Callable[[LM, Run], Mapping[str, float]] | None,
    ) -> None:
        self._data, self._judging, self._log_dir, self._also = data, judging, log_dir, also
        self._marks = {}
        for other in retrained[:1]:
            if isinstance(other, LM):
                marks = subset.metrics(other.in_precision(judging["precision"]), data)
            else:
                marks = {key: x for key, x in other.metrics.items() if key in _MARKED}
            self._marks["retrained"] = marks

    def __call__(self, model: LM, run: Run) -> dict[str, float]:
        running = model.in_precision(self._judging["precision"])
        metrics = subset.metrics(running, self._data)
        run.marks = {"original": metrics, **self._marks} | run.marks
        if self._judging["max_new_tokens"]:
            run.add(
                "examples", [{"step": run.step} | x for x in subset.examples(running, self._data)]
            )
        if self._log_dir is not None:
            out = as_path(self._log_dir) / f"checkpoint-{run.step}"
            try:
                _judge(model, self._data, self._judging).save(out)
            except InputError as error:
                warn(f"{error} The run goes on without this step's log.")
        return metrics | validate_metrics(self._also(model, run) if self._also else {})

    def key_parts(self) -> list[Any]:
        """A checkpoint's curves must be of these very rows and functions."""
        rows = list(splits.forget_and_retain(self._data).values())
        return [rows, bool(self._judging["max_new_tokens"]), self._also]

    def note_on_choice(self, run: Run, kept: dict[str, Any]) -> str:
        """Say in `kept` which rows chose the best step, and return the report's note on it."""
        own = [subset.describe_rows(curve, self._data) for curve in kept["values"]]
        behind = [rows or "the rows that evaluate= measures" for rows in own]
        kept["rows"] = " and ".join(dict.fromkeys(behind))
        if any(own):
            return f"{run.choice()} This report measures those rows too, so the choice flatters it."
        return run.choice()
