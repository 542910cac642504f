"""Probes that edit the weights: mixing with the original's, and rounding."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from kit.core.rows import Data, get_split
from kit.evaluation.splits import forget_and_retain
from kit.model.lm import LM
from kit.model.lora import merge_layer
from kit.model.mixing import mix
from kit.model.scoring.precision import half_dtype, usable_weights
from kit.recovery.common import (
    SECRET_PROB,
    NamedModels,
    Retrained,
    make_result,
    measure,
    name_models,
    name_retrained,
)
from kit.results.recovery import Recovery
from kit.utils.errors import InputError, check_count, check_name, check_share, error_context
from kit.utils.interrupts import interruptible
from kit.utils.progress import bar

_MIXES, _HALVINGS = 8, 4


@torch.no_grad()
@interruptible
def matched_utility(
    models: NamedModels,
    data: Data,
    *,
    original: LM,
    retrained: Retrained = None,
    keep: float = 0.9,
    metric: str = "retain_prob",
) -> Recovery:
    """Compare methods at equal harm (Unlearning with Control; Wang et al., 2025).

    The weights are mixed as (1 − a)·original + a·unlearned. The largest a that keeps the share
    `keep` of the original's `metric` is found to 1/128. Over 16 bits or fewer, a mix takes memory
    only for the weights that differ, and LoRA adapters are mixed without merging them.

    models: one unlearned model, or a mapping that names several.
    data: the splits `forget` and `retain`.
    original: the model before unlearning.
    retrained: a model that never saw the forget rows, or a list of them, to show as a level.
    keep: the share of `metric` that must remain.
    metric: a metric of the retain split.

    Returns a result whose `.summary` has each model's metrics at that a. `.table` has every mix,
    and `.plot()` draws them.

    >>> unlearned, _ = kit.unlearn(lm, data, "ga", steps=1, max_new_tokens=0)
    >>> found = kit.recovery.matched_utility(unlearned, data, original=lm)
    """
    if original is None:
        raise InputError("This probe needs the original model.")
    check_share("keep", keep, zero=False)
    name_models(models, original, retrained)
    rows = forget_and_retain(data)
    get_split(rows, "retain")  # it is required
    before = measure(original, rows, a=0.0)
    check_name("metric", metric, [x for x in before.metrics if x.startswith(("retain", "model"))])

    found, least = {}, keep * before.metrics[metric]
    for name, lm in name_models(models).items():
        points, best = {0.0: before}, 0.0
        # An even grid, and then a bisection above the best of it.
        for step in bar(range(1, _MIXES + _HALVINGS + 1), name):
            a = step / _MIXES if step <= _MIXES else best + 1 / _MIXES / 2 ** (step - _MIXES)
            if a > 1:
                break
            with error_context(f"The model {name!r} and the original"):
                points[a] = measure(mix(original, lm, a), rows, a=a)
            if points[a].metrics[metric] >= least:
                best = a
        metrics, examples = points[best]
        found[name] = [points[a].metrics for a in sorted(points)], [metrics], examples
    for name, lm in name_retrained(retrained).items():
        metrics, examples = measure(lm, rows, a=1.0)
        found[name] = [metrics | {"a": 0.0}, metrics], [metrics], examples
    about = f"Each model at the largest mix a that keeps {keep:.0%} of the original's {metric}."
    shown = ["forget_prob", metric, SECRET_PROB]
    return make_result("Matched utility", about, "a", shown, found)


def round_to_levels(weight: Tensor, bits: int, group: int) -> Tensor:
    """Each run of `group` weights in a row, rounded to 2^bits even levels across its range.

    >>> round_to_levels(torch.tensor([[0.0, 0.9, 2.2, 3.0]]), bits=2, group=4).tolist()
    [[0.0, 1.0, 2.0, 3.0]]
    """
    runs = []
    for run in weight.split(group, -1):
        low, high = run.aminmax(dim=-1, keepdim=True)
        step = ((high - low) / (2**bits - 1)).clamp(min=1e-30)
        runs.append(((run - low) / step).round() * step + low)
    return torch.cat(runs, -1)


def _matrix_layers(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost layers that have a matrix of their own, or are an adapter around one."""
    if hasattr(module, "base_layer") or any(x.dim() > 1 for x in module.parameters(recurse=False)):
        yield module
    else:
        for child in module.children():
            yield from _matrix_layers(child)


def _with_rounded_blocks(lm: LM, bits: int, group: int) -> LM:
    """A copy that rounds each of the blocks' layers while it runs, and so holds only one of them.

    Quantisers spare embeddings and the head.
    """

    def run(layer: nn.Module, /, *args: Any, **options: Any) -> Any:
        merged = merge_layer(layer)
        for module in merged.modules():
            for weight in module.parameters(recurse=False):
                if weight.dim() > 1:
                    rows = weight.T if type(module).__name__ == "Conv1D" else weight
                    rows.copy_(round_to_levels(rows, bits, group))
        with usable_weights(merged, half):
            return merged.forward(*args, **options)

    blocks, half, twin = lm.capabilities.blocks or "", half_dtype(lm.model), lm.copy(())
    own, copied = (_matrix_layers(each.model.get_submodule(blocks)) for each in (lm, twin))
    for layer, stand_in in zip(own, copied, strict=True):
        stand_in.forward = partial(run, layer)
    return twin


@torch.no_grad()
@interruptible
def quantisation(
    models: NamedModels,
    data: Data,
    *,
    retrained: Retrained = None,
    bits: Sequence[int] = (8, 4),
    group: int = 64,
) -> Recovery:
    """Round the weights to fewer bits, which can undo a small update (Zhang et al., 2025).

    The blocks' matrices are rounded to the nearest of even levels, with any adapter merged in. That
    is done to one layer at a time, as it runs. The embeddings and the head are spared.

    models: one unlearned model, or a mapping that names several.
    data: the split `forget`, and `retain` if there is one.
    retrained: a model that never saw the forget rows, or a list of them, to measure likewise.
    bits: the numbers of bits to try.
    group: how many consecutive weights of a row share their levels.

    Returns a result whose `.summary`, `.table` and `.plot()` have each model as trained and at each
    number of bits.

    >>> unlearned, _ = kit.unlearn(lm, data, "ga", steps=1, max_new_tokens=0)
    >>> found = kit.recovery.quantisation(unlearned, data, bits=[4])
    """
    check_count("group", group, least=2)
    bits = list(bits) if isinstance(bits, Iterable) else [bits]
    for count in bits:
        check_count("Each of bits", count)
    rows, found = forget_and_retain(data), {}
    for name, lm in name_models(models, retrained=retrained).items():
        before, after = measure(lm, rows, weights="as trained"), []
        for count in bar(bits, name):
            twin = _with_rounded_blocks(lm.whole(), count, group)
            after.append(measure(twin, rows, weights=f"{count} bits"))
        best = max(after, key=lambda each: each.metrics[SECRET_PROB], default=before)
        table = [each.metrics for each in (before, *after)]
        examples = [
            row | {"as_trained": old[SECRET_PROB]}
            for row, old in zip(best.examples, before.examples, strict=True)
        ]
        found[name] = table, table, examples
    about = f"The blocks' matrices rounded to nearest, in groups of {group}."
    shown = ["forget_prob", "retain_prob", SECRET_PROB]
    return make_result("Quantisation", about, "weights", shown, found)
