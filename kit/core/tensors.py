"""Tensor helpers that know nothing of rows or models."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus


def on_device(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor of Python numbers, copied from pinned memory so that the host does not wait."""
    tensor = torch.as_tensor(values, dtype=dtype)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def right_padded(rows: Sequence[Sequence[int]], pad: int, device: torch.device) -> Tensor:
    width = max(map(len, rows))
    return on_device([[*row, *[pad] * (width - len(row))] for row in rows], device, torch.long)


def left_padded(rows: Sequence[Sequence[int]], pad: int, device: torch.device) -> Tensor:
    return right_padded([row[::-1] for row in rows], pad, device).flip(1)


def logp_of(logits: Tensor, ids: Tensor) -> Tensor:
    """[N] The log-probabilities of [N, 1] `ids`, with 1 − p accurate even where p is nearly 1."""
    return -softplus(logits.scatter(1, ids, -1e30).logsumexp(1) - logits.gather(1, ids)[:, 0])


def kl_of_logits(logits: Tensor, ref_logits: Tensor) -> Tensor:
    ref_logp = ref_logits.log_softmax(-1)
    return (ref_logp.exp() * (ref_logp - logits.log_softmax(-1))).sum(-1)
