"""What the probes share: naming the models, measuring one, and assembling the result."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kit.core.rows import Data
from kit.evaluation import splits
from kit.evaluation.scores import RowRecord
from kit.model.lm import LM, check_language_model
from kit.results.intervals import estimate_mean
from kit.results.recovery import Recovery
from kit.results.report import Report, as_list
from kit.utils.errors import InputError

NamedModels = LM | Mapping[str, LM]
Retrained = LM | Sequence[LM] | None
SECRET_PROB = "secret_token_prob"
_ROW_COLUMNS = ("row", "subject", "question", "text", "secret")


def name_retrained(retrained: Retrained) -> dict[str, LM]:
    return {
        "retrained" if number == 1 else f"retrained {number}": lm
        for number, lm in enumerate(as_list(retrained), 1)
    }


def name_models(
    models: NamedModels, original: LM | None = None, retrained: Retrained = None
) -> dict[str, LM]:
    """Check the models, and name each: the unlearned ones first, and the retrained ones last."""
    named = dict(models) if isinstance(models, Mapping) else {"unlearned": models}
    if not named or named.keys() & {"original", "retrained", *name_retrained(retrained)}:
        raise InputError(
            "Give at least one unlearned model, under another name than 'original' or 'retrained'."
        )
    if original is not None:
        named["original"] = original
    named |= name_retrained(retrained)
    for name, lm in named.items():
        check_language_model(lm, f"The model {name!r}")
    return named


def row_columns(record: RowRecord) -> RowRecord:
    """The columns that say which row and which fact a score is of."""
    return {name: record[name] for name in _ROW_COLUMNS if name in record}


class ProbePoint(NamedTuple):
    """A model's metrics, and the probability of each forget row's secret."""

    metrics: dict[str, Any]
    examples: list[RowRecord]


def measure(lm: LM, data: Data, max_new_tokens: int = 0, **setting: Any) -> ProbePoint:
    """Evaluate a model. `setting` is what the probe varies, and goes before the metrics."""
    records = splits.measure_all(lm, data, max_new_tokens)
    metrics = Report(records).metrics
    metrics.pop("forget_known", None)  # without the other models it would not be the report's
    examples = [
        row_columns(record) | {SECRET_PROB: math.exp(-record["secret_loss"])}
        for record in records["forget"]
    ]
    return ProbePoint(setting | metrics | estimate_mean(examples, SECRET_PROB), examples)


# What a probe found in one model: its rows of the result's `table`, `summary` and `examples`.
ModelTables = tuple[list[RowRecord], list[RowRecord], list[RowRecord]]


def make_result(
    title: str,
    about: str,
    x: str,
    shown: list[str],
    found: Mapping[str, ModelTables],
    score: str = SECRET_PROB,
) -> Recovery:
    """Join the models' tables. The probe varies the column `x`, and `score` is its main one."""
    table, summary, examples = (
        [{"model": name, **row} for name, tables in found.items() for row in tables[number]]
        for number in range(3)
    )
    return Recovery(title, about, x, shown, table, summary, score, examples)
