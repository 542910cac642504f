"""An audit's ROC curves, score distributions and AUC by length."""

import math
from collections.abc import Sequence

import numpy as np

from kit.metrics import roc
from kit.results.audit import BLIND, Audit, ScoresBySide, chance_sd, has_both
from kit.views import palette
from kit.views.figures import (
    Figure,
    Place,
    add_line,
    error_bars,
    escape_label,
    legend_entry,
    make_panels,
)
from kit.views.palette import Look

_BLIND_LOOK = Look(palette.INK, "x", "6px,3px")
_SIDES = {"members": palette.ORANGE, "non-members": palette.BLUE}
_MOST_POINTS, _MOST_BINS = 500, 30
_AUC_AXIS = {"range": [-0.03, 1.03], "dtick": 0.25}
_CHANCE = {"color": palette.tint(palette.INK, 0.3), "width": 5}


def _add_roc(
    figure: Figure, place: Place, curves: Sequence[tuple[str, Look, ScoresBySide]]
) -> None:
    """Draw ROC curves. A log axis has no 0, so a rate of 0 is drawn at half a row."""
    edge = 0.5 / max(len(side) for _, _, sides in curves for side in sides)
    figure.add_scatter(
        x=[edge, 1],
        y=[edge, 1],
        name="chance",
        mode="lines",
        line=_CHANCE,
        hoverinfo="skip",
        legendrank=2000,
        **place,
    )
    for name, look, sides in curves:
        fpr, tpr, _ = roc.curve(*sides)
        rates = np.stack([fpr, tpr], 1)
        if len(rates) > _MOST_POINTS:  # keep as many as log axes can show
            rates = rates[np.unique(np.geomspace(1, len(rates), _MOST_POINTS).astype(int)) - 1]
        x, y = np.maximum(rates, edge).T.tolist()
        hover = (
            f"{escape_label(name)}, AUC {roc.auc(*sides):.3f}<br>"
            "TPR %{customdata[1]:.3f} at FPR %{customdata[0]:.3f}<extra></extra>"
        )
        exact = rates.round(6).tolist()
        add_line(
            figure, place, name, look, x, y, mode="lines", hovertemplate=hover, customdata=exact
        )
    ticks = [rate for rate in (1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.2, 1) if rate > 1.6 * edge]
    axis = {"type": "log", "range": [math.log10(edge) - 0.04, 0.04], "tickvals": [edge, *ticks]}
    axis["ticktext"] = ["0", *(f"{100 * rate:g}%" for rate in ticks)]
    figure.update_xaxes(title_text="false-positive rate", **axis, **place)
    figure.update_yaxes(title_text="true-positive rate", **axis, **place)


def plot(audit: Audit) -> Figure:
    """Each score's ROC curve, beside its AUC by length."""
    scores, buckets = audit.usable_scores(), audit.length_buckets()
    looks = palette.cycle_looks(len(scores))
    if BLIND in scores:
        looks[list(scores).index(BLIND)] = _BLIND_LOOK
    figure, (left, right) = make_panels(["ROC curves, on log axes", "AUC by length (grey: chance)"])
    _add_roc(figure, left, list(zip(scores, looks, scores.values(), strict=True)))
    for words, among in buckets.items():
        members, others = audit.member[among].sum(), (~audit.member[among]).sum()
        reach = min(0.5, 1.96 * chance_sd(members, others)) if members and others else 0
        figure.add_bar(
            x=[words],
            y=[2 * reach],
            base=0.5 - reach,
            marker_color=palette.tint(palette.INK, 0.16),
            hovertemplate=f"{members} members, {others} non-members<extra></extra>",
            showlegend=False,
            **right,
        )
    for score, look in zip(scores, looks, strict=True):
        within = (audit.by_side(score, among) for among in buckets.values())
        aucs = (roc.auc(*sides) if has_both(sides) else math.nan for sides in within)
        add_line(figure, right, score, look, buckets, aucs, "AUC at length")
    figure.update_layout(barmode="overlay").update_xaxes(title="words", type="category", **right)
    return figure.update_yaxes(**_AUC_AXIS, **right)


def plot_against(score: str, audits: Sequence[tuple[str, Audit]]) -> Figure:
    """One score's ROC curve and AUC in each of the named audits."""
    titles = [f"ROC curves of {score}, on log axes", "AUC, with its 95% interval"]
    figure, (left, right) = make_panels(titles)
    curves = []
    for (name, audit), look in zip(audits, palette.cycle_looks(len(audits)), strict=True):
        sides = audit.by_side(score)
        auc, low, high = audit.estimate("auc", sides).values()
        bars = error_bars([auc], [low], [high], look.colour)
        add_line(figure, right, name, look, [escape_label(name)], [auc], "AUC of", error_y=bars)
        curves.append((name, look, sides))
    _add_roc(figure, left, curves)
    figure.add_hline(0.5, line=_CHANCE, layer="below", **right)
    return figure.update_xaxes(type="category", **right).update_yaxes(**_AUC_AXIS, **right)


def _choose_bins(values: np.ndarray) -> np.ndarray:
    """Edges that leave out far outliers, which would squeeze all the rest into one bin."""
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    least, low, high, most = np.percentile(finite, [0, 10, 90, 100])
    if high > low:
        least, most = max(least, low - 2 * (high - low)), min(most, high + 2 * (high - low))
    if np.isclose(least, most, rtol=1e-9, atol=0):
        pad = max(0.5, abs(least) / 2)
        least, most = least - pad, most + pad
    return np.linspace(least, most, 1 + min(_MOST_BINS, max(8, 2 * math.isqrt(len(finite)))))


def plot_scores(audit: Audit) -> Figure:
    """Histograms, counted here so that the figure's size does not grow with the rows."""
    scores = audit.usable_scores()
    figure, places = make_panels(list(scores), between=70)
    for sides, place in zip(scores.values(), places, strict=True):
        edges = _choose_bins(np.concatenate(sides))
        for (name, colour), values in zip(_SIDES.items(), sides, strict=True):
            counts, _ = np.histogram(values.clip(edges[0], edges[-1]), edges)
            figure.add_bar(
                x=((edges[1:] + edges[:-1]) / 2).tolist(),
                y=(counts / len(values)).tolist(),
                marker_color=palette.tint(colour, 0.55),
                hovertemplate=f"%{{y:.1%}} of the {name} near %{{x:.3~g}}<extra></extra>",
                **legend_entry(figure, name),
                **place,
            )
    return figure.update_layout(barmode="overlay", bargap=0).update_yaxes(tickformat=".0%")
