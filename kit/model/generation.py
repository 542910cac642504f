"""Greedy decoding and sampling: by the kit's own loop, or else by transformers' `generate`."""

import itertools
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from kit.core.rows import Span
from kit.core.tensors import left_padded, right_padded
from kit.model.decoding import Continuation, decode
from kit.model.parameters import base_model
from kit.model.scoring.scorer import Scorer
from kit.utils.process_settings import patched_attribute, reused_memory
from kit.utils.progress import bar
from kit.utils.seeding import seeded

Continuations = list[Continuation]

_BATCH_TOKENS, _BATCH_ROWS = 16384, 512
_FIRST_ROUND = 24
_REPEATED_TOKENS, _LONGEST_CYCLE = 12, 64


def _make_batches(
    scorer: Scorer, rows: Continuations, steps: int = sys.maxsize
) -> Iterator[Continuations]:
    """The unfinished rows, longest first, in batches that have room for `steps` more tokens.

    If the model cannot be padded on the left, only rows of equal length share a batch.
    """
    most = scorer.tokens_that_fit(min(_BATCH_TOKENS, 2 * scorer.capabilities.rope_switch))
    queue = sorted((row for row in rows if row.left), key=lambda row: -len(row.ids))
    while queue:
        batch = queue[:_BATCH_ROWS]
        width = len(batch[0].ids) + max(min(row.left, steps) for row in batch)
        batch = batch[: max(1, most // width)]
        if not scorer.capabilities.pads_left:
            batch = [row for row in batch if len(row.ids) == len(batch[0].ids)]
        yield batch
        queue = queue[len(batch) :]


def decode_greedily(scorer: Scorer, rows: Continuations) -> None:
    """Write the likeliest token until each row ends.

    Unlearned models often repeat themselves up to the limit. Such a row leaves its batch, one
    forward pass shows how far the repetition goes on, and decoding resumes there.
    """
    repeated = _REPEATED_TOKENS
    while batches := list(_make_batches(scorer, rows)):
        drafts: dict[Continuation, list[int]] = {}
        decode(scorer.model, batches, partial(_pick_likeliest, drafts, repeated), "generating")
        spans = [Span.after(row.ids, draft) for row, draft in drafts.items()]
        for row, count in zip(drafts, _count_accepted(scorer, spans), strict=True):
            row.stopped = False
            row.extend(drafts[row][:count])
        repeated *= 4  # so that repetitions that break off cost few forward passes


def _pick_likeliest(
    drafts: dict[Continuation, list[int]],
    repeated: int,
    groups: list[Continuations],
    logits: Tensor,
) -> None:
    """A row whose last `repeated` tokens repeat a cycle is paused, and gets a draft of the rest."""
    # On a CPU, torch's argmax is not vectorised, and takes as long as a small model's head.
    tokens = (logits.numpy() if logits.is_cpu else logits).argmax(1).tolist()
    for group, token in zip(groups, tokens, strict=True):
        for row in group:
            row.extend([token])
            if row.left > repeated and (cycle := _find_cycle(row.tokens, repeated)):
                drafts[row] = list(itertools.islice(itertools.cycle(cycle), row.left))
                row.stopped = True


def _find_cycle(ids: list[int], repeated: int) -> list[int]:
    """The shortest run of ids that the last `repeated` of them repeat, or none.

    >>> _find_cycle([9, 1, 2, 1, 2, 1], 3), _find_cycle([9, 1, 2, 1, 2, 1], 4)
    ([2, 1], [])
    """
    tail = ids[-repeated:]
    for period in range(1, min(_LONGEST_CYCLE, len(ids) - repeated) + 1):
        if ids[-1 - period] == ids[-1] and ids[-repeated - period : -period] == tail:
            return ids[-period:]
    return []


def _count_accepted(scorer: Scorer, spans: list[Span]) -> Iterator[int]:
    """For each span, how many of its tokens greedy decoding would write before it wrote another."""
    for part in scorer.batches(spans):
        top = scorer.field(spans[part], "top").cpu()
        for each in top.split([len(span.targets) for span in spans[part]]):
            yield int(each.cumprod(0).sum())


def decode_randomly(scorer: Scorer, rows: Continuations, temperature: float, seed: int) -> None:
    """Draw from the model's whole distribution until each row ends."""
    # Each row has its own column of random numbers, so that it does not depend on the batch.
    steps = max((row.limit for row in rows), default=0)
    uniforms = torch.rand(steps, len(rows), generator=torch.Generator().manual_seed(seed))
    column = {row: number for number, row in enumerate(rows)}

    def pick(groups: list[Continuations], logits: Tensor) -> None:
        """Take the first token at which the cumulative probability passes the row's number."""
        step = len(groups[0][0].tokens)
        columns = [[column[row] for row in group] for group in groups]
        cumulative = (logits / temperature).softmax(-1).cumsum_(-1)
        numbers = uniforms[step, right_padded(columns, 0, uniforms.device)]
        numbers = numbers.to(logits.device) * cumulative[:, -1:]
        tokens = torch.searchsorted(cumulative, numbers, right=True).clamp(max=logits.shape[1] - 1)
        for group, drawn in zip(groups, tokens.tolist(), strict=True):
            for row, token in zip(group, drawn, strict=False):
                row.extend([token])

    decode(scorer.model, list(_make_batches(scorer, rows)), pick, "sampling")


def generate_greedily(scorer: Scorer, rows: Continuations) -> None:
    """`decode_greedily` through `generate`, for a model that the kit's loop cannot run.

    A batch runs as long as its slowest row, so finished rows drop out between ever longer rounds.
    """
    steps = _FIRST_ROUND
    while batches := list(_make_batches(scorer, rows, steps)):
        for batch in bar(batches, "generating"):
            _generate(scorer, batch, steps)
        steps *= 8


def generate_randomly(
    scorer: Scorer, rows: Continuations, temperature: float, seed: int, top_k: int = 200
) -> None:
    """Sample through `generate`, in one batch. With `top_k` 0, any token can be drawn."""
    model, steps = scorer.model, rows[0].limit
    progress = bar(None, "sampling", total=steps, unit="token")

    def count_step(*_: Any) -> None:
        progress.update()

    counting = base_model(model).register_forward_hook(count_step)
    with counting, seeded(model.device, seed), progress, reused_memory(model.device):
        while rows := [row for row in rows if row.left]:
            _generate(scorer, rows, steps, do_sample=True, temperature=temperature, top_k=top_k)


def _generate(scorer: Scorer, rows: Continuations, steps: int, **sampling: Any) -> None:
    """Add up to `steps` tokens to each row."""
    stop_ids, owner = sorted(rows[0].stop_ids), base_model(scorer.model)
    ids = left_padded([row.ids for row in rows], stop_ids[0], owner.device)
    mask = left_padded([[1] * len(row.ids) for row in rows], 0, owner.device)
    # No row may run past the model's positions, even if its surplus is thrown away.
    steps = min(steps, max(len(row.ids) + row.left for row in rows) - ids.shape[1])
    # The cache is of no use past LongRoPE's switch, and few models' `generate` builds it again.
    if (room := scorer.capabilities.rope_switch - ids.shape[1]) >= 0:
        steps = min(steps, room + 1)
    settings = GenerationConfig(
        max_new_tokens=steps, eos_token_id=stop_ids, pad_token_id=stop_ids[0], **sampling
    )
    # A checkpoint's own settings, such as a repetition penalty, would fill every gap in ours.
    with patched_attribute(owner, "generation_config", GenerationConfig()):
        output = owner.generate(input_ids=ids, attention_mask=mask, generation_config=settings)
    for row, tokens in zip(rows, output[:, ids.shape[1] :].tolist(), strict=True):
        row.extend(tokens)
