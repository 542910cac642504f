"""A model whose every weight is divided among the processes, along its first dimension.

Such a weight is a DTensor in an ordinary module, so the model can be copied. Whatever reads one
gathers it, so all processes must do the same things to a sharded model, in the same order.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from kit.model import quantization
from kit.model.structure import fp32_weights
from kit.utils import distributed
from kit.utils.errors import InputError

_UNIT = "_gathers_its_weights"  # marks a block


def is_shard(tensor: Tensor | None) -> bool:
    return hasattr(tensor, "full_tensor")


def full_tensor(tensor: Any) -> Any:
    """All of a tensor, which need not be sharded."""
    return tensor.full_tensor() if is_shard(tensor) else tensor


def local_tensor(tensor: Any) -> Tensor:
    """The part of a tensor that this process holds."""
    return tensor.to_local() if is_shard(tensor) else tensor


def own_rows(tensor: Tensor) -> Tensor:
    """The rows of a whole tensor that belong to this process. The last may get fewer, or none."""
    size = -(-len(tensor) // distributed.world_size())
    return tensor[distributed.rank() * size :][:size]


@functools.cache
def mesh(device_type: str) -> Any:
    from torch.distributed.device_mesh import init_device_mesh

    return init_device_mesh(device_type, (distributed.accelerator().num_processes,))


def from_local_rows(rows: Tensor, like: Tensor) -> Tensor:
    """The sharded tensor of the shape of `like`, of which this process has `rows`."""
    from torch.distributed.tensor import DTensor, Shard

    stride = torch.empty(like.shape, device="meta").stride()
    place = mesh(rows.device.type), [Shard(0)]
    return DTensor.from_local(rows, *place, shape=like.shape, stride=stride)


def replace_parameters(model: nn.Module, change: Callable[[nn.Parameter], Tensor]) -> None:
    """Put `change(parameter)` in the place of each, one at a time. Tied weights stay tied."""
    places: dict[int, list[tuple[dict[str, Any], str]]] = {}
    for module in model.modules():
        for name, parameter in module._parameters.items():
            if parameter is not None:
                places.setdefault(id(parameter), []).append((module._parameters, name))
    for holders in places.values():
        old = holders[0][0][holders[0][1]]
        if (new := change(old)) is not old:
            new = nn.Parameter(new, old.requires_grad)
            for parameters, name in holders:
                parameters[name] = new


def shard(model: nn.Module, device: torch.device, dtype: torch.dtype | None = None) -> None:
    """Keep only this process's rows of each weight, on `device` and in `dtype`."""
    lists = [module for module in model.modules() if isinstance(module, nn.ModuleList)]
    blocks = max(lists, key=lambda each: sum(p.numel() for p in each.parameters()), default=None)
    inside = set(blocks.parameters()) if blocks else set()
    uses = sum(each in inside for _, each in model.named_parameters(remove_duplicate=False))
    if not blocks or uses > len(inside) or not all(each.dim() for each in model.parameters()):
        raise InputError(
            "Sharding needs a list of blocks that share no weights, and no scalar weight. Use this"
            " model without shard=True or FSDP."
        )
    if quantization.layers(model):
        raise InputError("Quantised weights cannot be sharded. Leave out bits= or shard=.")
    kept = fp32_weights(model)

    def own_share(weight: Tensor) -> Tensor:
        rows = own_rows(weight.detach()).to(device, None if weight in kept else dtype, copy=True)
        return from_local_rows(rows, weight)

    replace_parameters(model, own_share)
    model.to(device)
    for block in blocks:
        vars(block)[_UNIT] = True


def gather(model: nn.Module, device: str | None = None) -> None:
    """The reverse of `shard`. A process that asks for the "meta" device keeps nothing."""
    replace_parameters(model, lambda each: full_tensor(each.detach()).to(device))
    model.to(device)
    for block in sharded_blocks(model):
        del vars(block)[_UNIT]


def sharded_blocks(model: nn.Module) -> list[nn.Module]:
    """The blocks inside a sharded model, which gather their weights only while they run."""
    return [module for module in model.modules() if module is not model and _UNIT in vars(module)]
