"""A model on the line through two others, made without an fp32 copy of 16-bit weights."""

import re
from typing import Any, TypeVar

import torch
from torch import Tensor

from kit.model import quantization
from kit.model.base import Model
from kit.model.parameters import base_model
from kit.model.scoring.precision import half_dtype, round_unbiased
from kit.model.vector import check_same_buffers
from kit.utils.seeding import seeded

M = TypeVar("M", bound=Model)
_FACTOR = re.compile(r"lora_[AB]\.default\.weight")


@torch.no_grad()
def mix(start: M, end: M, share: float) -> M:
    """start + share·(end − start), in the weights as they are with any adapter merged in.

    Over 16 bits or fewer it has the form of `end`, and shares the weights that both models have. A
    mix of two LoRA adapters is exactly one adapter with the sum of their ranks. Other pairs, such
    as those with DoRA, are merged in fp32 as by a `Vector`.
    """
    if not _can_keep_form(start, end):
        return start + share * (end - start)
    check_same_buffers(start.model, end.model)
    start, mixed = start.whole(), end.whole().copy(())
    before, layers = _base_weights(start), _lora_layers(start)
    with seeded(mixed.device, 0):
        for name, weight in _base_weights(mixed).items():
            if not weight.equal(before[name]):
                value = torch.lerp(before[name].float(), weight.float(), share)
                weight.data = round_unbiased(value, weight.dtype)
    for name, layer in _lora_layers(mixed).items():
        layer.lora_B.default.weight *= share
        if layers:
            _append_adapter(layer, layers[name], 1 - share)
            mixed.model.active_peft_config.r = layer.r["default"]
    return mixed


def _base_weights(lm: Model) -> dict[str, Tensor]:
    """All but LoRA's factors, by the names that they would have with no adapter."""
    named = base_model(lm.model).named_parameters()
    return {name.replace(".base_layer", ""): x for name, x in named if not _FACTOR.search(name)}


def _lora_layers(lm: Model) -> dict[str, Any]:
    return {name: layer for name, layer in lm.model.named_modules() if hasattr(layer, "lora_A")}


def _can_keep_form(start: Model, end: Model) -> bool:
    """Whether `start` has 16 bits or fewer, and `end` adds at most a plain LoRA adapter to it."""
    before, after = _base_weights(start), _base_weights(end)
    adapters = [
        each for lm in (start, end) for each in getattr(lm.model, "peft_config", {}).values()
    ]
    return bool(
        (half_dtype(start.model) or quantization.layers(start.model))
        and all(each.peft_type == "LORA" and not each.rank_pattern for each in adapters)
        and list(_lora_layers(start)) in ([], list(_lora_layers(end)))
        and before.keys() == after.keys()
        and all(
            "lora_" not in name
            and x.shape == after[name].shape
            and (x.is_floating_point() or x.equal(after[name]))
            for name, x in before.items()
        )
    )


def _append_adapter(layer: Any, other: Any, share: float) -> None:
    """Raise the rank of a LoRA layer, so that it also adds `share` of what `other` adds."""
    downs, ups = [], []
    for each, factor in ((layer, 1), (other, share)):
        # On a stack of experts, A has the rows of one expert after another.
        downs.append(each.lora_A.default.weight.unflatten(0, (-1, each.r["default"])))
        ups.append(each.lora_B.default.weight * each.scaling["default"] * factor)
    layer.r["default"] += other.r["default"]
    layer.set_scale("default", 1)
    layer.lora_A.default.weight.data = torch.cat(downs, 1).flatten(0, 1)
    layer.lora_B.default.weight.data = torch.cat(ups, 1) / layer.scaling["default"]
