"""How processes share a step.

Each builds the whole batch and its counts, so their gradients are summed, not averaged.

There is no DistributedDataParallel wrapper: the scorer ends forward passes early and reads the
head's weight itself, and processes make different numbers of passes. One reduction per step, of
whatever has a gradient, allows all of that.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from accelerate.utils import reduce
from torch import Tensor, nn

from kit.core.rows import Example
from kit.model.losses import micro_batches
from kit.utils import distributed

MicroBatch = Mapping[str, Sequence[Example]]  # by term


def sum_gradients(parameters: Sequence[nn.Parameter]) -> None:
    """Add up the processes' gradients.

    A parameter that none reached keeps None, so that weight decay spares it as in one process.
    """
    reached = distributed.all_gather([parameter.grad is not None for parameter in parameters])
    for parameter, *flags in zip(parameters, *reached, strict=True):
        if any(flags):
            own = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            parameter.grad = reduce(own.contiguous(), "sum")


class DataParallel:
    """One or more processes that each hold the whole model.

    `parameters` are those that this process updates.
    """

    def __init__(self, model: nn.Module) -> None:
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.accelerator = distributed.accelerator()
        self.rank, self.size = distributed.rank(), distributed.world_size()

    def micro_batches(
        self, examples: MicroBatch, rows: int | None, tokens: int
    ) -> Iterator[tuple[MicroBatch, set[str]]]:
        """This process's micro-batches, each with the names of its idle terms.

        Only a sharded run has idle terms. Their rows are filler, with weight 0, so that every
        process makes the same forward passes.
        """
        for whole in micro_batches(examples, rows and rows * self.size, tokens * self.size):
            local, idle = self._local_rows(whole)
            if local:
                yield local, idle

    def _local_rows(self, whole: MicroBatch) -> tuple[MicroBatch, set[str]]:
        local = {name: each[self.rank :: self.size] for name, each in whole.items()}
        return {name: each for name, each in local.items() if each}, set()

    def backward(self, loss: Tensor, scale: int) -> None:
        # The counts already make the sum a mean, so undo any division that Accelerate would do.
        self.accelerator.backward(loss * (scale * self.accelerator.gradient_accumulation_steps))

    @contextmanager
    def summing(self) -> Iterator[None]:
        """Around a step's passes. Afterwards `parameters` have the whole step's gradient."""
        yield
        if self.size > 1:
            sum_gradients(list(self.parameters.values()))

    def grad_norm(self) -> Tensor:
        parameters = list(self.parameters.values())
        grads = [parameter.grad for parameter in parameters if parameter.grad is not None]
        return nn.utils.get_total_norm(grads, foreach=True).to(parameters[0].device).float()

    def gather(self, name: str, tensor: Tensor) -> Tensor:
        """All of a tensor that goes with the parameter `name`, such as its momentum."""
        return tensor

    def shard(self, name: str, tensor: Tensor) -> Tensor:
        """The reverse of `gather`."""
        return tensor
