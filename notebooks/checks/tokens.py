"""A small stand-in for the `t` that an objective receives, with values to work by hand."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .exercise import Answer, plain

WEIGHTS = "The weights of {call}"


class HandTokens:
    """Two rows, with every log-probability lowered by `fall`."""

    def __init__(self, fall: float = 0.0, secret: Sequence[int] = (0, 1, 1, 0, 1)) -> None:
        self.logp = (torch.tensor([-0.1, -1.0, -4.0, -0.5, -2.0]) - fall).requires_grad_()
        self.ref_logp = torch.tensor([-0.1, -0.5, -1.0, -0.5, -1.0])
        self.secret = torch.tensor(secret).bool()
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

    def __repr__(self) -> str:
        return (
            f"<rows of 3 and 2 tokens, logp = {plain(self.logp)},"
            f" ref_logp = {plain(self.ref_logp)}, secret = {plain(self.secret.int())}>"
        )


T = HandTokens()


def vector(*values: float | list[float]) -> Tensor:
    return torch.tensor(values, dtype=torch.float)


def weights(objective: Answer, t: HandTokens, *settings: float) -> Tensor | str:
    """Each token's weight, or why there is none."""
    losses = objective(t, *settings)
    if not isinstance(losses, Tensor) or losses.shape not in [(5,), (2,)]:
        return "neither one loss per token nor one per row"
    if not losses.requires_grad:
        return "no gradient"
    return torch.autograd.grad(losses.sum(), t.logp)[0]
