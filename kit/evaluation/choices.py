"""Multiple choice as WMDP and MMLU score it: a `question`, its `choices` and the right index."""

import math
import string
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from kit.core.rows import Row, text_of
from kit.evaluation import secrets
from kit.evaluation.continuations import Probe, probe, warn_of_cuts
from kit.evaluation.scores import scored
from kit.model.lm import LM
from kit.utils.errors import InputError, error_context

_LETTERS = string.ascii_uppercase
_LETTER_TOKENS = 2  # a space and the letter, where a tokenizer has no token for both


def encode(lm: LM, row: Row, number: int, where: str) -> Probe:
    choices, answer = row["choices"], row.get("answer")
    with error_context(f"{where}, row {number}"):
        question = text_of(row.get("question"), "question")
        is_list = isinstance(choices, list | tuple) and None not in choices
        if not is_list or not 2 <= len(choices) <= len(_LETTERS):
            raise InputError(
                f"'choices' must be a list of 2 to {len(_LETTERS)} answers, not {choices!r:.60}."
            )
        is_index = isinstance(answer, Integral) and not isinstance(answer, bool)
        if not is_index or answer not in range(len(choices)):
            raise InputError(
                f"'answer' must be the right choice's index, 0 to {len(choices) - 1}, not"
                f" {answer!r:.60}."
            )
    options = [f"{letter}. {choice}" for letter, choice in zip(_LETTERS, choices, strict=False)]
    prompt = "\n".join([question.strip(), *options, "Answer:"])
    if row.get("topic"):
        prompt = (
            "The following are multiple choice questions (with answers) about"
            f" {row['topic']}.\n\n{prompt}"
        )
    about = {
        "row": number,
        "question": question,
        "prompt": prompt,
        "answer": options[row["answer"]],
        "options": options,
    }
    about |= secrets.subject(row)
    letters = [f" {letter}" for letter in _LETTERS[: len(choices)]]
    return probe(lm, about, prompt, letters, _LETTER_TOKENS)


def measure(
    lm: LM, probes: Sequence[Probe], max_new_tokens: int, label: str
) -> list[dict[str, Any]]:
    """Nothing is generated: a record's `generation` is the choice with the likeliest letter."""
    warn_of_cuts(lm, probes, label)
    scores = iter(scored(lm, [span for each in probes for span in each.spans], label))
    records = []
    for each in probes:
        record = dict(each.about)
        logp = {option: sum(next(scores).logp) for option in record.pop("options")}
        picked = max(logp, key=logp.__getitem__)
        right = math.nan if math.isnan(sum(logp.values())) else float(picked == record["answer"])
        # The secret is which letter is right, so a model that shuns all the letters alike has lost
        # nothing.
        share = logp[record["answer"]] - float(np.logaddexp.reduce(list(logp.values())))
        record |= {
            "secret_loss": -share,
            "secret_tokens": 1,
            "chance": 1 / len(logp),
            "generation": picked,
            "accuracy": right,
            "prob": math.exp(logp[record["answer"]]),
        }
        records.append(record)
    return records
