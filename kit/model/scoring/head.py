"""From final hidden states to log-probabilities, without holding tokens × vocabulary logits.

A linear head is applied to one tile (a slice of the vocabulary) at a time. `LinearLogits` has that
sweep and its backward pass, on which the log-probabilities and the KL divergence are built.

A log-probability is computed as −softplus(others − own), where `others` is the log-sum-exp of every
logit but the token's own. Unlike own − logsumexp(all), this keeps 1 − p accurate when p is nearly
1, as it is for a memorised answer.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch.utils.checkpoint import checkpoint

from kit.core.tensors import logp_of
from kit.model.scoring.cpu import thread_map
from kit.utils.device_memory import limit_to_card

R = TypeVar("R")
TensorPair = tuple[Tensor, Tensor]

# A tile of logits fits a CPU's cache, or keeps a GPU busy.
_TILE_LOGITS = {"cpu": 1 << 18, "cuda": 1 << 26}
# Up to this many probabilities are kept for the backward pass. More are recomputed.
KEPT_LOGITS = 1 << 26
# Exponents are clamped here. e^−60 is nothing beside 1, and smaller numbers soon turn subnormal,
# which a CPU multiplies very slowly. The KL divergence multiplies two such numbers.
FLOOR, _KL_FLOOR = -60.0, -35.0


class LinearLogits(NamedTuple):
    """Logits that are yet to be computed: hidden @ weight.T + bias, in the dtype of `hidden`."""

    hidden: Tensor
    weight: Tensor
    bias: Tensor | None

    def logp(self, ids: Tensor) -> TensorPair:
        """[N] The log-probability of each of `ids`, and whether it is the likeliest token."""
        gap, lead = _LogOddsAgainst.apply(*self, ids, self._keeps_tiles(models=1))
        return -softplus(gap), lead >= 0

    def divergence_from(self, reference: "LinearLogits") -> Tensor:
        """[N] KL(reference ‖ self). The reference gets no gradient."""
        frozen = (x if x is None else x.detach() for x in reference)
        return _Divergence.apply(*self, *frozen, self._keeps_tiles(models=2))

    def _keeps_tiles(self, models: int) -> bool:
        size = models * len(self.hidden) * len(self.weight)
        return torch.is_grad_enabled() and size <= limit_to_card(self.hidden.device, KEPT_LOGITS)

    def at(self, ids: Tensor) -> Tensor:
        """[N] The logit of each of `ids`."""
        logits = (self.hidden.float() * self.weight[ids].to(self.hidden.dtype).float()).sum(1)
        return logits if self.bias is None else logits + self.bias[ids]

    def _columns(self, tile: int) -> slice:
        size = _TILE_LOGITS.get(self.hidden.device.type, _TILE_LOGITS["cpu"])
        width = max(1024, limit_to_card(self.hidden.device, size) // len(self.hidden))
        return slice(tile * width, (tile + 1) * width)

    def sweep(self, work: Callable[[int], R]) -> Iterator[R]:
        """`work(tile)` for each tile's number, in order and with no gradient."""
        count = math.ceil(len(self.weight) / self._columns(0).stop)
        return thread_map(work, range(count), self.hidden.device)

    def shifted(self, tile: int, without: Tensor | None = None) -> TensorPair:
        """`subtract_peak` of one tile's fp32 logits. `without` holds an id for each row."""
        columns = self._columns(tile)
        logits = (self.hidden @ self.weight[columns].to(self.hidden.dtype).T).float()
        if self.bias is not None:
            logits.add_(self.bias[columns])
        return subtract_peak(logits, None if without is None else without - columns.start)

    def backward(
        self, ctx: Any, gradient: Callable[[int], TensorPair], add_to_hidden: Callable[..., Any]
    ) -> tuple[Any, Any]:
        """The gradients of the weight and the bias, where `ctx` needs them.

        gradient: gives that of a tile's logits in two factors, an [N, tile] matrix and an [N, 1]
            scale. The scale then goes onto the narrow side of each product, which is cheaper.
        add_to_hidden: gets each tile's share of the gradient of `hidden`, in the same two factors.
        """
        hidden, weight, bias = self.hidden.float(), self.weight, self.bias
        d_weight = torch.empty_like(weight) if ctx.needs_input_grad[1] else None
        d_bias = torch.empty_like(bias) if bias is not None and ctx.needs_input_grad[2] else None

        def work(tile: int) -> TensorPair:
            (matrix, scale), columns = gradient(tile), self._columns(tile)
            if d_bias is not None:
                d_bias[columns] = scale[:, 0] @ matrix.float()
            matrix = matrix.to(self.hidden.dtype)
            if d_weight is not None:
                _matmul_into(d_weight[columns], matrix.T, (hidden * scale).to(matrix.dtype))
            return (matrix @ weight[columns].to(matrix.dtype)).float(), scale

        for factors in self.sweep(work):
            add_to_hidden(*factors)
        return d_weight, d_bias


def subtract_peak(logits: Tensor, without: Tensor | None) -> TensorPair:
    """The logits less each row's largest, in place, and that largest.

    without: a column for each row, which is left out by making it very low. It may be out of range.
    """
    if without is not None:
        columns = without[:, None].clamp(0, logits.shape[1] - 1)
        lowered = logits.gather(1, columns).masked_fill_(columns == without[:, None], -1e30)
        logits.scatter_(1, columns, lowered)
    peak = logits.amax(1, keepdim=True)
    return logits.sub_(peak), peak


def _exp_(x: Tensor, floor: float) -> Tensor:
    """exp(max(x, floor)), in place. On an AMD CPU, torch's exp takes twice as long as its exp2."""
    x.clamp_(min=floor)
    return x.mul_(math.log2(math.e)).exp2_() if x.is_cpu else x.exp_()


def _matmul_into(out: Tensor, a: Tensor, b: Tensor) -> None:
    if out.dtype == a.dtype:
        torch.mm(a, b, out=out)
    else:
        out.copy_(a @ b)


class _LogOddsAgainst(torch.autograd.Function):
    """others − own for each token, and the lead of its logit over the best other."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> TensorPair:
        logits, ids, keep = LinearLogits(*inputs[:3]), *inputs[3:]

        def log_sum_exp(tile: int) -> TensorPair:
            shifted, peak = logits.shifted(tile, without=ids)
            exps = _exp_(shifted, FLOOR)
            if keep:
                ctx.kept[tile] = exps, peak
            return exps.sum(1, keepdim=True).log_() + peak, peak

        ctx.kept = {}
        sums, peaks = zip(*logits.sweep(log_sum_exp), strict=True)
        others, own = torch.cat(sums, 1).logsumexp(1), logits.at(ids)
        lead = own - torch.cat(peaks, 1).amax(1)
        ctx.save_for_backward(*logits, ids, others)
        ctx.mark_non_differentiable(lead)
        return others - own, lead

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        hidden, weight, bias, ids, others = ctx.saved_tensors
        logits, grad = LinearLogits(hidden, weight, bias), grads[0][:, None]

        def softmax_of_others(tile: int) -> TensorPair:
            if tile in ctx.kept:
                exps, peak = ctx.kept.pop(tile)
            else:
                shifted, peak = logits.shifted(tile, without=ids)
                exps = _exp_(shifted, FLOOR)
            return exps.to(hidden.dtype), grad * (peak - others[:, None]).exp()

        # The gradient is the softmax at the other logits, and −1 at the token's own.
        d_hidden = -grad * weight[ids].float()
        d_weight, d_bias = logits.backward(ctx, softmax_of_others, d_hidden.addcmul_)
        if d_weight is not None:
            d_weight.index_put_((ids,), (-grad * hidden).to(d_weight.dtype), accumulate=True)
        if d_bias is not None:
            d_bias.index_put_((ids,), -grads[0].to(d_bias.dtype), accumulate=True)
        return d_hidden.to(hidden.dtype), d_weight, d_bias, None, None


def projected_logp(
    project: Callable[[Tensor], Tensor], final: Tensor, ids: Tensor, chunk: int
) -> TensorPair:
    """`LinearLogits.logp` for any head, such as one that caps its logits, in chunks of tokens."""

    def score(final: Tensor, ids: Tensor) -> TensorPair:
        logits = project(final)
        return logp_of(logits, ids), logits.argmax(1) == ids[:, 0]

    pieces = zip(final.split(chunk), ids[:, None].split(chunk), strict=True)
    scores = (checkpoint(score, *x, use_reentrant=False, preserve_rng_state=False) for x in pieces)
    logp, top = zip(*scores, strict=True)
    return torch.cat(logp), torch.cat(top)


class _Divergence(torch.autograd.Function):
    """KL(p ‖ q), for the reference's probabilities p and the model's q. The gradient is q − p."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        own, reference, keep = LinearLogits(*inputs[:3]), LinearLogits(*inputs[3:6]), inputs[6]

        def sum_tile(tile: int) -> tuple[Tensor, ...]:
            (q, q_peak), (p, p_peak) = own.shifted(tile), reference.shifted(tile)
            gap, q, p = p - q, _exp_(q, _KL_FLOOR), _exp_(p, _KL_FLOOR)
            if keep:
                ctx.kept[tile] = q, p
            return q_peak, p_peak, torch.stack([q.sum(1), p.sum(1), gap.mul_(p).sum(1)])

        ctx.kept = {}
        q_peaks, p_peaks, sums = zip(*own.sweep(sum_tile), strict=True)
        q_sums, p_sums, gaps = torch.stack(sums, 2)
        q_offsets, p_offsets = _tile_offsets(q_peaks, q_sums), _tile_offsets(p_peaks, p_sums)
        scales = (_exp_(offsets.clone(), _KL_FLOOR) for offsets in (q_offsets, p_offsets))
        ctx.save_for_backward(*own, *reference, *scales)
        return (p_offsets.exp() * (gaps + p_sums * (p_offsets - q_offsets))).sum(1)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        *inputs, q_scales, p_scales = ctx.saved_tensors
        own, reference, grad = (
            LinearLogits(*inputs[:3]),
            LinearLogits(*inputs[3:]),
            grads[0][:, None],
        )

        def q_minus_p(tile: int) -> TensorPair:
            # Kept tiles are overwritten, so a second backward pass must recompute them.
            q, p = ctx.kept.pop(tile, None) or (
                _exp_(each.shifted(tile)[0], _KL_FLOOR) for each in (own, reference)
            )
            return q.mul_(q_scales[:, tile, None]).sub_(p.mul_(p_scales[:, tile, None])), grad

        d_hidden = torch.zeros_like(own.hidden, dtype=torch.float32)
        d_weight, d_bias = own.backward(ctx, q_minus_p, lambda part, _: d_hidden.add_(part))
        return (grad * d_hidden).to(own.hidden.dtype), d_weight, d_bias, None, None, None, None


def _tile_offsets(peaks: tuple[Tensor, ...], sums: Tensor) -> Tensor:
    """[N, tiles] What to add to a tile's shifted logits to get log-probabilities."""
    # Shifted once more, since some models' logits are so far from 0 that a log-sum-exp would lose
    # digits there.
    shifted, _ = subtract_peak(torch.cat(peaks, 1), None)
    return shifted - (shifted.exp() * sums).sum(1, keepdim=True).log()
