"""From a gradient to new weights: the optimiser, and clipping."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from kit.training.config import WEIGHT_DECAY, TrainConfig
from kit.utils.errors import warn

# A bf16 number loses any change below 0.2% of itself, so at 0.999 the second moment could not fall.
_LEAN_BETAS = (0.9, 0.99)


def make_optimizer(config: TrainConfig, parameters: Sequence[nn.Parameter], lr: float) -> Any:
    """Fused AdamW, in a lean run torchao's, or what the run's factory makes.

    A factory that takes `lr` gets it, unless it was bound to one and the run gave none. It keeps
    its own weight decay unless the run set another than the default.
    """
    factory = config.optimizer
    if factory is None and config.lean:
        from torchao.optim import _AdamW  # public, despite its name

        settings = {"betas": _LEAN_BETAS, "weight_decay": config.weight_decay}
        return _AdamW(parameters, lr=lr, bf16_stochastic_round=True, **settings)
    if factory is None:
        fused = parameters[0].device.type in ("cpu", "cuda")
        return torch.optim.AdamW(parameters, lr=lr, weight_decay=config.weight_decay, fused=fused)
    given = {}
    if config.lr is not None:
        given["lr"] = config.lr
    if config.weight_decay != WEIGHT_DECAY:
        given["weight_decay"] = config.weight_decay
    offered = given if "lr" in getattr(factory, "keywords", {}) else {"lr": lr} | given
    takes = inspect.signature(factory).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in takes.values())
    passed = {name: value for name, value in offered.items() if takes_any or name in takes}
    optimizer = factory(parameters, **passed)
    for name in given.keys() - passed.keys():
        if all(group.get(name, 0) != given[name] for group in optimizer.param_groups):
            warn(
                f"{name}={given[name]:g} has no effect, since the optimizer factory takes no"
                f" argument {name!r}."
            )
    if config.lean and not getattr(optimizer, "bf16_stochastic_round", False):
        warn(
            "memory='lean' holds the weights in bf16, where small updates vanish unless the"
            " optimiser rounds stochastically. Leave out optimizer= to get one that does."
        )
    return optimizer


def update(
    optimizer: Any,
    parameters: Sequence[nn.Parameter],
    loss: Tensor,
    clip: float | None,
    norm: Tensor,
) -> None:
    """Clip and step, unless the loss or the whole gradient's `norm` is not finite."""
    broken = ~(norm + loss).isfinite()
    if optimizer.defaults.get("fused"):
        # A fused kernel divides the gradient by `grad_scale`, and skips the step on `found_inf`.
        # So clipping takes no second pass over the gradient, and the host does not wait.
        optimizer.found_inf = broken.float()
        optimizer.grad_scale = ((norm + 1e-6) / clip).clamp(min=1) if clip else None
        optimizer.step()
    elif not broken:
        if clip:
            nn.utils.clip_grads_with_norm_(parameters, clip, norm)
        optimizer.step()
    for parameter in parameters:  # a factory may have left some of them out of its optimiser
        parameter.grad = None
