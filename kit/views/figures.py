"""What all plotly figures share: panels, safe labels, and lines in a method's look."""

import html
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kit.results.metric_names import is_share
from kit.utils.formatting import truncate
from kit.views.markup import reveal_controls
from kit.views.palette import Look

if TYPE_CHECKING:
    from kit.views.plotly_figure import Figure
else:  # a report's page is written without plotly
    Figure = Any

Place = Mapping[str, int]  # a panel's `row` and `col`

CONFIG = {"displaylogo": False, "responsive": True, "showSendToCloud": False}
_MARKED = 30  # the most points on a line that get markers


def escape_label(value: object, most: int = 60) -> str:
    """Escape text for plotly, which would read tags, `$…$` and `%{…}` in a label.

    >>> escape_label("<b>$1 %{x}")
    '&lt;b&gt;&#36;1 &#37;{x}'
    """
    text = html.escape(truncate(reveal_controls(value).replace("\n", "↵"), most), quote=False)
    return text.replace("$", "&#36;").replace("%", "&#37;")


def make_panels(
    titles: Sequence[str], columns: int | None = None, between: int = 95, height: int = 230
) -> tuple[Figure, list[Place]]:
    """A figure with a panel for each title, and their places. Sizes are in pixels."""
    from kit.views.plotly_figure import TEMPLATE, Figure

    columns = min(columns or (4 if len(titles) in (4, 7, 8) else 3), len(titles))
    rows = math.ceil(len(titles) / columns)
    inner = rows * height + (rows - 1) * between
    cells: list = [
        [{} if row * columns + at < len(titles) else None for at in range(columns)]
        for row in range(rows)
    ]
    # Room for tick labels and an axis title, in a notebook that is 1024 pixels wide.
    across = 0.13 if columns < 4 else 0.075
    figure = Figure(layout={"template": TEMPLATE}).set_subplots(
        rows, columns, specs=cells, horizontal_spacing=across, vertical_spacing=between / inner
    )
    figure.update_layout(
        meta={"columns": columns, "panel": height, "between": between},
        height=inner + 140,
        margin_b=90,
        showlegend=True,
    )
    figure.update_legends(
        orientation="h", x=0, y=-58 / inner, yanchor="top", itemwidth=40, font_size=13
    )
    places: list[Place] = []
    for at, title in enumerate(titles):
        places.append({"row": 1 + at // columns, "col": 1 + at % columns})
        _write_above(
            figure,
            f"<b>{escape_label(title)}</b>",
            xref="x domain",
            yref="y domain",
            name="panel",
            yshift=4,
            font_size=13,
            exclude_empty_subplots=False,
            **places[-1],
        )
    return figure, places


def add_remark(figure: Figure, text: str) -> None:
    """Write a line of small print above the panels."""
    _write_above(
        figure, escape_label(text, 150), xref="paper", yref="paper", yshift=26, name="remark"
    )


def _write_above(figure: Figure, text: str, **options: object) -> None:
    figure.add_annotation(
        text=text, x=0, y=1, xanchor="left", yanchor="bottom", showarrow=False, **options
    )


def legend_entry(figure: Figure, name: str) -> dict[str, object]:
    """The options that make all traces of one name share an entry in the legend."""
    shown = escape_label(name)
    first = all(trace.legendgroup != shown for trace in figure.data)
    return {"name": shown, "legendgroup": shown, "showlegend": first}


def with_gaps(values: Iterable[float]) -> list[float | None]:
    """Replace NaN and infinities by None, which plotly leaves undrawn."""
    return [value if math.isfinite(value) else None for value in values]


def choose_axis(metric: str, values: Iterable[float]) -> dict[str, object]:
    """An axis' options. A share gets its whole range, so that a small difference looks small."""
    finite = list(filter(math.isfinite, values))
    if metric.endswith("perplexity"):
        # Over several decades plotly would label the ticks between them with a bare 2 and 5.
        decades = finite and max(finite) > 30 * min(finite)
        return {"type": "log", "dtick": 1 if decades else None}
    if is_share(metric) and all(0 <= x <= 1 for x in finite):
        return {"range": [-0.05, 1.07], "dtick": 0.25}
    return {}


def error_bars(values: Any, lows: Any, highs: Any, colour: str) -> dict[str, object]:
    """Plotly's options for bars from `lows` to `highs`. All three are sequences of one length."""
    above, below = with_gaps(np.subtract(highs, values)), with_gaps(np.subtract(values, lows))
    return {"array": above, "arrayminus": below, "color": colour, "thickness": 1.2, "width": 3}


def add_line(
    figure: Figure,
    place: Place,
    name: str,
    look: Look,
    x: Collection[float | str],
    y: Iterable[float],
    along: str = "step",
    **style: object,
) -> None:
    """Draw a line. `along` names x in the hover, and `style` holds plotly's options."""
    figure.add_scatter(
        x=list(x),
        y=with_gaps(y),
        mode="lines+markers" if len(x) <= _MARKED else "lines",
        line_color=look.colour,
        line_dash=look.dash,
        marker_color=look.colour,
        marker_symbol=look.symbol,
        hovertemplate=f"{escape_label(name)}<br>{along} %{{x}}: %{{y:.3~g}}<extra></extra>",
        **legend_entry(figure, name),
        **place,
    )
    figure.data[-1].update(style)


def plot_bars(table: Any, titles: Mapping[str, str], colour: str) -> Figure:
    """A panel of bars for each of a DataFrame's columns in `titles`, along its index."""
    figure, places = make_panels(list(titles.values()))
    for column, place in zip(titles, places, strict=True):
        figure.add_bar(
            x=list(map(escape_label, table.index)),
            y=with_gaps(table[column]),
            name=column,
            marker_color=colour,
            hovertemplate="%{x}: %{y:.3~g}<extra></extra>",
            **place,
        )
    return figure.update_layout(showlegend=False).update_xaxes(type="category")
