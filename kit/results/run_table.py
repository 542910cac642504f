"""What a sweep and a comparison share: the choice of metrics, and the table for a paper."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from kit.metrics import Metrics
from kit.results.differences import list_differences
from kit.results.report import Report
from kit.results.run import Run
from kit.results.seeds import SeedGroup
from kit.utils.display import Result, load_view
from kit.utils.errors import InputError, unknown_name
from kit.utils.grouping import keys_of

if TYPE_CHECKING:
    import pandas as pd

    from kit.views.figures import Figure

_PAIRED = ("forget_known", "forget_prob", "retain_lost", "retain_prob")


class RunTable(Result):
    """Several runs, in groups that differ only in their seed."""

    _usual: ClassVar[Sequence[str]]  # the metrics that are shown unless others are asked for
    marks: Mapping[str, Metrics]  # the metrics of the "original" and the "retrained" model

    def _all_runs(self) -> Iterable[Run]:
        raise NotImplementedError

    def groups(self) -> list[SeedGroup]:
        raise NotImplementedError

    def _reports(self) -> list[Report]:
        return [run.report for run in self._all_runs() if run.report]

    def _choose_metrics(self, *asked: str, usual: Sequence[str] = ()) -> list[str]:
        """The metrics asked for. By default, the usual ones that any run has, and the user's."""
        known = keys_of(report.metrics for report in self._reports())
        for name in asked:
            if known and name not in known:
                raise unknown_name("metric", name, known)
        default = keys_of([usual or self._usual, *(report.custom for report in self._reports())])
        return list(asked) or [name for name in default if name in known]

    def _find_aims(self, metrics: Sequence[str]) -> dict[str, str]:
        """Each metric's aim, such as "lower", or "" where it has none."""
        aims = {line["metric"]: line["aim"] for each in self._reports() for line in each.lines()}
        return {name: aims.get(name, "") for name in metrics}

    def _mark_rows(
        self, column: str, metrics: Sequence[str], marks: Mapping[str, Metrics]
    ) -> list[dict[str, object]]:
        """Rows for under the runs' own, each with its name in `column`."""
        return [
            {column: who} | {name: mark[name] for name in metrics if name in mark}
            for who, mark in marks.items()
        ]

    def differences(self, against: object) -> "pd.DataFrame":
        """Subtract one run or method from each of the others, with paired 95% t intervals.

        A sweep, or a list of runs in a comparison, is paired over the seeds that both sides
        finished, and a setting whose failures leave fewer than two is left out. Two single runs of
        a comparison are paired over subjects, which count once each, or over facts where a split
        has fewer than five subjects. That leaves out the metrics that are no means over rows, and
        the splits whose rows differ. Runs on different forget rows are refused.

        against: A run's name, a method, a setting's value, or a label such as "npo, 0.1". If it
            names several settings, each other one is paired with the one that is nearest to it.

        Returns a row for each `method`, with its settings, and each `metric`: the mean
        `difference`, the interval's `low` and `high`, the number `n` of pairs, what they are
        `over`, and the two sides' labels as `run` and `against`.
        """
        import pandas as pd

        return pd.DataFrame(list_differences(self.groups(), against))

    def plot_differences(self, against: object, *metrics: str) -> "Figure":
        """Return a plotly figure of `differences`, with a panel of intervals for each metric.

        against: As for `differences`.
        metrics: Their names. The default is `forget_known`, `forget_prob`, `retain_lost`,
            `retain_prob` and your own, as far as they can be paired.
        """
        table, names = self.differences(against), self._choose_metrics(*metrics, usual=_PAIRED)
        paired = set(table.metric)
        if not paired.issuperset(metrics) or paired.isdisjoint(names):
            raise InputError(f"Choose among the metrics that can be paired: {sorted(paired)}.")
        return load_view("differences").plot(table, names)

    def to_latex(
        self,
        *metrics: str,
        labels: Mapping[str, str] | None = None,
        aims: Mapping[str, str] | None = None,
        spread: str = "ci",
        against: object = None,
    ) -> str:
        """Return the means over seeds as a LaTeX `tabular`, which needs only the package booktabs.

        A cell holds mean ± spread, and a note under the table says which spread. The original and
        the retrained model have rows, if they are the same for all runs. If a seed failed or was
        not run, `n` reads "2 of 3". All text is escaped. Greek and accented letters are set, and a
        character that pdflatex lacks is shown by its code, with a warning.

        metrics: Their names. The default is the main ones, with `forget_known` first, and your own.
        labels: The text to show for a metric, an option or a value, as in {"npo_kl": "NPO + KL"}.
        aims: A metric's arrow: "higher", "lower", "near 0" or "as retrained". The kit's metrics
            have theirs, and one of your own has none unless it is given here.
        spread: "ci" for the half-width of the 95% t interval, or "sd" for the standard deviation.
        against: As for `differences`. A cell gets a star if that interval leaves out 0.
        """
        columns = self._find_aims(self._choose_metrics(*metrics))
        return load_view("latex").render_table(
            self, columns, labels or {}, aims or {}, spread, against
        )
