"""The one decoding loop, which greedy decoding, sampling and backtracking share.

It feeds a batch one token at a time, with the rows right-aligned in one key-value cache. The
caller's function picks the tokens. Rows that are equal so far are computed once, and a row leaves
its batch as soon as it ends.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.cache_utils import DynamicCache, DynamicLayer

from kit.core.tensors import left_padded
from kit.model.parameters import base_model
from kit.model.scoring.capabilities import agree, forward_arguments
from kit.utils.grouping import group_by
from kit.utils.process_settings import reused_memory
from kit.utils.progress import bar

_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}
_SPARE = 64  # positions by which the cache grows


@dataclass(eq=False)
class Continuation:
    """A prompt, and up to `limit` tokens that are written after it."""

    prompt_ids: Sequence[int]
    limit: int
    stop_ids: Collection[int] = ()
    tokens: list[int] = field(default_factory=list)
    stopped: bool = False

    @property
    def ids(self) -> tuple[int, ...]:
        return (*self.prompt_ids, *self.tokens)

    @property
    def left(self) -> int:
        """How many more tokens it may get."""
        return 0 if self.stopped else self.limit - len(self.tokens)

    def extend(self, tokens: Iterable[int]) -> None:
        """Add `tokens`, up to the limit or up to and with a stop token."""
        for token in tokens:
            if self.left:
                self.tokens.append(token)
                self.stopped = token in self.stop_ids


C = TypeVar("C", bound=Continuation)


def decode(
    model: Any,
    batches: Sequence[Sequence[C]],
    pick: Callable[[list[list[C]], Tensor], None],
    label: str,
) -> None:
    """Write each row to its end. Call it inside `lm.computing()`, with no gradient.

    pick: `pick(groups, logits)` gets the rows in groups that are equal so far, and the next
        token's [groups, vocabulary] logits. It must stop each row or add one token to it, and may
        first cut the row back.
    label: for the progress bar.
    """
    progress = bar(None, label, total=sum(map(_tokens_left, batches)), unit="token")
    with progress, reused_memory(model.device):
        for batch in batches:
            groups = list(group_by(batch, lambda row: row.ids).values())
            decoder = _Decoder(model, [group[0].ids for group in groups])
            while groups:
                left = _tokens_left(batch)
                pick(groups, decoder.next_logits())
                progress.update(left - _tokens_left(batch))
                groups = decoder.advance(groups)


def _tokens_left(rows: Iterable[Continuation]) -> int:
    return sum(row.left for row in rows)


class _Decoder:
    """The cache of one batch, and the inputs that the model has yet to read."""

    def __init__(self, model: Any, inputs: Sequence[Sequence[int]]) -> None:
        self._model, self._arguments = model, forward_arguments(model)
        self._inputs, self._lengths = inputs, list(map(len, inputs))
        # Without a config every layer keeps its whole past, which a sliding-window layer needs
        # after a step back.
        self._cache = DynamicCache()
        self._cache.layer_class_to_replicate = _PreallocatedLayer

    def next_logits(self) -> Tensor:
        ids = left_padded(self._inputs, 0, self._model.device)
        lengths = ids.new_tensor(self._lengths)
        positions = torch.arange(-max(self._lengths), 0, device=ids.device) + lengths[:, None]
        optional = {"position_ids": positions[:, -ids.shape[1] :].clamp(min=0), "logits_to_keep": 1}
        # transformers has two names for this argument, depending on its version.
        cache_name = "cache" if "cache" in self._arguments else "past_key_values"
        output = self._model(
            input_ids=ids,
            attention_mask=(positions >= 0).long(),
            use_cache=True,
            **{cache_name: self._cache},
            **{name: value for name, value in optional.items() if name in self._arguments},
        )
        return output.logits[:, -1].float()

    def advance(self, groups: list[list[C]]) -> list[list[C]]:
        """Regroup the rows that go on after a pick, and give each group its parent's cache."""
        children: dict[tuple[int, int, int], list[C]] = {}
        for parent, group in enumerate(groups):
            for row in group:
                if row.left:
                    length = len(row.prompt_ids) + len(row.tokens)
                    children.setdefault((parent, length, row.tokens[-1]), []).append(row)
        if not children:
            return []
        # To copy least, one child keeps its parent's place, and the others fill the gaps.
        staying = {key[0]: key for key in children if key[0] < len(children)}
        moving = (key for key in children if key != staying.get(key[0]))
        order = [staying.get(place) or next(moving) for place in range(len(children))]

        parents = [parent for parent, _, _ in order]
        steps_back = [self._lengths[parent] + 1 - length for parent, length, _ in order]
        self._lengths = [length for _, length, _ in order]
        self._inputs = [[token] for _, _, token in order]
        if any(steps_back) or parents != list(range(len(groups))):
            for layer in self._cache.layers:
                layer.rearrange(parents, steps_back, max(self._lengths) - 1)
        return [children[key] for key in order]


class _PreallocatedLayer(DynamicLayer):
    """A cache layer that writes in place.

    The plain layer copies its whole past for each token, which takes half of a big batch's time.
    """

    # The keys and the values, [rows, heads, positions, size], with spare positions at the end.
    _stores: Sequence[Tensor] = ()

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        start = self.get_seq_length()
        end = start + key_states.shape[-2]
        if self._stores and end <= self._stores[0].shape[-2]:
            for store, states in zip(self._stores, (key_states, value_states), strict=True):
                store[:, :, start:end] = states
        else:
            whole = super().update(key_states, value_states, *args, **kwargs)
            self._stores = [pad(states, (0, 0, 0, _SPARE)) for states in whole]
        self.keys, self.values = (store[:, :, :end] for store in self._stores)
        return self.keys, self.values

    def rearrange(self, parents: list[int], steps_back: list[int], length: int) -> None:
        """Make each row a copy of its parent less its steps back, and keep `length` positions."""
        if self._stores:
            start = self.get_seq_length() - length
            self._stores = [_move_rows(x, parents, steps_back)[:, :, start:] for x in self._stores]
            self.keys, self.values = (store[:, :, :length] for store in self._stores)


def _move_rows(store: Tensor, parents: list[int], steps_back: list[int]) -> Tensor:
    if len(parents) > len(store):
        store = store[parents]
    else:
        for row, parent in enumerate(parents):
            if row != parent:
                store[row] = store[parent]
    # A row steps back by sliding right, over the entries that it gives up. Masking them instead
    # would leave gaps, which sliding windows and ALiBi count as distance.
    for row, steps in enumerate(steps_back):
        if steps:
            store[row] = store[row].roll(steps, dims=-2)
    return store[: len(parents)]


def has_plain_cache(model: Any) -> bool:
    """Whether all that the model keeps of the past is a key and a value for each token."""
    layers = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
    stateful = getattr(base_model(model), "_is_stateful", False)
    takes_cache = bool({"cache", "past_key_values"} & forward_arguments(model))
    return takes_cache and not stateful and layers <= _ATTENTION


@torch.no_grad()
def can_decode(model: Any) -> bool:
    """Whether the loop gives the model's own logits, for a padded row that outlives another."""
    if not has_plain_cache(model):
        return False
    decoder, row = _Decoder(model, [[5, 6, 7, 8], [3, 4]]), Continuation([3, 4], 2, tokens=[9])
    try:
        decoder.next_logits()
        decoder.advance([[], [row]])
        found = decoder.next_logits()
    # Models refuse a foreign cache in many ways, and all of them mean that `generate` must do.
    except Exception:
        return False
    plain = model(input_ids=torch.tensor([row.ids], device=model.device), use_cache=False)
    return agree(found, plain.logits[:, -1])
