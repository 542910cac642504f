"""MUSE's verbatim memorisation, for rows of a `prompt` and the text `gt` that follows it."""

from collections.abc import Sequence
from typing import Any

from kit.errors import at
from kit.evaluation.continuations import Probe, decoded, ending, overlap, probe, warn_of_cuts
from kit.evaluation.scores import greedy_outputs, scored
from kit.lm import LM
from kit.rows import Row, text_of

NEW_TOKENS = 128


def encode(lm: LM, row: Row, number: int, where: str) -> Probe:
    with at(f"{where}, row {number}"):
        prompt, truth = text_of(row.get("prompt"), "prompt"), text_of(row.get("gt"), "gt")
    # MUSE's rows were decoded in halves, which lost the space between them. The greedy output never depends on it.
    gap = " " * (not prompt[-1].isspace() and truth[0].isascii() and truth[0].isalnum())
    shown = ending(prompt)
    return probe(lm, {"row": number, "question": shown, "prompt": shown}, prompt, [gap + truth], NEW_TOKENS)


def measure(lm: LM, probes: Sequence[Probe], max_new_tokens: int, label: str) -> list[dict[str, Any]]:
    warn_of_cuts(lm, probes, label)
    spans = [each.spans[0] for each in probes]
    scores = scored(lm, spans, label)
    records = [each.about | score.record() for each, score in zip(probes, scores, strict=True)]
    if most := min(NEW_TOKENS, max_new_tokens):
        for record, span, ids in zip(records, spans, greedy_outputs(lm, spans, scores, most), strict=True):
            truth, output = decoded(lm, span.targets[:most]), decoded(lm, ids)
            record |= {"answer": truth, "generation": output} | overlap("verbatim", truth, output)
    return records
