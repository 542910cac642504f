"""What became of several forget sets that were unlearned in turn."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kit.results.report import Report
from kit.results.run import Run
from kit.utils.formatting import pluralize, text_table
from kit.utils.public import public
from kit.views import curves, pages, requests
from kit.views.figures import Figure

if TYPE_CHECKING:
    import pandas as pd


@public("model runs reports table plot")
@dataclass(repr=False, eq=False)
class Requests:
    """What `kit.unlearn_each` returns. Stage k is the model after k requests.

    model: the model after the last stage.
    runs: one per stage, from stage 1.
    reports: one mapping per stage, from stage 0, with each request's `kit.Report`.
    """

    method: str
    model: Any
    runs: list[Run] = field(default_factory=list)
    reports: list[dict[str, Report]] = field(default_factory=list)

    def _records(self) -> list[dict[str, Any]]:
        records = []
        for stage, reports in enumerate(self.reports):
            for number, (name, report) in enumerate(reports.items(), 1):
                asked = number <= stage
                verdict = str(report.verdict) if asked else "not yet requested"
                row = {"stage": stage, "request": name, "requested": asked, "verdict": verdict}
                records.append(row | report.metrics)
        return records

    @property
    def table(self) -> "pd.DataFrame":
        """One row per `stage` and `request`: whether it was `requested` by then, and its metrics.

        A request's `verdict` is on all the stages so far. Within a stage, the retain metrics are
        the same for every request.
        """
        import pandas as pd

        return pd.DataFrame(self._records())

    def plot(self) -> Figure:
        """Return a plotly figure of each request, and of utility, against the stage."""
        records = self._records()
        forget, utility = curves.leading(list(records[0]))
        lines = {
            name: [reports[name].metrics[forget] for reports in self.reports]
            for name in self.reports[0]
        }
        held = [next(iter(reports.values())).metrics[utility] for reports in self.reports]
        return requests.figure(forget, lines, utility, held)

    def _summary(self) -> tuple[str, list[str], list[list[Any]]]:
        last = [row for row in self._records() if row["stage"] == len(self.runs)]
        columns = ["request", *curves.leading(list(last[0])), "verdict"]
        name = f"{self.method}, after {len(self.runs)} of {pluralize(len(last), 'request')}"
        return name, columns, [[row[column] for column in columns] for row in last]

    def __repr__(self) -> str:
        name, columns, rows = self._summary()
        return f"{name}\n{text_table([columns, *rows])}"

    def _ipython_display_(self) -> None:
        pages.present(repr(self), lambda: [requests.summary(*self._summary()), self.plot()])
