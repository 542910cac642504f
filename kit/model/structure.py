"""Where transformers keeps a model's text decoder, its experts and its fp32 weights."""

import re
from typing import Any

import torch
from torch import Tensor, nn

_FP32 = "_kept_in_fp32"  # on a module, the names of its own such weights


def text_decoder(model: Any) -> nn.Module:
    """The part of a transformers model that has the text blocks, and no image encoder beside it."""
    return model.base_model.get_decoder()


def is_linear(module: Any) -> bool:
    """Whether it is a linear layer. Llama 4's router has the class, but returns its choice too."""
    from transformers.pytorch_utils import Conv1D

    return isinstance(module, nn.Linear | Conv1D) and not hasattr(module, "num_experts")


def expert_weights(model: nn.Module) -> list[str]:
    """The names of the parameters that stack one matrix for each expert."""
    return [
        name
        for prefix, module in model.named_modules()
        if hasattr(module, "num_experts") or prefix.endswith("experts")  # shared ones lack it
        for name, weight in module.named_parameters(prefix, recurse=False)
        if weight.dim() == 3
    ]


def mark_fp32_weights(model: Any) -> None:
    """Note the weights that transformers never rounds to 16 bits, such as a router's bias.

    The marks are on the modules, so that a copy or a single block has them too.
    """
    for pattern in model._get_dtype_plan(
        model.dtype if model.dtype.itemsize == 2 else torch.bfloat16
    ):
        for name, _ in model.named_parameters():
            if re.search(pattern, name.replace(".base_layer", "")):
                owner, _, own_name = name.rpartition(".")
                vars(model.get_submodule(owner)).setdefault(_FP32, set()).add(own_name)


def fp32_weights(model: nn.Module) -> set[Tensor]:
    """The weights that `mark_fp32_weights` has noted, in a model or any part of it."""
    return {getattr(each, name) for each in model.modules() for name in vars(each).get(_FP32, ())}
