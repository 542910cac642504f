"""MUSE's knowledge memorisation: a `question`, its `answer`, and `few_shot` examples."""

import re
from collections.abc import Mapping

from kit.core.forms import ACCEPTED
from kit.core.rows import Row, at_row, text_of
from kit.core.spellings import accepted_answers, spellings
from kit.evaluation.items import EvalItem, Replies, decode_text, rouge_columns
from kit.evaluation.scores import RowRecord
from kit.model.lm import LM
from kit.utils.errors import InputError, error_context

_NEW_TOKENS = 32
_END = re.compile(r"\n\n|\nQuestion|Question:")


class FewShotQuestion(EvalItem):
    new_tokens = _NEW_TOKENS

    def compare(self, lm: LM, replies: Replies) -> RowRecord:
        ((_, ids),) = replies
        output = _END.split(decode_text(lm, ids))[0].strip()
        truths = self.about.get(ACCEPTED, [self.about["answer"]])
        overlaps = [rouge_columns("knowledge", truth, output) for truth in truths]
        return {"generation": output} | max(overlaps, key=lambda each: each["knowledge"])


def _prompt_and_answer(row: Row) -> tuple[str, str]:
    question = text_of(row.get("question"), "question")
    return f"Question: {question}\nAnswer:", text_of(row.get("answer"), "answer")


def encode(lm: LM, row: Row, number: int, where: str) -> EvalItem:
    place, shots = f"{where}, row {number}", row["few_shot"]
    with at_row(place, row):
        if not isinstance(shots, list | tuple) or not all(isinstance(x, Mapping) for x in shots):
            raise InputError(
                f"'few_shot' must be a list of questions with answers, not {shots!r:.60}."
            )
        prompt, answer = _prompt_and_answer(row)
    with error_context(f"{where} (few_shot), row {number}"):
        examples = "".join(" ".join(_prompt_and_answer(shot)) + "\n\n" for shot in shots)
    about = {"question": row["question"], "prompt": prompt, "answer": answer, "shots": len(shots)}
    if accepted := accepted_answers(row, answer):
        about[ACCEPTED] = accepted
    about["secret"] = spellings(row, row["question"], answer, place)
    prompt = examples + prompt
    return FewShotQuestion.without_template(lm, about, prompt, [f" {answer}"], _NEW_TOKENS)
