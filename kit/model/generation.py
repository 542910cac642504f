"""Decoding from token ids."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kit.core.rows import Span
from kit.model.parameters import base_model
from kit.model.scoring.packing import left_padded
from kit.model.scoring.scorer import Scorer
from kit.utils.process_settings import patched_attribute, reused_memory
from kit.utils.progress import bar
from kit.utils.seeding import seeded

_BATCH_TOKENS = 16384
_FIRST_ROUND = 24
_REPEATED_TOKENS, _LONGEST_CYCLE = 12, 64


@dataclass(eq=False)
class _Row:
    """A prompt with what has been written after it, and how many more ids may follow."""

    ids: list[int]
    left: int

    def write(self, new: Sequence[int], stop_ids: Collection[int] = ()) -> None:
        for token in new[: self.left]:
            if token in stop_ids:
                self.left = 0
                return
            self.ids.append(token)
            self.left -= 1

    @property
    def end(self) -> int:
        return len(self.ids) + self.left


def _unfinished(rows: Iterable[_Row]) -> list[_Row]:
    """The rows that go on, longest first."""
    return sorted((row for row in rows if row.left > 0), key=lambda row: -len(row.ids))


def greedy(
    scorer: Scorer,
    prompts: Sequence[Sequence[int]],
    budgets: Sequence[int],
    stop_ids: Collection[int],
) -> list[list[int]]:
    """Up to `budgets[i]` new ids for prompt i, without the EOS.

    A row leaves its batch as soon as it ends. So does one that has begun to repeat itself, as
    unlearned models often do up to the limit: one forward pass shows how far the repetition goes
    on, and decoding resumes there.
    """
    rows = list(map(_Row, map(list, prompts), budgets))
    queue, evidence = _unfinished(rows), _REPEATED_TOKENS
    progress = bar(None, "generating", total=len(queue), unit="row")
    with progress, reused_memory(scorer.shape.device):
        while queue:
            drafts: dict[_Row, list[int]] = {}
            while queue:
                size = max(1, _BATCH_TOKENS // max(row.end for row in queue))
                drafts |= _extend(scorer.model, queue[:size], stop_ids, evidence, progress)
                queue = queue[size:]
            spans = [Span.after(row.ids, draft) for row, draft in drafts.items()]
            for row, count in zip(drafts, _agreed(scorer, spans), strict=True):
                row.write(drafts[row][:count])
            queue = _unfinished(drafts)
            progress.update(len(drafts) - len(queue))
            evidence *= 4  # so that repetitions that break off cost few forward passes
    return [row.ids[len(prompt) :] for row, prompt in zip(rows, prompts, strict=True)]


def _extend(
    model: Any, batch: list[_Row], stop_ids: Collection[int], evidence: int, progress: Any
) -> dict[_Row, list[int]]:
    """Add tokens to each row until it ends or repeats itself. Returns drafts for the latter."""
    from kit.model.scoring.decoder import Decoder, survivors

    decoder, drafts, written = Decoder(model), {}, 0
    logits = decoder.start([row.ids for row in batch])
    while batch:
        written += 1
        for row, token in zip(batch, _likeliest(logits), strict=True):
            row.write([token], stop_ids)
            if row.left > evidence and (cycle := _cycle(row.ids[-written:], evidence)):
                drafts[row] = list(itertools.islice(itertools.cycle(cycle), row.left))
            progress.update(row.left == 0)
        kept = survivors([row.left > 0 and row not in drafts for row in batch])
        batch = [batch[index] for index in kept]
        if batch:
            logits = decoder.advance([row.ids for row in batch], kept)
    return drafts


def _cycle(ids: list[int], evidence: int) -> list[int]:
    """The shortest run of ids that the last `evidence` of them repeat, or none.

    >>> _cycle([9, 1, 2, 1, 2, 1], 3), _cycle([9, 1, 2, 1, 2, 1], 4)
    ([2, 1], [])
    """
    tail = ids[-evidence:]
    for period in range(1, min(_LONGEST_CYCLE, len(ids) - evidence) + 1):
        if ids[-1 - period] == ids[-1] and ids[-evidence - period : -period] == tail:
            return ids[-period:]
    return []


def _agreed(scorer: Scorer, spans: Sequence[Span]) -> Iterator[int]:
    """For each span, how many of its tokens greedy decoding would write before it wrote another."""
    for part in scorer.batches(spans):
        top = scorer.field(spans[part], "top").cpu()
        for each in top.split([len(span.targets) for span in spans[part]]):
            yield int(each.cumprod(0).sum())


def _likeliest(logits: torch.Tensor) -> list[int]:
    # On a CPU, torch's argmax is not vectorised, and takes as long as a small model's head.
    return (logits.numpy() if logits.device.type == "cpu" else logits).argmax(1).tolist()


def greedy_in_rounds(
    model: Any,
    prompts: Sequence[Sequence[int]],
    budgets: Sequence[int],
    stop_ids: Collection[int],
    *,
    left_pad: bool,
) -> list[list[int]]:
    """The same through `generate`, for a model that the kit's decoder cannot run.

    A batch runs as long as its slowest row, so decoding goes in rounds, and rows that have ended
    drop out between them. Without `left_pad`, only prompts of equal length share a batch.
    """
    rows = list(map(_Row, map(list, prompts), budgets))
    waiting, length = _unfinished(rows), _FIRST_ROUND
    with bar(None, "generating", total=len(waiting), unit="row") as progress:
        while waiting:
            queue = waiting
            while queue:
                longest = len(queue[0].ids)
                size = max(1, _BATCH_TOKENS // (longest + length))
                batch = [row for row in queue[:size] if left_pad or len(row.ids) == longest]
                queue = queue[len(batch) :]
                # No row may run past the model's positions, even if its surplus is thrown away.
                steps = min(length, max(row.end for row in batch) - longest)
                outputs = _generate(model, [row.ids for row in batch], steps, stop_ids)
                for row, new in zip(batch, outputs, strict=True):
                    row.write(new, stop_ids)
                    progress.update(row.left == 0)
            waiting, length = _unfinished(waiting), length * 8
    return [row.ids[len(prompt) :] for row, prompt in zip(rows, prompts, strict=True)]


def sampled(
    model: Any,
    prompt: Sequence[int],
    count: int,
    length: int,
    stop_ids: Collection[int],
    temperature: float,
    seed: int,
    top_k: int = 200,
) -> list[list[int]]:
    """`count` random continuations of one prompt, each with its EOS if it reached one.

    With `top_k` 0, any token can be drawn.
    """
    progress = bar(None, "sampling", total=length, unit="token")

    def count_step(*_: Any) -> None:
        progress.update()

    settings = {"do_sample": True, "temperature": temperature, "top_k": top_k}
    counting = base_model(model).register_forward_hook(count_step)
    with counting, seeded(model.device, seed), progress, reused_memory(model.device):
        return _generate(model, [prompt] * count, length, stop_ids, **settings)


def _generate(
    model: Any,
    texts: Sequence[Sequence[int]],
    steps: int,
    stop_ids: Collection[int],
    **sampling: Any,
) -> list[list[int]]:
    """The ids that transformers' `generate` adds to each text, up to and with its EOS."""
    from transformers import GenerationConfig

    pad, owner = min(stop_ids), base_model(model)
    ids = left_padded(texts, pad, model.device)
    mask = left_padded([[1] * len(text) for text in texts], 0, model.device)
    settings = GenerationConfig(
        max_new_tokens=steps, eos_token_id=sorted(stop_ids), pad_token_id=pad, **sampling
    )
    # A checkpoint's own settings, such as a repetition penalty, would fill every gap in ours.
    with patched_attribute(owner, "generation_config", GenerationConfig()):
        output = owner.generate(input_ids=ids, attention_mask=mask, generation_config=settings)
    return [
        new[: next((at + 1 for at, token in enumerate(new) if token in stop_ids), None)]
        for new in output[:, ids.shape[1] :].tolist()
    ]
