"""The results of a sweep."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kit.metrics import Metrics
from kit.results.matching import Record
from kit.results.run import Run
from kit.results.run_table import RunTable
from kit.results.seeds import SeedGroup, Trial, format_setting
from kit.results.sweep_folder import (
    NOT_RUN,
    Folder,
    Index,
    add_custom_metrics,
    holds_for_all,
    recorded_settings,
)
from kit.utils.display import Overview, load_view
from kit.utils.errors import unknown_name
from kit.utils.formatting import pluralize
from kit.utils.grouping import differing, keys_of
from kit.utils.public import public
from kit.utils.storage import PathLike, as_path, nulls_to_nan, write_text

if TYPE_CHECKING:
    import pandas as pd

    from kit.views.figures import Figure

_TRADE_OFF = ("forget_prob", "retain_prob")


def _escape_formula(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless a quote comes first."""
    is_formula = isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value)
    return f"'{value}" if is_formula else value


@public(
    "table runs noise summary pareto plot heat_map to_csv to_latex load"
    " differences plot_differences"
)
@dataclass(repr=False, eq=False)
class Sweep(RunTable):
    """What `kit.sweep` returns: a run for each point of a grid. `Sweep.load` opens a stored one.

    A run that diverged or ran out of memory is a marked row, and is left out of the means.

    table: One row per run, with its settings, `status`, `verdict`, `failed_checks`, every metric,
        and its `fingerprint`. Where no column tells two groups of runs apart, as before and after
        an edit to an objective, `set_up` numbers them from the oldest. `summary()` averages seeds.
    runs: Each `Run` by its fingerprint. One that ran out of memory or was not reached has none.
    noise: With several retrained models, the largest gap between two of them on each metric. A
        smaller difference between runs means nothing. They are few, so take it as an order of size.
    """

    _usual = ("forget_known", *_TRADE_OFF, "model_utility", "forget_ks", "privacy_leak")

    options: Sequence[str]
    # For each run its grid `settings`, its call's `fixed` ones, its `fingerprint`, its `status`,
    # and the `group` of the runs that differ from it in their seed alone.
    points: list[dict[str, Any]] = field(default_factory=list)
    runs: dict[str, Run] = field(default_factory=dict)
    # The metrics of the "original" and the "retrained" model.
    marks: Mapping[str, Metrics] = field(default_factory=dict)
    noise: Metrics = field(default_factory=dict)

    def _settings(self, point: Record) -> dict[str, Any]:
        run = self.runs.get(point["fingerprint"])
        fixed = point.get("fixed") or (recorded_settings(run) if run else {})
        return {option: (fixed | point["settings"]).get(option) for option in self.options}

    def _group(self, point: Record) -> str:
        if "group" in point or point.get("alone"):
            return point.get("group", point["fingerprint"])
        # Folders of version 1 store no groups.
        return repr({name: value for name, value in point["settings"].items() if name != "seed"})

    def _labels(self) -> list[dict[str, Any]]:
        """Each point's settings.

        If two groups look alike, as before and after an edit, `set_up` numbers them.
        """
        labels, alike = [], defaultdict[str, Any](dict)
        for point in self.points:
            settings = self._settings(point)
            numbers = alike[repr(settings | {"seed": None})]
            number = numbers.setdefault(self._group(point), len(numbers) + 1)
            labels.append(settings | {"set_up": number})
        if any(label["set_up"] > 1 for label in labels):
            return labels
        return list(map(self._settings, self.points))

    def _rows(self) -> list[dict[str, Any]]:
        lines = []
        for point, label in zip(self.points, self._labels(), strict=True):
            line = label | {"status": point["status"]}
            if (run := self.runs.get(point["fingerprint"])) and run.report:
                line |= {**run.report.outcome, **run.metrics}
            lines.append(line | {"fingerprint": point["fingerprint"]})
        return lines

    @property
    def varied(self) -> list[str]:
        """The columns that tell the groups apart."""
        return [name for name in next(iter(self._labels()), self.options) if name != "seed"]

    def _all_runs(self) -> Iterable[Run]:
        return self.runs.values()

    def trials(self) -> list[tuple[dict[str, Any], Trial]]:
        """Each point's settings, and what came of it."""
        runs = (Trial.from_run(self.runs.get(x["fingerprint"]), x["status"]) for x in self.points)
        return list(zip(self._labels(), runs, strict=True))

    def groups(self) -> list[SeedGroup]:
        groups: dict[str, Any] = {}
        for point, (settings, trial) in zip(self.points, self.trials(), strict=True):
            shared = {name: value for name, value in settings.items() if name != "seed"}
            groups.setdefault(self._group(point), SeedGroup(shared, [])).trials.append(trial)
        return list(groups.values())

    def _count_waiting(self) -> int:
        return sum(point["status"] == NOT_RUN for point in self.points)

    def _summarise(self, groups: Sequence[SeedGroup], *metrics: str) -> "pd.DataFrame":
        import pandas as pd

        rows, names = [], self._choose_metrics(*metrics)
        for group in groups:
            waiting = sum(trial.outcome == NOT_RUN for trial in group.trials)
            row = {**group.settings, "n": group.n, "failed": len(group.trials) - group.n - waiting}
            if self._count_waiting():
                row["not_run"] = waiting
            for name in names:
                row |= {name: group.mean(name), f"{name}_ci": group.spread(name)}
            rows.append(row)
        return pd.DataFrame(rows)

    def summary(self, *metrics: str) -> "pd.DataFrame":
        """Average the runs that differ in their seed alone.

        metrics: Their names. The default is the main ones, with `forget_known` first, and your own.

        Returns one row per setting, with the `n` seeds that did not fail, the number that `failed`,
        each metric's mean, and the half-width `<metric>_ci` of its 95% t interval. An unfinished
        sweep also has the number that are `not_run`.
        """
        return self._summarise(self.groups(), *metrics)

    def find_front(self, forget: str, utility: str) -> list[SeedGroup]:
        """The groups on the Pareto front, from the lowest `forget` up."""

        def costs(group: SeedGroup) -> tuple[float, float]:
            return group.mean(forget), -group.mean(utility)

        self._choose_metrics(forget, utility)
        finite = (group for group in self.groups() if math.isfinite(sum(costs(group))))
        front: list[SeedGroup] = []
        for each in sorted(finite, key=costs):
            if not front or costs(each) == costs(front[-1]) or costs(each)[1] < costs(front[-1])[1]:
                front.append(each)
        return front

    def pareto(self, forget: str = "forget_prob", utility: str = "retain_prob") -> "pd.DataFrame":
        """Find the settings that no other beats on both of two metrics.

        forget: The metric whose mean should be low.
        utility: The metric whose mean should be high.

        Returns those rows of `summary`, from the lowest `forget` up.
        """
        return self._summarise(self.find_front(forget, utility), forget, utility)

    def plot(self, forget: str = "forget_prob", utility: str = "retain_prob") -> "Figure":
        """Draw the forget–utility trade-off.

        forget, utility: The metrics along the x and the y axis.

        Returns a plotly figure of each setting's mean, its 95% t intervals and its seeds, the
        Pareto front, the original and the retrained model, and the noise floor. Hover over a mean
        for its verdicts.
        """
        return load_view("sweeps").plot_trade_off(self, forget, utility)

    def heat_map(self, x: str, y: str, *metrics: str) -> "Figure":
        """Draw means over seeds by two of the grid's options. Any further option divides the rows.

        x, y: The options along the columns and the rows, such as "lr" and "method".
        metrics: Their names. The default is `forget_prob`, `retain_prob` and your own.

        Returns a plotly figure with a panel per metric, and a row for the retrained model. A cell
        has its interval and its verdicts, and a stronger colour is nearer to the metric's aim.
        """
        for option in (x, y):
            if option not in (*self.options, *self.varied):
                raise unknown_name("option of this sweep", option, self.options)
        aims = self._find_aims(self._choose_metrics(*metrics, usual=_TRADE_OFF) or _TRADE_OFF)
        return load_view("sweeps").plot_heat_map(self, x, y, aims)

    def to_csv(self, path: PathLike) -> None:
        """Write `table`. Text that a spreadsheet would run as a formula gets a leading quote.

        path: The file, which is written in UTF-8.
        """
        write_text(path, self.csv_text())

    def csv_text(self) -> str:
        import pandas as pd

        # As objects, so that a column of whole numbers with a gap does not turn into floats.
        rows = [{name: _escape_formula(x) for name, x in row.items()} for row in self._rows()]
        frame = pd.DataFrame(rows, dtype=object).rename(columns=_escape_formula)
        return "\ufeff" + frame.to_csv(index=False, lineterminator="\r\n")

    @classmethod
    def from_index(cls, index: Index, runs: Mapping[str, Run]) -> "Sweep":
        """All of a folder's runs.

        What differed between its calls joins the options, as if the grid had had it.
        """
        points = index["points"]
        calls = [point["fixed"] for point in points if "fixed" in point]
        options = keys_of([index["options"], differing(calls)])
        keys = (point["fingerprint"] for point in points)
        runs = {key: runs[key] for key in keys if key in runs}
        marks = {
            who: mark for who, mark in index["marks"].items() if holds_for_all(who, mark, runs)
        }
        noise = index["noise"] if "retrained" in marks else {}
        return cls(
            options,
            points,
            runs,
            add_custom_metrics(nulls_to_nan(marks), runs),
            nulls_to_nan(noise),
        )

    @classmethod
    def load(cls, path: PathLike) -> "Sweep":
        """Open a stored sweep, with the runs of every call that wrote to it, as far as they came.

        Whatever differs between the calls gets a column. The original and retrained models' marks,
        and the noise floor, are left out unless they hold for all runs.

        path: The `out` folder of `kit.sweep`, or its `sweep.json`.
        """
        path = as_path(path)
        folder = Folder(path.parent if path.is_file() else path)
        return cls.from_index(folder.read(), folder.runs)

    def _overview(self) -> Overview:
        rows: list[dict[str, object]] = []
        metrics = self._choose_metrics()
        for group in self.groups():
            row = {name: format_setting(value) for name, value in group.settings.items()}
            row |= {"seeds": str(group.n), "verdict": ", ".join(group.outcomes())}
            failed = keys_of(x.report.failed_checks for x in group.trials if x.report)
            row["failed_checks"] = ", ".join(failed)
            rows.append({**row, **{name: group.format_mean(name) for name in metrics}})
        marks, notes = dict(self.marks), ["Means over seeds ± their 95% t interval."]
        if self.noise:
            marks["noise floor"] = self.noise
            notes.append("The noise floor is the largest gap between two retrained models.")
        if waiting := self._count_waiting():
            notes.append(
                f"Not run: {waiting} of {len(self.points)}. To go on, make the same call again."
                " With the same out= folder it does only those; with none it starts over."
            )
        rows += self._mark_rows([*self.varied, "verdict"][0], metrics, marks)
        return Overview(f"Sweep of {pluralize(len(self.points), 'run')}", rows, below=notes)

    def _figures(self) -> list["Figure"]:
        return [self.plot()] if set(self._choose_metrics()) >= set(_TRADE_OFF) else []
