"""Whether a run can fit, and what to tell a user whose run is out of memory."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import torch

from kit.core.trace import unwrap_partial
from kit.model import sharding
from kit.model.base import Model
from kit.training.config import TrainConfig
from kit.training.rules import RULES, as_rule
from kit.utils import distributed
from kit.utils.device_memory import free_bytes
from kit.utils.errors import InputError

_LORA = "train fewer weights with trainable=, or with kit.load(..., lora=True) in 16 bits"


def required_bytes(
    lm: Model, trained: Collection[str], config: TrainConfig, held: int = 0
) -> float:
    """What each process needs for weights, gradients and optimiser state. Activations are more.

    held: how many copies of the trained weights a caller will have made before this run.
    """
    processes = distributed.world_size() if config.sharded or lm.sharded else 1
    width = config.trained_dtype.itemsize
    # Nothing is known of another optimiser's state, which may even be paged out.
    each = width * (held + (4 if config.optimizer is None else 2))
    if config.rule and unwrap_partial(as_rule(config.rule)) in RULES.values():
        each += 8  # two vectors
    total = 0.0
    for name, parameter in lm.model.named_parameters():
        if name in trained:
            total += each * parameter.numel() / processes
        if not config.inplace:
            total += sharding.local_tensor(parameter).nbytes
        elif name not in trained:
            total += min(width, parameter.element_size()) * parameter.numel() / processes
    return total


def available_bytes(lm: Model) -> float:
    """The most bytes that a run could have on the model's device."""
    if lm.device.type == "cuda":
        own = sum(sharding.local_tensor(each).nbytes for each in lm.model.parameters())
        return free_bytes(lm.device) + own
    import psutil

    return psutil.virtual_memory().total + psutil.swap_memory().total


def _card_lacks_bf16() -> bool:
    """Cards before Ampere do, and the lean optimiser cannot be compiled for them."""
    return torch.cuda.is_available() and not torch.cuda.is_bf16_supported(including_emulation=False)


def check_fits(lm: Model, trained: Collection[str], config: TrainConfig, held: int = 0) -> None:
    """Refuse a run that cannot fit even without activations, and name the settings that would."""
    if config.lean and lm.device.type == "cuda" and _card_lacks_bf16():
        raise InputError(f"memory='lean' needs bf16, which this card lacks. Instead, {_LORA}.")
    needed = required_bytes(lm, trained, config, held)
    available = min(distributed.all_gather(available_bytes(lm)))
    if needed <= available:
        return
    # A caller that holds copies needs the starting model too.
    ways: list[dict[str, Any]] = [{} if held else {"inplace": True}]
    if distributed.world_size() > 1 and not (config.rule or config.g_effect):
        ways.append(ways[0] | {"shard": True})
    if not _card_lacks_bf16():
        ways += [way | {"memory": "lean"} for way in ways]
    advice = _LORA
    for way in reversed(ways):
        other = dataclasses.replace(config, precision="auto", **way)
        less = required_bytes(lm, trained, other, held)
        if less <= 0.9 * available:  # with a tenth left for activations
            settings = " and ".join(f"{name}={value!r}" for name, value in way.items())
            advice = f"set {settings} ({less / 1e9:,.1f} GB)"
    raise MemoryError(
        f"Out of memory before the start: the weights, gradients and optimiser state need"
        f" {needed / 1e9:,.1f} GB, and {lm.device} has room for {available / 1e9:,.1f} GB. To fit,"
        f" {advice}."
    )


def memory_advice(running: set[str], options: Mapping[str, Any]) -> str:
    """Where `train` ran out, by the `running` functions, and the unused options that would help."""
    where, ways = "training", []
    if "compute_g_effects" in running:
        where = "the G-effect, which holds two more gradients"
        ways.append("leave out g_effect=")
    elif "apply_rule" in running and "accumulate" not in running:
        where = "the rule, whose vectors each take 4 bytes per trained parameter"
    elif running & {"accumulate", "prefill", "_run_prepare"}:
        where = "a forward or backward pass"
        if torch.cuda.is_available() and distributed.world_size() == 1:
            where += ", though on CUDA it is checkpointed and cut as by micro_batch_size=1"
        else:
            rows = options.get("micro_batch_size") or 2
            if rows > 1:
                ways.append(f"set micro_batch_size={rows // 2}")
            if not options.get("activation_checkpointing"):
                ways.append("set activation_checkpointing=True")
        ways.append("lower max_length in kit.load")
    elif running & {"_policy_and_models", "update"}:
        where = "the weights and the optimiser's state"
    if not options.get("inplace"):
        ways.append("set inplace=True")
    if options.get("memory") != "lean" and not _card_lacks_bf16():
        ways.append("set memory='lean'")
    ways.append(_LORA)
    if distributed.world_size() > 1 and not options.get("shard"):
        ways.append("set shard=True")
    changed = " The model may be partly trained." if options.get("inplace") else ""
    return f"in {where}. To need less, {'; or '.join(ways)}.{changed}"
