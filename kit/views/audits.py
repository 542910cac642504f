"""An audit's ROC curves, score distributions and AUC by length."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from kit.metrics import roc
from kit.results.audit import Audit, ScoresBySide, chance_sd, has_both
from kit.views import palette
from kit.views.figures import (
    CATEGORIES,
    LOG_AXIS,
    Figure,
    Subplot,
    bars,
    error_bars,
    escape_label,
    line,
    make_figure,
)
from kit.views.palette import INK, Look

_SIDES = {"members": palette.ORANGE, "non-members": palette.BLUE}
_MOST_POINTS = 500
_AUC_AXIS = {"range": [-0.03, 1.03], "dtick": 0.25}
_HISTOGRAM = {"type": "histogram", "histnorm": "probability", "nbinsx": 30, "opacity": 0.55}
_ZERO = "A log axis has no 0, so a rate of 0 is drawn at half a row."


def _draw_roc(title: str, curves: Sequence[tuple[str, ScoresBySide]]) -> Subplot:
    edge = 0.5 / max(len(side) for _, sides in curves for side in sides)
    traces = [line("chance", Look(INK, dash="dot"), [edge, 1], [edge, 1], mode="lines")]
    for (name, sides), look in zip(curves, palette.cycle_looks(), strict=False):
        rates = np.maximum(roc.curve(*sides), edge)
        if (count := rates.shape[1]) > _MOST_POINTS:  # keep as many as log axes can show
            rates = rates[:, np.geomspace(1, count, _MOST_POINTS, dtype=int) - 1]
        traces.append(line(name, look, *rates, mode="lines"))
    x, y = (LOG_AXIS | {"title": f"{kind}-positive rate"} for kind in ("false", "true"))
    return Subplot(title, traces, x, y)


def plot(audit: Audit) -> Figure:
    """Each score's ROC curve, beside its AUC by length."""
    scores, buckets = audit.usable_scores(), audit.length_buckets()
    sizes = [np.bincount(audit.member[among], minlength=2) for among in buckets.values()]
    reach = np.array([min(0.5, 1.96 * chance_sd(*each)) if all(each) else 0 for each in sizes])
    traces = [bars("", palette.GRID, buckets, 2 * reach, base=0.5 - reach)]
    for score, look in zip(scores, palette.cycle_looks(), strict=False):
        within = (audit.by_side(score, among) for among in buckets.values())
        aucs = (roc.auc(*sides) if has_both(sides) else math.nan for sides in within)
        traces.append(line(score, look, buckets, aucs))
    words = CATEGORIES | {"title": "words"}
    by_length = Subplot("AUC by length (grey: chance)", traces, words, _AUC_AXIS)
    return make_figure([_draw_roc("ROC curves", list(scores.items())), by_length], _ZERO)


def plot_against(score: str, audits: Sequence[tuple[str, Audit]]) -> Figure:
    """One score's ROC curve and AUC in each of the named audits."""
    traces = []
    for (name, audit), look in zip(audits, palette.cycle_looks(), strict=False):
        auc, low, high = audit.estimate("auc", audit.by_side(score)).values()
        interval = error_bars([auc], low, high)
        traces.append(line(name, look, [escape_label(name)], [auc], error_y=interval))
    curves = _draw_roc(f"ROC curves of {score}", [(name, x.by_side(score)) for name, x in audits])
    aucs = Subplot("AUC, with its 95% interval", traces, CATEGORIES, _AUC_AXIS)
    return make_figure([curves, aucs], _ZERO)


def _find_fences(values: Iterable[float]) -> tuple[float, float]:
    """Bounds that leave out far outliers, which would squeeze all the rest into one bin."""
    finite = list(filter(math.isfinite, values)) or [0.0]
    least, low, high, most = np.percentile(finite, [0, 10, 90, 100])
    reach = 2 * (high - low) or math.inf
    return max(least, low - reach), min(most, high + reach)


def plot_scores(audit: Audit) -> Figure:
    subplots: list[Subplot] = []
    for score, sides in audit.usable_scores().items():
        low, high = _find_fences(audit.values[score])
        style = _HISTOGRAM | {"bingroup": len(subplots) + 1}  # both sides get the same bins
        traces = [
            style | {"name": name, "marker_color": colour, "x": values.clip(low, high)}
            for (name, colour), values in zip(_SIDES.items(), sides, strict=True)
        ]
        x = CATEGORIES if low == high else {}  # a constant has no range to divide into bins
        subplots.append(Subplot(score, traces, x, {"tickformat": ".0%"}))
    return make_figure(subplots).update_layout(barmode="overlay")
