"""The G-effect, along runs and by parameter group."""

from collections.abc import Sequence
from typing import Any

from kit.results.effect import GEffect
from kit.results.run import Run
from kit.views import curves, palette
from kit.views.figures import (
    FROM_ZERO,
    STEP_AXIS,
    Figure,
    Options,
    Subplot,
    line,
    make_figure,
    plot_bars,
)
from kit.views.palette import Look

_TITLES = {
    "unlearning": "unlearning effect (aim: well below 0)",
    "retaining": "retaining effect (aim: 0 or above)",
}


def plot(effect: GEffect) -> Figure:
    """Both effects as bars, from the embedding to the head."""
    return plot_bars(effect.table, _TITLES, palette.choose_looks([effect.name])[0].colour)


def _sum_by_step(name: str, look: Look, effects: Any, column: str) -> Options:
    totals = effects.groupby("step")[column].agg(lambda x: x.sum(skipna=False))
    return line(name, look, totals.index, totals)


def plot_runs(runs: Sequence[Run]) -> Figure:
    """Each run's total effects against step. A single run also shows its parameter groups."""
    for run in runs:
        run.require_records("g_effects", "g_effect=True (in kit.train, g_effect=data)")
    rows = {"in total": [(run.name, look, run.g_effects) for run, look in curves.with_looks(runs)]}
    if len(runs) == 1:
        looks = (look._replace(dash="2px,2px") for look in palette.cycle_looks())
        groups = run.g_effects.groupby("group", sort=False)
        rows["by group"] = [(group, next(looks), own) for group, own in groups]
    subplots = [
        Subplot(f"{title}, {row}", [_sum_by_step(*x, column) for x in lines], STEP_AXIS, FROM_ZERO)
        for row, lines in rows.items()
        for column, title in _TITLES.items()
    ]
    return make_figure(subplots, columns=2)
