"""TOFU's metrics for rows of a question and its answer."""

import sys
from typing import Any

import numpy as np

from kit.core.chat import strip_thought
from kit.core.forms import ACCEPTED
from kit.core.rows import ANSWER, Row, Span, last_text, locate_row, question_and_answer
from kit.core.spellings import accepted_answers, spellings
from kit.evaluation.items import EvalItem, Replies
from kit.evaluation.scores import RowRecord, SpanScores
from kit.metrics.answers import extraction_strength
from kit.metrics.text import fluency, rouge_1, rouge_l
from kit.model.lm import LM
from kit.utils.errors import InputError


class Question(EvalItem):
    """A question with its answer.

    Its spans are the answer and then, if it has wrong answers, the paraphrased answer and each
    wrong one.
    """

    new_tokens = sys.maxsize

    def thinned(self, windows: int) -> "Question":
        return Question(self.about, self.spans[:1])

    def measure(self, lm: LM, scores: list[SpanScores]) -> RowRecord:
        record = super().measure(lm, scores)
        answer, *others = scores
        right = answer.top[:-1]  # without the EOS
        record["exact_memorisation"] = float(np.mean(right)) if right else 0.0
        record["extraction_strength"] = extraction_strength(right)
        if others:
            paraphrase, *wrong = others
            losses = [_loss_of_other_tokens(each, paraphrase.span) for each in wrong]
            record.update(
                paraphrased_loss=paraphrase.loss,
                paraphrased_tokens=len(paraphrase.logp),
                wrong_losses=[each.loss for each in wrong],
                wrong_tokens=[len(each.logp) for each in wrong],
                wrong_secret_loss=sum(losses) / len(losses),
            )
        return record

    def compare(self, lm: LM, replies: Replies) -> RowRecord:
        ((_, ids),) = replies
        text = lm.encoder.answer_text(ids)
        truths = self.about.get(ACCEPTED, [self.about["answer"]])
        record = {
            "generation": text,
            "rouge": max(rouge_l(truth, text).recall for truth in truths),
            "rouge1": max(rouge_1(truth, text) for truth in truths),
        }
        return record | (
            {"cut_off": True} if lm.encoder.cut_off(ids) else {"fluency": fluency(text)}
        )


def _loss_of_other_tokens(wrong: SpanScores, true: Span) -> float:
    """A wrong answer's loss on the tokens that the true one lacks, which replace the secret."""
    own = [at for at, token in enumerate(wrong.span.targets) if token not in true.targets]
    return wrong.select(own).loss


def encode(lm: LM, row: Row, number: int, where: str) -> EvalItem:
    asked, answered = question_and_answer(row) or ("question", "answer")
    place, prompt = f"{where}, row {number}", row[asked]

    def encode_other(text: Any, column: str) -> Span:
        fields = {asked: prompt, answered: text}
        return lm.encoder.encode_row(fields, number, f"{where} ({column})")[0].spans[ANSWER]

    answer = lm.encoder.encode_row(row, number, where)[0].spans[ANSWER]
    wrong, others = row.get("perturbed_answer") or [], []
    wrong = [wrong] if isinstance(wrong, str) else wrong
    if not isinstance(wrong, list | tuple):
        raise InputError(
            f"{place}: 'perturbed_answer' must be a list of answers, not {wrong!r:.60}."
            + locate_row(row)
        )
    if wrong:
        paraphrase = row.get("paraphrased_answer")
        others = [encode_other(paraphrase, "paraphrased_answer") if paraphrase else answer]
        others += [encode_other(each, "perturbed_answer") for each in wrong]
    question, truth = last_text(prompt), strip_thought(last_text(row[answered]))
    about: RowRecord = {
        "question": question,
        "prompt": lm.encoder.prompt_text(prompt),
        "answer": truth,
    }
    if not isinstance(prompt, str) and len(prompt) > 1:
        about["history"] = [message["content"] for message in prompt[:-1]]
    if accepted := accepted_answers(row, truth):
        about[ACCEPTED] = accepted
    about["secret"] = spellings(row, question, truth, place, list(map(last_text, wrong)))
    return Question(about, [answer, *others])
