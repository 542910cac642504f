"""One recovery probe: lines along a number, or bars for named conditions."""

from collections.abc import Collection

from kit.results.battery import is_peer
from kit.results.metric_names import spell_metric
from kit.results.recovery import Recovery
from kit.views import palette
from kit.views.figures import (
    Figure,
    add_line,
    choose_axis,
    error_bars,
    escape_label,
    legend_entry,
    make_panels,
    with_gaps,
)
from kit.views.palette import INK, Look

_PEER = Look(INK, "star-open", "6px,3px")  # of each further retrained model


def choose_model_looks(models: Collection[str]) -> dict[str, Look]:
    fixed = palette.BASELINES | {name: _PEER for name in models if is_peer(name)}
    return dict(zip(models, palette.choose_looks(list(map(str, models)), fixed=fixed), strict=True))


def plot(probe: Recovery) -> Figure:
    """A panel per metric, along what the probe varies."""
    table = probe.table
    metrics = [name for name in probe.wanted if name in table]
    figure, places = make_panels(list(map(spell_metric, metrics)))
    outcomes = {each["model"]: each for each in probe.outcomes}
    for name, look in choose_model_looks(table.model.unique()).items():
        own, outcome = table[table.model == name], outcomes[name]
        if "lr" in own:  # of several learning rates, the one that recovered most
            own = own[own.lr == outcome["lr"]]
        x, chosen = list(own[probe.x]), outcome.get("peak_step", outcome.get(probe.x))
        for metric, place in zip(metrics, places, strict=True):
            y, has_interval = own[metric], metric == probe.score and "low" in own
            if isinstance(x[0], str):
                figure.add_bar(
                    x=x,
                    y=with_gaps(y),
                    error_y=error_bars(y, own.low, own.high, INK) if has_interval else None,
                    marker_color=look.colour,
                    marker_pattern_shape="/" if is_peer(name) else "",
                    hovertemplate=f"{escape_label(name)}<br>%{{x}}: %{{y:.3~g}}<extra></extra>",
                    **legend_entry(figure, name),
                    **place,
                )
                continue
            sizes = [12 if each == chosen else 6 for each in x]
            marker = {"size": sizes, "opacity": 1, "line_width": int("open" in look.symbol)}
            add_line(figure, place, name, look, x, y, probe.x, marker=marker)
            if has_interval:
                figure.add_scatter(
                    x=x + x[::-1],
                    y=[*own.high, *own.low[::-1]],
                    mode="none",
                    fill="toself",
                    fillcolor=palette.tint(look.colour, 0.14),
                    hoverinfo="skip",
                    **legend_entry(figure, name),
                    **place,
                )
    for metric, place in zip(metrics, places, strict=True):
        figure.update_yaxes(**choose_axis(metric, table[metric]), **place)
    if probe.x in ("k", "block"):
        figure.update_xaxes(tickvals=x, type="log" if probe.x == "k" else "linear")
    return figure.update_xaxes(title=probe.x).update_yaxes(rangemode="tozero")
