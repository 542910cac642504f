"""Layers whose weights bitsandbytes has packed into 4 or 8 bits.

They never train, so copies of a model share them.
"""

import importlib.util
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from kit.utils.errors import InputError


def config(bits: int | None, saved: Mapping[str, Any] | None, dtype: torch.dtype) -> Any:
    """transformers' settings for `bits` (NF4 or LLM.int8), or else the `saved` ones, if any."""
    if bits not in (None, 4, 8):
        raise InputError(f"bits must be 4 or 8, not {bits!r:.60}. For 16 bits, give dtype=.")
    if bits is None and saved is None:
        return None
    require()
    from transformers import BitsAndBytesConfig

    if bits == 4:
        return BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    if bits == 8:
        return BitsAndBytesConfig(load_in_8bit=True)
    return BitsAndBytesConfig.from_dict(saved)


def require() -> None:
    if importlib.util.find_spec("bitsandbytes") is None:
        raise InputError(
            "4-bit and 8-bit weights need bitsandbytes. Install it with: pip install bitsandbytes"
        )


def settings(model: Any) -> dict[str, Any] | None:
    """What `config` needs to pack the same weights again."""
    return model.config.quantization_config.to_dict() if layers(model) else None


def is_packed(parameter: Any) -> bool:
    return type(parameter).__name__ in ("Params4bit", "Int8Params")


def layers(model: nn.Module) -> list[Any]:
    return [module for module in model.modules() if is_packed(module._parameters.get("weight"))]


def count(parameter: Tensor) -> int:
    """The number of weights in a parameter, however they are packed."""
    return math.prod((getattr(parameter, "quant_state", None) or parameter).shape)


def parts(model: nn.Module) -> Iterator[Any]:
    """The packed weights and their scales."""
    for layer in layers(model):
        yield layer.weight
        yield layer.state if hasattr(layer, "state") else layer.quant_state


def keep_layout(model: nn.Module) -> None:
    """Keep layers from repacking themselves on a CPU with AVX-512.

    The kernel that they would do it for rounds to bf16, and has no gradient.
    """
    for layer in layers(model):
        layer.support_avx512bf16_for_cpu = False


def _is_transposed(layer: Any) -> bool:
    """Whether it stands for GPT-2's kind of layer, whose matrix has its inputs first."""
    return getattr(layer, "source_cls", nn.Linear).__name__ == "Conv1D"


def matches_weight(layer: Any, value: Tensor) -> bool:
    """Whether packing the checkpoint's `value` gives the layer's weight."""
    weight = layer.weight
    value = value.detach().T.contiguous() if _is_transposed(layer) else value.detach()
    options = vars(weight) | {"bnb_quantized": False, "module": None}
    packed = type(weight)(value, requires_grad=False, **options).to(weight.device)
    return torch.equal(packed.data, weight.data)


def dequantize(model: nn.Module, device: str | None) -> None:
    """Replace each packed layer by the fp32 layer that it stands for."""
    if not layers(model):
        return
    from peft.utils.integrations import dequantize_bnb_weight
    from transformers.pytorch_utils import Conv1D

    names = {module: name for name, module in model.named_modules()}
    for layer in layers(model):
        weight = dequantize_bnb_weight(layer.weight, getattr(layer, "state", None))
        weight = weight.to(device, torch.float32)
        outputs, inputs = weight.shape
        with torch.device("meta"):
            plain = Conv1D(outputs, inputs) if _is_transposed(layer) else nn.Linear(inputs, outputs)
        plain.weight = nn.Parameter(weight.T.contiguous() if _is_transposed(layer) else weight)
        plain.bias = layer.bias
        model.set_submodule(names[layer], plain.eval())


def remove_settings(model: Any) -> None:
    """Tell a transformers model that it is no longer quantised."""
    model.hf_quantizer.remove_quantization_config(model)
    model.is_loaded_in_4bit = model.is_loaded_in_8bit = False
    model._weight_conversions = None  # which transformers 5.17 keeps, and then cannot save through
