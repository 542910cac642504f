"""One recovery probe: lines along a number, or bars for named conditions."""

from collections.abc import Iterator
from typing import Any

from kit.results.battery import is_peer
from kit.results.metric_names import spell_metric
from kit.results.recovery import Recovery
from kit.views import palette
from kit.views.figures import (
    FROM_ZERO,
    LOG_AXIS,
    Figure,
    Options,
    Subplot,
    bars,
    choose_axis,
    error_bars,
    line,
    make_figure,
    stress,
)
from kit.views.palette import Look

_BAND = {"mode": "none", "fill": "toself", "hoverinfo": "skip"}


def split_by_model(table: Any) -> Iterator[tuple[str, Look, Any]]:
    """Each model's name, look and rows."""
    names = table.model.unique()
    for name, look in zip(names, palette.choose_looks(map(str, names)), strict=True):
        yield name, look, table[table.model == name]


def _draw_models(probe: Recovery, metric: str) -> Iterator[Options]:
    table, outcomes = probe.table, {each["model"]: each for each in probe.outcomes}
    has_interval = metric == probe.score and "low" in table
    for name, look, own in split_by_model(table):
        outcome = outcomes[name]
        if "lr" in own:  # of several learning rates, the one that recovered most
            own = own[own.lr == outcome["lr"]]
        x, y = own[probe.x], own[metric]
        if isinstance(x.iloc[0], str):
            interval = error_bars(y, own.low, own.high) if has_interval else None
            hatching = "/" if is_peer(name) else ""
            yield bars(name, look.colour, x, y, error_y=interval, marker_pattern_shape=hatching)
            continue
        yield line(name, look, x, y, **stress(x == outcome.get("peak_step", outcome.get(probe.x))))
        if has_interval:
            outline = [*x, *x[::-1]], [*own.high, *own.low[::-1]]
            yield line(name, look, *outline, fillcolor=palette.tint(look.colour, 0.14), **_BAND)


def plot(probe: Recovery) -> Figure:
    """A subplot per metric, along what the probe varies."""
    x = (LOG_AXIS if probe.x == "k" else {}) | {"title": probe.x}
    subplots = [
        Subplot(spell_metric(name), _draw_models(probe, name), x, FROM_ZERO | choose_axis(name))
        for name in probe.wanted
        if name in probe.table
    ]
    return make_figure(subplots)
