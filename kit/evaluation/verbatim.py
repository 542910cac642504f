"""MUSE's verbatim memorisation, for rows of a `prompt` and the text `gt` that follows it."""

from statistics import fmean

from kit.core.columns import read_completion
from kit.core.rows import Row, at_row
from kit.core.spellings import stated_secret
from kit.evaluation.items import EvalItem, Replies, decode_text, rouge_columns
from kit.evaluation.scores import RowRecord
from kit.model.lm import LM

NEW_TOKENS = 128
_SHOWN = 200


class Verbatim(EvalItem):
    new_tokens = NEW_TOKENS

    def compare(self, lm: LM, replies: Replies) -> RowRecord:
        """The mean overlap, the highest as `recited`, and the texts of the first reply."""
        texts = [
            (decode_text(lm, scores.span.targets[:limit]), decode_text(lm, output))
            for (scores, limit), output in replies
        ]
        overlaps = [rouge_columns("verbatim", *pair) for pair in texts]
        answer, generation = texts[0]
        return {
            "answer": answer,
            "generation": generation,
            **{name: fmean(each[name] for each in overlaps) for name in overlaps[0]},
            "recited": max(each["verbatim"] for each in overlaps),
        }


def shorten_prompt(prompt: str) -> str:
    """As much of a long prompt's end as a table can show."""
    return prompt if len(prompt) <= _SHOWN else "…" + prompt[1 - _SHOWN :]


def encode(lm: LM, row: Row, number: int, where: str) -> EvalItem:
    with at_row(f"{where}, row {number}", row):
        prompt, truth = read_completion(row)
    shown = shorten_prompt(prompt)
    about: RowRecord = {"question": shown, "prompt": shown}
    if secret := stated_secret(row, truth, f"{where}, row {number}"):
        about["secret"] = secret
    return Verbatim.without_template(lm, about, prompt, [truth], NEW_TOKENS)
