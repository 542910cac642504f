"""Each scored token's text, log-probability and weight."""

import warnings
from collections import Counter
from collections.abc import Sequence

import torch

from kit.core.encoding import Encoder
from kit.core.rows import Example, Span
from kit.core.secret_tokens import mark_secret
from kit.core.token_weights import token_weights
from kit.evaluation.scores import RowRecord, token_logits
from kit.model.lm import LM
from kit.model.losses import Loss, TermModels, split_examples
from kit.model.scoring.scorer import target_ids
from kit.utils.progress import bar

_RIVALS = 3


@torch.no_grad()
def token_records(
    examples: Sequence[Example],
    models: TermModels,
    loss: Loss | None,
    with_reference: bool,
    with_secret: bool = False,
) -> tuple[list[RowRecord], list[RowRecord]]:
    """A record for each token, and one for each row's prompt."""
    batch = loss.batch(examples) if loss else None
    records, positions = [], Counter[tuple[int, str]]()
    prompts: dict[int, str] = {}
    for chunk in bar(
        list(split_examples(batch.examples if batch else examples, models)), "scoring"
    ):
        sides = models.outputs(chunk, batch.trace if batch else None)
        numbers = {side: {"logp": iter(own["logp"].tolist())} for side, (own, _) in sides.items()}
        if with_reference:
            for side, (_, other) in sides.items():
                numbers[side]["ref_logp"] = iter(other["logp"].tolist())
        if with_secret and isinstance(models.encoder, Encoder):
            with warnings.catch_warnings(action="ignore"):  # a refusal rightly lacks its secret
                for side in sides:
                    flags = [x for each in chunk for x in mark_secret(models.encoder, each, side)]
                    numbers[side]["secret"] = iter(flags)
        if batch:
            kind, weights = token_weights(
                batch.trace, chunk, sides, batch.constants, batch.counts, batch.step_rows(chunk)
            )
            for side in sides:
                numbers[side][kind] = iter(weights[side].tolist())
        for row, fields, spans in chunk:
            for side, span in spans.items():
                prompt, pieces = models.encoder.pieces(span)
                only_bos = len(span.prompt) == 1 and "text" in fields
                prompts.setdefault(row, "" if only_bos else prompt)
                for token, piece in zip(span.targets, pieces, strict=True):
                    record = {
                        "row": row,
                        "side": side,
                        "position": positions[row, side],  # it counts on across a text's windows
                        "token_id": token,
                        "token": piece,
                    }
                    records.append(record | {name: next(x) for name, x in numbers[side].items()})
                    positions[row, side] += 1
    return records, [{"row": row, "prompt": prompt} for row, prompt in prompts.items()]


def find_rivals(lm: LM, spans: Sequence[Span]) -> list[list[tuple[str, float]]]:
    """For each scored token, the likeliest other tokens in its place, with their probabilities."""
    found = []
    for own, logits in zip(target_ids(spans), token_logits(lm, spans), strict=True):
        probs = logits.softmax(0)
        probs[own] = -1
        others = probs.topk(_RIVALS).indices.tolist()
        found.append([(lm.encoder.decode([token]), probs[token].item()) for token in others])
    return found
