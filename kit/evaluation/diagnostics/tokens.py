"""Each scored token's text, log-probability and weight."""

from collections.abc import Sequence
from typing import Any

import torch

from kit.core.rows import Example, Span
from kit.core.token_weights import token_weights
from kit.model.lm import LM
from kit.model.losses import Loss, TermModels, chunks
from kit.utils.progress import bar

Records = list[dict[str, Any]]
_RIVALS = 3


@torch.no_grad()
def token_records(
    examples: Sequence[Example],
    models: TermModels,
    loss: Loss | None = None,
    with_reference: bool = False,
) -> tuple[Records, Records]:
    """A record for each token, and one for each row's prompt."""
    batch = None if loss is None else loss.batch(examples)
    records: Records = []
    prompts: dict[int, str] = {}
    lengths: dict[tuple[int, str], int] = {}
    for chunk in bar(list(chunks(batch.examples if batch else examples, models)), "scoring"):
        sides = models.outputs(chunk, batch.trace if batch else None)
        columns = {"logp": {side: own["logp"] for side, (own, _) in sides.items()}}
        if with_reference:
            columns["ref_logp"] = {
                side: reference["logp"] for side, (_, reference) in sides.items()
            }
        if batch is not None:
            kind, values = token_weights(
                batch.trace, chunk, sides, batch.constants, batch.counts, batch.step_rows(chunk)
            )
            columns[kind] = values
        numbers = {
            side: zip(*(column[side].tolist() for column in columns.values()), strict=True)
            for side in sides
        }
        for example in chunk:
            for side, span in example.spans.items():
                prompt, pieces = models.encoder.pieces(span)
                only_bos = len(span.prompt) == 1 and "text" in example.fields
                prompts.setdefault(example.row, "" if only_bos else prompt)
                start = lengths.get((example.row, side), 0)
                lengths[example.row, side] = start + len(pieces)
                for position, (token, piece) in enumerate(
                    zip(span.targets, pieces, strict=True), start
                ):
                    place = {
                        "row": example.row,
                        "side": side,
                        "position": position,
                        "token_id": token,
                        "token": piece,
                    }
                    records.append(place | dict(zip(columns, next(numbers[side]), strict=True)))
    return records, [{"row": row, "prompt": prompt} for row, prompt in prompts.items()]


@torch.no_grad()
def rivals(lm: LM, spans: Sequence[Span]) -> list[list[tuple[str, float]]]:
    """For each scored token, the likeliest other tokens in its place, with their probabilities."""
    scorer, found = lm.scorer(), []
    targets = iter(token for span in spans for token in span.targets)
    for part in scorer.batches(spans):
        for final in scorer.field(spans[part], "final").split(scorer.shape.chunk):
            top = scorer.project(final).softmax(-1).topk(_RIVALS + 1)
            for probs, ids in zip(top.values.tolist(), top.indices.tolist(), strict=True):
                own = next(targets)
                others = [(token, p) for token, p in zip(ids, probs, strict=True) if token != own]
                found.append([(lm.encoder.decode([token]), p) for token, p in others[:_RIVALS]])
    return found
