"""The G-effect, along runs and by parameter group."""

from collections.abc import Sequence

from kit.results.effect import COLUMNS, GEffect
from kit.results.run import Run
from kit.views import curves, palette
from kit.views.figures import Figure, add_line, make_panels, plot_bars

_TITLES = {
    "unlearning": "unlearning effect (aim: well below 0)",
    "retaining": "retaining effect (aim: 0 or above)",
}


def plot(effect: GEffect) -> Figure:
    """Both effects as bars, from the embedding to the head."""
    return plot_bars(effect.table, _TITLES, palette.choose_looks([effect.name])[0].colour)


def plot_runs(runs: Sequence[Run]) -> Figure:
    """Each run's total effects against step. A single run also shows its parameter groups."""
    more = [f"{column} effect by parameter group" for column in COLUMNS] if len(runs) == 1 else []
    figure, places = make_panels([*_TITLES.values(), *more], columns=2)
    lines = []
    for run, look in curves.with_looks(runs):
        run.require_records("g_effects", "g_effect=True (in kit.train, g_effect=data)")
        lines.append((run.name, look, run.g_effects, places[:2]))
    groups = runs[0].g_effects.groupby("group", sort=False)
    for (group, own), look in zip(groups, palette.cycle_looks(len(groups)), strict=True):
        lines.append((group, look._replace(dash="2px,2px"), own, places[2:]))
    for name, look, effects, own_places in lines:
        for column, place in zip(COLUMNS, own_places, strict=False):
            totals = effects.groupby("step")[column].agg(lambda x: x.sum(skipna=False))
            add_line(figure, place, name, look, totals.index, totals)
    return figure.update_xaxes(title="step").update_yaxes(rangemode="tozero")
