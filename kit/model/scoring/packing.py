"""Lays spans out for a forward pass: packed where the model allows it, and else padded.

A pack is one long sequence that holds the rows end to end, with a shared prefix only once. All
layers but attention treat each token alone, so they run on the pack as it is. Attention is replaced
by `_attend`, which spreads the pack into padded rows, attends within each, and packs the result.
"""

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kit.core.rows import Span
from kit.core.tensors import on_device, right_padded
from kit.utils.process_settings import patched_attribute

_ATTENTION = "kit_rows"  # the name of our attention, and of the argument that it reads
# Attention sees the rows padded, which may take this many times a forward pass's tokens.
_MOST_PADDING = 4


class ForwardBatch(NamedTuple):
    """The inputs of one forward pass.

    places: by a span's index, the positions in the flattened output that predict its targets.
    """

    inputs: dict[str, Any]
    places: Mapping[int, Sequence[int]]


class PaddedRows(NamedTuple):
    """Indices that lead from a pack to padded rows, and back."""

    tokens: Tensor  # [rows, longest]: each token's position in the pack
    owners: Tensor  # [pack]: each packed token's position in the flattened rows

    def unpack(self, states: Tensor) -> Tensor:
        """From [1, heads, pack, size] to [rows, heads, longest, size]."""
        # Not states[0], whose backward pass fills and copies a tensor.
        picked = states.squeeze(0).transpose(0, 1).index_select(0, self.tokens.flatten())
        return picked.unflatten(0, self.tokens.shape).transpose(1, 2)


def pack_spans(
    spans: Sequence[Span], most_tokens: int, device: torch.device
) -> Iterator[ForwardBatch]:
    """Packs of up to `most_tokens`. The spans are sorted, to make equal prefixes neighbours."""
    # Each span's index, and the length of the prefix that it shares with the span before.
    group: list[tuple[int, int]] = []
    size = longest = 0
    for number in sorted(range(len(spans)), key=lambda number: spans[number].inputs):
        inputs = spans[number].inputs
        previous = spans[group[-1][0]].inputs if group else ()
        shared = sum(takewhile(bool, map(operator.eq, previous, inputs)))
        padded_size = (len(group) + 1) * max(longest, len(inputs))
        too_big = size + len(inputs) - shared > most_tokens
        if group and (too_big or padded_size > _MOST_PADDING * most_tokens):
            yield _build_pack(spans, group, longest, device)
            group, size, longest, shared = [], 0, 0, 0
        group.append((number, shared))
        size, longest = size + len(inputs) - shared, max(longest, len(inputs))
    yield _build_pack(spans, group, longest, device)


def _build_pack(
    spans: Sequence[Span], group: Sequence[tuple[int, int]], longest: int, device: torch.device
) -> ForwardBatch:
    ids: list[int] = []
    positions: list[int] = []
    owners: list[int] = []
    path: list[int] = []  # the positions in the pack of the current row's tokens
    paths, places = [], {}
    for row, (number, shared) in enumerate(group):
        inputs, targets = spans[number]
        path = [*path[:shared], *range(len(ids), len(ids) + len(inputs) - shared)]
        ids += inputs[shared:]
        positions += range(shared, len(inputs))
        owners += range(row * longest + shared, row * longest + len(inputs))
        paths.append(path)
        places[number] = path[-len(targets) :]
    rows = PaddedRows(right_padded(paths, 0, device), on_device(owners, device))
    pack = {
        "input_ids": on_device([ids], device),
        "position_ids": on_device([positions], device),
        _ATTENTION: rows,
    }
    return ForwardBatch(pack, places)


def group_by_length(rows: Sequence[Sequence[int]], most_tokens: int) -> Iterator[list[int]]:
    """The rows' indices, longest first, in groups that fit `most_tokens` when padded."""
    waiting = sorted(range(len(rows)), key=lambda number: -len(rows[number]))
    while waiting:
        count = max(1, most_tokens // len(rows[waiting[0]]))
        yield waiting[:count]
        waiting = waiting[count:]


def split_by_size(sizes: Sequence[int], limit: int) -> Iterator[slice]:
    """Consecutive runs whose sizes add up to at most `limit`. A larger item stands alone.

    >>> [(run.start, run.stop) for run in split_by_size([2, 2, 9, 1], 5)]
    [(0, 2), (2, 3), (3, 4)]
    """
    start = total = 0
    for number, size in enumerate(sizes):
        if total and total + size > limit:
            yield slice(start, number)
            start, total = number, 0
        total += size
    if sizes:
        yield slice(start, len(sizes))


def padded_inputs(
    rows: Sequence[Sequence[int]], pad: int, device: torch.device
) -> dict[str, Tensor]:
    return {
        "input_ids": right_padded(rows, pad, device),
        "attention_mask": right_padded([[1] * len(row) for row in rows], 0, device),
    }


def pad_spans(
    spans: Sequence[Span], most_tokens: int, device: torch.device
) -> Iterator[ForwardBatch]:
    """Batches of rows of similar length, padded on the right, which a causal model ignores."""
    for group in group_by_length([span.inputs for span in spans], most_tokens):
        rows, places = [spans[number].inputs for number in group], {}
        for row, number in enumerate(group):
            end = row * len(rows[0]) + len(rows[row])
            places[number] = range(end - len(spans[number].targets), end)
        yield ForwardBatch(padded_inputs(rows, 0, device), places)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any
) -> tuple[Tensor, None]:
    """Causal attention within each row of a pack, at a cost that follows the rows' lengths."""
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    extras = [mask, *map(options.get, ("softcap", "s_aux", "position_bias"))]
    if any(extra is not None for extra in extras):
        raise NotImplementedError("attention with capped scores, sinks or a bias cannot be packed")
    rows: PaddedRows | None = options.get(_ATTENTION)
    if rows is not None:
        query, key, value = map(rows.unpack, (query, key, value))
    if key.dtype == torch.float32:
        # Softmax ignores what all keys have in common. In Pythia that part drives scores to 1e5,
        # where the fused kernel's rounding spoils the gradient.
        key = key - key[:, :, :1].detach()
    out, _ = sdpa_attention_forward(
        module, query, key, value, None, scaling=options.get("scaling"), is_causal=True
    )
    if rows is None:
        return out, None
    return out.flatten(0, 1).index_select(0, rows.owners)[None], None


def packed_attention(model: Any) -> AbstractContextManager[None]:
    """Let `model` read packs. transformers builds no mask for a custom attention."""
    from transformers import AttentionInterface

    AttentionInterface.register(_ATTENTION, _attend)
    return patched_attribute(model.config.get_text_config(), "_attn_implementation", _ATTENTION)
