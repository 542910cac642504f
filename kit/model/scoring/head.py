"""From final hidden states to log-probabilities, without holding tokens × vocabulary logits.

A log-probability is computed as −softplus(others − own), where `others` is the log-sum-exp of every
logit but the token's own. Unlike own − logsumexp(all), this keeps 1 − p accurate when p is nearly
1, as it is for a memorised answer.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch.utils.checkpoint import checkpoint

from kit.model.scoring.cpu import in_threads, product

R = TypeVar("R")
# A tile of logits fits a CPU's cache, or keeps a GPU busy.
_TILE_LOGITS = {"cpu": 1 << 18, "cuda": 1 << 26}
# Up to this many probabilities are kept for the backward pass. More are recomputed.
KEPT_LOGITS = 1 << 26
# e^−60 is nothing beside 1, and smaller numbers soon turn subnormal, which a CPU multiplies very
# slowly.
FLOOR = -60.0


def over_tiles(work: Callable[[int, slice], R], hidden: Tensor, weight: Tensor) -> Iterator[R]:
    """`work(number, tile)` for each slice of the vocabulary, in order and with no gradient."""
    width = max(1024, _TILE_LOGITS.get(hidden.device.type, _TILE_LOGITS["cpu"]) // len(hidden))
    tiles = [slice(start, start + width) for start in range(0, len(weight), width)]
    return in_threads(lambda each: work(*each), enumerate(tiles), hidden.device)


def tile_logits(hidden: Tensor, weight: Tensor, bias: Tensor | None, tile: slice) -> Tensor:
    logits = product(hidden, weight[tile].to(hidden.dtype).T).float()
    return logits if bias is None else logits.add_(bias[tile])


def own_logits(hidden: Tensor, weight: Tensor, bias: Tensor | None, ids: Tensor) -> Tensor:
    logits = (hidden.float() * weight[ids].to(hidden.dtype).float()).sum(1)
    return logits if bias is None else logits + bias[ids]


def leave_out(logits: Tensor, columns: Tensor) -> None:
    """Sink one logit in each row, in place. A column outside the tile sinks none."""
    inside = columns.clamp(0, logits.shape[1] - 1)
    logits.scatter_(1, inside, logits.gather(1, inside).masked_fill_(inside == columns, -1e30))


def exp_(x: Tensor, floor: float) -> Tensor:
    """exp(max(x, floor)), in place. On an AMD CPU, torch's exp takes twice as long as its exp2."""
    x.clamp_(min=floor)
    return x.mul_(math.log2(math.e)).exp2_() if x.device.type == "cpu" else x.exp_()


def store_product(a: Tensor, b: Tensor, out: Tensor) -> None:
    """out = a @ b, computed in the dtype of `a`."""
    if out.dtype == a.dtype:
        torch.mm(a, b.to(a.dtype), out=out)
    else:
        out.copy_(a @ b.to(a.dtype))


def _scaled(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, ids: Tensor, tile: slice
) -> tuple[Tensor, Tensor]:
    """exp(logits − their largest) and that largest, for one tile.

    Each token's own logit is left out.
    """
    logits = tile_logits(hidden, weight, bias, tile)
    leave_out(logits, ids[:, None] - tile.start)
    peak = logits.amax(1, keepdim=True)
    return exp_(logits.sub_(peak), FLOOR), peak


class _Others(torch.autograd.Function):
    """The log-sum-exp and the largest of the other tokens' logits, under a linear head."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None, ids: Tensor, keep: bool
    ) -> Any:
        def summed(number: int, tile: slice) -> tuple[Tensor, Tensor]:
            scaled, peak = _scaled(hidden, weight, bias, ids, tile)
            if keep:
                ctx.kept[number] = scaled, peak
            return scaled.sum(1, keepdim=True).log_() + peak, peak

        ctx.kept = {}
        sums, peaks = zip(*over_tiles(summed, hidden, weight), strict=True)
        others, best = torch.cat(sums, 1).logsumexp(1), torch.cat(peaks, 1).amax(1)
        own = own_logits(hidden, weight, bias, ids)
        ctx.save_for_backward(hidden, weight, bias, ids, others)
        lead = own - best
        ctx.mark_non_differentiable(lead)
        return others - own, lead

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        hidden, weight, bias, ids, others = ctx.saved_tensors
        grad, wide = grads[0][:, None], hidden.float()
        d_hidden = -grad * weight[ids].float()
        d_weight = torch.empty_like(weight) if ctx.needs_input_grad[1] else None
        d_bias = torch.empty_like(bias) if ctx.needs_input_grad[2] else None

        def pulled(number: int, tile: slice) -> tuple[Tensor, Tensor]:
            scaled, peak = ctx.kept.pop(number, None) or _scaled(hidden, weight, bias, ids, tile)
            # The gradient of the logits is share × scaled. The share goes onto the narrow side of
            # each product.
            share, scaled = grad * (peak - others[:, None]).exp(), scaled.to(hidden.dtype)
            if d_weight is not None:
                store_product(scaled.T, wide * share, d_weight[tile])
            if d_bias is not None:
                d_bias[tile] = share[:, 0] @ scaled.float()
            return product(scaled, weight[tile].to(hidden.dtype)).float(), share

        for part, share in over_tiles(pulled, hidden, weight):
            d_hidden.addcmul_(part, share)
        if d_weight is not None:
            d_weight.index_put_((ids,), (-grad * wide).to(d_weight.dtype), accumulate=True)
        if d_bias is not None:
            d_bias.index_put_((ids,), -grads[0].to(d_bias.dtype), accumulate=True)
        return d_hidden.to(hidden.dtype), d_weight, d_bias, None, None


def linear_logp(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, ids: Tensor
) -> tuple[Tensor, Tensor]:
    """Each token's log-probability, and whether it is the likeliest.

    Products run in the dtype of `hidden`.
    """
    keep = torch.is_grad_enabled() and len(hidden) * len(weight) <= KEPT_LOGITS
    gap, lead = _Others.apply(hidden, weight, bias, ids, keep)
    return -softplus(gap), lead >= 0


def projected_logp(
    project: Callable[[Tensor], Tensor], final: Tensor, ids: Tensor, chunk: int
) -> tuple[Tensor, Tensor]:
    """The same for any head, such as one that caps its logits, `chunk` tokens at a time."""

    def score(final: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        logits = project(final)
        gap = logits.scatter(1, ids, -1e30).logsumexp(1) - logits.gather(1, ids)[:, 0]
        return -softplus(gap), logits.argmax(1) == ids[:, 0]

    pieces = zip(final.split(chunk), ids[:, None].split(chunk), strict=True)
    scores = (checkpoint(score, *x, use_reentrant=False, preserve_rng_state=False) for x in pieces)
    logp, top = zip(*scores, strict=True)
    return torch.cat(logp), torch.cat(top)
