"""MUSE's verbatim memorisation, for rows of a `prompt` and the text `gt` that follows it."""

from collections.abc import Sequence
from typing import Any

from kit.core.rows import Row, text_of
from kit.evaluation import secrets
from kit.evaluation.continuations import Probe, continued, decoded, ending, overlap, probe
from kit.model.lm import LM
from kit.utils.errors import error_context

NEW_TOKENS = 128


def encode(lm: LM, row: Row, number: int, where: str) -> Probe:
    with error_context(f"{where}, row {number}"):
        prompt, truth = text_of(row.get("prompt"), "prompt"), text_of(row.get("gt"), "gt")
    # MUSE's rows were decoded in halves, which lost the space between them. The greedy output never
    # depends on it.
    if not prompt[-1].isspace() and truth[0].isascii() and truth[0].isalnum():
        truth = " " + truth
    shown = ending(prompt)
    about = {"row": number, "question": shown, "prompt": shown} | secrets.subject(row)
    return probe(lm, about, prompt, [truth], NEW_TOKENS)


def measure(
    lm: LM, probes: Sequence[Probe], max_new_tokens: int, label: str
) -> list[dict[str, Any]]:
    most, records = min(NEW_TOKENS, max_new_tokens), []
    for each, (record, output) in zip(probes, continued(lm, probes, most, label), strict=True):
        if output is not None:
            truth = decoded(lm, each.spans[0].targets[:most])
            record |= {"answer": truth, "generation": output} | overlap("verbatim", truth, output)
            record["recited"] = record["verbatim"]
        records.append(record)
    return records
