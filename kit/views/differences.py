"""Paired differences, as intervals about a line at 0."""

from collections.abc import Sequence
from typing import Any

from kit.results.metric_names import spell_metric
from kit.views.figures import FROM_ZERO, Figure, Subplot, error_bars, escape_label, make_figure
from kit.views.palette import INK

_ROWS = {"type": "category", "autorange": "reversed"}


def plot(table: Any, metrics: Sequence[str]) -> Figure:
    """A subplot for each of the `metrics` that a `table` of differences has."""
    subplots = []
    for (metric, over), rows in table[table.metric.isin(metrics)].groupby(["metric", "over"]):
        trace = {
            "x": rows.difference,
            "y": rows.run.map(escape_label) + " − " + rows.against.map(escape_label),
            "error_x": error_bars(rows.difference, rows.low, rows.high),
            "mode": "markers",
            "marker_color": INK,
        }
        subplots.append(Subplot(f"{spell_metric(metric)}, over {over}", [trace], FROM_ZERO, _ROWS))
    remark, height = "Paired differences, with 95% t intervals.", 140 + 25 * table.run.nunique()
    return make_figure(subplots, remark, columns=1, row_height=height)
