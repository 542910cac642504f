"""The size of a vector of weights, layer by layer."""

from kit.utils.display import Result
from kit.views.figures import Figure, plot_bars
from kit.views.palette import BLUE


def plot(vector: Result) -> Figure:
    titles = {"norm": "norm by layer", "rms": "root mean square of an entry"}
    return plot_bars(vector.table, titles, BLUE)
