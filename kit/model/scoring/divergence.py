"""KL(reference ‖ model) under two linear heads, from one sweep over tiles of the vocabulary."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from kit.model.scoring import head
from kit.model.scoring.cpu import product
from kit.model.scoring.head import exp_, over_tiles, store_product, tile_logits

# e^−35 is nothing beside 1 even a million times over, and the product of two such numbers is not
# yet subnormal.
_FLOOR = -35.0


class Projection(NamedTuple):
    """Logits that are yet to be computed: hidden @ weight.T + bias.

    The products are in the dtype of `hidden`.
    """

    hidden: Tensor
    weight: Tensor
    bias: Tensor | None

    def lowered(self, tile: slice) -> tuple[Tensor, Tensor]:
        """A tile of logits less each token's largest, and that largest."""
        logits = tile_logits(*self, tile)
        peak = logits.amax(1, keepdim=True)
        return logits.sub_(peak), peak

    def divergence_from(self, reference: "Projection") -> Tensor:
        """[N] KL(reference ‖ self). The reference gets no gradient."""
        keep = (
            torch.is_grad_enabled() and 2 * len(self.hidden) * len(self.weight) <= head.KEPT_LOGITS
        )
        return _Divergence.apply(*self, *(x if x is None else x.detach() for x in reference), keep)


def _log_shares(peaks: tuple[Tensor, ...], sums: Tensor) -> Tensor:
    """[N, tiles] What turns a tile's lowered logits into log-probabilities."""
    # Lowered once more, since some models' logits are so far from 0 that a log-sum-exp would lose
    # digits there.
    lowered = torch.cat(peaks, 1)
    lowered -= lowered.amax(1, keepdim=True)
    return lowered - (lowered.exp() * sums).sum(1, keepdim=True).log()


class _Divergence(torch.autograd.Function):
    """With p the reference's probabilities and q the model's, the logits' gradient is q − p."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        own, reference, keep = Projection(*inputs[:3]), Projection(*inputs[3:6]), inputs[6]

        def summed(number: int, tile: slice) -> tuple[Tensor, Tensor, Tensor]:
            (q, q_peak), (p, p_peak) = own.lowered(tile), reference.lowered(tile)
            gap, q, p = p - q, exp_(q, _FLOOR), exp_(p, _FLOOR)
            if keep:
                ctx.kept[number] = q, p
            return q_peak, p_peak, torch.stack([q.sum(1), p.sum(1), gap.mul_(p).sum(1)])

        ctx.kept = {}
        q_peaks, p_peaks, sums = zip(*over_tiles(summed, own.hidden, own.weight), strict=True)
        q_sums, p_sums, gaps = torch.stack(sums, 2)
        q_shares, p_shares = _log_shares(q_peaks, q_sums), _log_shares(p_peaks, p_sums)
        ctx.save_for_backward(
            *own, *reference, exp_(q_shares.clone(), _FLOOR), exp_(p_shares.clone(), _FLOOR)
        )
        return (p_shares.exp() * (gaps + p_sums * (p_shares - q_shares))).sum(1)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        *inputs, q_shares, p_shares = ctx.saved_tensors
        own, reference, grad = Projection(*inputs[:3]), Projection(*inputs[3:]), grads[0][:, None]
        hidden, weight, bias = own
        d_hidden = torch.zeros_like(hidden, dtype=torch.float32)
        pulled = (grad * hidden).to(hidden.dtype)
        d_weight = torch.empty_like(weight) if ctx.needs_input_grad[1] else None
        d_bias = torch.empty_like(bias) if bias is not None and ctx.needs_input_grad[2] else None

        def sloped(number: int, tile: slice) -> Tensor:
            # They are overwritten, so a second backward pass must recompute them.
            q, p = ctx.kept.pop(number, None) or (
                exp_(each.lowered(tile)[0], _FLOOR) for each in (own, reference)
            )
            slope = q.mul_(q_shares[:, number, None]).sub_(p.mul_(p_shares[:, number, None]))
            if d_bias is not None:
                d_bias[tile] = grad[:, 0] @ slope
            slope = slope.to(hidden.dtype)
            if d_weight is not None:
                store_product(slope.T, pulled, d_weight[tile])
            return product(slope, weight[tile].to(hidden.dtype))

        for part in over_tiles(sloped, hidden, weight):
            d_hidden += part
        return (grad * d_hidden).to(hidden.dtype), d_weight, d_bias, None, None, None, None
