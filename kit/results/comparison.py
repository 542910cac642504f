"""Several runs side by side."""

import dataclasses
from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kit.metrics import Metrics
from kit.results import columns
from kit.results.columns import OF_COMPARISON, Names
from kit.results.run import Run
from kit.utils.errors import InputError
from kit.utils.formatting import number, text_table
from kit.utils.grouping import keys_of
from kit.utils.public import public
from kit.views import curves, effects, pages, reports
from kit.views.figures import Figure
from kit.views.means import Mean

if TYPE_CHECKING:
    import pandas as pd

Runs = Run | Iterable[Run] | Mapping[str, Run | list[Run]]


def _outcome(run: Run) -> reports.Outcome:
    """The main metrics and the verdict; with no report, the curves' last values and the status."""
    if run.report is None:
        last = (run.records.get("curves") or [{}])[-1]
        metrics = {name: value for name, value in last.items() if name != "step"}
        return reports.Outcome(run.trajectory(), metrics, run.status)
    metrics = {name: run.metrics[name] for name in columns.chosen([run], OF_COMPARISON)}
    return reports.Outcome(run.trajectory(), metrics, str(run.verdict), run.verdict.summary)


@public("table plot plot_g_effect to_latex")
@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What `kit.compare` returns. In a notebook it shows its table and all curves together.

    table: each run's final metrics and verdict.
    """

    runs: Sequence[Run]  # with distinct names
    seeds: Sequence[Sequence[Run]]  # the same runs, by their row in `to_latex`

    def _lines(self) -> list[dict[str, object]]:
        outcomes = map(_outcome, self.runs)
        return [
            {"run": each.run.name, **each.metrics, "verdict": each.verdict} for each in outcomes
        ]

    @property
    def table(self) -> "pd.DataFrame":
        """One row per run, with its main final metrics and its `verdict`.

        A run with no report has its curves' last values, and its status for a verdict.
        """
        import pandas as pd

        return pd.DataFrame(self._lines()).set_index("run")

    def plot(self) -> Figure:
        """Return a plotly figure of every run's curves and its forget–utility trade-off.

        A method has one colour in every figure, whatever the run is called. Runs of one method
        differ in marker and dash.
        """
        return curves.figure([run.trajectory() for run in self.runs])

    def plot_g_effect(self) -> Figure:
        """Return a plotly figure of every run's total G-effect. Each needs `g_effect=`."""
        runs = [run.trajectory() for run in self.runs]
        return effects.along(runs, [run.effects() for run in self.runs])

    def _marks(self) -> dict[str, Metrics]:
        """Runs that started from different models have no one "original" to stand beside."""
        marks: dict[str, Metrics] = {}
        for who in curves.MARKS:
            reports = (run.report for run in self.runs if run.report)
            found = [report.columns[who] for report in reports if who in report.columns]
            main = [[number(each.get(name)) for name in OF_COMPARISON] for each in found]
            if found and all(each == main[0] for each in main):
                marks[who] = dict(ChainMap(*found))
        return marks

    def to_latex(
        self, *metrics: str, labels: Names = None, aims: Names = None, spread: str = "ci"
    ) -> str:
        """Return the final metrics as a LaTeX `tabular`, as `Sweep.to_latex` does.

        Each run is a row. The seeds in `kit.compare({"npo": [a, b]})` are one, of mean ± spread.
        The original and the retrained model have rows if they are the same for all runs.

        metrics: Their names. The default is those of `table`.
        labels, aims, spread: As for `Sweep.to_latex`.
        """
        means = [
            Mean({"run": own[0].name}, [columns.trial({}, run, run.status) for run in own])
            for own in self.seeds
        ]
        usual = columns.aims_of(self.runs, columns.chosen(self.runs, OF_COMPARISON, metrics))
        return columns.to_latex(means, self._marks(), usual, labels, aims, spread)

    def __repr__(self) -> str:
        lines = self._lines()
        names = keys_of(lines)
        return text_table([names, *([line.get(key, "-") for key in names] for line in lines)])

    def _ipython_display_(self) -> None:
        outcomes = list(map(_outcome, self.runs))
        pages.present(repr(self), lambda: reports.of_comparison(outcomes, self._marks()))


def compare(*runs: Runs) -> Comparison:
    """Set several runs side by side, in one table and one figure.

    runs: Runs given one by one, in a list, or in a mapping that names them. A name that repeats
        gets a number, as in "npo (2)". A mapping may give a name a list of runs that differ in
        their seed, which `to_latex` averages.

    Returns a result that shows itself in a notebook, with `.table`, `.plot()`, `.plot_g_effect()`
    and `.to_latex()`.

    >>> runs = [kit.unlearn(lm, data, name, steps=1, max_new_tokens=0)[1] for name in ("ga", "npo")]
    >>> list(kit.compare(runs).table.index)
    ['ga', 'npo']
    """
    named: list[tuple[str, Sequence[Run]]] = []
    for each in runs:
        if isinstance(each, Mapping):
            named += [(str(name), x if isinstance(x, list) else [x]) for name, x in each.items()]
        else:
            several = each if isinstance(each, Iterable) else [each]
            named += [(getattr(run, "name", ""), [run]) for run in several]
    if not named or not all(own and all(isinstance(x, Run) for x in own) for _, own in named):
        raise InputError(
            "Give at least one run, and nothing but runs. kit.unlearn returns (model, run)."
        )
    seen: Counter[str] = Counter()

    def renamed(name: str, run: Run) -> Run:
        seen[name] += 1
        return dataclasses.replace(run, name=name if seen[name] == 1 else f"{name} ({seen[name]})")

    seeds = [[renamed(name, run) for run in own] for name, own in named]
    return Comparison([run for own in seeds for run in own], seeds)
