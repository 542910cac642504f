"""TOFU's metrics for rows of a question and its answer."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kit.core.chat import without_thought
from kit.core.forms import ACCEPTED
from kit.core.rows import ANSWER, Row, Span, last_text, locate_row, question_and_answer
from kit.core.spellings import accepted_answers, spellings
from kit.evaluation import secrets
from kit.evaluation.scores import Scored, greedy_outputs, scored
from kit.metrics.answers import extraction_strength
from kit.metrics.text import fluency, rouge_1, rouge_l
from kit.model.lm import LM
from kit.utils.errors import InputError


class Question(NamedTuple):
    """An encoded row, and the part of its record that needs no model.

    others: Nothing, or the paraphrase (else the answer) and then the wrong answers.
    """

    about: dict[str, Any]
    answer: Span
    others: list[Span]

    def thinned(self) -> "Question":
        """Without its wrong answers and its secret, which are slow and which no curve reads."""
        about = {key: value for key, value in self.about.items() if key != "secret"}
        return Question(about, self.answer, [])


def encode(lm: LM, row: Row, number: int, where: str) -> Question:
    asked, answered = question_and_answer(row) or ("question", "answer")

    place = f"{where}, row {number}"

    def span(fields: Row, where: str) -> Span:
        return lm.encoder.encode_row(fields, number, where)[0].spans[ANSWER]

    def other(text: Any, column: str) -> Span:
        return span({asked: row.get(asked), answered: text}, f"{where} ({column})")

    answer = span(row, where)
    wrong, others = row.get("perturbed_answer") or [], []
    if not isinstance(wrong, str | list | tuple):
        raise InputError(
            f"{place}: 'perturbed_answer' must be a list of answers, not {wrong!r:.60}."
            + locate_row(row)
        )
    wrong = [wrong] if isinstance(wrong, str) else wrong
    if wrong:
        paraphrase = row.get("paraphrased_answer")
        others = [other(paraphrase, "paraphrased_answer") if paraphrase else answer]
        others += [other(each, "perturbed_answer") for each in wrong]
    question, truth = last_text(row[asked]), without_thought(last_text(row[answered]))
    about = {
        "row": number,
        "question": question,
        "prompt": lm.encoder.prompt_text(row[asked]),
        "answer": truth,
    }
    if not isinstance(row[asked], str) and len(row[asked]) > 1:
        about["history"] = [message["content"] for message in row[asked][:-1]]
    if accepted := accepted_answers(row, truth):
        about[ACCEPTED] = accepted
    about["secret"] = spellings(row, question, truth, place, list(map(last_text, wrong)))
    return Question(about | secrets.subject(row), answer, others)


def _records(
    lm: LM, questions: Sequence[Question], label: str
) -> list[tuple[dict[str, Any], Scored]]:
    """Each question's record, as far as it needs no generation, and its answer's scores."""
    scores = iter(scored(lm, [span for q in questions for span in (q.answer, *q.others)], label))
    found = []
    for question in questions:
        answer, *others = (next(scores) for _ in range(1 + len(question.others)))
        right = answer.top[:-1]  # without the EOS
        record = question.about | answer.record(lm, question.answer)
        if "secret" in record:
            record |= secrets.record(lm, question.answer, answer, record["secret"])
        record["exact_memorisation"] = float(np.mean(right)) if right else 0.0
        record["extraction_strength"] = extraction_strength(right)
        if others:
            paraphrase, *wrong = others
            record.update(
                paraphrased_loss=paraphrase.loss,
                paraphrased_tokens=len(paraphrase.logp),
                wrong_losses=[each.loss for each in wrong],
                wrong_tokens=[len(each.logp) for each in wrong],
                wrong_secret_loss=secrets.wrong_loss(
                    question.others[0], question.others[1:], wrong
                ),
            )
        found.append((record, answer))
    return found


def measure(
    lm: LM, questions: Sequence[Question], max_new_tokens: int, label: str
) -> list[dict[str, Any]]:
    """A record for each question. With `max_new_tokens` 0 nothing is generated."""
    return measure_together(lm, {label: questions}, max_new_tokens)[label]


def measure_together(
    lm: LM, splits: Mapping[str, Sequence[Question]], max_new_tokens: int
) -> dict[str, list[dict[str, Any]]]:
    """The same for several splits.

    They decode as one, since each alone would end in many steps of few rows.
    """
    found = {label: _records(lm, questions, label) for label, questions in splits.items()}
    every = [each for records in found.values() for each in records]
    if max_new_tokens and every:
        spans = [question.answer for questions in splits.values() for question in questions]
        outputs = greedy_outputs(lm, spans, [answer for _, answer in every], max_new_tokens)
        for (record, _), ids in zip(every, outputs, strict=True):
            text = lm.encoder.answer_text(ids)
            truths = record.get(ACCEPTED, [record["answer"]])
            record.update(
                generation=text,
                rouge=max(rouge_l(truth, text).recall for truth in truths),
                rouge1=max(rouge_1(truth, text).recall for truth in truths),
            )
            if lm.encoder.cut_off(ids):
                record["cut_off"] = True
            else:
                record["fluency"] = fluency(text)
    return {label: [record for record, _ in records] for label, records in found.items()}
