"""Tries each shortcut on a model once, against its own results, to learn which are safe."""

import inspect
import sys
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from kit.core.rows import Span
from kit.model.parameters import base_model
from kit.model.scoring.hooks import capture_inputs, full_forward, postprocessed
from kit.model.scoring.packing import pack_spans, packed_attention
from kit.model.structure import text_decoder

_WINDOWS = ("sliding_window", "attention_chunk_size", "window_size")


@dataclass(frozen=True)
class ModelCapabilities:
    """Facts about an architecture. It holds names, not modules, so copies of a model share it."""

    depth: int
    width: int
    vocabulary: int
    blocks: str | None  # the module name of the list of blocks
    hooks_blocks: bool  # whether the input of block k is hidden_states[k]
    head: str | None  # None if the logits do not come from calling one module
    linear_head: bool  # whether the logits are that module's output, and it is a plain nn.Linear
    longest_packed: float  # rows of up to this many tokens can be packed; 0 if none
    pads_left: bool  # whether masked padding before a row leaves its results alone
    # LongRoPE rotates a whole pass in another way once any row has more tokens than this. Such a
    # row is alone in a pass of up to twice as many.
    rope_switch: int = sys.maxsize


def _is_close(a: Tensor, b: Tensor, tolerance: float) -> bool:
    return a.shape == b.shape and bool(
        (a.float() - b.float()).abs().max() <= tolerance * b.float().abs().max()
    )


def _make_trial(model: Any, *ids: int) -> Span:
    """A row of ordinary tokens. The first ids are often untrained, and magnify rounding errors."""
    start = model.config.get_text_config().vocab_size // 4
    return Span(tuple(start + each for each in ids), (0,) * len(ids))


@torch.no_grad()
def examine(model: Any) -> ModelCapabilities:
    """Find the blocks and the head, and compare each shortcut with a plain forward pass."""
    device, config = model.device, model.config.get_text_config()
    trial = _make_trial(model, 3, 4, 9, 5, 7, 6)
    ids = torch.tensor([trial.inputs], device=device)
    plain = model(input_ids=ids, use_cache=False, output_hidden_states=True)
    names = {module: name for name, module in model.named_modules()}
    depth = getattr(config, "num_hidden_layers", None) or len(plain.hidden_states) - 1

    decoder = text_decoder(base_model(model))
    lists = (module for module in decoder.modules() if isinstance(module, nn.ModuleList))
    blocks = next((each for each in lists if len(each) == depth), None)
    head, linear = model.get_output_embeddings(), False
    modules: dict[Any, Any] = dict(enumerate(blocks or ()))
    if head is not None:
        modules["final"] = head
    inputs = capture_inputs(model, {"input_ids": ids}, modules)
    final = inputs.pop("final", None)
    hooks_blocks = len(inputs) == depth and all(
        _is_close(inputs[k], plain.hidden_states[k], 1e-6) for k in range(depth)
    )

    def logits_from(raw: Tensor) -> Tensor:
        return postprocessed(model, head, raw, ids[:, :1])

    if final is None or not _is_close(logits_from(head(final[0])), plain.logits[0], 1e-2):
        head, final = None, plain.logits
    elif type(head) is nn.Linear:
        # Large logits, since a cap leaves small ones almost as they are.
        large = torch.linspace(-100, 100, head.out_features, device=device).to(final.dtype)[None]
        linear = _is_close(logits_from(large.clone()), large, 0)

    rope = getattr(config, "rope_parameters", None) or {}
    switch = rope["original_max_position_embeddings"] if "long_factor" in rope else sys.maxsize
    sizes = [getattr(config, name, None) for name in _WINDOWS]
    windows = [size for size in sizes if isinstance(size, int) and size > 0]
    # Llama 4 scales its queries by their index in the pack, which a trial is too short to show.
    packs = not getattr(config, "attn_temperature_tuning", False) and _can_pack(
        model, head, trial, final[0]
    )
    return ModelCapabilities(
        depth=depth,
        width=plain.hidden_states[0].shape[-1],
        vocabulary=plain.logits.shape[-1],
        blocks=names.get(blocks),
        hooks_blocks=hooks_blocks,
        head=names.get(head),
        linear_head=linear,
        longest_packed=min([switch, *windows]) if packs else 0,
        pads_left=_can_pad_left(model, ids, plain.logits),
        rope_switch=switch,
    )


def agree(found: Tensor, expected: Tensor) -> bool:
    """Whether they are as close as two correct computations in the dtype of `expected`."""
    return _is_close(found, expected, 1e-4 if expected.element_size() > 2 else 5e-2)


def forward_arguments(model: Any) -> set[str]:
    return set(inspect.signature(base_model(model).forward).parameters)


def _can_pad_left(model: Any, ids: Tensor, logits: Tensor) -> bool:
    mask = torch.cat([torch.zeros_like(ids), torch.ones_like(ids)], 1)
    inputs = {"input_ids": ids.repeat(1, 2), "attention_mask": mask}
    if "position_ids" in forward_arguments(model):
        inputs["position_ids"] = (mask.cumsum(1) - 1).clamp(min=0)
    return agree(model(**inputs, use_cache=False).logits[:, ids.shape[1] :], logits)


def _can_pack(model: Any, head: nn.Module | None, trial: Span, alone: Tensor) -> bool:
    """Whether a row's outputs in a pack, beside one with the same prefix, equal those `alone`."""

    def in_pack(*neighbour: int) -> Tensor:
        (batch,) = pack_spans([trial, _make_trial(model, *neighbour)], 64, model.device)
        with packed_attention(model):
            final = full_forward(model, batch.inputs, ["final"], head)["final"]
        return final[0, list(batch.places[0])]

    try:
        first, second = in_pack(3, 4, 5, 6, 7, 8, 9), in_pack(3, 4, 8, 3, 3, 5, 4)
    # Models refuse packs in many ways, and all of them mean that this one must be padded.
    except Exception:
        return False
    # 16-bit rounding could hide a small leak in the first comparison. The second has equal shapes,
    # so it cannot.
    return agree(first, alone) and _is_close(first, second, 1e-4)
