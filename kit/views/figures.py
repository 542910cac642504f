"""What all plotly figures share: panels, safe labels, and lines in a method's look."""

import html
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kit.utils.formatting import truncate
from kit.views.markup import visible
from kit.views.palette import Look

if TYPE_CHECKING:
    from kit.views.plotly_figure import Figure
else:  # a report's page is written without plotly
    Figure = Any

Place = Mapping[str, int]  # a panel's `row` and `col`

CONFIG = {"displaylogo": False, "responsive": True, "showSendToCloud": False}
_MARKED = 30  # the most points on a line that get markers
# Plotly's own dashes are too long for a small panel.
_DASHES = {
    "solid": "solid",
    "dash": "6px,3px",
    "dot": "2px,2px",
    "dashdot": "7px,2px,2px,2px",
    "longdash": "12px,3px",
}


def label(value: object, most: int = 60) -> str:
    """Text that plotly shows as it is: it reads tags, `$…$` and `%{…}` in its labels.

    >>> label("<b>$1 %{x}")
    '&lt;b&gt;&#36;1 &#37;{x}'
    """
    text = html.escape(truncate(visible(value).replace("\n", "↵"), most), quote=False)
    return text.replace("$", "&#36;").replace("%", "&#37;")


def panels(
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
            f"<b>{label(title)}</b>",
            xref="x domain",
            yref="y domain",
            name="panel",
            yshift=4,
            font_size=13,
            exclude_empty_subplots=False,
            **places[-1],
        )
    return figure, places


def remark(figure: Figure, text: str) -> None:
    """A line of small print above the panels."""
    _write_above(figure, label(text, 150), xref="paper", yref="paper", yshift=26, name="remark")


def _write_above(figure: Figure, text: str, **options: object) -> None:
    figure.add_annotation(
        text=text, x=0, y=1, xanchor="left", yanchor="bottom", showarrow=False, **options
    )


def legend_entry(figure: Figure, name: str) -> dict[str, object]:
    """The options that make all traces of one name share an entry in the legend."""
    shown = label(name)
    first = all(trace.legendgroup != shown for trace in figure.data)
    return {"name": shown, "legendgroup": shown, "showlegend": first}


def with_gaps(values: Iterable[float]) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values]


def add_line(
    figure: Figure,
    place: Place,
    name: str,
    look: Look,
    x: Collection[float | str],
    y: Iterable[float],
    **style: object,
) -> None:
    """Draw a line, by default one against step. `style` holds plotly's options for the trace."""
    figure.add_scatter(
        x=list(x),
        y=with_gaps(y),
        mode="lines+markers" if len(x) <= _MARKED else "lines",
        line_color=look.colour,
        line_dash=_DASHES[look.dash],
        line_width=2,
        marker_color=look.colour,
        marker_symbol=look.symbol,
        marker_size=6,
        hovertemplate=f"{label(name)}<br>step %{{x}}: %{{y:.3~g}}<extra></extra>",
        **legend_entry(figure, name),
        **place,
    )
    figure.data[-1].update(style)
