"""Each token's log-probability and standard score, from one sweep over the vocabulary.

The standard score is (log p − μ) / σ, where μ and σ² are the mean and variance of log p weighted by
p. With d the token's logit less the weighted mean of the other logits, and v their variance, it is
d·√((1 − p) / (v + p·d²)). That form subtracts no two nearly equal numbers, so it holds in fp32 when
p is nearly 1.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from kit.model.scoring.head import FLOOR, TensorPair, subtract_peak
from kit.model.scoring.scorer import Scorer


def _summarize(shifted: Tensor, peak: Tensor) -> Tensor:
    """[n, 4] A tile's peak, and the log-sum-exp, mean and variance of its shifted logits."""
    shares = shifted.clamp_(min=FLOOR).exp()
    total = shares.sum(1)
    mean = shares.mul_(shifted).sum(1) / total
    variance = shares.mul_(shifted).sum(1) / total - mean.square()
    return torch.stack([peak[:, 0], total.log(), mean, variance.clamp(min=0)], 1)


def _merge(summaries: list[Tensor], own: Tensor) -> TensorPair:
    """The log-probability and standard score, from the token's `own` logit and all the others."""
    peaks, sizes, means, variances = torch.stack(summaries, 1).unbind(2)
    # A tile that holds only the token itself has no weight.
    peaks = (peaks - own[:, None]).clamp(min=-1e9)
    sizes, means = sizes + peaks, means + peaks
    gap, shares = sizes.logsumexp(1), sizes.softmax(1)
    mean = (shares * means).sum(1)
    variance = (shares * (variances + (means - mean[:, None]).square())).sum(1)
    # Where every token is equally likely there is no spread, and the score is 0.
    spread = (variance + torch.sigmoid(-gap) * mean.square()).clamp(min=1e-30)
    return -softplus(gap), -mean * (torch.sigmoid(gap) / spread).sqrt()


@torch.no_grad()
def standard_scores(scorer: Scorer, final: Tensor, ids: Tensor) -> TensorPair:
    """The log-probability and standard score of `ids`, from the head's input for each."""
    if linear := scorer.linear(final):
        tiles = linear.sweep(lambda tile: _summarize(*linear.shifted(tile, without=ids)))
        return _merge(list(tiles), linear.at(ids))
    summaries, own, chunk = [], [], scorer.shape.chunk
    for piece, wanted in zip(final.split(chunk), ids.split(chunk), strict=True):
        logits = scorer.project(piece).clone()  # with no head it is `final` itself
        own.append(logits.gather(1, wanted[:, None])[:, 0])
        summaries.append(_summarize(*subtract_peak(logits, wanted)))
    return _merge([torch.cat(summaries)], torch.cat(own))
