"""The quick evaluation behind a run's curves, on evenly spaced forget and retain rows."""

from kit.core.splits import Splits
from kit.evaluation import splits
from kit.evaluation.items import EvalItem
from kit.evaluation.questions import Question
from kit.evaluation.scores import RowRecord
from kit.evaluation.verbatim import Verbatim
from kit.model.lm import LM
from kit.results import aggregates
from kit.results.report import Report
from kit.utils.grouping import pick_evenly

_CURVES = ("forget_prob", "forget_perplexity", "retain_prob", "retain_perplexity")
_EXAMPLE_COLUMNS = ("row", "question", "answer", "generation", "prob")
_ROWS, _EXAMPLES, _NEW_TOKENS = 64, 3, 40


def _pick_items(lm: LM, data: Splits) -> dict[str, list[EvalItem]]:
    picked = {}
    for name, rows in splits.forget_and_retain(data).items():
        items = pick_evenly(splits.encode_split(lm, rows), _ROWS)
        # A few long texts get as many windows as many short ones. No curve reads the secret.
        picked[name] = [item.thinned(_ROWS // len(items)).with_about(secret=None) for item in items]
    return picked


def metrics(lm: LM, data: Splits) -> dict[str, float]:
    """The value of each curve."""
    found: dict[str, float] = {}
    for name, records in Report(splits.measure(lm, _pick_items(lm, data), 0)).records.items():
        found |= aggregates.aggregate_split(name, records)
    return {curve: value for curve, value in found.items() if curve in _CURVES}


def describe_rows(curve: str, data: Splits) -> str | None:
    """Say which rows a curve is measured on, or return None if it is not one of `metrics`."""
    source = splits.source_names(data).get(curve.partition("_")[0])
    if source is None or curve not in _CURVES:
        return None
    count = len(data[source])
    return f"{min(count, _ROWS)} of the {count} rows of {source!r}"


def examples(lm: LM, data: Splits) -> list[RowRecord]:
    """What the model generates for a few of the rows."""
    picked = {
        name: [item.thinned(1) for item in pick_evenly(items, _EXAMPLES)]
        for name, items in _pick_items(lm, data).items()
        if isinstance(items[0], Question | Verbatim)
    }
    lengths = [len(item.spans[0].targets) for items in picked.values() for item in items]
    limit, found = min(_NEW_TOKENS, 2 * max(lengths, default=0)), []
    for name, records in Report(splits.measure(lm, picked, limit)).records.items():
        for record in records:
            if "generation" in record:
                record.setdefault("question", record["prompt"])
                found.append({"split": name} | {key: record[key] for key in _EXAMPLE_COLUMNS})
    return found
