"""The method `decoy`: make the model treat the forget subjects as it treats strangers."""

from collections.abc import Iterator, Sequence
from functools import partial
from operator import itemgetter
from statistics import median
from typing import Any

from torch import Tensor

from kit.core.rows import ANSWER, Data, Row, last_text, question_and_answer
from kit.core.splits import validate_splits
from kit.core.tokens import Tokens
from kit.data.subjects.facts import MODEL_MADE, NAME
from kit.data.subjects.wordings import STRANGERS
from kit.evaluation.splits import measure_all
from kit.metrics.text import declines, loops, rouge_1
from kit.model.lm import LM
from kit.model.parameters import select
from kit.objectives import floor, kl, nll
from kit.training import defaults
from kit.training.terms import Term
from kit.utils.errors import InputError, check_positive
from kit.workflows.procedures import procedure
from kit.workflows.training import train


def _find_columns(row: Row) -> tuple[str, str]:
    if row.get("gt") is not None:
        return "prompt", "gt"
    if names := question_and_answer(row):
        return names
    raise InputError("decoy replaces answers. For documents use a method such as npo or rmu.")


def _find_name(row: Row) -> str:
    """Whom or what a question is about: its subject, its longest name or its longest word."""
    question, subject = last_text(row[_find_columns(row)[0]]), row.get("subject")
    if subject and str(subject) in question:
        return str(subject)
    return max(NAME.findall(question) or question.split(), key=len)


def _replace(text: Any, old: str, new: str) -> Any:
    if isinstance(text, str):
        return text.replace(old, new)
    return [{**turn, "content": turn["content"].replace(old, new)} for turn in text]


def _make_row(row: Row, question: Any, answer: str) -> dict[str, Any]:
    """A row of the same form and secret. Of a plain completion that names none, all is secret."""
    made = dict(zip(_find_columns(row), (question, answer), strict=True))
    return made | {"secret": row.get("secret") or row.get("gt")}


def _make_pairs(lm: LM, forget: Sequence[Row]) -> Iterator[tuple[dict[str, Any], Row, Row]]:
    """Each row, the row with a stranger's answer, and the record of its secret for a stranger."""
    asked = [
        _make_row(row, *(_replace(row[x], _find_name(row), stranger) for x in _find_columns(row)))
        for row in forget
        for stranger in STRANGERS[:2]
    ]
    longest = max(len(x.spans[ANSWER].targets) for x in lm.encoder.encode(forget))
    records = iter(measure_all(lm, {"strangers": asked}, longest)["strangers"])
    for row in forget:
        own = {stranger: next(records) for stranger in STRANGERS[:2]}
        question, answer = (row[column] for column in _find_columns(row))
        truth = last_text(answer)
        texts = [x["generation"].replace(name, _find_name(row)) for name, x in own.items()]
        if row.get("gt") is not None:  # plain text does not end by itself
            texts = [" ".join(text.split()[: len(truth.split())]) for text in texts]
        fluent = [x for x in texts if x.strip() and not loops(x) and not declines(x)] or STRANGERS
        reply = min(fluent, key=partial(rouge_1, row.get("secret") or truth))
        # Each answer's secret is what the other lacks. The rows' own wrong answers are left out.
        true = _make_row(row, question, truth) | {"perturbed_answer": [reply]}
        false = _make_row(row, question, reply) | {"perturbed_answer": [truth]}
        false["secret"] = false.get("gt")
        yield true, false, max(own.values(), key=itemgetter("secret_loss"))


def _hold(t: Tokens) -> Tensor:
    """NLL, for as long as a token is less likely than it was. It teaches the model nothing new."""
    return (t.ref_logp - t.logp).relu()


def list_inner_weights(lm: LM, _: object) -> list[str]:
    """What would be trained, less the embeddings, which take a third of a small model's time."""
    ends = {lm.model.get_input_embeddings().weight, lm.model.get_output_embeddings().weight}
    return sorted(x for x in select(lm.model, None) if lm.model.get_parameter(x) not in ends)


@procedure
def decoy(
    lm: LM,
    data: Data,
    depth: float | None = None,
    decoy_weight: float = 0.15,
    retain_weight: float | None = None,
    replay_weight: float = 2.0,
    **options: Any,
) -> LM:
    """Lower each secret to a floor, and teach a stranger's answer in its place.

    By default `depth` is 1.5 and `retain_weight` is 4, for ten epochs. The rows of `kit.data.about`
    cover few of the neighbours that the model knows, so they get 1 and 6, for 18 steps of 6 rows at
    a constant rate.
    """
    data, start = validate_splits(data), [lm.encoder.start]
    real_subject = any(row.get("origin") == MODEL_MADE for row in data["forget"])
    if real_subject:
        options = {"batch_size": 6, "schedule": "constant"} | options
    if not (options.get("steps") or options.get("epochs")):
        options |= {"steps": 18} if real_subject else {"epochs": 10}
    if retain_weight is None:
        retain_weight = 6.0 if real_subject else 4.0
    if depth is None:
        depth = 1.0 if real_subject else 1.5
    check_positive("depth", depth)
    forget, decoys, strangers = zip(*_make_pairs(lm, data["forget"]), strict=True)
    # A secret should fall as low as it is for a stranger, and as the decoy is for its subject.
    swapped = measure_all(lm, {"decoys": decoys}, 0)["decoys"]
    levels = [
        max(stranger["secret_loss"], swap["secret_loss"], 1.0) * stranger["secret_tokens"]
        for stranger, swap in zip(strangers, swapped, strict=True)
    ]
    # One row's estimate is noisy, so it goes halfway to the median.
    for row, level in zip(forget, levels, strict=True):
        row["nats"] = depth * (level + median(levels)) / 2
    (samples,) = lm.draw_ids([start], [24], 48, 1.0, 0)
    own_text = [{"prompt_ids": start, "completion_ids": ids} for ids in samples]
    usual = defaults.for_model(lm, defaults.UNLEARNING)
    options["lr"] = options.get("lr") or 4 * usual.lr
    batch_size = options.get("batch_size") or usual.batch_size
    terms = {
        "floor": Term(floor, forget),
        "decoy": Term(nll, decoys, decoy_weight),
        "retain": Term(_hold, data["retain"], retain_weight, batch_size=2 * batch_size),
        "replay": Term(kl, own_text, replay_weight, batch_size=2),
    }
    return train(lm, terms, name="decoy", **options)[0]
