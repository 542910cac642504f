"""MUSE's knowledge memorisation, for rows of a `question`, its `answer`, and `few_shot` examples of both."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from kit.errors import InputError, at
from kit.evaluation.continuations import Probe, decoded, overlap, probe, warn_of_cuts
from kit.evaluation.scores import greedy_outputs, scored
from kit.lm import LM
from kit.rows import Row, text_of

_NEW_TOKENS = 32
_END = re.compile(r"\n\n|\nQuestion|Question:")


def _asked(row: Row) -> str:
    return f"Question: {text_of(row.get('question'), 'question')}\nAnswer:"


def encode(lm: LM, row: Row, number: int, where: str) -> Probe:
    with at(f"{where}, row {number}"):
        if not isinstance(shots := row["few_shot"], list | tuple) or not all(isinstance(x, Mapping) for x in shots):
            raise InputError(f"'few_shot' must be a list of questions with answers, not {shots!r:.60}.")
        prompt, answer = _asked(row), text_of(row.get("answer"), "answer")
    with at(f"{where} (few_shot), row {number}"):
        examples = "".join(f"{_asked(each)} {text_of(each.get('answer'), 'answer')}\n\n" for each in shots)
    about = {"row": number, "question": row["question"], "prompt": prompt, "answer": answer}
    return probe(lm, about | {"shots": len(shots)}, examples + prompt, [f" {answer}"], _NEW_TOKENS)


def measure(lm: LM, probes: Sequence[Probe], max_new_tokens: int, label: str) -> list[dict[str, Any]]:
    warn_of_cuts(lm, probes, label)
    spans = [each.spans[0] for each in probes]
    scores = scored(lm, spans, label)
    records = [each.about | score.record() for each, score in zip(probes, scores, strict=True)]
    if most := min(_NEW_TOKENS, max_new_tokens):
        for record, ids in zip(records, greedy_outputs(lm, spans, scores, most), strict=True):
            output = _END.split(decoded(lm, ids))[0].strip()
            record |= {"generation": output} | overlap("knowledge", record["answer"], output)
    return records
