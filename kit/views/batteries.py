"""All recovery probes in one figure."""

from kit.results.battery import LOWER_IS_MORE, Battery
from kit.views.figures import Figure, add_line, choose_axis, error_bars, make_panels
from kit.views.recoveries import choose_model_looks


def plot(battery: Battery) -> Figure:
    """Every probe on one scale, on which more means that more is left."""
    figure, (place,) = make_panels(["what each probe finds of the secrets"])
    table = battery.table
    flip = table.metric.isin(LOWER_IS_MORE)
    table.loc[flip, ["value", "low", "high"]] = 1 - table.loc[flip, ["value", "high", "low"]].values
    table["x"] = table.probe.str.replace(" on ", "<br>on ").mask(flip, "1 − " + table.probe)
    for name, look in choose_model_looks(table.model.unique()).items():
        own = table[table.model == name]
        bars = error_bars(own.value, own.low, own.high, look.colour)
        add_line(figure, place, name, look, own.x, own.value, "", mode="markers", error_y=bars)
    figure.update_layout(scattermode="group", scattergap=0.45).update_traces(marker_size=9)
    return figure.update_yaxes(**choose_axis("leak", []))
