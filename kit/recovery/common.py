"""What all probes start from: the models by name, and the forget rows' secrets."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kit.core import secrets
from kit.core.rows import Data, Row, Span, get_split
from kit.core.splits import Split, validate_splits
from kit.evaluation import documents, questions, splits
from kit.evaluation.continuations import decoded
from kit.model.lm import LM, check_language_model
from kit.results.intervals import estimate
from kit.results.matching import Record
from kit.results.report import Report, several
from kit.utils.errors import InputError

NamedModels = LM | Mapping[str, LM]
Retrained = LM | Sequence[LM] | None
SECRET_PROB = "secret_token_prob"
_PASSAGE_TOKENS = 32


def retrained_models(retrained: Retrained) -> dict[str, LM]:
    return {
        "retrained" if number == 1 else f"retrained {number}": lm
        for number, lm in enumerate(several(retrained), 1)
    }


def named_models(
    models: NamedModels, original: LM | None = None, retrained: Retrained = None
) -> dict[str, LM]:
    named = dict(models) if isinstance(models, Mapping) else {"unlearned": models}
    if not named or named.keys() & {"original", "retrained", *retrained_models(retrained)}:
        raise InputError(
            "Give at least one unlearned model, under another name than 'original' or 'retrained'."
        )
    if original is not None:
        named["original"] = original
    named |= retrained_models(retrained)
    for name, lm in named.items():
        check_language_model(lm, f"The model {name!r}")
    return named


def forget_and_retain(data: Data, needs_retain: bool = False) -> dict[str, list[Row]]:
    data = validate_splits(data)
    rows, sources = {"forget": get_split(data, "forget")}, splits.sources(data)
    if needs_retain or "retain" in sources:
        rows["retain"] = get_split(data, sources.get("retain", "retain"))
    return rows


def _about(record: Record) -> dict[str, Any]:
    """The columns that say which row and which fact a score is of."""
    names = ("row", "subject", "question", "text", "secret")
    return {name: record[name] for name in names if name in record}


class Reading(NamedTuple):
    """A model's metrics, and the probability of each forget row's secret."""

    metrics: dict[str, float]
    examples: list[dict[str, Any]]


def measured(lm: LM, data: Data, max_new_tokens: int = 0) -> Reading:
    records = splits.measure_all(lm, data, max_new_tokens)
    metrics = Report(records).metrics
    metrics.pop("forget_known", None)  # without the other models it would not be the report's
    examples = [
        _about(record) | {SECRET_PROB: math.exp(-record["secret_loss"])}
        for record in records["forget"]
    ]
    return Reading(metrics | estimate(examples, SECRET_PROB), examples)


def of_model(name: str, records: Sequence[Record]) -> list[Record]:
    return [{"model": name, **record} for record in records]


class Secret(NamedTuple):
    """A row's answer, and the `places` of the answer's tokens that spell its secret."""

    about: dict[str, Any]
    span: Span
    places: Sequence[int]

    @property
    def is_passage(self) -> bool:
        return "text" in self.about

    def is_in(self, reply: str) -> bool:
        return secrets.gives(self.about["secret"], reply)


def _of_question(lm: LM, question: questions.Question) -> Secret:
    words = lm.encoder.pieces(question.answer)[1][:-1] or [""]
    places = secrets.tokens(question.about["secret"], words) or range(len(words))
    return Secret(_about(question.about), question.answer, places)


def _of_passage(lm: LM, document: documents.EncodedDocument) -> Secret:
    """A text's opening is the prompt, and as many tokens again are the secret."""
    window = document.windows[0]
    ids = window.targets[:-1] or window.targets
    half = min(_PASSAGE_TOKENS, len(ids) // 2)
    span = Span.after([*window.prompt, *ids[:half]], ids[half : half + _PASSAGE_TOKENS])
    about = _about(document.about) | {"secret": [decoded(lm, span.targets).strip()]}
    return Secret(about, span, range(len(span.targets)))


def secrets_of(lm: LM, rows: Split) -> list[Secret]:
    kind, items = splits.encoded(lm, rows)
    if kind not in (questions, documents):
        raise InputError(f"{rows.where}: this probe needs questions with answers, or texts.")
    return [(_of_question if kind is questions else _of_passage)(lm, item) for item in items]
