"""A histogram of the margins of preference pairs."""

import numpy as np

from kit.results.pairs import PairScores
from kit.views.figures import Figure, make_panels
from kit.views.palette import BLUE, INK, RED

_BINS = 30
_SIGNS = {1: ("chosen ahead", BLUE), -1: ("rejected ahead", RED), 0: ("tie", INK)}


def plot(scores: PairScores) -> Figure:
    margins = np.array([record["margin"] for record in scores.records])
    margins = margins[np.isfinite(margins)]
    figure, _ = make_panels([f"Margins: accuracy {scores.metrics['accuracy']:.2f}"])
    # 0 is an edge, so no bar mixes wins with losses.
    width = (margins.max(initial=0) - margins.min(initial=0)) / _BINS or 1.0
    for sign, (name, colour) in _SIGNS.items():
        bins, counts = np.unique(margins[np.sign(margins) == sign] // width, return_counts=True)
        offset, filled = (0.5, 0.95) if sign else (0, 0.3)
        if counts.size:
            figure.add_bar(
                x=((bins + offset) * width).tolist(),
                y=counts.tolist(),
                width=filled * width,
                name=name,
                marker_color=colour,
                hovertemplate="%{y} near %{x:.3g}<extra></extra>",
            )
    over = ", over the reference" if "raw_margin" in scores.metrics else ""
    figure.update_xaxes(title=f"chosen − rejected{over} ({scores.unit})", rangemode="tozero")
    return figure.update_yaxes(title="pairs").update_layout(barmode="overlay")
