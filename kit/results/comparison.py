"""Several runs side by side."""

import dataclasses
from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kit.metrics import Metrics
from kit.results.differences import list_disagreements
from kit.results.run import Run
from kit.results.run_table import RunTable
from kit.results.seeds import SeedGroup, Trial
from kit.utils.display import Overview, load_view
from kit.utils.errors import InputError
from kit.utils.formatting import format_number, pluralize
from kit.utils.public import public

if TYPE_CHECKING:
    import pandas as pd

    from kit.views.figures import Figure

Runs = Run | Iterable[Run] | Mapping[str, Run | list[Run]]
_MAIN = (
    "forget_known",
    "forget_prob",
    "forget_rouge",
    "retain_prob",
    "model_utility",
    "forget_quality",
    "privacy_leak",
)


@public("table plot plot_g_effect to_latex differences plot_differences disagreements")
@dataclass(frozen=True, repr=False, eq=False)
class Comparison(RunTable):
    """What `kit.compare` returns. In a notebook it shows its table and all curves together.

    table: One row per run, with its main final metrics, its `verdict` and its `failed_checks`. A
        run with no report has its curves' last values, and its status for a verdict.
    plot: Every run's curves and its forget–utility trade-off. A method has one colour in every
        figure, whatever the run is called. Runs of one method differ in marker and dash.
    to_latex: Each run is a row. The seeds in `kit.compare({"npo": [a, b]})` are one row.
    """

    _view, _index, _usual = "curves", "run", _MAIN

    runs: Sequence[Run]  # with distinct names
    seeds: Sequence[Sequence[Run]]  # the same runs, by their row in `to_latex`
    marks: Mapping[str, Metrics]

    def _all_runs(self) -> Sequence[Run]:
        return self.runs

    def groups(self) -> list[SeedGroup]:
        return [
            SeedGroup({"run": own[0].name}, [Trial.from_run(run, run.status) for run in own])
            for own in self.seeds
        ]

    def _rows(self) -> list[dict[str, object]]:
        rows = []
        for run in self.runs:
            if run.report is None:
                last = (run.records.get("curves") or [{}])[-1]
                metrics = {name: value for name, value in last.items() if name != "step"}
            else:
                names = *_MAIN, *run.report.custom
                metrics = {name: run.metrics[name] for name in names if name in run.metrics}
            outcome = run.report.outcome if run.report else {"verdict": run.status}
            rows.append({"run": run.name, **metrics, **outcome})
        return rows

    def disagreements(self, first: str, second: str) -> "pd.DataFrame":
        """List the forget rows that just one of two runs knows, and the retain rows that one lost.

        first, second: The runs' names.

        Returns a row for each: its `question`, the `metric` in which it counts, the run that it is
        `true_of`, and the `first_reply` and `second_reply`.
        """
        import pandas as pd

        columns = ["question", "metric", "true_of", "first_reply", "second_reply"]
        return pd.DataFrame(list_disagreements(self.groups(), first, second), columns=columns)

    def plot_g_effect(self) -> "Figure":
        """Return a plotly figure of every run's total G-effect. Each needs `g_effect=`."""
        return load_view("effects").plot_runs(self.runs)

    def _overview(self) -> Overview:
        rows = self._rows() + self._mark_rows("run", self._choose_metrics(), self.marks)
        return Overview(f"Comparison of {pluralize(len(self.runs), 'run')}", rows)


def _find_shared_marks(runs: Sequence[Run]) -> dict[str, Metrics]:
    """The original's and the retrained model's metrics, where all runs agree on them."""
    marks: dict[str, Metrics] = {}
    reports = [run.report for run in runs if run.report]
    for who in ("original", "retrained"):
        found = [report.columns[who] for report in reports if who in report.columns]
        rounded = {tuple(format_number(each.get(name)) for name in _MAIN) for each in found}
        if len(rounded) == 1:
            marks[who] = dict(ChainMap(*found))
    return marks


def compare(*runs: Runs) -> Comparison:
    """Set several runs side by side, in one table and one figure.

    runs: Runs given one by one, in a list, or in a mapping that names them. A name that repeats
        gets a number, as in "npo (2)". A mapping may give a name a list of runs that differ in
        their seed, which `to_latex` averages.

    Returns a result that shows itself in a notebook, with `.table`, `.plot()`, `.plot_g_effect()`
    and `.to_latex()`. Its `.differences(name)` says which runs differ from one by more than chance.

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

    def rename(name: str, run: Run) -> Run:
        seen[name] += 1
        return dataclasses.replace(run, name=name if seen[name] == 1 else f"{name} ({seen[name]})")

    seeds = [[rename(name, run) for run in own] for name, own in named]
    flat = [run for own in seeds for run in own]
    return Comparison(flat, seeds, _find_shared_marks(flat))
