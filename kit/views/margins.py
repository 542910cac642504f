"""A histogram of the margins of preference pairs."""

import numpy as np

from kit.results.pairs import PairScores
from kit.views.figures import Figure, Subplot, make_figure
from kit.views.palette import BLUE, INK, RED

_SIGNS = {1: ("chosen ahead", BLUE), -1: ("rejected ahead", RED), 0: ("tie", INK)}


def plot(scores: PairScores) -> Figure:
    margins = scores.table.margin
    signs = np.sign(margins)
    traces = [
        {"type": "histogram", "name": name, "marker_color": colour, "x": margins[signs == sign]}
        for sign, (name, colour) in _SIGNS.items()
    ]
    over = ", over the reference" if "raw_margin" in scores.metrics else ""
    x = {"title": f"chosen − rejected{over} ({scores.unit})"}
    title = f"Margins: accuracy {scores.metrics['accuracy']:.2f}"
    return make_figure([Subplot(title, traces, x, {"title": "pairs"})]).update_layout(
        barmode="stack"
    )
