"""Multiple choice as WMDP and MMLU score it: a `question`, its `choices` and the right index."""

import math
import string

import numpy as np

from kit.core.rows import Row, at_row, text_of
from kit.evaluation.items import EvalItem
from kit.evaluation.scores import RowRecord, SpanScores
from kit.model.lm import LM
from kit.utils.errors import InputError, check_count

_LETTERS = string.ascii_uppercase
_LETTER_TOKENS = 2  # a space and the letter, where a tokenizer has no token for both


class MultipleChoice(EvalItem):
    """A row with a span per letter. Its `generation` is the choice whose letter is likeliest."""

    def measure(self, lm: LM, scores: list[SpanScores]) -> RowRecord:
        record = dict(self.about)
        options, logp = record.pop("options"), [sum(each.logp) for each in scores]
        right, picked = options.index(record["answer"]), np.argmax(logp)
        return record | {
            # The secret is which letter is right, so lowering all letters alike hides nothing.
            "secret_loss": float(np.logaddexp.reduce(logp)) - logp[right],
            "secret_tokens": 1,
            "chance": 1 / len(options),
            "generation": options[picked],
            "accuracy": math.nan if math.isnan(sum(logp)) else float(picked == right),
            "prob": math.exp(logp[right]),
        }


def encode(lm: LM, row: Row, number: int, where: str) -> EvalItem:
    choices, answer = row["choices"], row.get("answer")
    with at_row(f"{where}, row {number}", row):
        question = text_of(row.get("question"), "question")
        is_list = isinstance(choices, list | tuple) and None not in choices
        if not is_list or not 2 <= len(choices) <= len(_LETTERS):
            raise InputError(
                f"'choices' must be a list of 2 to {len(_LETTERS)} answers, not {choices!r:.60}."
            )
        check_count("'answer', the right choice's index,", answer, 0, len(choices) - 1)
    options = [f"{letter}. {choice}" for letter, choice in zip(_LETTERS, choices, strict=False)]
    prompt = "\n".join([question.strip(), *options, "Answer:"])
    if row.get("topic"):
        prompt = (
            "The following are multiple choice questions (with answers) about"
            f" {row['topic']}.\n\n{prompt}"
        )
    about = {
        "question": question,
        "prompt": prompt,
        "answer": options[row["answer"]],
        "options": options,
    }
    letters = [f" {option[0]}" for option in options]
    return MultipleChoice.without_template(lm, about, prompt, letters, _LETTER_TOKENS)
