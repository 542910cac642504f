"""Forget sets that were unlearned in turn, and utility, against the stage."""

from kit.results.metric_names import find_main_metrics, spell_metric
from kit.results.requests import Requests
from kit.views import palette
from kit.views.figures import Figure, add_line, add_remark, choose_axis, make_panels
from kit.views.palette import INK, Look


def plot(requests: Requests) -> Figure:
    table, names = requests.table, requests.reports[0]
    forget, utility = find_main_metrics(table.columns)
    figure, (left, right) = make_panels([spell_metric(forget), spell_metric(utility)])
    for turn, (name, look) in enumerate(
        zip(names, palette.cycle_looks(len(names)), strict=True), 1
    ):
        own = table[table.request == name]
        marker = {"size": [13 if stage == turn else 5 for stage in own.stage], "opacity": 1}
        style = {"mode": "lines+markers", "marker": marker}
        add_line(figure, left, name, look, own.stage, own[forget], "stage", **style)
    # Utility is the same for every request, so the last one's rows serve.
    add_line(figure, right, "retain", Look(INK, "square"), own.stage, own[utility], "stage")
    figure.update_yaxes(**choose_axis(forget, table[forget]), **left)
    figure.update_yaxes(**choose_axis(utility, table[utility]), **right)
    add_remark(figure, "A large marker is the stage that unlearned that request.")
    return figure.update_xaxes(title="requests unlearned", dtick=len(own) // 12 + 1)
