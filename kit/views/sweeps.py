"""A sweep's forget–utility trade-off and its heat maps."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kit.metrics import Metrics
from kit.results.metric_names import is_share, spell_metric
from kit.results.seeds import SeedGroup, Trial, format_setting
from kit.results.sweep_table import Sweep
from kit.utils.grouping import differing, distinct, grouped
from kit.views import palette
from kit.views.curves import add_mark, label_trade_off
from kit.views.figures import (
    Figure,
    add_line,
    add_remark,
    error_bars,
    escape_label,
    make_panels,
    with_gaps,
)
from kit.views.palette import INK

_FAR, _NEAR = "#F1F4F7", palette.SKY  # from a metric's aim


def _spell_settings(settings: Mapping[str, object], names: Sequence[str]) -> list[str]:
    return [f"{x} = {format_setting(settings[x])}" for x in names if settings[x] is not None]


def _spread_bars(metric: str, values: Any, spreads: Any, colour: str) -> dict[str, object]:
    """Error bars of ± `spreads`. Those of a share end at 0 and 1."""
    ends = np.array([np.subtract(values, spreads), np.add(values, spreads)])
    if is_share(metric) and all(0 <= value <= 1 for value in values):
        ends = ends.clip(0, 1)
    return error_bars(values, ends[0], ends[1], colour)


def plot_trade_off(sweep: Sweep, forget: str, utility: str) -> Figure:
    """Utility against forgetting, with the Pareto front and the other models."""
    axes = {"error_x": forget, "error_y": utility}

    def locate(groups: Sequence[SeedGroup]) -> tuple[list[float], list[float]]:
        return [each.mean(forget) for each in groups], [each.mean(utility) for each in groups]

    figure, _ = make_panels(["forget–utility trade-off"], height=340)
    hover = label_trade_off(figure, {}, forget, utility)
    x, y = locate(sweep.find_front(forget, utility))
    steps = {"shape": "hv", "color": palette.tint(INK, 0.35), "width": 5}
    figure.add_scatter(x=x, y=y, name="Pareto front", mode="lines", line=steps, hoverinfo="skip")

    groups = sweep.groups()
    varied = [name for name in differing([group.settings for group in groups]) if name != "method"]
    only = f"{varied[0]} = " if len(varied) == 1 else ""
    sides = itertools.cycle(["top center", "bottom center"])  # so that neighbours' labels differ
    drawn = (group for group in groups if group.n)
    methods = grouped(drawn, lambda group: str(group.settings.get("method", "runs")))
    for (method, own), look in zip(methods.items(), palette.choose_looks(methods), strict=True):
        names = [_spell_settings(group.settings, varied) for group in own]
        said = ([method, *x, *group.outcomes()] for x, group in zip(names, own, strict=True))
        add_line(
            figure,
            {},
            method,
            look,
            *locate(own),
            mode="markers+text",
            marker_size=9,
            text=[escape_label(", ".join(each).removeprefix(only)) for each in names],
            textposition=[next(sides) for _ in own],
            cliponaxis=False,
            textfont={"color": look.colour, "size": 11},
            hovertext=["<br>".join(map(escape_label, lines)) for lines in said],
            hovertemplate=f"%{{hovertext}}<br>{hover}",
        )
        for (axis, metric), means in zip(axes.items(), locate(own), strict=True):
            spreads = [group.spread(metric) for group in own]
            figure.data[-1][axis] = _spread_bars(metric, means, spreads, look.colour)
        seeds = [SeedGroup({}, [trial]) for group in own for trial in group.trials if trial.metrics]
        add_line(figure, {}, method, look, *locate(seeds), mode="markers", hovertemplate=hover)
        figure.data[-1].marker.update(symbol=None, size=4, opacity=0.6)

    for who, mark in sweep.marks.items():
        if mark.keys() >= {forget, utility}:
            add_mark(figure, {}, who, mark[forget], mark[utility], hover)
            if who == "retrained" and sweep.noise.keys() >= {forget, utility}:
                star = figure.data[-1].update(name="retrained ± noise floor")
                for axis, metric in axes.items():
                    star[axis] = _spread_bars(metric, [mark[metric]], sweep.noise[metric], INK)
    about = [f"Labels give {varied[0]}."] if only else []
    if any(group.n > 1 for group in groups):
        about.append("Means over seeds, with 95% t intervals. Each seed is a dot.")
    add_remark(figure, " ".join(about))
    return figure


def _choose_colours(
    metric: str, aim: str, values: Sequence[float], retrained: Metrics
) -> dict[str, Any]:
    """A scale that is strongest at the metric's aim. One with no aim gets no colour."""
    finite = list(filter(math.isfinite, values)) or [0.0]
    # With no retrained model, a forget probability or ROUGE is taken as better when lower.
    fallback = min(finite) if metric.endswith(("_prob", "_rouge")) else None
    targets = {"higher": max(finite), "lower": min(finite), "near 0": 0.0}
    best = (targets | {"as retrained": retrained.get(metric, fallback)}).get(aim)
    if best is None:
        return {"colorscale": [_FAR, _FAR]}
    reach = max(abs(value - best) for value in finite) or 1.0
    return {"colorscale": [_FAR, _NEAR, _FAR], "zmin": best - reach, "zmax": best + reach}


def _describe_cell(group: SeedGroup, metric: str, verdicts: bool) -> str:
    numbers = group.format_mean(metric).split() if group.values(metric) else []
    said = group.outcomes() if verdicts or not numbers else []
    return "<br>".join(map(escape_label, filter(None, numbers + said)))


def plot_heat_map(sweep: Sweep, x: str, y: str, aims: Mapping[str, str]) -> Figure:
    """A panel per metric in `aims`, with its mean over seeds by the options `x` and `y`."""
    trials, retrained = sweep.trials(), sweep.marks.get("retrained", {})
    varied = differing([settings for settings, _ in trials])
    others = [name for name in varied if name not in (x, y, "seed")]
    cells: dict[tuple[str, str], list[Trial]] = {}
    for settings, trial in trials:
        row = ", ".join([format_setting(settings[y]), *_spell_settings(settings, others)])
        cells.setdefault((row, format_setting(settings[x])), []).append(trial)
    rows, columns = map(distinct, zip(*cells, strict=True))
    grid = [[SeedGroup({}, cells.get((row, column), ())) for column in columns] for row in rows]
    if retrained:
        rows.append("retrained")
        grid.append([SeedGroup({}, [Trial(retrained)])] * len(columns))
    lines = 2 + max(len(group.outcomes()) for line in grid for group in line)
    height = max(230, (15 * lines + 6) * len(rows))
    figure, places = make_panels(list(map(spell_metric, aims)), columns=2, height=height)
    for (metric, aim), place in zip(aims.items(), places, strict=True):
        means = [[group.mean(metric) for group in line] for line in grid]
        figure.add_heatmap(
            x=list(map(escape_label, columns)),
            y=list(map(escape_label, rows)),
            z=list(map(with_gaps, means)),
            text=[[_describe_cell(group, metric, True) for group in line] for line in grid],
            meta=[[_describe_cell(group, metric, False) for group in line] for line in grid],
            texttemplate="%{text}",
            textfont={"color": "#111", "size": 11},
            showscale=False,
            hoverongaps=False,
            xgap=2,
            ygap=2,
            hovertemplate=f"{escape_label(x)} %{{x}}<br>%{{y}}<br>%{{text}}<extra></extra>",
            **_choose_colours(metric, aim, np.ravel(means).tolist(), retrained),
            **place,
        )
    about = "Bluer is nearer the aim."
    if any(len(own) > 1 for own in cells.values()):
        about += " Means over seeds ± 95% t interval."
    add_remark(figure, about)
    figure.update_xaxes(title=escape_label(x), type="category", showgrid=False)
    figure.update_yaxes(type="category", autorange="reversed", showgrid=False, matches="y")
    figure.update_yaxes(showticklabels=False, col=2)
    return figure.update_layout(showlegend=False, margin_b=50, plot_bgcolor="white")
