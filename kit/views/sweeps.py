"""A sweep's forget–utility trade-off and its heat maps."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kit.metrics import Metrics
from kit.results.metric_names import is_share, spell_metric
from kit.results.seeds import SeedGroup, Trial, format_setting
from kit.results.sweep_table import Sweep
from kit.utils.grouping import differing, distinct, group_by
from kit.views import palette
from kit.views.curves import MARK, title_axis
from kit.views.figures import (
    Figure,
    Options,
    Subplot,
    error_bars,
    escape_label,
    line,
    make_figure,
)
from kit.views.palette import BASELINES, INK, Look

_FRONT = {"mode": "lines", "line_shape": "hv", "line_width": 5, "opacity": 0.35}
_MEANS = {"mode": "markers+text", "marker_size": 9, "textposition": "top right"}
_SEEDS = {"mode": "markers", "marker_size": 4, "opacity": 0.6}
_CELLS = {
    "type": "heatmap",
    "texttemplate": "%{text}",
    "textfont": {"color": "#111", "size": 11},
    "showscale": False,
}
_COLUMNS = {"type": "category", "showgrid": False}
_ROWS = {"type": "category", "showgrid": False, "autorange": "reversed"}
_FAR, _NEAR = "#F1F4F7", palette.SKY  # from a metric's aim


def _join_lines(*lines: str) -> str:
    return "<br>".join(map(escape_label, lines))


def _spread_bars(metric: str, values: Any, spreads: Any) -> Options:
    """Error bars of ± `spreads`. Those of a share end at 0 and 1."""
    ends = np.array([np.subtract(values, spreads), np.add(values, spreads)])
    if is_share(metric) and all(0 <= value <= 1 for value in values):
        ends = ends.clip(0, 1)
    return error_bars(values, *ends)


def plot_trade_off(sweep: Sweep, forget: str, utility: str) -> Figure:
    """Utility against forgetting, with the Pareto front and the other models."""
    axes = {"x": forget, "y": utility}

    def draw(name: str, look: Look, groups: Sequence[SeedGroup], style: Options) -> Options:
        x, y = ([group.mean(metric) for group in groups] for metric in (forget, utility))
        return line(name, look, x, y, **style)

    traces = [draw("Pareto front", Look(INK), sweep.find_front(forget, utility), _FRONT)]
    groups = sweep.groups()
    varied = [name for name in differing([group.settings for group in groups]) if name != "method"]
    drawn = (group for group in groups if group.n)
    methods = group_by(drawn, lambda group: str(group.settings.get("method", "runs")))
    for (method, own), look in zip(methods.items(), palette.choose_looks(methods), strict=True):
        means = draw(method, look, own, _MEANS)
        labels = (", ".join(format_setting(group.settings[x]) for x in varied) for group in own)
        means["text"] = list(map(escape_label, labels))
        means["hovertext"] = [_join_lines(*group.outcomes()) for group in own]
        for axis, metric in axes.items():
            spreads = [group.spread(metric) for group in own]
            means[f"error_{axis}"] = _spread_bars(metric, means[axis], spreads)
        seeds = [SeedGroup({}, [trial]) for group in own for trial in group.trials]
        traces += [means, draw(method, look, seeds, _SEEDS)]
    for who, mark in sweep.marks.items():
        if mark.keys() >= {forget, utility}:
            point = line(who, BASELINES[who], [mark[forget]], [mark[utility]], **MARK)
            if who == "retrained" and sweep.noise.keys() >= {forget, utility}:
                point["name"] = "retrained ± noise floor"
                for axis, metric in axes.items():
                    point[f"error_{axis}"] = _spread_bars(metric, point[axis], sweep.noise[metric])
            traces.append(point)
    remark = "Means over seeds, with 95% t intervals. Each seed is a dot."
    if varied:
        remark += f" Labels give {', '.join(varied)}."
    subplot = Subplot("forget–utility trade-off", traces, title_axis(forget), title_axis(utility))
    return make_figure([subplot], remark, row_height=440)


def _choose_colours(metric: str, aim: str, values: Sequence[float], retrained: Metrics) -> Options:
    """A scale that is strongest at the metric's aim. One with no aim gets no colour."""
    finite = list(filter(math.isfinite, values)) or [0.0]
    # With no retrained model, a forget probability or ROUGE is taken as better when lower.
    fallback = min(finite) if metric.endswith(("_prob", "_rouge")) else None
    targets = {"higher": max(finite), "lower": min(finite), "near 0": 0.0}
    best = (targets | {"as retrained": retrained.get(metric, fallback)}).get(aim)
    return {"colorscale": [_FAR, _FAR if best is None else _NEAR, _FAR], "zmid": best}


def plot_heat_map(sweep: Sweep, x: str, y: str, aims: Mapping[str, str]) -> Figure:
    """A subplot per metric in `aims`, with its mean over seeds by the options `x` and `y`."""
    trials, retrained = sweep.trials(), sweep.marks.get("retrained", {})
    varied = differing([settings for settings, _ in trials])
    others = [name for name in varied if name not in (x, y, "seed")]
    cells: dict[tuple[str, str], list[Trial]] = {}
    for settings, trial in trials:
        more = (f"{name} = {format_setting(settings[name])}" for name in others)
        row = ", ".join([format_setting(settings[y]), *more])
        cells.setdefault((row, format_setting(settings[x])), []).append(trial)
    rows, columns = map(distinct, zip(*cells, strict=True))
    grid = [[SeedGroup({}, cells.get((row, column), ())) for column in columns] for row in rows]
    if retrained:
        rows.append("retrained")
        grid.append([SeedGroup({}, [Trial(retrained)])] * len(columns))
    subplots = []
    for metric, aim in aims.items():
        means = [[group.mean(metric) for group in own] for own in grid]
        heat_map = {
            "x": list(map(escape_label, columns)),
            "y": list(map(escape_label, rows)),
            "z": means,
            "text": [
                [_join_lines(g.format_mean(metric), *g.outcomes()) for g in own] for own in grid
            ],
            **_CELLS,
            **_choose_colours(metric, aim, np.ravel(means).tolist(), retrained),
        }
        across = _COLUMNS | {"title": escape_label(x)}
        subplots.append(Subplot(spell_metric(metric), [heat_map], across, _ROWS))
    remark = "Bluer is nearer the aim. Means over seeds ± 95% t interval."
    figure = make_figure(subplots, remark, columns=1, row_height=170 + 70 * len(rows))
    return figure.update_layout(plot_bgcolor="white")
