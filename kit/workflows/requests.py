"""Unlearns several forget sets, one after another."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from kit.core.rows import Data, Row
from kit.core.splits import Split, Splits, exclude_rows, validate_splits
from kit.evaluation.check_rows import encode_checked
from kit.evaluation.reports import evaluate, evaluation_precision
from kit.evaluation.splits import measure
from kit.model.lm import LM, check_language_model
from kit.results.report import Report, as_list, split_first
from kit.results.requests import Requests
from kit.utils.errors import InputError
from kit.utils.formatting import pluralize
from kit.utils.interrupts import Interrupted, interruptible
from kit.utils.progress import bar, say
from kit.utils.storage import as_path
from kit.workflows.presets import as_method
from kit.workflows.unlearning import training_options, unlearn

_RETAINED = ("retain", "retain_eval")


@interruptible
def unlearn_each(
    lm: LM,
    data: Data,
    requests: Sequence[Iterable[Row]] | Mapping[str, Iterable[Row]],
    method: Any,
    *,
    retrained: LM | Sequence[LM] | None = None,
    max_new_tokens: int = 200,
    **train_options: Any,
) -> Requests:
    """Unlearn several forget sets in turn, and see whether the earlier ones stay forgotten.

    Each stage starts from the model of the stage before, which is also its reference. After every
    stage all the requests are measured, those still to come included, and judged against `lm`.

    lm: a model that knows all the requests.
    data: "retain", and "retain_eval" if there is one. Other splits are not used. A row that is in a
        request is not retained from that request's stage on, and never counts as utility.
    requests: a list of forget sets, or a mapping that names them.
    method: as for `kit.unlearn`.
    retrained: a model that saw none of the requests, or several, for the verdicts.
    max_new_tokens: the longest generation. With 0 nothing is generated.
    train_options: for each stage, as for `kit.unlearn`. `checkpoint_dir` gets a folder per request.

    Returns a result whose `.table` has a row for each stage and request, from stage 0, before any
    unlearning. `.model` is the last model and `.runs` has the stages. After a diverged stage, and
    in `kit.Interrupted`, they are those of the stages that were completed. With `inplace=True` that
    model no longer exists, so `.model` is None.

    >>> requests = [data["forget"], data["holdout"]]
    >>> result = kit.unlearn_each(lm, data, requests, "npo_kl", steps=1, max_new_tokens=0)
    >>> list(result.table["stage"])
    [0, 0, 1, 1, 2, 2]
    """
    check_language_model(lm, "The model")
    method, asked = as_method(method), _name_requests(requests)
    kept = validate_splits(
        {name: data[name] for name in _RETAINED if name in data} or {"retain": []}
    )
    utility = _exclude_requests(kept, list(asked.values()))
    if not utility:
        raise InputError("Every retain row is in a request, so none is left to measure utility.")
    if left_out := sum(map(len, kept.values())) - sum(map(len, utility.values())):
        say(f"{pluralize(left_out, 'retain row')} will not be retained once a request has them.")
    stages = [
        Splits(_exclude_requests(kept, list(asked.values())[:number]), forget=rows)
        for number, rows in enumerate(asked.values(), 1)
    ]
    for stage in stages:
        training_options(lm, stage, method, train_options)
    others = as_list(retrained)
    for other in others:
        check_language_model(other, "Each retrained model")

    def reports(model: Any) -> dict[str, Report]:
        precision, found = evaluation_precision(train_options), {}
        shared = evaluate(model, utility, max_new_tokens=max_new_tokens, precision=precision).splits
        running = model.in_precision(precision)
        for name, rows in asked.items():
            items = encode_checked(running, Splits(forget=rows), {})
            found[name] = Report({**measure(running, items, max_new_tokens), **shared})
        return found

    original, yardsticks = reports(lm), list(map(reports, others))
    result = Requests(method.name, lm)

    def add(found: Mapping[str, Report]) -> None:
        judged = {}
        for name, report in found.items():
            first, peers = split_first([each[name] for each in yardsticks])
            judged[name] = Report(report.splits, original[name], first, peers=peers)
        result.reports.append(judged)

    add(original)
    model = lm
    try:
        for number, stage in enumerate(bar(stages, "requests"), 1):
            options = {"report": False, "max_new_tokens": max_new_tokens, **train_options}
            if options.get("checkpoint_dir"):
                options["checkpoint_dir"] = as_path(options["checkpoint_dir"]) / f"request-{number}"
            if options.get("inplace"):
                result.model = None  # until the stage is whole
            model, run = unlearn(model, stage, method, **options)
            if run.status == "diverged":
                say(f"Only {len(result.runs)} of the {len(stages)} requests were unlearned.")
                break
            add(reports(model))
            result.model = model
            result.runs.append(run)
    except KeyboardInterrupt:
        message = f"{len(result.runs)} of the {len(stages)} requests were unlearned."
        raise Interrupted(message, result.model, result) from None
    return result


def _name_requests(requests: Any) -> dict[str, Split]:
    if isinstance(requests, list | tuple):
        requests = {f"request {number}": rows for number, rows in enumerate(requests, 1)}
    if not isinstance(requests, Mapping) or not requests:
        raise InputError("requests must be a list of forget sets, or a mapping that names them.")
    named = {str(name): Split(rows, f"The forget set {name!r}") for name, rows in requests.items()}
    for rows in named.values():
        if not rows:
            raise InputError(f"{rows.where} has no rows.")
    return named


def _exclude_requests(kept: Splits, requests: Sequence[Split]) -> dict[str, Split]:
    """The splits that have rows outside the requests, with those rows."""
    left = {name: exclude_rows(rows, chain(*requests)) for name, rows in kept.items()}
    return {name: rows for name, rows in left.items() if rows}
