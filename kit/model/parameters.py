"""A model's weights: reading them, which of them train, and copies that share the rest."""

import copy
import fnmatch
import hashlib
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import nn

from kit.model import quantization, sharding
from kit.model.structure import expert_weights, fp32_weights
from kit.utils.errors import InputError
from kit.utils.process_settings import hub_bars_off, loading_environment

Trainable = str | Iterable[str] | Callable[[str], bool] | None
# Odd, so that the same change to every weight of a row cannot wrap round to nothing.
_COLUMNS = 1021


def base_model(model: Any) -> Any:
    """The transformers model inside a peft wrapper, or `model` itself."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def read(kind: Any, name: str, *, offline: bool, allow_pickle: bool, **options: Any) -> Any:
    """`kind.from_pretrained`, which runs no remote code and asks the hub only for files."""
    if offline:  # transformers looks for an adapter on the hub unless it is told a second time
        options["adapter_kwargs"] = {"local_files_only": True}
    with loading_environment(), hub_bars_off():
        return kind.from_pretrained(
            name,
            trust_remote_code=False,
            use_kernels=False,
            use_safetensors=None if allow_pickle else True,
            local_files_only=offline,
            **options,
        )


def loaded_with(model: Any) -> dict[str, Any]:
    """The options of `read`, such as a revision, with which its name opens the same weights."""
    return getattr(model, "loaded_with", {})


def select(model: nn.Module, trainable: Trainable) -> set[str]:
    """The names of the parameters that match, or by default of those that require a gradient."""
    parameters = dict(model.named_parameters())
    if trainable is None:
        chosen = {name for name, parameter in parameters.items() if parameter.requires_grad}
    elif callable(trainable):
        chosen = set(filter(trainable, parameters))
    else:
        # A tied weight answers to each of its names.
        own_name = {parameter: name for name, parameter in parameters.items()}
        every, chosen = list(model.named_parameters(remove_duplicate=False)), set()
        for pattern in [trainable] if isinstance(trainable, str) else trainable:
            found = {
                own_name[p]
                for name, p in every
                if pattern in name or fnmatch.fnmatchcase(name, pattern)
            }
            if pattern in found:  # a whole name, such as "down_proj" beside "down_proj_bias"
                found = {pattern}
            if not found:
                sample = list(parameters)[len(parameters) // 2]
                raise InputError(
                    f"trainable: no parameter's name matches {pattern!r}. They look like"
                    f" {sample!r}."
                )
            chosen |= found
    if not chosen:
        raise InputError(
            "No parameter of the model is left to train. Check trainable= and requires_grad."
        )
    packed = {name for name, parameter in parameters.items() if quantization.is_packed(parameter)}
    everything = trainable is None and not hasattr(model, "peft_config")
    if chosen & packed or (packed and everything):
        raise InputError(
            "4-bit and 8-bit weights cannot be trained. Train an adapter on them with lora="
            " (--lora), or load the model without bits=."
        )
    return chosen


def lazy_copy(parameter: torch.Tensor) -> torch.Tensor:
    """The parameter's value in the same memory, until either of the two is written to."""
    if sharding.is_shard(parameter):  # only training writes to one, and it takes a copy first
        return parameter.detach()
    # Other devices' kernels do not report their writes.
    if parameter.device.type not in ("cpu", "cuda"):
        return parameter.detach().clone()
    try:
        return torch._lazy_clone(parameter.detach())
    except RuntimeError:  # the memory is not torch's own, but a mapped file's or NumPy's
        parameter.data = parameter.data.clone()
        return torch._lazy_clone(parameter.detach())


def copy_model(
    model: Any,
    trained: Collection[str],
    device: str | None = None,
    dtype: torch.dtype = torch.float32,
) -> Any:
    """A copy with its own version of the `trained` parameters, in `dtype` and on any `device`.

    The others take no memory until one of the models changes them, which leaves the other as it
    was.
    """
    if any(hasattr(module, "reshard") for module in sharding.sharded_blocks(model)):
        raise InputError(
            "The model is sharded while it trains, so it cannot be copied or saved. Do that"
            " afterwards, or use checkpoint_dir= or keep=."
        )
    adapters = getattr(model, "peft_config", {}).values()
    if any(getattr(each, "target_modules_to_tie", None) for each in adapters):
        raise InputError(
            "With ensure_weight_tying=True the embedding's and the head's adapters share their"
            " memory, which a copy would part. Leave that setting out: each then has its own"
            " adapter, and a merged save keeps both."
        )
    memo: dict[int, Any] = {id(part): part for part in quantization.parts(model)}
    kept = fp32_weights(model)
    for name, parameter in model.named_parameters():
        if id(parameter) in memo:
            continue
        if name in trained:
            data = parameter.detach().to(
                device, torch.float32 if parameter in kept else dtype, copy=True
            )
        else:
            data = lazy_copy(parameter)
        memo[id(parameter)] = nn.Parameter(data, parameter.requires_grad)
    return copy.deepcopy(model, memo)


def make_private_copies(model: nn.Module, trained: Collection[str], dtype: torch.dtype) -> None:
    """Put the `trained` parameters in `dtype`, in memory that no copy of the model shares.

    Those that transformers keeps in fp32 stay so.
    """
    kept = fp32_weights(model)
    dtypes = {
        parameter: torch.float32 if parameter in kept else dtype
        for name, parameter in model.named_parameters()
        if name in trained
    }

    def owned(parameter: nn.Parameter) -> torch.Tensor:
        if own_dtype := dtypes.get(parameter):
            if sharding.is_shard(parameter):
                return parameter.detach().to(own_dtype, copy=True)
            parameter.data = parameter.data.to(own_dtype)
            # Counts as a write, so the copy is made now and not in the middle of a step.
            with torch.cuda.device_of(parameter):  # it is made on the current device
                parameter.data_ptr()
        return parameter

    sharding.replace_parameters(model, owned)


def round_to_bf16(model: nn.Module) -> None:
    """Hold all the weights in bf16, but for quantised and `fp32_weights`. Buffers are left."""
    wider = (torch.float16, torch.float32, torch.float64)
    names = {name for name, parameter in model.named_parameters() if parameter.dtype in wider}
    make_private_copies(model, names, torch.bfloat16)


def digest(model: nn.Module, dtype: torch.dtype | None = None) -> str:
    """A hash of every weight, as it is or in `dtype`.

    Each tensor's bits are laid out as a table of integers, and the sums of its rows and columns are
    hashed. That runs at the speed of memory, on the weights' own device.
    """
    hasher = hashlib.sha256()
    weights = list(model.named_parameters())
    if hasattr(model, "peft_config") and expert_weights(model):
        weights.sort()  # an adapter on experts changes their order when it first runs
    for name, own in weights:
        parameter = sharding.full_tensor(own.detach())
        if dtype is not None and parameter.is_floating_point():
            parameter = parameter.to(dtype)
        hasher.update(f"{name} {parameter.dtype} {list(parameter.shape)}".encode())
        kind = {1: torch.int8, 2: torch.int16}.get(parameter.element_size(), torch.int32)
        bits = parameter.reshape(-1).view(kind)
        whole = len(bits) - len(bits) % _COLUMNS
        table = bits[:whole].view(-1, _COLUMNS)
        sums = torch.cat([table.sum(0, dtype=kind), table.sum(1, dtype=kind), bits[whole:]])
        hasher.update(sums.cpu().numpy().tobytes())
    return hasher.hexdigest()
