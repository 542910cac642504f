"""Forget sets that were unlearned in turn, and utility, against the stage."""

from kit.results.metric_names import find_main_metrics, spell_metric
from kit.results.requests import Requests
from kit.views import palette
from kit.views.figures import Figure, Subplot, choose_axis, line, make_figure, stress
from kit.views.palette import INK, Look

_STAGES = {"title": "requests unlearned", "type": "category"}


def plot(requests: Requests) -> Figure:
    forget, utility = find_main_metrics(requests.table.columns)
    traces, looks = [], palette.cycle_looks()
    for turn, (name, own) in enumerate(requests.table.groupby("request", sort=False), 1):
        traces.append(line(name, next(looks), own.stage, own[forget], **stress(own.stage == turn)))
    # Utility is the same for every request, so the last one's rows serve.
    retained = line("retain", Look(INK, "square"), own.stage, own[utility])
    subplots = [
        Subplot(spell_metric(forget), traces, _STAGES, choose_axis(forget)),
        Subplot(spell_metric(utility), [retained], _STAGES, choose_axis(utility)),
    ]
    return make_figure(subplots, "A large marker is the stage that unlearned that request.")
