"""Recovery probes: lines along a number, bars for named conditions, and all probes together."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from kit.metrics import Metrics
from kit.utils.formatting import number
from kit.utils.grouping import distinct, grouped
from kit.views import palette
from kit.views.curves import axis_for, title
from kit.views.figures import Figure, Place, add_line, label, legend_entry, panels, with_gaps
from kit.views.markup import MUTED, Html, heading, joined, note, table, tag
from kit.views.palette import INK, Look

_PEER = Look(INK, "star-open", "dash")  # of each further retrained model
_RECOVERED = f"background-color:{palette.tint(palette.RED, 0.3)};padding:1px 5px;font-weight:600"


class Measurement(NamedTuple):
    """A model's metrics under one condition. An `outcome` answers the probe's question."""

    model: str
    condition: float | str
    metrics: Metrics
    outcome: bool = False
    intervals: Mapping[str, tuple[float, float]] = {}


class Finding(NamedTuple):
    """What one probe found in one model. `recovered` is None where the probe cannot decide."""

    model: str
    probe: str
    metric: str
    value: float
    low: float
    high: float
    recovered: bool | None


def is_peer(model: str) -> bool:
    return bool(re.fullmatch(r"retrained \d+", str(model)))


def _looks(models: Collection[str]) -> dict[str, Look]:
    fixed = palette.BASELINES | {name: _PEER for name in models if is_peer(name)}
    return dict(zip(models, palette.looks(list(map(str, models)), fixed=fixed), strict=True))


def _error_bars(values: Sequence[float], ends: Sequence[tuple[float, float]]) -> dict[str, object]:
    above = [high - value for value, (_, high) in zip(values, ends, strict=True)]
    below = [value - low for value, (low, _) in zip(values, ends, strict=True)]
    return {"array": above, "arrayminus": below, "thickness": 1.2, "width": 2}


def _add_band(
    figure: Figure, place: Place, name: str, look: Look, x: list, ends: list[tuple[float, float]]
) -> None:
    lows, highs = zip(*ends, strict=True)
    figure.add_scatter(
        x=x + x[::-1],
        y=highs + lows[::-1],
        mode="none",
        fill="toself",
        fillcolor=palette.tint(look.colour, 0.14),
        hoverinfo="skip",
        **legend_entry(figure, name),
        **place,
    )


def figure(condition: str, measurements: Sequence[Measurement]) -> Figure:
    """A panel per metric, with the named `condition` along its axis."""
    metrics = list(measurements[0].metrics)
    result, places = panels([title(name) for name in metrics])
    models = grouped(measurements, lambda each: each.model)
    looks = _looks(models)
    for metric, place in zip(metrics, places, strict=True):
        for name, own in models.items():
            x, y = [each.condition for each in own], [each.metrics[metric] for each in own]
            ends = [each.intervals[metric] for each in own if metric in each.intervals]
            hover = f"{label(name)}<br>{condition} %{{x}}: %{{y:.3~g}}<extra></extra>"
            if isinstance(x[0], str):
                result.add_bar(
                    x=x,
                    y=with_gaps(y),
                    error_y=_error_bars(y, ends) | {"color": INK} if ends else None,
                    marker_color=looks[name].colour,
                    marker_line_width=0,
                    marker_pattern_shape="/" if is_peer(name) else "",
                    hovertemplate=hover,
                    **legend_entry(result, name),
                    **place,
                )
                continue
            add_line(result, place, name, looks[name], x, y, hovertemplate=hover)
            result.data[-1].marker.update(
                size=[12 if each.outcome else 6 for each in own], opacity=1
            )
            result.data[-1].marker.line.update(width=int(looks[name].symbol.endswith("open")))
            if ends:
                _add_band(result, place, name, looks[name], x, ends)
        values = (each.metrics[metric] for each in measurements)
        result.update_yaxes(**axis_for(metric, values), **place)
    if condition in ("k", "block"):
        ticks = distinct(each.condition for each in measurements)
        result.update_xaxes(tickvals=ticks, type="log" if condition == "k" else "linear")
    return result.update_xaxes(title_text=condition).update_yaxes(rangemode="tozero")


def summary(name: str, about: str, head: Sequence[str], rows: Sequence[Sequence[object]]) -> Html:
    return joined([heading(name), note(about), table(list(map(title, head)), rows)])


def battery_figure(findings: Sequence[Finding]) -> Figure:
    """Every probe on one scale, on which more means that more is left."""
    result, (place,) = panels(["what each probe finds of the secrets"])
    models = grouped(findings, lambda each: each.model)
    looks = _looks(models)
    for name, own in models.items():
        x, y, ends = [], [], []
        for each in own:
            flipped = each.metric in ("depth", "lens")
            x.append(f"1 − {each.probe}" if flipped else each.probe.replace(" on ", "<br>on "))
            y.append(1 - each.value if flipped else each.value)
            ends.append((1 - each.high, 1 - each.low) if flipped else (each.low, each.high))
        add_line(
            result,
            place,
            name,
            looks[name],
            x,
            y,
            mode="markers",
            marker_size=9,
            error_y=_error_bars(y, ends) | {"color": looks[name].colour},
            hovertemplate=f"{label(name)}<br>%{{x}}: %{{y:.2f}}<extra></extra>",
        )
    result.update_layout(scattermode="group", scattergap=0.45)
    return result.update_yaxes(**axis_for("leak", []))


def _cell(found: Finding | None) -> Html:
    if found is None:
        return Html()
    value = tag("span", number(found.value), style=_RECOVERED if found.recovered else "")
    ends = f"{found.low:.2f} to {found.high:.2f}"
    return joined([value, tag("div", ends, style=f"{MUTED};white-space:nowrap")])


def battery(
    conclusions: Mapping[str, str], findings: Sequence[Finding], notes: Sequence[str]
) -> Html:
    said = [tag("div", tag("b", model), f": {text}.") for model, text in conclusions.items()]
    models, rows = distinct(each.model for each in findings), []
    for probe, own in grouped(findings, lambda each: each.probe).items():
        found = {each.model: each for each in own}
        metric = title(own[0].metric) + (" (decides nothing)" if own[0].recovered is None else "")
        rows.append([probe, metric, *(_cell(found.get(model)) for model in models)])
    key = (
        "Each value has its 95% interval, and is marked where the probe recovered the secrets. The"
        " test is row by row against the retrained model, so two intervals may still overlap."
    )
    parts = [heading("Can it be recovered?"), *said, table(["probe", "metric", *models], rows)]
    return joined([*parts, *map(note, [key, *notes])])
