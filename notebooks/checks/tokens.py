"""A small stand-in for the `t` that an objective receives, with values to work by hand."""

from typing import Any

import torch
from torch import Tensor

from .exercise import Answer

VALUES = (
    "For two rows of 3 and 2 tokens, with logp = [-0.1, -1, -4, -0.5, -2],"
    " ref_logp = [-0.1, -0.5, -1, -0.5, -1] and the secret at [0, 1, 1, 0, 1],"
)


class HandTokens:
    def __init__(self, fall: float = 0.0) -> None:
        self.logp = (torch.tensor([-0.1, -1.0, -4.0, -0.5, -2.0]) - fall).requires_grad_()
        self.ref_logp = torch.tensor([-0.1, -0.5, -1.0, -0.5, -1.0])
        self.secret = torch.tensor([False, True, True, False, True])
        self.position = torch.tensor([0, 1, 2, 0, 1])
        self.row = torch.tensor([0, 0, 0, 1, 1])

    def sum(self, values: Tensor) -> Tensor:
        return torch.zeros(2).index_add(0, self.row, values.float())

    def mean(self, values: Tensor) -> Tensor:
        return self.sum(values) / self.row.bincount()

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"A check's t has no {name}, only logp, ref_logp, secret, position, row, sum and mean."
        )


def weights(objective: Answer, *settings: float, fall: float = 0.0) -> Tensor | str:
    """Each token's weight, with every log-probability lowered by `fall`; or why there is none."""
    t = HandTokens(fall)
    losses = objective(t, *settings)
    if not isinstance(losses, Tensor) or losses.shape not in [(5,), (2,)]:
        return "neither one loss per token nor one per row"
    if not losses.requires_grad:
        return "no gradient"
    return torch.autograd.grad(losses.sum(), t.logp)[0]
