"""An audit's table, ROC curves, score distributions and AUC by length."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kit.metrics import roc
from kit.views import palette
from kit.views.figures import Figure, Place, add_line, label, legend_entry, panels
from kit.views.markup import MUTED, Html, badge, heading, joined, note, table, tag
from kit.views.palette import Look

Sides = tuple[np.ndarray, np.ndarray]  # a score's values for the members and the non-members

BLIND = "blind"
HEADINGS = ("AUC", "TPR at 5% FPR", "TPR at 1% FPR")
_SCORES = {
    "loss": Look(palette.BLUE, "circle", "solid"),
    "zlib": Look(palette.ORANGE, "square", "solid"),
    "lowercase": Look(palette.SKY, "triangle-down", "solid"),
    "reference": Look(palette.VIOLET, "cross", "solid"),
    "min_k": Look(palette.GREEN, "diamond", "solid"),
    "min_k_pp": Look(palette.RED, "triangle-up", "solid"),
    "recall": Look(palette.PINK, "x", "solid"),
    "dc_pdd": Look(palette.OLIVE, "hexagon", "solid"),
    "grad_norm": Look(palette.BLUE, "square", "dot"),
    "neighbour": Look(palette.ORANGE, "circle", "dot"),
    BLIND: Look(palette.INK, "x", "dash"),
}
_SIDES = {"members": palette.ORANGE, "non-members": palette.BLUE}
_MOST_POINTS, _MOST_BINS = 300, 30
_CHANCE = {"color": palette.tint(palette.INK, 0.3), "width": 5}


class Bucket(NamedTuple):
    """The rows in a range of `words`, each score's AUC on them, and how far chance strays."""

    words: str
    members: int
    nonmembers: int
    aucs: Mapping[str, float]
    chance_sd: float


class Tested(NamedTuple):
    """One model's values of a score, and their AUC with its interval."""

    name: str
    sides: Sides
    auc: float
    low: float
    high: float


def _thinned(fpr: np.ndarray, tpr: np.ndarray) -> np.ndarray:
    """Which points to draw: the corners, and of very many only as many as log axes can show."""
    straight = (fpr[:-2] == fpr[2:]) | (tpr[:-2] == tpr[2:])
    corners = np.flatnonzero(np.concatenate([[True], ~straight, [True]]))
    if len(corners) <= _MOST_POINTS:
        return corners
    return corners[np.unique(np.geomspace(1, len(corners), _MOST_POINTS).round().astype(int)) - 1]


def _add_roc(figure: Figure, place: Place, curves: Sequence[tuple[str, Look, Sides]]) -> None:
    """A log axis has no 0, so a rate of 0 is drawn at the edge, which stands at half a row."""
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
        rates = np.stack([fpr, tpr], 1)[_thinned(fpr, tpr)]
        x, y = np.maximum(rates, edge).T.tolist()
        hover = (
            f"{label(name)}, AUC {roc.auc(*sides):.3f}<br>"
            "TPR %{customdata[1]:.3f} at FPR %{customdata[0]:.3f}<extra></extra>"
        )
        add_line(figure, place, name, look, x, y, mode="lines", hovertemplate=hover)
        figure.data[-1].customdata = rates.round(6).tolist()
    ticks = [rate for rate in (1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.2, 1) if rate > 1.6 * edge]
    axis = {"type": "log", "range": [math.log10(edge) - 0.04, 0.04], "tickvals": [edge, *ticks]}
    axis["ticktext"] = ["0", *(f"{100 * rate:g}%" for rate in ticks)]
    figure.update_xaxes(title_text="false-positive rate", **axis, **place)
    figure.update_yaxes(title_text="true-positive rate", **axis, **place)


def overview(scores: Mapping[str, Sides], buckets: Sequence[Bucket]) -> Figure:
    """Each score's ROC curve, beside its AUC by length."""
    looks = dict(zip(scores, palette.looks(list(scores), fixed=_SCORES), strict=True))
    titles = ["ROC curves, on log axes", "AUC by length (grey: chance)"]
    figure, (left, right) = panels(titles)
    _add_roc(figure, left, [(score, looks[score], sides) for score, sides in scores.items()])

    words = [bucket.words for bucket in buckets]
    reach = [min(0.5, 1.96 * bucket.chance_sd) for bucket in buckets]
    figure.add_bar(
        x=words,
        y=[2 * each for each in reach],
        base=[0.5 - each for each in reach],
        marker_color=palette.tint(palette.INK, 0.16),
        marker_line_width=0,
        hovertext=[f"{each.members} members, {each.nonmembers} non-members" for each in buckets],
        hoverinfo="text",
        showlegend=False,
        **right,
    )
    for score in scores:
        aucs = [bucket.aucs.get(score, math.nan) for bucket in buckets]
        hover = f"{label(score)}<br>%{{x}} words: AUC %{{y:.3f}}<extra></extra>"
        add_line(figure, right, score, looks[score], words, aucs, hovertemplate=hover)
    figure.update_xaxes(title_text="words", type="category", **right)
    return figure.update_yaxes(range=[-0.03, 1.03], dtick=0.25, **right)


def against(score: str, models: Sequence[Tested]) -> Figure:
    """One score's ROC curve and AUC for each model."""
    colours = (palette.COLOURS[at % len(palette.COLOURS)] for at in range(len(models)))
    looks = palette.apart([Look(colour, "circle", "solid") for colour in colours])
    drawn = list(zip(models, looks, strict=True))
    titles = [f"ROC curves of {score}, on log axes", "AUC, with its 95% interval"]
    figure, (left, right) = panels(titles)
    _add_roc(figure, left, [(model.name, look, model.sides) for model, look in drawn])
    for at, ((name, _, auc, low, high), look) in enumerate(drawn):
        error = {"array": [high - auc], "arrayminus": [auc - low], "color": look.colour}
        hover = f"{label(name)}: %{{y:.3f}} ({low:.2f}–{high:.2f})<extra></extra>"
        add_line(figure, right, name, look, [at], [auc], error_y=error, hovertemplate=hover)
    figure.add_hline(0.5, line=_CHANCE, layer="below", **right)
    figure.update_xaxes(
        tickvals=list(range(len(models))),
        ticktext=[label(model.name, 24) for model in models],
        range=[-0.5, len(models) - 0.5],
        zeroline=False,
        showgrid=False,
        **right,
    )
    return figure.update_yaxes(range=[-0.03, 1.03], dtick=0.25, **right)


def _bins(values: np.ndarray) -> np.ndarray:
    """Edges that leave out far outliers, which would squeeze all the rest into one bin."""
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    least, low, high, most = np.percentile(finite, [0, 10, 90, 100])
    if high > low:
        least, most = max(least, low - 2 * (high - low)), min(most, high + 2 * (high - low))
    if np.isclose(least, most, rtol=1e-9, atol=0):
        pad = max(0.5, abs(least) / 2)
        least, most = least - pad, most + pad
    return np.linspace(least, most, 1 + min(_MOST_BINS, max(8, 2 * math.isqrt(len(finite)))))


def distributions(scores: Mapping[str, Sides]) -> Figure:
    """Histograms, counted here so that the figure's size does not grow with the rows."""
    figure, places = panels(list(scores), between=70)
    for sides, place in zip(scores.values(), places, strict=True):
        edges = _bins(np.concatenate(sides))
        for (name, colour), values in zip(_SIDES.items(), sides, strict=True):
            counts, _ = np.histogram(values.clip(edges[0], edges[-1]), edges)
            figure.add_bar(
                x=((edges[1:] + edges[:-1]) / 2).tolist(),
                y=(counts / len(values)).tolist(),
                marker_color=palette.tint(colour, 0.55),
                marker_line_width=0,
                hovertemplate=f"%{{y:.1%}} of the {name} near %{{x:.3~g}}<extra></extra>",
                **legend_entry(figure, name),
                **place,
            )
    return figure.update_layout(barmode="overlay", bargap=0).update_yaxes(tickformat=".0%")


def _with_aside(text: str, aside: str) -> Html:
    return tag("span", text, tag("span", aside, style=MUTED))


def summary(
    title: str, warnings: Sequence[str], cells: Sequence[Sequence[str]], notes: Sequence[str]
) -> Html:
    """The warnings, the table and the notes. What follows a number in its cell is muted."""
    rows = []
    for score, *numbers in cells:
        row = [_with_aside(score, " (no model)" if score == BLIND else "")]
        for cell in numbers:
            value, gap, rest = cell.partition(" ")
            row.append(_with_aside(value, gap + rest))
        rows.append(row)
    flag = badge("warning", palette.tint(palette.ORANGE, 0.35))
    flagged = (tag("div", flag, " ", x, style="margin:8px 0;line-height:1.7") for x in warnings)
    return joined([heading(title), *flagged, table(["score", *HEADINGS], rows), *map(note, notes)])
