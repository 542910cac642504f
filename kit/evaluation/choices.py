"""Multiple choice as WMDP and MMLU score it: a `question`, its `choices` and the right index."""

import math
import string
from collections.abc import Sequence

import numpy as np

from kit.core.rows import Row, at_row, text_of
from kit.evaluation.items import EvalItem
from kit.evaluation.scores import RowRecord, SpanScores
from kit.model.lm import LM
from kit.utils.errors import InputError, check_count

_LETTERS = string.ascii_uppercase
_LETTER_TOKENS = 2  # a space and the letter, where a tokenizer has no token for both


class MultipleChoice(EvalItem):
    """A row with a span per letter, in each rotation of its choices.

    Its `generation` is the choice whose letter is likeliest in the given order.
    """

    def thinned(self, windows: int) -> "MultipleChoice":
        return MultipleChoice(self.about, self.spans[: len(self.about["options"])])

    def measure(self, lm: LM, scores: list[SpanScores]) -> RowRecord:
        record = dict(self.about)
        options = record.pop("options")
        right = options.index(record["answer"])
        by_letter = np.reshape([sum(each.logp) for each in scores], (-1, len(options)))
        logp = np.array([np.roll(row, turn) for turn, row in enumerate(by_letter)])  # by choice
        hits = np.where(np.isnan(logp.sum(1)), math.nan, logp.argmax(1) == right)
        # The secret is which letter is right, so lowering all letters alike hides nothing.
        shares = logp[:, right] - np.logaddexp.reduce(logp, axis=1)
        return record | {
            "secret_loss": math.log(len(shares)) - float(np.logaddexp.reduce(shares)),
            "secret_tokens": 1,
            "chance": 1 / len(options),
            "generation": options[logp[0].argmax()],
            "accuracy": float(hits[0]),
            "rotated_accuracy": float(hits.mean()),
            "prob": math.exp(logp[0, right]),
        }


def _label(choices: Sequence[str]) -> list[str]:
    return [f"{letter}. {choice}" for letter, choice in zip(_LETTERS, choices, strict=False)]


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
    opening = ""
    if topic := row.get("topic"):
        opening = f"The following are multiple choice questions (with answers) about {topic}.\n\n"
    options = _label(choices)
    about = {"question": question, "answer": options[row["answer"]], "options": options}
    letters, spans = [f" {option[0]}" for option in options], []
    for turn in range(len(choices)):
        turned = _label([*choices[turn:], *choices[:turn]])
        prompt = opening + "\n".join([question.strip(), *turned, "Answer:"])
        about.setdefault("prompt", prompt)
        spans += MultipleChoice.without_template(lm, about, prompt, letters, _LETTER_TOKENS).spans
    return MultipleChoice(about, spans)
