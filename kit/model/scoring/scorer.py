"""The one place that runs a model on spans and applies its head.

`Scorer.run` works in two stages. `_forward` lays the spans out in batches, runs the model up to its
head, and picks the hidden states at the scored tokens. `_logp` then gives log-probabilities.
"""

import copy
import gc
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from kit.core.outputs import Field, ModelShape, Outputs
from kit.core.rows import Span
from kit.core.tensors import on_device
from kit.model import sharding
from kit.model.scoring.capabilities import ModelCapabilities
from kit.model.scoring.compiling import compiled
from kit.model.scoring.head import LinearLogits, TensorPair, projected_logp
from kit.model.scoring.hooks import (
    by_position,
    capture_inputs,
    full_forward,
    postprocessed,
    wrapped_forwards,
)
from kit.model.scoring.packing import pack_spans, packed_attention, pad_spans, split_by_size
from kit.model.scoring.precision import autocast, half_dtype, usable_weights
from kit.utils import distributed
from kit.utils.device_memory import free_bytes
from kit.utils.grouping import group_by
from kit.utils.process_settings import attention_settings

R = TypeVar("R")
_PASS_TOKENS = {"cpu": 2048, "cuda": 8192}  # the most tokens in one forward pass
_FEWEST_TOKENS = 32  # halving stops here, since a row is never cut
# A token's activations in one block, in hidden states: all that its backward pass needs, and what
# stays once the block has run (its input, keys and values). Llama-2 keeps 22 of the first.
_WORKING, _LEFT = 32, 3
_IDLE = -1  # stands for a span's index in a forward pass whose results are not used
FROM_HEAD = {"logp", "top"}  # the fields that are computed from "final"


class ScoreRequest(NamedTuple):
    """Some spans, and the fields wanted at their scored tokens."""

    spans: Sequence[Span]
    fields: Collection[Field]


def target_ids(spans: Sequence[Span]) -> list[int]:
    return [token for span in spans for token in span.targets]


class _Job(NamedTuple):
    """A request, and the values that have been computed for it so far."""

    spans: Sequence[Span]
    fields: Collection[Field]
    values: dict[Field, Tensor]

    @property
    def size(self) -> int:
        return sum(len(span.targets) for span in self.spans)


def _join_spans(jobs: Sequence[_Job]) -> list[Span]:
    return [span for job in jobs for span in job.spans]


def _distribute(jobs: Sequence[_Job], values: dict[Field, Tensor]) -> None:
    """Split values that were computed for all `jobs` together, and give each job its part."""
    for name, tensor in values.items():
        for job, piece in zip(jobs, tensor.split([job.size for job in jobs]), strict=True):
            job.values[name] = piece


class Scorer:
    """Scores spans under `model`, with matrix products in `dtype` if one is given.

    Training sets three attributes:

    activation_checkpointing, compile: apply to the passes that keep a gradient.
    agreed_passes: every process must run a sharded model equally often. This maps the number of
        passes needed here to the most that any process needs.
    """

    def __init__(
        self, model: Any, capabilities: ModelCapabilities, dtype: torch.dtype | None = None
    ) -> None:
        self.model, self.capabilities, self.dtype = model, capabilities, dtype
        self.shape = ModelShape(
            capabilities.depth, capabilities.width, capabilities.vocabulary, model.device
        )
        self.most_tokens = _PASS_TOKENS.get(model.device.type, _PASS_TOKENS["cpu"])
        # Several processes must cut their rows alike, whatever memory each has.
        self.follows_memory = model.device.type == "cuda" and distributed.world_size() == 1
        self._live_head: Any = (
            None if capabilities.head is None else model.get_submodule(capabilities.head)
        )
        self._head: Any = self._live_head  # until `keep_head` puts a copy here
        self._half = half_dtype(model)
        self._plain_weights = not self._half and not sharding.sharded_blocks(model)
        self.activation_checkpointing = self.compile = False
        self.agreed_passes: Callable[[int], int] | None = None

    @property
    def pass_tokens(self) -> int:
        """The most tokens in the next forward pass."""
        return self.tokens_that_fit(self.most_tokens)

    def tokens_that_fit(self, most: int) -> int:
        """`most`, or the power of two that would take one to two thirds of CUDA's free memory."""
        if not self.follows_memory:
            return most
        keeps_all = torch.is_grad_enabled() and not self.activation_checkpointing
        states = _WORKING + self.shape.depth * (_WORKING if keeps_all else _LEFT)
        token_bytes = states * self.shape.width * (2 if self._half else 4)
        return min(most, 1 << (free_bytes(self.shape.device) // (3 * token_bytes)).bit_length())

    def retry_smaller(self, work: Callable[[], R]) -> R:
        """Call `work`, and after each failed allocation again with passes of half the size.

        If even one row does not fit, it starts over with activation checkpointing.
        """
        most = self.most_tokens
        while self.follows_memory:
            size = self.pass_tokens
            try:
                return work()
            except torch.OutOfMemoryError:
                if size > _FEWEST_TOKENS:
                    self.most_tokens = size // 2
                elif self.capabilities.blocks and not self.activation_checkpointing:
                    self.most_tokens, self.activation_checkpointing = most, True
                else:
                    raise
            gc.collect()
        return work()

    def keep_head(self) -> None:
        """Project through a copy of the head as it is now, whatever training does to it."""
        if self._head is not None:
            self._head = copy.deepcopy(self._head).requires_grad_(False)
            sharding.gather(self._head)

    @contextmanager
    def _computing(self, module: Any) -> Iterator[None]:
        """Autocast, with the weights of `module` gathered and cast if they need it."""
        weights = nullcontext() if self._plain_weights else usable_weights(module, self._half)
        with autocast(self.shape.device, self.dtype), weights:
            yield

    def project(self, final: Tensor) -> Tensor:
        """[n, vocabulary] fp32 logits, exactly as the model would give them."""
        if self._head is None:
            return final.float()
        with self._computing(self._head):
            logits = self._head(final.to(next(self._head.parameters()).dtype))
        if not self.capabilities.linear_head:  # the model may scale or cap them
            with self._computing(self.model):
                one_token = final.new_zeros(1, 1, dtype=torch.long)
                logits = postprocessed(self.model, self._live_head, logits, one_token)
        return logits.float()

    def linear(self, final: Tensor) -> LinearLogits | None:
        """The same logits, not yet computed, if they are a plain linear map of `final`."""
        if not self.capabilities.linear_head or final.shape[-1] != self._head.weight.shape[1]:
            return None
        weight, bias = map(sharding.full_tensor, (self._head.weight, self._head.bias))
        return LinearLogits(final.to(self.dtype or final.dtype), weight, bias)

    def field(self, spans: Sequence[Span], name: Field) -> Tensor:
        """One field at every scored token of `spans`."""
        return self.run([ScoreRequest(spans, [name])])[0][name]

    def run(self, requests: Sequence[ScoreRequest]) -> list[Outputs]:
        """The fields asked for, from as few forward passes as hold them.

        Any other is computed when it is read.
        """
        if torch.is_grad_enabled():  # the graph keeps every pass, so only the caller can do less
            return self._run(requests)
        return self.retry_smaller(partial(self._run, requests))

    def _run(self, requests: Sequence[ScoreRequest]) -> list[Outputs]:
        jobs = [_Job(*request, {}) for request in requests]
        # Requests share forward passes if they need the model up to the same layer.
        for group in group_by([job for job in jobs if job.fields], self._last_layer).values():
            fields = {"final" if k in FROM_HEAD else k for job in group for k in job.fields}
            _distribute(group, self._forward(_join_spans(group), fields))
        if group := [job for job in jobs if FROM_HEAD.intersection(job.fields)]:
            final = torch.cat([job.values["final"] for job in group])
            ids = on_device(target_ids(_join_spans(group)), self.shape.device)
            logp, top = self.logp(final, ids)
            _distribute(group, {"logp": logp, "top": top})
        return [self._outputs(job.spans, job.values) for job in jobs]

    def _last_layer(self, job: _Job) -> int:
        return max(self.shape.depth + 1 if isinstance(k, str) else k for k in job.fields)

    def _outputs(self, spans: Sequence[Span], values: dict[Field, Tensor]) -> Outputs:
        # A value is cached, so it must not depend on the grad mode of its first reader.
        fetch = torch.set_grad_enabled(torch.is_grad_enabled())(partial(self.field, spans))
        return Outputs(fetch, self.project, values, self.linear)

    def logp(self, final: Tensor, ids: Tensor) -> TensorPair:
        linear = self.linear(final)
        if linear is None:
            return projected_logp(self.project, final, ids, self.shape.chunk)
        return linear.logp(ids)

    @contextmanager
    def _running(self, packs: bool, block: Any = None) -> Iterator[None]:
        """Switch on the speed-ups for a forward pass, or for one `block` that is recomputed."""
        blocks = ()
        if block is None and torch.is_grad_enabled() and self.capabilities.blocks:
            blocks = self.model.get_submodule(self.capabilities.blocks)
        with ExitStack() as stack:
            if self.compile:
                stack.enter_context(compiled(blocks))
            stack.enter_context(self._computing(self.model if block is None else block))
            stack.enter_context(attention_settings())
            if packs:
                stack.enter_context(packed_attention(self.model))
            if self.activation_checkpointing:
                stack.enter_context(
                    wrapped_forwards(blocks, partial(self._run_checkpointed, packs))
                )
            yield

    def _run_checkpointed(
        self, packs: bool, block: Any, own: Any, /, *args: Any, **options: Any
    ) -> Any:
        """Keep only the block's input, and run it again in the backward pass."""

        def run(*args: Any) -> Any:
            with self._running(packs, block):
                return own(*args, **options)

        return checkpoint(run, *args, use_reentrant=False, preserve_rng_state=False)

    def _forward(self, spans: Sequence[Span], fields: Collection[Field]) -> dict[Field, Tensor]:
        """Each field at the scored tokens of `spans`, in their order."""
        packs = max(len(span.inputs) for span in spans) <= self.capabilities.longest_packed
        pieces: dict[Field, list[Tensor]] = {name: [] for name in fields}
        owners: list[int] = []  # for each scored token, the index of its span
        lay_out, device = pack_spans if packs else pad_spans, self.shape.device
        most_tokens = min(self.pass_tokens, 2 * self.capabilities.rope_switch)
        batches = list(lay_out(spans, most_tokens, device))
        if self.agreed_passes is not None:
            # The extra forward passes are on one token that is dropped below. They join the graph,
            # so that the processes' backward passes agree too.
            (idle,) = lay_out([Span(spans[0].inputs[:1], (0,))], self.pass_tokens, device)
            missing = self.agreed_passes(len(batches)) - len(batches)
            batches += [idle._replace(places={_IDLE: [0]})] * missing
        with self._running(packs):
            for batch in batches:
                index = on_device([at for places in batch.places.values() for at in places], device)
                ids = batch.inputs["input_ids"]
                for name, tensor in self._run_batch(batch.inputs, fields).items():
                    # Of several residual streams, the first is the one that the blocks read.
                    flat = by_position(tensor, ids).reshape(ids.numel(), -1)[:, : tensor.shape[-1]]
                    pieces[name].append(flat.index_select(0, index))
                for number, places in batch.places.items():
                    owners += [number] * len(places)
        # Batches hold the spans in another order, so sort the tokens back.
        order = sorted(range(len(owners)), key=owners.__getitem__)[owners.count(_IDLE) :]
        index = on_device(order, device)
        return {name: torch.cat(tensors).index_select(0, index) for name, tensors in pieces.items()}

    def _run_batch(self, inputs: dict[str, Any], fields: Collection[Field]) -> dict[Field, Tensor]:
        """One forward pass. If each field is a module's input, it stops at the last of them."""
        modules: dict[Field, Any] = {}
        for name in fields:
            if isinstance(name, str):
                modules[name] = self._live_head
            elif self.capabilities.hooks_blocks and name < self.capabilities.depth:
                modules[name] = self.model.get_submodule(f"{self.capabilities.blocks}.{name}")
        if all(modules.get(name) is not None for name in fields):
            return capture_inputs(self.model, inputs, modules)
        return full_forward(self.model, inputs, fields, self._live_head)

    def batches(self, spans: Sequence[Span]) -> Iterator[slice]:
        """Cut `spans` into runs that fit a forward pass, for scoring with no gradient."""
        return split_by_size([len(span.inputs) for span in spans], self.pass_tokens)
