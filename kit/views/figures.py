"""What all plotly figures share. A view describes its subplots, and `make_figure` draws them."""

import html
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kit.results.metric_names import is_share
from kit.utils.formatting import truncate
from kit.views.markup import reveal_controls
from kit.views.palette import Look

if TYPE_CHECKING:
    from kit.views.plotly_figure import Figure
else:  # a report's page is written without plotly
    Figure = Any

Options = dict[str, Any]  # of a trace or an axis, as plotly names them

CONFIG = {"displaylogo": False, "showSendToCloud": False}
LOG_AXIS = {"type": "log", "tickformat": "~g", "nticks": 4}
STEP_AXIS = {"title": "step"}
FROM_ZERO = {"rangemode": "tozero"}
CATEGORIES = {"type": "category"}


class Subplot(NamedTuple):
    """One panel. Its title and its traces' names are plain text, which `make_figure` escapes."""

    title: str
    traces: Iterable[Options]
    x: Options
    y: Options


def escape_label(value: object, most: int = 60) -> str:
    """Escape text for plotly, which would read tags, `$…$` and `%{…}` in a label.

    >>> escape_label("<b>$1 %{x}")
    '&lt;b&gt;&#36;1 &#37;{x}'
    """
    text = html.escape(truncate(reveal_controls(value).replace("\n", "↵"), most), quote=False)
    return text.replace("$", "&#36;").replace("%", "&#37;")


def make_figure(
    subplots: Sequence[Subplot], remark: str = "", columns: int = 3, row_height: int = 330
) -> Figure:
    """A grid of subplots under a `remark`.

    Traces of one name share an entry in the legend, and those with no points are left out.
    """
    from kit.views.plotly_figure import TEMPLATE, Figure

    figure = Figure(
        layout={"template": TEMPLATE, "showlegend": True, "title_text": escape_label(remark, 150)}
    )
    in_legend = {""}
    for at, (title, traces, x, y) in enumerate(subplots):
        n = at + 1 if at else ""  # plotly's axes are x, x2, x3 and so on
        figure.layout[f"xaxis{n}"], figure.layout[f"yaxis{n}"] = x, y
        figure.add_annotation(
            text=escape_label(title),
            xref=f"x{n} domain",
            yref=f"y{n} domain",
            name="subplot title",
            font_weight=500,
            x=0,
            y=1,
            xanchor="left",
            yanchor="bottom",
            yshift=4,
            showarrow=False,
        )
        for trace in traces:
            if len(trace["x"]):
                name = escape_label(trace.get("name", ""))
                legend = {"name": name, "legendgroup": name, "showlegend": name not in in_legend}
                figure.add_trace(trace | legend | {"xaxis": f"x{n}", "yaxis": f"y{n}"})
                in_legend.add(name)
    return figure.arrange(columns, row_height).wrap_titles()


def choose_axis(metric: str) -> Options:
    """A share gets its whole range, so that a small difference looks small."""
    if metric.endswith("perplexity"):
        return LOG_AXIS
    return {"autorangeoptions_include": [-0.04, 1.04]} if is_share(metric) else {}


def error_bars(values: Any, lows: Any, highs: Any) -> Options:
    """Bars from `lows` to `highs`. All three are sequences of one length."""
    above, below = np.subtract(highs, values), np.subtract(values, lows)
    return {"array": list(above), "arrayminus": list(below)}


def line(name: str, look: Look, x: Iterable, y: Iterable, **style: object) -> Options:
    """A line, which has markers if it has few points. A value that is not finite leaves a gap."""
    drawn = {"line_color": look.colour, "line_dash": look.dash, "marker_symbol": look.symbol}
    return {"name": name, "x": list(x), "y": list(y), **drawn, **style}


def bars(name: str, colour: str, x: Iterable, y: Iterable, **style: object) -> Options:
    labels = list(map(escape_label, x))
    return {"type": "bar", "name": name, "x": labels, "y": list(y), "marker_color": colour, **style}


def stress(chosen: Iterable[bool]) -> Options:
    """The style of a line whose `chosen` points have a large marker."""
    return {"mode": "lines+markers", "marker_size": [12 if each else 6 for each in chosen]}


def plot_bars(table: Any, titles: Mapping[str, str], colour: str) -> Figure:
    """A subplot of bars for each of a DataFrame's columns in `titles`, along its index."""
    subplots = [
        Subplot(title, [bars("", colour, table.index, table[column])], CATEGORIES, {})
        for column, title in titles.items()
    ]
    return make_figure(subplots)
