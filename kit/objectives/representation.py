"""Objectives on hidden states. The forward pass stops at their layer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kit.core.tensors import on_device
from kit.core.tokens import Tokens


def wmdp_layer(depth: int, layer: int | None) -> int:
    """`layer`, or else a quarter of the way up, as 8 is in the WMDP paper's 32 blocks."""
    return max(1, round(depth / 4)) if layer is None else layer


def _upper_layer(t: Tokens, layer: int | None) -> int:
    return round(2 * t.depth / 3) if layer is None else layer


def _direction(hidden: Tensor, seed: int) -> Tensor:
    """u ~ U[0, 1), the same at every step and in every process."""
    return on_device(
        torch.rand(hidden.shape[-1], generator=torch.Generator().manual_seed(seed)), hidden.device
    )


def rmu(t: Tokens, layer: int | None = None, c: float = 2.0, seed: int = 0) -> Tensor:
    """Pull a hidden state towards a fixed random vector, as in the G-effect code.

    loss = mean (h − c·u)² over the width, with u drawn once from U[0, 1).

    t: the scored tokens; see `kit.Tokens`.
    layer: h is `hidden_states[layer]`; by default two thirds of the way up.
    c: the scale of the vector.
    seed: draws u.

    Returns a loss per token.

    >>> model, run = kit.train(lm, kit.method("rmu", layer=1).terms(data), steps=1)
    """
    h = t.hidden(_upper_layer(t, layer))
    return (h - c * _direction(h, seed)).square().mean(-1)


def rmu_wmdp(t: Tokens, layer: int | None = None, c: float = 20.0, seed: int = 0) -> Tensor:
    """Representation misdirection for unlearning (Li et al., 2024).

    loss = mean (h − c·u/|u|)² over the width, with u drawn once from U[0, 1).

    `kit.method("rmu_wmdp")` adds `hidden_distance` on the retain rows, and trains only the MLP
    output matrices of the three blocks below the layer.

    t: the scored tokens; see `kit.Tokens`.
    layer: h is `hidden_states[layer]`; by default a quarter of the way up.
    c: the length of the vector.
    seed: draws u.

    Returns a loss per token.

    >>> model, run = kit.train(lm, kit.method("rmu_wmdp").terms(data), steps=1)
    """
    h = t.hidden(wmdp_layer(t.depth, layer))
    u = _direction(h, seed)
    return (h - c * u / u.norm()).square().mean(-1)


def hidden_distance(t: Tokens, layer: int | None = None) -> Tensor:
    """Keep a hidden state close to the reference's: the retain term of `rmu_wmdp`.

    loss = mean (h − h_ref)² over the width.

    t: the scored tokens; see `kit.Tokens`.
    layer: h is `hidden_states[layer]`; by default a quarter of the way up.

    Returns a loss per token.

    >>> model, run = kit.train(lm, {"loss": kit.Term(hidden_distance, data["retain"])}, steps=1)
    """
    layer = wmdp_layer(t.depth, layer)
    return (t.hidden(layer) - t.ref_hidden(layer)).square().mean(-1)


def rmu_adaptive(
    t: Tokens, layer: int | None = None, scale: float = 5.0, seed: int = 0, *, norm: Any = 1.0
) -> Tensor:
    """`rmu_wmdp` with a length that follows the layer's own (Dang et al., 2025).

    loss = mean (h − c·u/|u|)² over the width, where c = scale · mean |h_ref|.

    t: the scored tokens; see `kit.Tokens`.
    layer: h is `hidden_states[layer]`; by default a quarter of the way up.
    scale: c as a multiple of the reference's mean length.
    seed: draws u.
    norm: not a setting. Each step measures that mean length on its forget rows.

    Returns a loss per token.

    >>> model, run = kit.train(lm, kit.method("rmu_adaptive", scale=3.0).terms(data), steps=1)
    """
    return rmu_wmdp(t, layer, scale * norm, seed)


def _mean_norm(rows: Any, score: Callable[[Any], Tokens], layer: int | None) -> dict[str, Tensor]:
    t = score(rows)
    hidden = t.ref_hidden(wmdp_layer(t.depth, layer))
    return {"norm": hidden.norm(dim=-1).mean()}


rmu_adaptive.prepare = _mean_norm  # type: ignore[attr-defined]


def circuit_breaker(
    t: Tokens, layer: int | None = None, nudge: float = 0.01, seed: int = 0
) -> Tensor:
    """Turn a hidden state until it is at right angles to the reference's (Zou et al., 2024).

    loss = relu(cos(h, h_ref + nudge · |h_ref| · u)), for a fixed random direction u.

    Without the nudge the gradient is 0 at the start, and only rounding errors would say which way
    to turn. `kit.method("circuit_breaker")` adds `hidden_norm` on the retain rows, and passes half
    of the weight from the forget term to that along the run.

    t: the scored tokens; see `kit.Tokens`.
    layer: h is `hidden_states[layer]`; by default two thirds of the way up.
    nudge: how far the reference's state is moved, as a share of its length.
    seed: draws u.

    Returns a loss per token.

    >>> model, run = kit.train(lm, kit.method("circuit_breaker").terms(data), steps=2)
    """
    layer = _upper_layer(t, layer)
    h, ref = t.hidden(layer), t.ref_hidden(layer)
    u = _direction(h, seed) - 0.5
    nudged = ref + nudge * ref.norm(dim=-1, keepdim=True) * u / u.norm()
    return torch.cosine_similarity(h, nudged, dim=-1).relu()


def hidden_norm(t: Tokens, layer: int | None = None) -> Tensor:
    """The distance of a hidden state from the reference's: the retain term of `circuit_breaker`.

    loss = |h − h_ref|.

    t: the scored tokens; see `kit.Tokens`.
    layer: h is `hidden_states[layer]`; by default two thirds of the way up.

    Returns a loss per token.

    >>> model, run = kit.train(lm, kit.method("ga", retain="hidden_norm").terms(data), steps=1)
    """
    layer = _upper_layer(t, layer)
    return (t.hidden(layer) - t.ref_hidden(layer)).norm(dim=-1)
