"""A sweep's table, its forget–utility trade-off and its heat maps."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from kit.metrics import Metrics
from kit.utils.formatting import number, pluralize
from kit.utils.grouping import differing, distinct, grouped
from kit.views import palette
from kit.views.curves import MARKS, add_mark, pair_hover, title
from kit.views.figures import Figure, add_line, label, panels, remark, with_gaps
from kit.views.markup import MUTED, Html, heading, joined, note, table, tag
from kit.views.means import Mean, Settings, Trial, outcomes, setting
from kit.views.palette import INK

_FAR, _NEAR = "#F1F4F7", palette.SKY  # from a metric's aim
_SHARES = ("_prob", "_rouge", "_known", "_lost", "_utility", "_ks")


def _spelled(settings: Settings, names: Sequence[str]) -> list[str]:
    return [f"{name} = {setting(settings[name])}" for name in names if settings[name] is not None]


def _with_interval(mean: Mean, metric: str) -> list[str]:
    spread = mean.spread(metric)
    return [number(mean.of(metric)), *([] if math.isnan(spread) else [f"± {number(spread)}"])]


def _label_sides(x: Sequence[float], y: Sequence[float]) -> list[str]:
    """Labels point away from the nearer edge, and neighbours take turns above and below."""
    order, middle = sorted(range(len(x)), key=lambda at: (x[at], y[at])), (min(x) + max(x)) / 2
    return [
        f"{'bottom' if order.index(at) % 2 else 'top'} {'left' if x[at] > middle else 'right'}"
        for at in range(len(x))
    ]


def _bars(metric: str, pairs: Sequence[tuple[float, float]]) -> dict[str, Any]:
    """Error bars for (value, spread) pairs. Those of a share end at 0 and 1."""
    is_share = metric.endswith(_SHARES) and all(0 <= value <= 1 for value, _ in pairs)
    low, high = (0, 1) if is_share else (-math.inf, math.inf)
    return {
        "array": with_gaps(min(spread, high - value) for value, spread in pairs),
        "arrayminus": with_gaps(min(spread, value - low) for value, spread in pairs),
    }


def trade_off(
    forget: str,
    utility: str,
    means: Sequence[Mean],
    front: Sequence[Mean],
    marks: Mapping[str, Metrics],
    noise: Metrics,
) -> Figure:
    """Utility against forgetting, with the Pareto `front` and the `marks` of the other models."""

    def coordinates(rows: Sequence[Mean]) -> list[list[float]]:
        return [[row.of(name) for row in rows] for name in (forget, utility)]

    result, _ = panels(["forget–utility trade-off"], height=340)
    hover = pair_hover(forget, utility)
    x, y = coordinates(front)
    steps = {"shape": "hv", "color": palette.tint(INK, 0.35), "width": 5}
    result.add_scatter(x=x, y=y, name="Pareto front", mode="lines", line=steps, hoverinfo="skip")

    drawn = [mean for mean in means if mean.n]
    sides = _label_sides(*coordinates(drawn)) if drawn else []
    varied = [name for name in differing([mean.settings for mean in means]) if name != "method"]
    only = f"{varied[0]} = " if len(varied) == 1 else ""
    methods = grouped(range(len(drawn)), lambda at: str(drawn[at].settings.get("method", "runs")))
    for (method, places), look in zip(methods.items(), palette.looks(list(methods)), strict=True):
        own = [drawn[at] for at in places]
        names = [_spelled(mean.settings, varied) for mean in own]
        said = ([method, *x, *outcomes(mean.trials)] for x, mean in zip(names, own, strict=True))
        bars = {"color": palette.tint(look.colour, 0.6), "thickness": 1.2, "width": 3}
        add_line(result, {}, method, look, *coordinates(own), mode="markers+text", marker_size=9)
        result.data[-1].update(
            text=[label(", ".join(each).removeprefix(only)) for each in names],
            textposition=[sides[at] for at in places],
            textfont={"color": look.colour, "size": 11},
            hovertext=["<br>".join(map(label, lines)) for lines in said],
            hovertemplate=f"%{{hovertext}}<br>{hover}",
            error_x=bars | _bars(forget, [(x.of(forget), x.spread(forget)) for x in own]),
            error_y=bars | _bars(utility, [(x.of(utility), x.spread(utility)) for x in own]),
        )
        seeds = [Mean({}, [trial]) for mean in own for trial in mean.trials if trial.metrics]
        add_line(result, {}, method, look, *coordinates(seeds), mode="markers", hovertemplate=hover)
        result.data[-1].marker.update(symbol=None, size=4, opacity=0.6)

    for who in MARKS:
        if marks.get(who, {}).keys() >= {forget, utility}:
            add_mark(result, {}, who, [marks[who][forget]], [marks[who][utility]], hover)
            if who == "retrained" and forget in noise and utility in noise:
                star = result.data[-1].update(name="retrained ± noise floor")
                for bar, name in ((star.error_x, forget), (star.error_y, utility)):
                    ends = _bars(name, [(marks[who][name], noise[name])])
                    bar.update(ends, color=INK, thickness=1.5, width=9)
    about = [f"Labels give {varied[0]}."] if only else []
    if any(mean.n > 1 for mean in means):
        about.append("Means over seeds, with 95% t intervals. Each seed is a dot.")
    remark(result, " ".join(about))
    result.update_xaxes(title_text=label(title(forget)))
    return result.update_yaxes(title_text=label(title(utility)))


def _colours(metric: str, aim: str, values: Sequence[float], retrained: Metrics) -> dict[str, Any]:
    """A scale that is strongest at the metric's aim. One with no aim gets no colour."""
    finite = list(filter(math.isfinite, [*values, retrained.get(metric, math.nan)])) or [0.0]
    # With no retrained model, a forget probability or ROUGE is taken as better when lower.
    fallback = min(finite) if metric.endswith(("_prob", "_rouge")) else None
    targets = {"higher": max(finite), "lower": min(finite), "near 0": 0.0}
    best = (targets | {"as retrained": retrained.get(metric, fallback)}).get(aim)
    if best is None:
        return {"colorscale": [_FAR, _FAR]}
    reach = max(abs(value - best) for value in finite) or 1.0
    return {"colorscale": [_FAR, _NEAR, _FAR], "zmin": best - reach, "zmax": best + reach}


def heat_map(
    trials: Sequence[Trial], x: str, y: str, aims: Mapping[str, str], retrained: Metrics
) -> Figure:
    """A panel per metric in `aims`, with its mean over seeds by the options `x` and `y`."""
    varied = differing([trial.settings for trial in trials])
    others = [name for name in varied if name not in (x, y, "seed")]

    def cell_of(trial: Trial) -> tuple[str, str]:
        row = ", ".join([setting(trial.settings[y]), *_spelled(trial.settings, others)])
        return row, setting(trial.settings[x])

    cells = grouped(trials, cell_of)
    rows, columns = map(distinct, zip(*cells, strict=True))
    grid = [[Mean({}, cells.get((row, column), ())) for column in columns] for row in rows]
    lines = 2 + max(len(outcomes(own)) for own in cells.values())
    height = max(230, (15 * lines + 6) * (len(rows) + bool(retrained)))
    result, places = panels(list(map(title, aims)), columns=2, height=height)

    def text(mean: Mean, metric: str, verdicts: bool) -> str:
        numbers = _with_interval(mean, metric) if mean.values(metric) else []
        said = outcomes(mean.trials) if verdicts or not numbers else []
        return "<br>".join(map(label, filter(None, numbers + said)))

    layers = [(rows, grid)]
    if retrained:
        empty, own = ([Mean({}, x)] * len(columns) for x in ([], [Trial({}, retrained)]))
        layers.append(([*rows, "retrained"], [*[empty] * len(rows), own]))
    for names, means in layers:
        for (metric, aim), place in zip(aims.items(), places, strict=True):
            values = [mean.of(metric) for row in grid for mean in row]
            result.add_heatmap(
                x=list(map(label, columns)),
                y=list(map(label, names)),
                z=[with_gaps(mean.of(metric) for mean in row) for row in means],
                text=[[text(mean, metric, True) for mean in row] for row in means],
                meta=[[text(mean, metric, False) for mean in row] for row in means],
                texttemplate="%{text}",
                textfont={"color": "#111", "size": 11},
                showscale=False,
                hoverongaps=False,
                xgap=2,
                ygap=2,
                hovertemplate=f"{label(x)} %{{x}}<br>%{{y}}<br>%{{text}}<extra></extra>",
                **_colours(metric, aim, values, retrained),
                **place,
            )
    about = "Bluer is nearer the aim."
    if any(len(own) > 1 for own in cells.values()):
        about += " Means over seeds ± 95% t interval."
    remark(result, about)
    result.update_xaxes(title_text=label(x), type="category", showgrid=False)
    result.update_yaxes(type="category", autorange="reversed", showgrid=False, matches="y")
    result.update_yaxes(showticklabels=False, col=2)
    return result.update_layout(showlegend=False, margin_b=50, plot_bgcolor="white")


def summary(
    means: Sequence[Mean],
    metrics: Sequence[str],
    marks: Mapping[str, Metrics],
    noise: Metrics,
    advice: str,
) -> Html:
    """A row per setting, and under them the other models and the noise floor."""
    options, rows = list(means[0].settings), list[list[object]]()
    for mean in means:
        cells = [[setting(each)] for each in (*mean.settings.values(), mean.n)]
        cells += [outcomes(mean.trials), *(_with_interval(mean, name) for name in metrics)]
        rows.append([tag("span", "\n".join(x), style="white-space:pre") for x in cells])
    about = "Means over seeds ± their 95% t interval."
    if noise:
        marks = {**marks, "noise floor": noise}
        about += " The noise floor is the largest gap between two retrained models."
    for who, mark in marks.items():
        values = (number(mark.get(name, math.nan)) for name in metrics)
        rows.append([tag("i", who, style=MUTED), *[""] * (len(options) + 1), *values])
    numbers = table([*options, "seeds", "verdict", *map(title, metrics)], rows)
    runs = pluralize(sum(len(mean.trials) for mean in means), "run")
    return joined([heading(f"Sweep of {runs}"), tag("div", advice), note(about), numbers])
