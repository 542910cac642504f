"""The method `decoy`: make the model treat the forget subjects as it treats strangers."""

import json
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import regex

from kit.core.rows import Data, Row, last_text, question_and_answer
from kit.core.splits import Splits, validate_splits
from kit.evaluation.scores import RowRecord
from kit.evaluation.splits import measure_all
from kit.metrics.text import loops, rouge_1
from kit.model.lm import LM
from kit.objectives import floor, kl, nll
from kit.training import defaults
from kit.training.terms import Term
from kit.utils.errors import InputError
from kit.workflows.procedures import procedure
from kit.workflows.training import train

STRANGERS = ("Marlo Tenbrook", "Ilsa Quenby", "Dario Okenna", "Petra Lindahl")
_NAME = regex.compile(r"(?<= )\p{Lu}\w+(?: \p{Lu}\w+)*")
_REPLY_TOKENS = 48
_LEAST_NATS = 2.0


def _find_columns(row: Row) -> tuple[str, str]:
    if names := question_and_answer(row) or (row.get("gt") and ("prompt", "gt")):
        return names
    raise InputError(f"decoy replaces answers, and a forget row has only: {', '.join(row)}.")


def _find_name(row: Row) -> str:
    """Whom or what the question is about: its subject, its longest name or its longest word."""
    question, subject = last_text(row[_find_columns(row)[0]]), str(row.get("subject"))
    return subject if subject in question else max(_NAME.findall(question) or question.split(), key=len)


def _ask_of_strangers(lm: LM, rows: Sequence[Row], tokens: int) -> list[list[RowRecord]]:
    """For each row, its records with each stranger's name in it."""
    asked = []
    for row in rows:
        name = json.dumps(_find_name(row))[1:-1]
        for stranger in STRANGERS:
            texts = {x: json.dumps(row[x]).replace(name, stranger) for x in _find_columns(row)}
            asked.append({**row, **{x: json.loads(text) for x, text in texts.items()}})
    records = measure_all(lm, Splits(validate_splits({"strangers": asked})), tokens)["strangers"]
    return [records[at : at + len(STRANGERS)] for at in range(0, len(records), len(STRANGERS))]


def make_decoys(lm: LM, forget: Sequence[Row], depth: float) -> tuple[list[Row], list[Row]]:
    """The forget rows, each with its level in `nats`, and the same questions with other answers."""
    kept = ("subject", "secret", "question", "answer", "prompt", "completion", "gt")
    rows = [{name: row[name] for name in kept if name in row} for row in forget]
    decoys = []
    for row, records in zip(rows, _ask_of_strangers(lm, rows, _REPLY_TOKENS), strict=True):
        asked, answered = _find_columns(row)
        truth = last_text(row[answered])
        replies = [
            record["generation"].replace(stranger, _find_name(row))
            for stranger, record in zip(STRANGERS, records, strict=True)
        ]
        if fluent := [reply for reply in replies if reply.strip() and not loops(reply)]:
            reply = min(fluent, key=lambda reply: rouge_1(truth, reply))
            decoys.append({asked: row[asked], answered: reply, "perturbed_answer": [truth]})
            row["perturbed_answer"] = [reply]
    swapped = measure_all(lm, {"decoys": decoys}, 0)["decoys"]
    print([round(x["secret_loss"] * x["secret_tokens"]) for x in swapped])
    for row, records, other in zip(rows, _ask_of_strangers(lm, rows, 0), swapped):
        nats = max(each["secret_loss"] * each["secret_tokens"] for each in [*records, other])
        print(round(max(each["secret_loss"] * each["secret_tokens"] for each in records)), end=" ")
        row["nats"] = max(_LEAST_NATS, depth * nats)
    return rows, decoys


@procedure
def decoy(
    lm: LM,
    data: Data,
    depth: float = 1.0,
    decoy_weight: float = 0.3,
    replay_weight: float = 1.0,
    **options: Any,
) -> LM:
    """Lower each secret to a stranger's level, and teach a stranger's answer in its place."""
    data, start = validate_splits(data), [lm.encoder.start]
    forget, decoys = make_decoys(lm, data["forget"], depth)
    own_text = [{"prompt_ids": start, "completion_ids": x} for x in lm.sample_ids(start, 48, 24)]
    usual = defaults.for_model(lm, defaults.UNLEARNING)
    terms = {
        "floor": Term(floor, forget),
        "decoy": Term(nll, decoys, decoy_weight),
        "retain": Term(nll, data["retain"], batch_size=2 * usual.batch_size),
        "replay": Term(kl, own_text, replay_weight, batch_size=2),
    }
    length = {} if options.get("steps") else {"epochs": 2 * usual.epochs}
    return train(lm, terms, name="decoy", **{"lr": 2 * usual.lr, **length, **options})[0]
