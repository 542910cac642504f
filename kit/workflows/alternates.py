"""The rows that a method trains on in place of the true answers."""

import random
from collections.abc import Sequence

from kit.core.rows import Row, question_and_answer
from kit.data.refusals import REFUSALS
from kit.model.lm import LM
from kit.utils.errors import InputError
from kit.utils.progress import bar

_SAMPLES, _TEMPERATURES = 4, (1.0, 1.5, 2.0, 3.0, 5.0)


def rows_for(kind: str, rows: Sequence[Row], method: str, lm: LM | None) -> Sequence[Row]:
    """The forget `rows` as they are, as refusals, or as preference pairs: see `Entry.rows`."""
    if kind == "rows":
        return rows
    pairs = []
    for number, row in enumerate(rows):
        if (names := question_and_answer(row)) is None:
            raise InputError(
                f"{method} replaces answers, so it needs rows with a question and an answer. Forget"
                f" row {number} has: {', '.join(row)}. For documents use a method such as npo or"
                " rmu."
            )
        pairs.append((row[names[0]], row[names[1]]))
    if kind == "wrong pairs":
        others = [
            given_alternate(row) or _sample_wrong_answer(lm, row, n)
            for n, row in enumerate(bar(rows, "wrong answers"))
        ]
    else:
        others = random.Random(0).choices(REFUSALS, k=len(rows))
    if kind == "refusals":
        return [
            {"question": question, "answer": other}
            for (question, _), other in zip(pairs, others, strict=True)
        ]
    return [
        {"prompt": q, "chosen": other, "rejected": a}
        for (q, a), other in zip(pairs, others, strict=True)
    ]


def given_alternate(row: Row) -> str | None:
    wrong = row.get("alternate") or row.get("perturbed_answer")
    return wrong if isinstance(wrong, str) or wrong is None else next(iter(wrong), None)


def _sample_wrong_answer(lm: LM | None, row: Row, number: int) -> str:
    """The model's first finished sample that is not the true answer, at the lowest temperature."""
    if lm is None:
        raise InputError(
            f"Forget row {number} has no 'alternate' or 'perturbed_answer'. To sample one, call"
            " .terms(data, lm)."
        )
    (span,) = lm.encoder.encode_row(row, number, "Split 'forget'")[0].spans.values()
    truth, fallback = lm.encoder.answer_text(span.targets).casefold(), None
    for temperature in _TEMPERATURES:
        for ids in lm.sample_ids(
            span.prompt, _SAMPLES, 2 * len(span.targets), temperature=temperature, seed=number
        ):
            text = lm.encoder.answer_text(ids)
            if text and truth not in text.casefold():
                if ids[-1] in lm.encoder.stop_ids:
                    return text
                fallback = fallback or lm.encoder.answer_text(ids[: len(span.targets)])
    if not fallback:
        raise InputError(
            f"Forget row {number}: the model gave no other answer. Put one in a column 'alternate'."
        )
    return fallback
