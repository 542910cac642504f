"""Runs' curves against step, their paths in the forget–utility trade-off, and their losses."""

import math
from collections.abc import Sequence
from typing import Any

from kit.results.comparison import Comparison
from kit.results.metric_names import find_main_metrics, spell_metric
from kit.results.run import Run
from kit.utils.grouping import keys_of
from kit.views import palette
from kit.views.figures import (
    STEP_AXIS,
    Figure,
    Options,
    Subplot,
    choose_axis,
    escape_label,
    line,
    make_figure,
    stress,
)
from kit.views.palette import BASELINES, Look

MARK = {"mode": "markers", "marker_size": 14}  # of the original and the retrained model
_MOST_POINTS = 1000


def with_looks(runs: Sequence[Run]) -> list[tuple[Run, Look]]:
    """Pair each run with its look, whose colour is that of its first term's objective."""
    methods = [x.settings.get("family") or x.first_term.get("objective") or x.name for x in runs]
    return list(zip(runs, palette.choose_looks(methods), strict=True))


def title_axis(metric: str) -> Options:
    return {"title": escape_label(spell_metric(metric))}


def _find_marks(runs: Sequence[Run], who: str, *names: str) -> Any:
    """A model's values of `names`: one row, unless the runs started from different models."""
    import pandas as pd

    marks = pd.DataFrame([run.marks.get(who, {}) for run in runs], columns=names)
    return marks.dropna().drop_duplicates()


def _draw_metric(runs: Sequence[Run], name: str) -> Subplot:
    """Each run's curve, and the retrained model's level."""
    traces = [
        line(run.name, look, run.curves.index, run.curves[name], connectgaps=True)
        for run, look in with_looks(runs)
        if name in run.curves
    ]
    ends = [0, max(run.step for run in runs)]
    for level in _find_marks(runs, "retrained", name)[name]:
        traces.append(line("retrained", BASELINES["retrained"], ends, [level, level]))
    return Subplot(spell_metric(name), traces, STEP_AXIS, choose_axis(name))


def _draw_trade_off(runs: Sequence[Run], x: str, y: str) -> Subplot:
    """Each run's path, which ends at a large marker."""
    traces = []
    for run, look in with_looks(runs):
        path = run.curves.reindex(columns=[x, y]).dropna()
        traces.append(line(run.name, look, path[x], path[y], **stress(path.index == run.step)))
    for who, look in BASELINES.items():
        marks = _find_marks(runs, who, x, y)
        traces.append(line(who, look, marks[x], marks[y], **MARK))
    return Subplot("trade-off", traces, *(title_axis(name) | choose_axis(name) for name in (x, y)))


def plot(comparison: Comparison) -> Figure:
    return plot_curves(comparison.runs)


def plot_curves(runs: Sequence[Run]) -> Figure:
    """A subplot per metric, and the forget metric against the utility metric if there are both."""
    names = keys_of(run.curves for run in runs)
    if not names:
        return plot_losses(runs)
    main = find_main_metrics(names)
    subplots = [_draw_metric(runs, name) for name in keys_of([main, names])]
    if len(main) == 2:
        subplots.insert(2, _draw_trade_off(runs, *main))
    stages = runs[0].settings.get("stages", {}).values() if len(runs) == 1 else ()
    remarks = [
        *map("from step {start}: {name}".format_map, stages),
        *(f"{run.name} recorded no curves" for run in runs if run.curves.empty),
    ]
    figure = make_figure(subplots, "; ".join(remarks))
    for start in filter(None, (stage["start"] for stage in stages)):
        for axis in figure.select_xaxes({"title_text": "step"}):
            n = axis.plotly_name.removeprefix("xaxis")
            place = {"xref": f"x{n}", "yref": f"y{n} domain"}
            figure.add_shape(type="line", x0=start, x1=start, y0=0, y1=1, line_dash="dot", **place)
    return figure


def plot_losses(runs: Sequence[Run]) -> Figure:
    """A subplot per term, with its unweighted loss.

    A long run would swell a notebook, so it is drawn as means over equal stretches.
    """
    stretch = math.ceil(max(run.step for run in runs) / _MOST_POINTS)
    terms: dict[str, list[Options]] = {}
    for run, look in with_looks(runs):
        means = run.history.groupby(lambda step: step - step % stretch).mean()
        for term, losses in means.items():
            terms.setdefault(f"{term} loss", []).append(line(run.name, look, means.index, losses))
    remark = f"Each point is the mean of up to {stretch} steps. run.history has them all."
    subplots = [Subplot(title, traces, STEP_AXIS, {}) for title, traces in terms.items()]
    return make_figure(subplots, remark if stretch > 1 else "")
