"""Trains a sharded model: FSDP2 runs the blocks, and the other weights are gathered for each step.

The scorer ends forward passes early and reads the head's weight itself, so FSDP cannot have the
whole model. A block gathers its weights whenever it runs, so all processes must make the same
passes: one that is short of rows scores some in vain.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.distributed.fsdp import fully_shard, share_comm_ctx

from kit.model import sharding
from kit.model.scoring.precision import swapped_weights
from kit.model.scoring.scorer import Scorer
from kit.training.parallel import DataParallel, MicroBatch, sum_gradients
from kit.utils import distributed
from kit.utils.errors import InputError


class _FullySharded(DataParallel):
    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self._model, self._sharded = model, self.parameters
        # The optimiser gets plain views of the shards, so that any optimiser takes them.
        self.parameters = {
            name: nn.Parameter(sharding.local_tensor(each.detach()))
            for name, each in self._sharded.items()
        }

    def _local_rows(self, whole: MicroBatch) -> tuple[MicroBatch, set[str]]:
        share = super()._local_rows(whole)[0]
        filled = {name: share.get(name, each[:1]) for name, each in whole.items()}
        return filled, whole.keys() - share.keys()

    @contextmanager
    def summing(self) -> Iterator[None]:
        ends: dict[Tensor, nn.Parameter] = {}

        def gathered(each: Tensor) -> Tensor:
            if each not in ends:
                ends[each] = nn.Parameter(sharding.full_tensor(each.detach()), each.requires_grad)
            return ends[each]

        with swapped_weights(self._model, gathered):
            yield
        sum_gradients(list(ends.values()))
        for name, each in self._sharded.items():
            if each.grad is not None:
                self.parameters[name].grad, each.grad = sharding.local_tensor(each.grad), None
            elif each in ends and (grad := ends[each].grad) is not None:
                self.parameters[name].grad = sharding.own_rows(grad).clone()

    def grad_norm(self) -> Tensor:
        return self.accelerator.reduce(super().grad_norm().square(), "sum").sqrt()

    def gather(self, name: str, tensor: Tensor) -> Tensor:
        if name not in self._sharded or tensor.shape != self.parameters[name].shape:
            return tensor
        rows = tensor.detach().to(self.parameters[name].device)
        return sharding.full_tensor(sharding.from_local_rows(rows, self._sharded[name]))

    def shard(self, name: str, tensor: Tensor) -> Tensor:
        if name not in self._sharded or tensor.shape != self._sharded[name].shape:
            return tensor
        return sharding.own_rows(tensor).clone()


def _wrap_block(block: nn.Module, mesh: Any) -> Any:
    """A block under FSDP, which has the very parameters of `block`."""
    empty = {
        id(p): nn.Parameter(
            sharding.local_tensor(p).new_empty(p.shape, device="meta"), p.requires_grad
        )
        for p in block.parameters()
    }
    # The scorer turns packed attention on in the model's configuration, so that must be shared.
    configs = {id(m.config): m.config for m in block.modules() if "config" in vars(m)}
    twin: Any = fully_shard(
        copy.deepcopy(block, empty | configs), mesh=mesh, reshard_after_forward=True
    )
    twin.load_state_dict(block.state_dict(keep_vars=True), assign=True)
    twin.set_gradient_divide_factor(1.0)
    twin.set_force_sum_reduction_for_comms(True)
    return twin


@contextmanager
def fully_sharded(model: nn.Module, scorer: Scorer) -> Iterator[DataParallel]:
    """Let FSDP run the sharded model's blocks, until the `with` block ends."""
    capabilities = scorer.capabilities
    if capabilities.blocks is None or not capabilities.hooks_blocks or not capabilities.linear_head:
        raise InputError(
            "Sharding needs a list of blocks, and logits that are a linear head's own. Train it"
            " without shard=True or FSDP."
        )
    blocks: Any = model.get_submodule(capabilities.blocks)
    originals = list(blocks)
    try:
        # FSDP cannot be undone, so it gets stand-ins.
        for number, block in enumerate(originals):
            blocks[number] = _wrap_block(block, sharding.mesh(scorer.shape.device.type))
        # Or each block would hold its whole gradient until the backward pass ends.
        share_comm_ctx(list(blocks))
        scorer.agreed_passes = lambda passes: max(distributed.all_gather(passes))
        yield _FullySharded(model)
    finally:
        scorer.agreed_passes = None
        for number, block in enumerate(originals):
            blocks[number] = block
