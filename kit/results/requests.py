"""What became of several forget sets that were unlearned in turn."""

from dataclasses import dataclass, field
from typing import Any

from kit.results.metric_names import find_main_metrics
from kit.results.report import Report
from kit.results.run import Run
from kit.utils.display import Overview, Result
from kit.utils.formatting import pluralize
from kit.utils.public import public

_WAITING = {"verdict": "not yet requested", "failed_checks": ""}


@public("model runs reports table plot")
@dataclass(repr=False, eq=False)
class Requests(Result):
    """What `kit.unlearn_each` returns. Stage k is the model after k requests.

    model: the model after the last stage.
    runs: one per stage, from stage 1.
    reports: one mapping per stage, from stage 0, with each request's `kit.Report`.
    table: one row per `stage` and `request`, with whether it was `requested` by then, and its
        metrics. A request's `verdict` and `failed_checks` are on all the stages so far. Within a
        stage, the retain metrics are the same for every request.
    plot: each request, and utility, against the stage.
    """

    _view = "requests"

    method: str
    model: Any
    runs: list[Run] = field(default_factory=list)
    reports: list[dict[str, Report]] = field(default_factory=list)

    def _rows(self) -> list[dict[str, Any]]:
        records = []
        for stage, reports in enumerate(self.reports):
            for number, (name, report) in enumerate(reports.items(), 1):
                asked = number <= stage
                row = {"stage": stage, "request": name, "requested": asked}
                records.append(row | (report.outcome if asked else _WAITING) | report.metrics)
        return records

    def _overview(self) -> Overview:
        last = [row for row in self._rows() if row["stage"] == len(self.runs)]
        columns = ["request", *find_main_metrics(last[0]), *_WAITING]
        title = f"{self.method}, after {len(self.runs)} of {pluralize(len(last), 'request')}"
        return Overview(title, [{name: row[name] for name in columns} for row in last])
