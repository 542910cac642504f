"""The G-effect (Wang et al., 2025): an objective's gradient, dotted with those of two risks."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

from kit.core.rows import Example
from kit.evaluation.scores import RowRecord
from kit.model.losses import Loss, split_examples
from kit.model.scoring.hooks import capture_inputs
from kit.model.scoring.precision import half_dtype, usable_weights
from kit.model.scoring.scorer import Scorer
from kit.model.vector import Vector
from kit.objectives import nll
from kit.utils.errors import InputError
from kit.utils.progress import bar

GROUPS = ("embedding", "shallow", "middle", "deep", "head")


def _group_parameters(scorer: Scorer) -> dict[str, str]:
    """Name each parameter's group.

    The embedding is whatever runs before the blocks, with any head that is tied to it. The head is
    all that is left.
    """
    model, capabilities = scorer.model, scorer.capabilities
    blocks = [] if capabilities.blocks is None else model.get_submodule(capabilities.blocks)
    groups = {
        p: GROUPS[1 + 3 * k // len(blocks)]
        for k, block in enumerate(blocks)
        for p in block.parameters()
    }
    early = _modules_run_before(model, blocks[0]) if blocks else [model.get_input_embeddings()]
    groups |= {p: "embedding" for module in early for p in module.parameters() if p not in groups}
    return {name: groups.get(p, "head") for name, p in model.named_parameters()}


@torch.no_grad()
def _modules_run_before(model: Any, block: nn.Module) -> list[nn.Module]:
    """The modules that have finished when `block` starts.

    This runs the model, since it may list its modules in another order.
    """
    done: list[nn.Module] = []
    with ExitStack() as hooks, usable_weights(model, half_dtype(model)):
        for module in model.modules():
            hooks.enter_context(
                module.register_forward_hook(lambda module, *_: done.append(module))
            )
        capture_inputs(
            model,
            {"input_ids": torch.zeros(1, 1, dtype=torch.long, device=model.device)},
            {0: block},
        )
    return done


@torch.enable_grad()
def mean_gradient(loss: Loss, examples: Sequence[Example]) -> Vector:
    """The gradient of the loss over all `examples`, by the parameters that require one."""
    parameters = {n: p for n, p in loss.models.scorer.model.named_parameters() if p.requires_grad}
    if not parameters:
        raise InputError("This needs gradients, and no parameter of the model requires one.")
    batch = loss.batch(examples)
    total = 0 * Vector(parameters)
    for chunk in bar(list(split_examples(batch.examples, loss.models)), "gradient"):
        t = batch.tokens(chunk, loss.models.outputs(chunk, loss.trace))
        share = torch.stack(list(batch.shares(t, chunk).values())).sum()
        if share.requires_grad:
            total += compute_gradient(share, parameters, loss.models.scorer)
    return total


def compute_gradient(loss: torch.Tensor, parameters: Any, scorer: Scorer) -> Vector:
    """In fp16 the loss is scaled as high as it can be, or small gradients would round to zero."""
    scale = 1 << 40 if half_dtype(scorer.model) == torch.float16 else 1
    while True:
        grads = torch.autograd.grad(
            scale * loss, list(parameters.values()), retain_graph=scale > 1, materialize_grads=True
        )
        found = Vector(dict(zip(parameters, grads, strict=True))) / scale
        if scale == 1 or found.norm().isfinite():
            return found
        scale >>= 8


def compute_g_effects(
    loss: Loss, examples: Sequence[Example], risks: Sequence[Sequence[Example]]
) -> list[RowRecord]:
    """A record for each parameter group. `risks` holds the forget and the retain examples."""
    groups = _group_parameters(loss.models.scorer)
    direction = mean_gradient(loss, examples)
    table = {group: {"unlearning": 0.0, "retaining": 0.0} for group in GROUPS}
    for column, rows in zip(("unlearning", "retaining"), risks, strict=True):
        for name, grad in mean_gradient(Loss(nll, rows, loss.models), rows).items():
            table[groups[name]][column] += (grad * direction[name]).sum().item()
    return [{"group": group, **values} for group, values in table.items()]
