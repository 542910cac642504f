"""Runs' curves against step, their paths in the forget–utility trade-off, and their losses."""

import math
from collections.abc import Sequence

from kit.results.comparison import Comparison
from kit.results.metric_names import find_main_metrics, spell_metric
from kit.results.run import Run
from kit.utils.grouping import keys_of
from kit.views import palette
from kit.views.figures import (
    Figure,
    Place,
    add_line,
    add_remark,
    choose_axis,
    escape_label,
    make_panels,
)
from kit.views.palette import BASELINES, INK, Look

_PER_TOKEN = "per token"  # goes on the axis, since a panel's title must be short
_MOST_POINTS = 1000


def with_looks(runs: Sequence[Run]) -> list[tuple[Run, Look]]:
    """Pair each run with its look, whose colour is that of its first term's objective."""
    methods = [x.settings.get("family") or x.first_term.get("objective") or x.name for x in runs]
    return list(zip(runs, palette.choose_looks(methods), strict=True))


def label_trade_off(figure: Figure, place: Place, x: str, y: str) -> str:
    """Title the axes of a panel of one metric against another. Returns its markers' hover."""
    x, y = escape_label(spell_metric(x)), escape_label(spell_metric(y))
    figure.update_xaxes(title=x, **place).update_yaxes(title=y, **place)
    return f"{x} %{{x:.3~g}}<br>{y} %{{y:.3~g}}<extra></extra>"


def add_mark(
    figure: Figure, place: Place, who: str, x: float, y: float, hover: str, **style: object
) -> None:
    """Draw the "original" or the "retrained" model in a trade-off."""
    marker = {"color": INK, "size": 14, "line_width": 2 if who == "original" else 0}
    style |= {"mode": "markers", "marker": marker, "hovertemplate": f"{who} model<br>{hover}"}
    add_line(figure, place, who, BASELINES[who], [x], [y], "", **style)


def _find_marks(runs: Sequence[Run], who: str, *names: str) -> list[list[float]]:
    """A model's values of `names`: one list, unless the runs started from different models."""
    found = {}
    for run in runs:
        mark = [run.marks.get(who, {}).get(name, math.nan) for name in names]
        if all(map(math.isfinite, mark)):
            found[tuple(f"{x:.3g}" for x in mark)] = mark
    return list(found.values())


def _count_steps(runs: Sequence[Run]) -> int:
    """While a run trains this is its planned length, so that the live picture stays still."""
    planned = (run.settings.get("steps") or 0 for run in runs if run.status == "running")
    return max([*planned, *(run.step for run in runs)])


def _set_step_axis(figure: Figure, place: Place, steps: int) -> None:
    ends = [-0.04 * steps, 1.04 * steps] if steps else None
    figure.update_xaxes(title="step", dtick=1 if 1 <= steps <= 5 else None, range=ends, **place)


def plot(comparison: Comparison) -> Figure:
    return plot_curves(comparison.runs)


def plot_curves(runs: Sequence[Run]) -> Figure:
    """A panel per metric, and the forget metric against the utility metric if there are both."""
    names = keys_of(run.curves for run in runs)
    if not names:
        return plot_losses(runs)
    main = find_main_metrics(names)
    names = keys_of([main, names])
    titles = [spell_metric(name).removesuffix(f" {_PER_TOKEN}") for name in names]
    if len(main) == 2:
        titles.insert(2, "trade-off")
    figure, places = make_panels(titles)
    trade_off = places.pop(2) if len(main) == 2 else None
    axes = [_add_metric(figure, *each, runs) for each in zip(places, names, strict=True)]
    if trade_off:
        _add_trade_off(figure, trade_off, runs, *main)
        figure.update_xaxes(**axes[0], **trade_off).update_yaxes(**axes[1], **trade_off)
    if len(runs) == 1 and (stages := runs[0].settings.get("stages", {}).values()):
        for start in filter(None, (stage["start"] for stage in stages)):
            for place in places:
                figure.add_vline(start, line_width=1, line_dash="2px,4px", **place)
        add_remark(figure, "; ".join(map("from step {start}: {name}".format_map, stages)))
    if missing := [run.name for run in runs if run.curves.empty]:
        add_remark(figure, f"No curves were recorded for {', '.join(missing)}.")
    return figure


def _add_metric(figure: Figure, place: Place, name: str, runs: Sequence[Run]) -> dict[str, object]:
    """Draw each run's curve and the retrained model's level. Returns the y axis' options."""
    values: list[float] = []
    steps = _count_steps(runs)
    for run, look in with_looks(runs):
        if (curve := run.curves.get(name)) is not None:
            values.extend(curve)
            add_line(figure, place, run.name, look, curve.index, curve, connectgaps=True)
    for (level,) in _find_marks(runs, "retrained", name):
        values.append(level)
        figure.add_scatter(
            x=[0, steps],
            y=[level, level],
            name="retrained",
            showlegend=False,
            line={"color": INK, "width": 1, "dash": "3px,3px"},
            marker={"symbol": "star", "size": [0, 10], "opacity": 1, "line_width": 0},
            hovertemplate="retrained model: %{y:.3~g}<extra></extra>",
            **place,
        )
    axis = choose_axis(name, values)
    unit = _PER_TOKEN if spell_metric(name).endswith(_PER_TOKEN) else None
    _set_step_axis(figure.update_yaxes(title_text=unit, **axis, **place), place, steps)
    return axis


def _add_trade_off(
    figure: Figure, place: Place, runs: Sequence[Run], forget: str, utility: str
) -> None:
    hover = label_trade_off(figure, place, forget, utility)
    for run, look in with_looks(runs):
        path = run.curves.reindex(columns=[forget, utility]).dropna()
        if len(path):
            add_line(
                figure,
                place,
                run.name,
                look,
                path[forget],
                path[utility],
                mode="lines+markers",
                marker={"size": [5] * (len(path) - 1) + [11], "opacity": 1, "line_width": 0},
                customdata=list(path.index),
                hovertemplate=f"{escape_label(run.name)}, step %{{customdata}}<br>{hover}",
            )
    for who in ("original", "retrained"):
        for across, up in _find_marks(runs, who, forget, utility):
            add_mark(figure, place, who, across, up, hover)


def plot_losses(runs: Sequence[Run]) -> Figure:
    """A panel per term, with its unweighted loss.

    A long run would swell a notebook, so it is drawn as means over equal stretches.
    """
    terms = keys_of(run.history for run in runs)
    figure, places = make_panels([f"{term} loss" for term in terms] or ["loss"])
    stretch = max(1, math.ceil(max(run.step for run in runs) / _MOST_POINTS))
    for run, look in with_looks(runs):
        means = run.history.groupby(lambda step: step - step % stretch).mean()
        for term, losses in means.items():
            add_line(figure, places[terms.index(term)], run.name, look, means.index, losses)
    if stretch > 1:
        averaged = f"Each point is the mean of up to {stretch} steps."
        add_remark(figure, f"{averaged} run.history has them all.")
    _set_step_axis(figure, {}, _count_steps(runs))
    return figure
