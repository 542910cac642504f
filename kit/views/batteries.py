"""All recovery probes in one figure."""

from kit.results.battery import LOWER_IS_MORE, Battery
from kit.views.figures import Figure, Subplot, choose_axis, error_bars, line, make_figure
from kit.views.recoveries import split_by_model


def plot(battery: Battery) -> Figure:
    """Every probe on one scale, on which more means that more is left."""
    table = battery.table
    flip = table.metric.isin(LOWER_IS_MORE)
    table.loc[flip, ["value", "low", "high"]] = 1 - table.loc[flip, ["value", "high", "low"]].values
    table.loc[flip, "probe"] = "1 − " + table.probe
    traces = []
    for name, look, own in split_by_model(table):
        interval = error_bars(own.value, own.low, own.high)
        traces.append(line(name, look, own.probe, own.value, mode="markers", error_y=interval))
    subplot = Subplot("what each probe finds of the secrets", traces, {}, choose_axis("leak"))
    return make_figure([subplot]).update_layout(scattermode="group", scattergap=0.45)
