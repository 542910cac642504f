"""Runs' curves against step, their paths in the forget–utility trade-off, and their losses."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kit.metrics import Metrics
from kit.utils.grouping import keys_of
from kit.views import palette
from kit.views.figures import Figure, Place, add_line, label, panels, remark
from kit.views.palette import INK, Look

MARKS = {"original": "circle-open", "retrained": "star"}
_FORGET = ("forget_prob", "forget_perplexity")
_UTILITY = ("retain_prob", "model_utility", "retain_perplexity")
_SHARES = ("_prob", "_rouge", "_utility", "_known", "_lost", "accuracy", "_f1")
_PER_TOKEN = "per token"  # goes on the axis, since a panel's title must be short
_SPELLED = {
    "prob": "probability per token",
    "rouge": "ROUGE",
    "ks": "KS statistic D",
    "sr": "sentence relation",
    "f1": "F1",
    "fall": "fall of the secret, in nats per token",
}
_MOST_POINTS = 1000


class Trajectory(NamedTuple):
    """What one run measured along the way.

    curves: each metric's value, by evaluation step.
    losses: each term's loss at every step.
    marks: the metrics of the "original" and the "retrained" model.
    objective: the name of the first term's, which gives the run its colour.
    steps, planned: how many steps were taken, and how many were to be, or 0 if that is not known.
    stages: for a procedure, the step at which each of its runs starts, and that run's name.
    """

    name: str
    curves: Mapping[str, Mapping[int, float]] = {}
    losses: Mapping[str, Sequence[float]] = {}
    marks: Mapping[str, Metrics] = {}
    objective: str | None = None
    steps: int = 0
    planned: int = 0
    running: bool = False
    stages: Sequence[tuple[int, str]] = ()


def looks(runs: Sequence[Trajectory]) -> list[Look]:
    return palette.looks([run.name for run in runs], [run.objective for run in runs])


def leading(names: Sequence[str]) -> list[str]:
    """The metric that stands for forgetting and the one for utility, where there are such."""
    found = []
    for usual, starts in ((_FORGET, ("forget",)), (_UTILITY, ("retain", "utility"))):
        candidates = [name for name in usual if name in names]
        candidates += [name for name in names if name.startswith(starts)]
        found += candidates[:1]
    return found


def title(metric: str) -> str:
    """A metric's name in words.

    >>> title("forget_prob"), title("sr_f1")
    ('forget probability per token', 'sentence relation F1')
    """
    if metric == "secret_token_prob":
        return "secret probability per token"
    if metric.endswith("secret_prob"):
        return f"{metric.removesuffix('prob').replace('_', ' ')}probability"
    return " ".join(_SPELLED.get(word, word) for word in metric.split("_"))


def pair_hover(x: str, y: str) -> str:
    """The hover of a marker in a panel of one metric against another."""
    return f"{label(title(x))} %{{x:.3~g}}<br>{label(title(y))} %{{y:.3~g}}<extra></extra>"


def axis_for(metric: str, values: Iterable[float]) -> dict[str, object]:
    """An axis' options. A share gets its whole range, so that a small difference looks small."""
    finite = list(filter(math.isfinite, values))
    if metric.endswith("perplexity"):
        # Over several decades plotly would label the ticks between them with a bare 2 and 5.
        decades = finite and max(finite) > 30 * min(finite)
        return {"type": "log", "dtick": 1 if decades else None}
    if (metric.endswith(_SHARES) or metric == "leak") and all(0 <= x <= 1 for x in finite):
        return {"range": [-0.05, 1.07], "dtick": 0.25}
    return {}


def _marks(runs: Sequence[Trajectory], who: str, names: Sequence[str]) -> list[list[float]]:
    """Where a model stands on `names`: once, unless the runs started from different models."""
    found = {}
    for run in runs:
        mark = [run.marks.get(who, {}).get(name, math.nan) for name in names]
        if all(map(math.isfinite, mark)):
            found[tuple(f"{x:.3g}" for x in mark)] = mark
    return list(found.values())


def _set_step_axis(result: Figure, place: Place, runs: Sequence[Trajectory]) -> None:
    """While a run trains, its axis already has the planned length, so the picture stays still."""
    planned = max(run.planned if run.running else 0 for run in runs)
    longest = max(planned, *(run.steps for run in runs))
    result.update_xaxes(
        title_text="step",
        dtick=1 if 1 <= longest <= 5 else None,
        range=[-0.04 * planned, 1.04 * planned] if planned else None,
        **place,
    )


def figure(runs: Sequence[Trajectory]) -> Figure:
    """A panel per metric, and the forget metric against the utility metric if there are both."""
    names = keys_of(run.curves for run in runs)
    if not names:
        return losses(runs)
    lead = leading(names)
    names = keys_of([lead, names])
    titles = [title(name).removesuffix(f" {_PER_TOKEN}") for name in names]
    if len(lead) == 2:
        titles.insert(2, "trade-off")
    result, places = panels(titles)
    trade_off = places.pop(2) if len(lead) == 2 else None
    axes = {}
    for name, place in zip(names, places, strict=True):
        values = _add_metric(result, place, runs, name)
        axes[name] = axis_for(name, values)
        _set_step_axis(result, place, runs)
        unit = _PER_TOKEN if title(name).endswith(_PER_TOKEN) else None
        result.update_yaxes(title_text=unit, **axes[name], **place)
    if trade_off:
        forget, utility = lead
        _add_trade_off(result, trade_off, runs, forget, utility)
        result.update_xaxes(title_text=label(title(forget)), **axes[forget], **trade_off)
        result.update_yaxes(title_text=label(title(utility)), **axes[utility], **trade_off)
    if len(runs) == 1 and runs[0].stages:
        _mark_stages(result, places, runs[0].stages)
    if missing := [run.name for run in runs if not run.curves]:
        remark(result, f"No curves were recorded for {', '.join(missing)}.")
    return result


def _mark_stages(
    result: Figure, places: Sequence[Place], stages: Sequence[tuple[int, str]]
) -> None:
    for start, _ in stages:
        for place in places if start else ():
            result.add_vline(start, line_color=INK, line_width=1, line_dash="2px,4px", **place)
    remark(result, "; ".join(f"from step {start}: {name}" for start, name in stages))


def _add_metric(result: Figure, place: Place, runs: Sequence[Trajectory], name: str) -> list[float]:
    """Draw each run's curve and the retrained model's level. Returns the values drawn."""
    values: list[float] = []
    for run, look in zip(runs, looks(runs), strict=True):
        if curve := run.curves.get(name):
            values += curve.values()
            add_line(result, place, run.name, look, curve, curve.values())
    for (level,) in _marks(runs, "retrained", [name]):
        values.append(level)
        result.add_scatter(
            x=[0, max(run.planned or run.steps for run in runs)],
            y=[level, level],
            name="retrained",
            showlegend=False,
            mode="lines+markers",
            line_color=INK,
            line_width=1,
            line_dash="3px,3px",
            marker_color=INK,
            marker_symbol=MARKS["retrained"],
            marker_size=[0, 10],
            marker_opacity=1,
            marker_line_width=0,
            hovertemplate="retrained model: %{y:.3~g}<extra></extra>",
            **place,
        )
    return values


def _add_trade_off(
    result: Figure, place: Place, runs: Sequence[Trajectory], forget: str, utility: str
) -> None:
    hover = pair_hover(forget, utility)
    for run, look in zip(runs, looks(runs), strict=True):
        x, y = run.curves.get(forget, {}), run.curves.get(utility, {})
        steps = [step for step in x if step in y and math.isfinite(x[step] + y[step])]
        if steps:
            add_line(
                result,
                place,
                run.name,
                look,
                [x[step] for step in steps],
                [y[step] for step in steps],
                mode="lines+markers",
                marker_size=[5] * (len(steps) - 1) + [11],
                marker_opacity=1,
                marker_line_width=0,
                customdata=steps,
                hovertemplate=f"{label(run.name)}, step %{{customdata}}<br>{hover}",
            )
    for who in MARKS:
        if marks := _marks([run for run in runs if run.curves], who, [forget, utility]):
            across, up = zip(*marks, strict=True)
            add_mark(result, place, who, across, up, hover)


def add_mark(
    result: Figure, place: Place, who: str, x: Sequence[float], y: Sequence[float], hover: str
) -> None:
    """The "original" or the "retrained" model in a trade-off."""
    result.add_scatter(
        x=x,
        y=y,
        name=who,
        mode="markers",
        marker_color=INK,
        marker_symbol=MARKS[who],
        marker_size=14,
        marker_line_width=2 if who == "original" else 0,
        hovertemplate=f"{who} model<br>{hover}",
        **place,
    )


def losses(runs: Sequence[Trajectory]) -> Figure:
    """A panel per term, with its unweighted loss.

    A long run would swell a notebook, so it is drawn as means over equal stretches.
    """
    terms = keys_of(run.losses for run in runs)
    result, places = panels([f"{term} loss" for term in terms] or ["loss"])
    longest = 1
    for term, place in zip(terms, places, strict=False):
        for run, look in zip(runs, looks(runs), strict=True):
            if values := run.losses.get(term):
                stretch = math.ceil(len(values) / _MOST_POINTS)
                starts = range(0, len(values), stretch)
                parts = (values[start : start + stretch] for start in starts)
                means = [sum(part) / len(part) for part in parts]
                add_line(result, place, run.name, look, starts, means)
                longest = max(longest, stretch)
    if longest > 1:
        averaged = f"Each point is the mean of up to {longest} steps."
        remark(result, f"{averaged} run.history has them all.")
    _set_step_axis(result, {}, runs)
    return result
