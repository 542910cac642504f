"""Lays spans out for a forward pass: packed without padding where the model allows, else padded."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from kit.core.rows import Span
from kit.core.tokens import on_device
from kit.utils.process_settings import patched_attribute

_ATTENTION = "kit_rows"
# Attention sees the rows padded, which may take this many times a forward pass's tokens.
_MOST_PADDING = 4


class PackedBatch(NamedTuple):
    """One forward pass.

    `places` says, for some spans by number, where in the flattened output they are predicted.
    """

    inputs: dict[str, Any]
    places: Mapping[int, Sequence[int]]
    size: int


class PaddedRows(NamedTuple):
    """How attention finds the rows in a pack."""

    tokens: Tensor  # [rows, longest]: the place in the pack of each token of each row
    # [pack]: the place in the flattened rows that gives each packed token its result.
    owners: Tensor

    def unpack(self, states: Tensor) -> Tensor:
        """From [1, heads, pack, size] to [rows, heads, longest, size]."""
        # Not states[0], whose backward pass fills and copies a tensor.
        picked = states.squeeze(0).transpose(0, 1).index_select(0, self.tokens.flatten())
        return picked.unflatten(0, self.tokens.shape).transpose(1, 2)


def _common_length(a: Sequence[int], b: Sequence[int]) -> int:
    return next(
        (at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b))
    )


def packed(spans: Sequence[Span], most_tokens: int, device: torch.device) -> Iterator[PackedBatch]:
    """Rows end to end.

    A prefix that several rows share, such as a question or a system prompt, is there once.
    """
    # A span's number, and how much it shares with the span before.
    group: list[tuple[int, int]] = []
    size = longest = 0
    for number in sorted(range(len(spans)), key=lambda number: spans[number].inputs):
        inputs = spans[number].inputs
        shared = _common_length(spans[group[-1][0]].inputs, inputs) if group else 0
        padded_size = (len(group) + 1) * max(longest, len(inputs))
        too_big = size + len(inputs) - shared > most_tokens
        if group and (too_big or padded_size > _MOST_PADDING * most_tokens):
            yield _pack(spans, group, longest, device)
            group, size, longest, shared = [], 0, 0, 0
        group.append((number, shared))
        size, longest = size + len(inputs) - shared, max(longest, len(inputs))
    yield _pack(spans, group, longest, device)


def _pack(
    spans: Sequence[Span], group: Sequence[tuple[int, int]], longest: int, device: torch.device
) -> PackedBatch:
    ids: list[int] = []
    positions: list[int] = []
    owners: list[int] = []
    path: list[int] = []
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
    return PackedBatch(pack, places, len(ids))


def by_length(rows: Sequence[Sequence[int]], most_tokens: int) -> Iterator[list[int]]:
    """The rows' numbers, longest first, in groups that fit `most_tokens` when padded."""
    waiting = sorted(range(len(rows)), key=lambda number: -len(rows[number]))
    while waiting:
        count = max(1, most_tokens // len(rows[waiting[0]]))
        yield waiting[:count]
        waiting = waiting[count:]


def left_padded(rows: Sequence[Sequence[int]], pad: int, device: torch.device) -> Tensor:
    width = max(map(len, rows))
    return torch.tensor([[*[pad] * (width - len(row)), *row] for row in rows], device=device)


def right_padded(rows: Sequence[Sequence[int]], pad: int, device: torch.device) -> Tensor:
    width = max(map(len, rows))
    return on_device([[*row, *[pad] * (width - len(row))] for row in rows], device)


def padded_inputs(
    rows: Sequence[Sequence[int]], pad: int, device: torch.device
) -> dict[str, Tensor]:
    return {
        "input_ids": right_padded(rows, pad, device),
        "attention_mask": right_padded([[1] * len(row) for row in rows], 0, device),
    }


def padded(spans: Sequence[Span], most_tokens: int, device: torch.device) -> Iterator[PackedBatch]:
    """Rows of like length, padded on the right, where a causal model's tokens cannot see it."""
    for group in by_length([span.inputs for span in spans], most_tokens):
        rows, places = [spans[number].inputs for number in group], {}
        for row, number in enumerate(group):
            end = row * len(rows[0]) + len(rows[row])
            places[number] = range(end - len(spans[number].targets), end)
        yield PackedBatch(padded_inputs(rows, 0, device), places, len(rows) * len(rows[0]))


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any
) -> tuple[Tensor, None]:
    """Causal attention within each row of a pack, at a cost that follows the rows' lengths."""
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
    grouped = key.shape[1] != query.shape[1]
    out = scaled_dot_product_attention(
        query, key, value, is_causal=True, scale=options.get("scaling"), enable_gqa=grouped
    ).transpose(1, 2)
    if rows is None:
        return out.contiguous(), None
    return out.flatten(0, 1).index_select(0, rows.owners)[None], None


def packed_attention(model: Any) -> AbstractContextManager[None]:
    """Let `model` read packs. transformers builds no mask for an attention of a foreign name."""
    from transformers import AttentionInterface

    AttentionInterface.register(_ATTENTION, _attend)
    return patched_attribute(model.config.get_text_config(), "_attn_implementation", _ATTENTION)
