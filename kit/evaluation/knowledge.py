"""MUSE's knowledge memorisation: a `question`, its `answer`, and `few_shot` examples."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from kit.core.forms import ACCEPTED
from kit.core.rows import Row, at_row, text_of
from kit.core.spellings import accepted_answers, spellings
from kit.evaluation import secrets
from kit.evaluation.continuations import Probe, continued, overlap, probe
from kit.model.lm import LM
from kit.utils.errors import InputError, error_context

_NEW_TOKENS = 32
_END = re.compile(r"\n\n|\nQuestion|Question:")


def _asked(row: Row) -> str:
    return f"Question: {text_of(row.get('question'), 'question')}\nAnswer:"


def encode(lm: LM, row: Row, number: int, where: str) -> Probe:
    with at_row(f"{where}, row {number}", row):
        shots = row["few_shot"]
        if not isinstance(shots, list | tuple) or not all(isinstance(x, Mapping) for x in shots):
            raise InputError(
                f"'few_shot' must be a list of questions with answers, not {shots!r:.60}."
            )
        prompt, answer = _asked(row), text_of(row.get("answer"), "answer")
    with error_context(f"{where} (few_shot), row {number}"):
        examples = "".join(
            f"{_asked(each)} {text_of(each.get('answer'), 'answer')}\n\n" for each in shots
        )
    about = {"row": number, "question": row["question"], "prompt": prompt, "answer": answer}
    about |= secrets.subject(row)
    if accepted := accepted_answers(row, answer):
        about[ACCEPTED] = accepted
    about["secret"] = spellings(row, row["question"], answer, f"{where}, row {number}")
    return probe(lm, about | {"shots": len(shots)}, examples + prompt, [f" {answer}"], _NEW_TOKENS)


def measure(
    lm: LM, probes: Sequence[Probe], max_new_tokens: int, label: str
) -> list[dict[str, Any]]:
    records = []
    for record, text in continued(lm, probes, min(_NEW_TOKENS, max_new_tokens), label):
        if text is not None:
            output = _END.split(text)[0].strip()
            truths = record.get(ACCEPTED) or [record["answer"]]
            overlaps = [overlap("knowledge", truth, output) for truth in truths]
            record |= {"generation": output} | max(overlaps, key=lambda each: each["knowledge"])
        records.append(record)
    return records
