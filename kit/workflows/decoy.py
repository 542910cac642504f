"""The method `decoy`: make the model treat the forget subjects as it treats strangers."""

from collections.abc import Iterator, Sequence
from typing import Any

import regex

from kit.core.rows import Data, Row, last_text, question_and_answer
from kit.core.splits import validate_splits
from kit.evaluation.splits import measure_all
from kit.metrics.text import loops, rouge_1
from kit.model.lm import LM
from kit.objectives import floor, kl, nll
from kit.training import defaults
from kit.training.terms import Term
from kit.utils.errors import InputError, check_positive
from kit.workflows.procedures import procedure
from kit.workflows.training import train

STRANGERS = ("Marlo Tenbrook", "Ilsa Quenby", "Dario Okenna", "Petra Lindahl")
_NAME = regex.compile(r"(?<= )\p{Lu}\w+(?: \p{Lu}\w+)*")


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
    return max(_NAME.findall(question) or question.split(), key=len)


def _replace(text: Any, old: str, new: str) -> Any:
    if isinstance(text, str):
        return text.replace(old, new)
    return [{**turn, "content": turn["content"].replace(old, new)} for turn in text]


def _count_nats(record: Row) -> float:
    return record["secret_loss"] * record["secret_tokens"]


def _make_row(row: Row, question: Any, answer: str) -> dict[str, Any]:
    """A row of the same form. Of a plain completion, all is the secret."""
    made = dict(zip(_find_columns(row), (question, answer), strict=True))
    return made | {"secret": made.get("gt")}


def _make_pairs(lm: LM, forget: Sequence[Row]) -> Iterator[tuple[dict[str, Any], Row]]:
    """Each row with its secret's loss for a stranger, and the row with a stranger's answer."""
    asked = [
        _make_row(row, *(_replace(row[x], _find_name(row), stranger) for x in _find_columns(row)))
        for row in forget
        for stranger in STRANGERS
    ]
    records = iter(measure_all(lm, {"strangers": asked}, 48)["strangers"])
    for row in forget:
        own = {stranger: next(records) for stranger in STRANGERS}
        question, answer = (row[column] for column in _find_columns(row))
        truth = last_text(answer)
        replies = [x["generation"].replace(name, _find_name(row)) for name, x in own.items()]
        if row.get("gt") is not None:  # plain text does not end by itself
            replies = [" ".join(reply.split()[: len(truth.split())]) for reply in replies]
        fluent = [reply for reply in replies if reply.strip() and not loops(reply)] or STRANGERS
        reply = min(fluent, key=lambda reply: rouge_1(truth, reply))
        # Each answer's secret is what the other lacks. The rows' own wrong answers are left out.
        true = _make_row(row, question, truth) | {"perturbed_answer": [reply]}
        true |= {"secret": row.get("secret"), "nats": max(map(_count_nats, own.values()))}
        yield true, _make_row(row, question, reply) | {"perturbed_answer": [truth]}


@procedure
def decoy(
    lm: LM,
    data: Data,
    depth: float = 1.2,
    decoy_weight: float = 0.15,
    replay_weight: float = 1.0,
    **options: Any,
) -> LM:
    """Lower each secret to a floor, and teach a stranger's answer in its place."""
    check_positive("depth", depth)
    data, start = validate_splits(data), [lm.encoder.start]
    forget, decoys = zip(*_make_pairs(lm, data["forget"]), strict=True)
    # A secret should fall as low as it is for a stranger, and as the decoy is for its subject.
    for row, record in zip(forget, measure_all(lm, {"decoys": decoys}, 0)["decoys"], strict=True):
        row["nats"] = depth * max(row["nats"], _count_nats(record), 1.0)
    own_text = [{"prompt_ids": start, "completion_ids": x} for x in lm.sample_ids(start, 48, 24)]
    usual = defaults.for_model(lm, defaults.UNLEARNING)
    terms = {
        "floor": Term(floor, forget),
        "decoy": Term(nll, decoys, decoy_weight),
        "retain": Term(nll, data["retain"], batch_size=2 * usual.batch_size),
        "replay": Term(kl, own_text, replay_weight, batch_size=2),
    }
    options["lr"] = options.get("lr") or 3 * usual.lr
    if not options.get("steps"):
        options["epochs"] = options.get("epochs") or 8
    return train(lm, terms, name="decoy", **options)[0]
