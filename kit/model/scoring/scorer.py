"""The one place that runs a model on spans and applies its head."""

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from kit.core.rows import Span
from kit.core.tokens import Field, Outputs, Shape, on_device
from kit.model import sharding
from kit.model.scoring.capabilities import ModelCapabilities
from kit.model.scoring.compiling import compiled
from kit.model.scoring.cpu import quick_layers
from kit.model.scoring.divergence import Projection
from kit.model.scoring.head import KEPT_LOGITS, linear_logp, projected_logp
from kit.model.scoring.hooks import full_forward, module_inputs, postprocessed, wrapped_forwards
from kit.model.scoring.packing import packed, packed_attention, padded
from kit.model.scoring.precision import autocast, half_dtype, usable_weights
from kit.utils.process_settings import any_length_attention

_PASS_TOKENS = {"cpu": 2048, "cuda": 8192}
_IDLE = -1  # the number of a span that only fills a forward pass
FROM_HEAD = {"logp", "top"}


class Request(NamedTuple):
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


def _spans(jobs: Sequence[_Job]) -> list[Span]:
    return [span for job in jobs for span in job.spans]


def _deal(jobs: Sequence[_Job], values: dict[Field, Tensor]) -> None:
    """Give each job its own tokens of values that were computed for all."""
    for name, tensor in values.items():
        for job, piece in zip(jobs, tensor.split([job.size for job in jobs]), strict=True):
            job.values[name] = piece


class Scorer:
    """Scores spans under `model`, with matrix products in `dtype` if one is given."""

    def __init__(
        self, model: Any, capabilities: ModelCapabilities, dtype: torch.dtype | None = None
    ) -> None:
        self.model, self.capabilities, self.dtype = model, capabilities, dtype
        self.shape = Shape(
            capabilities.depth, capabilities.width, capabilities.vocabulary, model.device
        )
        self.pass_tokens = _PASS_TOKENS.get(model.device.type, _PASS_TOKENS["cpu"])
        self._own_head = (
            None if capabilities.head is None else model.get_submodule(capabilities.head)
        )
        self._head = self._own_head
        self._half = half_dtype(model)
        self._as_they_are = not self._half and not sharding.units(model)
        # For the passes that keep a gradient.
        self.activation_checkpointing = self.compile = False
        # For a sharded model: the most that any process needs.
        self.agreed_passes: Callable[[int], int] | None = None

    def keep_head(self) -> None:
        """Project through a copy of the head as it is now, whatever training does to it."""
        if self._head is not None:
            self._head = copy.deepcopy(self._head).requires_grad_(False)
            sharding.gather(self._head)

    @contextmanager
    def _computing(self, module: Any, half: torch.dtype | None) -> Iterator[None]:
        """The context in which the model, or one `module` of it, can be called."""
        weights = nullcontext() if self._as_they_are else usable_weights(module, half)
        with autocast(self.shape.device, self.dtype), weights:
            yield

    def project(self, final: Tensor) -> Tensor:
        """[n, vocabulary] fp32 logits, exactly as the model would give them."""
        if self._head is None or self._own_head is None:
            return final.float()
        with self._computing(self._head, self._half):
            logits = self._head(final.to(next(self._head.parameters()).dtype))
        if not self.capabilities.linear_head:
            with self._computing(self.model, self._half):
                one_token = final.new_zeros(1, 1, dtype=torch.long)
                logits = postprocessed(self.model, self._own_head, logits, one_token)
        return logits.float()

    def linear(self, final: Tensor) -> Projection | None:
        """The same logits, not yet computed, if they are a plain linear map of `final`."""
        if (
            self._head is None
            or not self.capabilities.linear_head
            or final.shape[-1] != self._head.weight.shape[1]
        ):
            return None
        weight, bias = map(sharding.whole, (self._head.weight, self._head.bias))
        return Projection(final.to(self.dtype or final.dtype), weight, bias)

    def field(self, spans: Sequence[Span], name: Field) -> Tensor:
        """One field at every scored token of `spans`."""
        return self.run([Request(spans, [name])])[0][name]

    def run(self, requests: Sequence[Request]) -> list[Outputs]:
        """The fields asked for, from as few forward passes as hold them.

        Any other is computed when it is read.
        """
        jobs = [_Job(*request, {}) for request in requests]
        # Requests share forward passes if they read the model to the same depth.
        by_depth: dict[int, list[_Job]] = {}
        for job in jobs:
            if job.fields:
                depth = max(self.shape.depth + 1 if isinstance(k, str) else k for k in job.fields)
                by_depth.setdefault(depth, []).append(job)
        for group in by_depth.values():
            fields = {"final" if k in FROM_HEAD else k for job in group for k in job.fields}
            _deal(group, self._forward(_spans(group), fields))
        self._run_head([job for job in jobs if FROM_HEAD.intersection(job.fields)])
        return [self._outputs(job.spans, job.values) for job in jobs]

    def _run_head(self, jobs: list[_Job]) -> None:
        """Add "logp" and "top" to jobs that have "final"."""
        one_token = [job for job in jobs if job.size == len(job.spans)]
        contexts = len({span.inputs for span in _spans(one_token)})
        fits = contexts <= KEPT_LOGITS // self.shape.vocabulary
        groups = [jobs]
        if fits and contexts < len(_spans(one_token)):
            groups = [one_token, [job for job in jobs if job.size != len(job.spans)]]
        for group in filter(None, groups):
            spans = _spans(group)
            final = torch.cat([job.values["final"] for job in group])
            ids = on_device(target_ids(spans), self.shape.device)
            if group is one_token:
                logp, top = self._shared_logp(spans, final, ids)
            else:
                logp, top = self._logp(final, ids)
            _deal(group, {"logp": logp, "top": top})

    def _outputs(self, spans: Sequence[Span], values: dict[Field, Tensor]) -> Outputs:
        with_gradient = torch.is_grad_enabled()

        def fetch(name: Field) -> Tensor:
            # The value is kept, so it must not depend on the mode in which it happens to be read
            # first.
            with torch.set_grad_enabled(with_gradient):
                return self.field(spans, name)

        return Outputs(fetch, self.project, values, self.linear)

    def _logp(self, final: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        linear = self.linear(final)
        if linear is None:
            return projected_logp(self.project, final, ids, self.shape.chunk)
        return linear_logp(*linear, ids)

    def _shared_logp(
        self, spans: Sequence[Span], final: Tensor, ids: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The same for one-token spans, with the head run once per distinct input."""
        holders = {span.inputs: number for number, span in enumerate(spans)}
        places = {inputs: place for place, inputs in enumerate(holders)}
        logits = self.project(final[on_device(list(holders.values()), self.shape.device)])
        owners = on_device([places[span.inputs] for span in spans], self.shape.device)
        return projected_logp(
            lambda some: logits.index_select(0, some), owners, ids, self.shape.chunk
        )

    @contextmanager
    def _running(self, packs: bool, block: Any = None) -> Iterator[None]:
        """The context of the model's forward pass, or of one `block` that is recomputed."""
        blocks = ()
        if block is None and torch.is_grad_enabled() and self.capabilities.blocks:
            blocks = self.model.get_submodule(self.capabilities.blocks)
        with ExitStack() as stack:
            module = self.model if block is None else block
            stack.enter_context(
                compiled(blocks) if self.compile else quick_layers(module, self.shape.device)
            )
            stack.enter_context(self._computing(module, self._half))
            stack.enter_context(any_length_attention())
            if packs:
                stack.enter_context(packed_attention(self.model))
            if self.activation_checkpointing:
                stack.enter_context(wrapped_forwards(blocks, partial(self._checkpointed, packs)))
            yield

    def _checkpointed(
        self, packs: bool, block: Any, own: Any, /, *args: Any, **options: Any
    ) -> Any:
        """Keep only the block's input, and run it again in the backward pass."""

        def run(*args: Any) -> Any:
            with self._running(packs, block):
                return own(*args, **options)

        return checkpoint(run, *args, use_reentrant=False, preserve_rng_state=False)

    def _forward(self, spans: Sequence[Span], fields: Collection[Field]) -> dict[Field, Tensor]:
        """Each field at the scored positions of `spans`, in their order."""
        packs = max(len(span.inputs) for span in spans) <= self.capabilities.longest_packed
        pieces: dict[Field, list[Tensor]] = {name: [] for name in fields}
        owners: list[int] = []  # for each token that is read, the number of its span
        lay_out, device = packed if packs else padded, self.shape.device
        batches = list(lay_out(spans, self.pass_tokens, device))
        if self.agreed_passes is not None:
            # Nothing is read from the extra forward passes, but they join the graph, so the
            # backward passes agree too.
            (idle,) = lay_out([Span(spans[0].inputs[:1], (0,))], self.pass_tokens, device)
            missing = self.agreed_passes(len(batches)) - len(batches)
            batches += [idle._replace(places={_IDLE: [0]})] * missing
        with self._running(packs):
            for batch in batches:
                index = on_device([at for places in batch.places.values() for at in places], device)
                for name, tensor in self._read(batch.inputs, fields).items():
                    pieces[name].append(tensor.reshape(batch.size, -1).index_select(0, index))
                for number, places in batch.places.items():
                    owners += [number] * len(places)
        order = sorted(range(len(owners)), key=owners.__getitem__)[owners.count(_IDLE) :]
        index = on_device(order, device)
        return {name: torch.cat(tensors).index_select(0, index) for name, tensors in pieces.items()}

    def _read(self, inputs: dict[str, Any], fields: Collection[Field]) -> dict[Field, Tensor]:
        modules: dict[Field, Any] = {}
        for name in fields:
            if isinstance(name, str):
                modules[name] = self._own_head
            elif self.capabilities.hooks_blocks and name < self.capabilities.depth:
                modules[name] = self.model.get_submodule(f"{self.capabilities.blocks}.{name}")
        if all(modules.get(name) is not None for name in fields):
            return module_inputs(self.model, inputs, modules)
        return full_forward(self.model, inputs, fields, self._own_head)

    def batches(self, spans: Sequence[Span]) -> Iterator[slice]:
        """Runs of `spans` that are worth scoring at once when no gradient is kept."""
        start = size = 0
        for number, span in enumerate(spans):
            if size and size + len(span.inputs) > self.pass_tokens:
                yield slice(start, number)
                start, size = number, 0
            size += len(span.inputs)
        if size:
            yield slice(start, len(spans))
