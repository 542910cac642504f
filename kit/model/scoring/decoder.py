"""Batched decoding over one key-value cache, in which each row can step back by itself."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

from kit.model.parameters import base_model
from kit.model.scoring.capabilities import agree
from kit.model.scoring.packing import left_padded

_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}
_SPARE = 64


class _PreallocatedLayer(DynamicLayer):
    """Writes into spare room.

    The plain layer copies its whole past for each token, half of a big batch's time.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._stores: list[torch.Tensor] = []
        self._end = 0

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> Any:
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        past, rows, count = self.get_seq_length(), len(key_states), key_states.shape[-2]
        news = (key_states, value_states)
        if not self._stores or self._end + count > self._stores[0].shape[-2]:
            self._stores = [
                new.new_empty(*new.shape[:2], past + count + _SPARE, new.shape[-1]) for new in news
            ]
            self._end = past
            if past:
                self._stores[0][:, :, :past], self._stores[1][:, :, :past] = self.keys, self.values
        # The decoder cuts only the last rows and the first positions, so the past still ends at
        # `_end`.
        for store, new in zip(self._stores, news, strict=True):
            store[:rows, :, self._end : self._end + count] = new
        self._end += count
        self.keys: torch.Tensor = self._stores[0][:rows, :, self._end - count - past : self._end]
        self.values: torch.Tensor = self._stores[1][:rows, :, self._end - count - past : self._end]
        return self.keys, self.values


def _arguments(model: Any) -> set[str]:
    return set(inspect.signature(base_model(model).forward).parameters)


def has_plain_cache(model: Any) -> bool:
    """Whether all that the model keeps of the past is a key and a value for each token."""
    layers = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
    stateful = getattr(base_model(model), "_is_stateful", False)
    return (
        not stateful
        and layers <= _ATTENTION
        and bool({"cache", "past_key_values"} & _arguments(model))
    )


@torch.no_grad()
def can_decode(model: Any) -> bool:
    """Whether a `Decoder` gives the model's own logits, for a padded row that outlives another."""
    # `generate` rebuilds such a model's cache when a row outgrows the short rotation, far beyond a
    # trial's length.
    switches = "longrope" in str(getattr(model.config.get_text_config(), "rope_parameters", ""))
    if switches or not has_plain_cache(model):
        return False
    row, decoder = [3, 4, 9], Decoder(model)
    try:
        decoder.start([[5, 6, 7, 8], row[:-1]])
        found = decoder.advance([row], [1])
    # Models refuse a foreign cache in many ways, and all of them mean that `generate` must do.
    except Exception:
        return False
    plain = model(input_ids=torch.tensor([row], device=model.device), use_cache=False)
    return agree(found, plain.logits[:, -1])


class Decoder:
    """Feeds a batch one token at a time, with its rows right-aligned in the cache.

    A row steps back by sliding right, over the entries that it gives up. Masking them instead would
    leave gaps, which sliding windows and ALiBi count as distance. Use it inside `lm.computing()`.
    """

    def __init__(self, model: Any, *, branching: bool = False) -> None:
        self._model, self._device, self._takes = model, model.device, _arguments(model)
        # transformers has two names for this argument, depending on its version.
        self._cache_name = "cache" if "cache" in self._takes else "past_key_values"
        # Without a config every layer keeps its whole past, which a sliding layer needs after a
        # step back.
        self._cache = DynamicCache()
        if not branching:
            self._cache.layer_class_to_replicate = _PreallocatedLayer
        self._lengths: list[int] = []

    def start(self, rows: Sequence[Sequence[int]]) -> torch.Tensor:
        """The next token's logits for each row: [rows, vocabulary]."""
        self._lengths = [len(row) for row in rows]
        return self._forward(rows)

    def advance(self, rows: Sequence[Sequence[int]], kept: Sequence[int]) -> torch.Tensor:
        """The same for the `survivors` of the last call.

        Each is now a prefix of what it was, plus one token.
        """
        shifts = [
            self._lengths[index] + 1 - len(row) for index, row in zip(kept, rows, strict=True)
        ]
        self._lengths = [len(row) for row in rows]
        past = max(self._lengths) - 1
        for layer in self._cache.layers:
            if layer.is_initialized:
                layer.keys, layer.values = (
                    _slide(part, kept, shifts, past) for part in (layer.keys, layer.values)
                )
        return self._forward([row[-1:] for row in rows])

    def branch(self, rows: Sequence[Sequence[int]], parents: Sequence[int]) -> torch.Tensor:
        """The same for a `branching` decoder: each row is one of the last call, plus one token."""
        self._lengths = [len(row) for row in rows]
        past, index = max(self._lengths) - 1, torch.tensor(parents, device=self._device)
        for layer in self._cache.layers:
            if layer.is_initialized:
                layer.keys = layer.keys[:, :, -past:].index_select(0, index)
                layer.values = layer.values[:, :, -past:].index_select(0, index)
        return self._forward([row[-1:] for row in rows])

    def _forward(self, rows: Sequence[Sequence[int]]) -> torch.Tensor:
        ids = left_padded(rows, 0, self._device)
        lengths = torch.tensor(self._lengths, device=self._device)
        positions = torch.arange(-max(self._lengths), 0, device=self._device) + lengths[:, None]
        optional = {"position_ids": positions[:, -ids.shape[1] :].clamp(min=0), "logits_to_keep": 1}
        output = self._model(
            input_ids=ids,
            attention_mask=(positions >= 0).long(),
            use_cache=True,
            **{self._cache_name: self._cache},
            **{name: value for name, value in optional.items() if name in self._takes},
        )
        return output.logits[:, -1].float()


def _slide(
    states: torch.Tensor, kept: Sequence[int], shifts: Sequence[int], past: int
) -> torch.Tensor:
    """The last `past` positions of the `kept` rows, each moved right by its shift.

    `states` is [rows, heads, positions, size]. This works in place, so a row may only move up, and
    only into the place of a row that has ended.
    """
    for row, (source, shift) in enumerate(zip(kept, shifts, strict=True)):
        if shift or source != row:
            states[row] = states[source].roll(shift, dims=-2)
    return states[: len(kept), :, -past:]


def survivors(alive: Sequence[bool]) -> list[int]:
    """The live rows, in the order that copies least: the last ones fill the gaps."""
    count = sum(alive)
    movers = (index for index in range(count, len(alive)) if alive[index])
    return [index if alive[index] else next(movers) for index in range(count)]
