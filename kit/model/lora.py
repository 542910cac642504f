"""Adds LoRA adapters to a model, and merges them into it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from kit.model import parameters, quantization, structure
from kit.utils.errors import InputError
from kit.utils.seeding import seeded

_CANNOT_MERGE = (
    "This adapter cannot be merged into weights that are quantised this way. Save with merge=False."
)


def is_adapted(model: Any) -> bool:
    return hasattr(model, "peft_config")


def is_wanted(lora: Any) -> bool:
    """Whether a `lora=` argument asks for an adapter. An empty mapping does."""
    return lora is not None and lora is not False


def add_adapter(model: Any, lora: Any) -> Any:
    """`model` under a new adapter.

    `lora` is True, a rank, arguments for `peft.LoraConfig`, or such a config.
    """
    from peft import LoraConfig, get_peft_model

    config = {} if lora is True else {"r": lora} if isinstance(lora, int) else lora
    try:
        if isinstance(config, Mapping):
            rank = config.get("r", 16)
            usual = {"r": rank, "lora_alpha": 2 * rank, "target_modules": "all-linear"}
            if config.get("target_modules", "all-linear") == "all-linear":
                usual.update(
                    target_parameters=structure.expert_weights(model),
                    exclude_modules=_unadapted_layers(model),
                )
            config = LoraConfig(**{**usual, **config})
        # The adapter starts the same every time, so fingerprints and the caches behind them hold.
        with seeded(torch.device("cpu"), 0):
            return get_peft_model(model, config)
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"lora={lora!r:.80} cannot be applied to this model: {error}") from error


def _unadapted_layers(model: Any) -> list[str]:
    """The linear layers that text does not pass through, or that an adapter cannot wrap.

    A Mamba mixer's kernel reads the weight of its `out_proj`, and would skip an adapter there.
    """
    inside = set(filter(structure.is_linear, structure.text_decoder(model).modules()))
    inside -= {getattr(each, "out_proj", None) for each in model.modules() if hasattr(each, "D")}
    return [
        name
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and layer not in inside
    ]


def merge_adapter(model: Any, device: str | None = None) -> Any:
    """A plain transformers model that computes what `model` does, with its own fp32 weights."""
    twin = _copy_in_fp32(model, device)
    if quantization.layers(model):
        quantization.remove_settings(parameters.base_model(twin))
    if not hasattr(twin, "merge_and_unload"):
        return twin
    if getattr(twin, "is_quantized", False):
        raise InputError(_CANNOT_MERGE)
    _untie(parameters.base_model(twin))
    return twin.merge_and_unload()


def merge_layer(layer: nn.Module) -> nn.Module:
    """An fp32 copy of one layer, which computes with any adapter merged into its own weights."""
    twin = _copy_in_fp32(nn.Sequential(layer), None)
    for each in twin.modules():
        if hasattr(each, "base_layer"):
            each.merge()
    return twin[0]


def _copy_in_fp32(model: Any, device: str | None) -> Any:
    """The same adapter on fp32 weights. Merged into packed ones, most of it would round away."""
    twin = parameters.copy_model(model, dict(model.named_parameters()), device)
    packed = quantization.layers(twin)
    adapters = [each for each in twin.modules() if getattr(each, "base_layer", None) in packed]
    quantization.dequantize(twin, device)
    for each in adapters:
        from peft.tuners.lora import Linear, LoraLayer

        if not isinstance(each, LoraLayer):
            raise InputError(_CANNOT_MERGE)
        # peft's classes for packed layers differ from this one only in their methods.
        each.__class__, each.fan_in_fan_out = Linear, not isinstance(each.base_layer, nn.Linear)
    return twin


def _untie(model: Any) -> None:
    """Give the head its own matrix, if it shares the embedding's and either is adapted."""
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    adapted = any(type(layer).__module__.startswith("peft.") for layer in (embedding, head))
    if head is None or not adapted:
        return
    shared = set(embedding.parameters())
    for layer in head.modules():
        if layer._parameters.get("weight") in shared:
            layer.weight = nn.Parameter(layer.weight.detach().clone())
    model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
