"""Choose the dtype of a forward pass, and gather or cast the weights for it."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from kit.model import sharding
from kit.model.scoring.hooks import wrapped_forwards
from kit.model.structure import fp32_weights


def fast_dtype(device: torch.device) -> torch.dtype | None:
    """bf16 where the hardware has it natively, and None elsewhere."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else None


def format_name(dtype: torch.dtype | None) -> str:
    return {torch.bfloat16: "bf16", torch.float16: "fp16"}.get(dtype or torch.float32, "fp32")


def autocast(device: torch.device, dtype: torch.dtype | None) -> torch.autocast:
    return torch.autocast(device.type, dtype=dtype, enabled=dtype is not None)


def round_unbiased(value: Tensor, dtype: torch.dtype) -> Tensor:
    """fp32 numbers in `dtype`. To bf16 they round stochastically, so that small changes count."""
    if dtype == torch.bfloat16:  # which is the upper half of fp32
        bits = value.view(torch.int32)
        value = torch.randint_like(bits, 1 << 16).add_(bits).bitwise_and_(-65536).view(value.dtype)
    return value.to(dtype)


def half_dtype(model: nn.Module) -> torch.dtype | None:
    """The 16-bit format of the model's weights, if it has such weights."""
    return next(
        (p.dtype for p in model.parameters() if p.is_floating_point() and p.element_size() == 2),
        None,
    )


@contextmanager
def swapped_weights(model: nn.Module, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Let the model compute with `change(weight)` for each weight outside its sharded blocks."""
    skipped = {module for block in sharding.sharded_blocks(model) for module in block.modules()}
    with ExitStack() as stack:
        for module in model.modules():
            if module._parameters and module not in skipped:
                own = module._parameters
                changed = {name: change(each) for name, each in own.items() if each is not None}
                stack.enter_context(patch.dict(own, changed))
                # An adapter on experts takes the stand-in out, and puts it back as a buffer.
                stack.enter_context(patch.dict(module._buffers))
        yield


@contextmanager
def usable_weights(model: nn.Module, dtype: torch.dtype | None) -> Iterator[None]:
    """Gather sharded weights, and cast fp32 ones to the `dtype` of any 16-bit weights beside them.

    Both are differentiable. A sharded block gathers its own only while it runs. Weights that
    transformers keeps in fp32 are not cast.
    """
    gathered = functools.cache(sharding.full_tensor)  # tied weights are gathered once
    kept = fp32_weights(model)

    def usable(weight: Tensor) -> Tensor:
        casts = dtype and weight.dtype == torch.float32 and weight not in kept
        return gathered(weight).to(dtype) if casts else gathered(weight)

    def run(block: nn.Module, own: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        with usable_weights(block, dtype):
            return own(*args, **options)

    with swapped_weights(model, usable), wrapped_forwards(sharding.sharded_blocks(model), run):
        yield
