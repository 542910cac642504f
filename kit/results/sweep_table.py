"""The results of a sweep."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kit.metrics import Metrics
from kit.results import columns
from kit.results.columns import MAPPED, OF_SWEEP, Names
from kit.results.matching import Record
from kit.results.run import Run
from kit.results.sweep_folder import (
    NOT_RUN,
    Folder,
    Index,
    holds_for_all,
    recorded_settings,
    with_custom,
)
from kit.utils.errors import unknown_name
from kit.utils.formatting import text_table
from kit.utils.grouping import differing, keys_of
from kit.utils.public import public
from kit.utils.storage import PathLike, as_path, restored, write_text
from kit.views import pages, sweeps
from kit.views.figures import Figure
from kit.views.means import Mean, Trial

if TYPE_CHECKING:
    import pandas as pd


def _cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless a quote comes first."""
    if isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value):
        return f"'{value}"
    return None if isinstance(value, float) and math.isnan(value) else value


@public("table runs noise summary pareto plot heat_map to_csv to_latex load")
@dataclass(repr=False, eq=False)
class Sweep:
    """What `kit.sweep` returns: a run for each point of a grid. `Sweep.load` opens a stored one.

    A run that diverged or ran out of memory is a marked row, and is left out of the means.

    table: One row per run. `summary()` gives the means over seeds.
    runs: Each `Run` by its fingerprint. One that ran out of memory or was not reached has none.
    noise: With several retrained models, the largest gap between two of them on each metric. A
        smaller difference between runs means nothing. They are few, so take it as an order of size.
    """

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
        # Of version 1.
        return repr({name: value for name, value in point["settings"].items() if name != "seed"})

    def _labels(self) -> list[dict[str, Any]]:
        """Each point's settings.

        If two groups look alike, as before and after an edit, `set_up` numbers them.
        """
        labels, alike = [], defaultdict[str, list[str]](list)
        for point in self.points:
            settings, group = self._settings(point), self._group(point)
            groups = alike[repr(settings | {"seed": None})]
            if group not in groups:
                groups.append(group)
            labels.append((settings, groups.index(group) + 1))
        if any(number > 1 for _, number in labels):
            return [settings | {"set_up": number} for settings, number in labels]
        return [settings for settings, _ in labels]

    def lines(self) -> list[dict[str, Any]]:
        lines = []
        for point, label in zip(self.points, self._labels(), strict=True):
            line = label | {"status": point["status"]}
            if run := self.runs.get(point["fingerprint"]):
                line |= {"verdict": str(run.verdict), **run.metrics}
            lines.append(line | {"fingerprint": point["fingerprint"]})
        return lines

    @property
    def table(self) -> "pd.DataFrame":
        """One row per run: its settings, `status`, `verdict`, every metric, and its `fingerprint`.

        Where no column tells two groups of runs apart, as before and after an edit to an objective,
        `set_up` numbers them from the oldest.
        """
        import pandas as pd

        return pd.DataFrame(self.lines())

    @property
    def varied(self) -> list[str]:
        """What tells the groups apart."""
        return [name for name in next(iter(self._labels()), self.options) if name != "seed"]

    def _trials(self) -> list[Trial]:
        return [
            columns.trial(label, self.runs.get(point["fingerprint"]), point["status"])
            for point, label in zip(self.points, self._labels(), strict=True)
        ]

    def _chosen(self, *metrics: str, usual: Sequence[str] = OF_SWEEP) -> list[str]:
        return columns.chosen(self.runs.values(), usual, metrics)

    def _means(self) -> list[Mean]:
        groups, varied = defaultdict(list), self.varied
        for point, trial in zip(self.points, self._trials(), strict=True):
            groups[self._group(point)].append(trial)
        return [Mean({x: own[0].settings[x] for x in varied}, own) for own in groups.values()]

    def _advice(self) -> str:
        """How to go on, if some runs are still to be done."""
        waiting = sum(point["status"] == NOT_RUN for point in self.points)
        advice = (
            f"Not run: {waiting} of {len(self.points)}. To go on, make the same call again. With"
            " the same out= folder it does only those; with none it starts over."
        )
        return advice if waiting else ""

    def _flat(self, means: Sequence[Mean], *metrics: str) -> list[dict[str, object]]:
        lines, names, unfinished = [], self._chosen(*metrics), self._advice()
        for mean in means:
            waiting = sum(trial.outcome == NOT_RUN for trial in mean.trials)
            line = {**mean.settings, "n": mean.n, "failed": len(mean.trials) - mean.n - waiting}
            if unfinished:
                line["not_run"] = waiting
            for name in names:
                line |= {name: mean.of(name), f"{name}_ci": mean.spread(name)}
            lines.append(line)
        return lines

    def summary(self, *metrics: str) -> "pd.DataFrame":
        """Average the runs that differ in their seed alone.

        metrics: Their names. The default is the main ones, with `forget_known` first, and your own.

        Returns one row per setting, with the `n` seeds that did not fail, the number that `failed`,
        each metric's mean, and the half-width `<metric>_ci` of its 95% t interval. An unfinished
        sweep also has the number that are `not_run`.
        """
        import pandas as pd

        return pd.DataFrame(self._flat(self._means(), *metrics))

    def _front(self, forget: str, utility: str) -> list[Mean]:
        def costs(mean: Mean) -> tuple[float, float]:
            return mean.of(forget), -mean.of(utility)

        self._chosen(forget, utility)
        finite = (mean for mean in self._means() if math.isfinite(sum(costs(mean))))
        front: list[Mean] = []
        for mean in sorted(finite, key=costs):
            if not front or costs(mean) == costs(front[-1]) or costs(mean)[1] < costs(front[-1])[1]:
                front.append(mean)
        return front

    def pareto(self, forget: str = "forget_prob", utility: str = "retain_prob") -> "pd.DataFrame":
        """Find the settings that no other beats on both of two metrics.

        forget: The metric whose mean should be low.
        utility: The metric whose mean should be high.

        Returns those rows of `summary`, from the lowest `forget` up.
        """
        import pandas as pd

        return pd.DataFrame(self._flat(self._front(forget, utility), forget, utility))

    def plot(self, forget: str = "forget_prob", utility: str = "retain_prob") -> Figure:
        """Draw the forget–utility trade-off.

        forget, utility: The metrics along the x and the y axis.

        Returns a plotly figure of each setting's mean, its 95% t intervals and its seeds, the
        Pareto front, the original and the retrained model, and the noise floor. Hover over a mean
        for its verdicts.
        """
        front = self._front(forget, utility)
        return sweeps.trade_off(forget, utility, self._means(), front, self.marks, self.noise)

    def heat_map(self, x: str, y: str, *metrics: str) -> Figure:
        """Draw means over seeds by two of the grid's options. Any further option divides the rows.

        x, y: The options along the columns and the rows, such as "lr" and "method".
        metrics: Their names. The default is `forget_prob`, `retain_prob` and your own.

        Returns a plotly figure with a panel per metric, and a row for the retrained model. A cell
        has its interval and its verdicts, and a stronger colour is nearer to the metric's aim.
        """
        for option in (x, y):
            if option not in (*self.options, *self.varied):
                raise unknown_name("option of this sweep", option, self.options)
        aims = columns.aims_of(self.runs.values(), self._chosen(*metrics, usual=MAPPED) or MAPPED)
        return sweeps.heat_map(self._trials(), x, y, aims, self.marks.get("retrained", {}))

    def to_latex(
        self, *metrics: str, labels: Names = None, aims: Names = None, spread: str = "ci"
    ) -> str:
        """Return the means over seeds as a LaTeX `tabular`, which needs only the package booktabs.

        A cell holds mean ± spread, and a note under the table says which spread. The original and
        the retrained model have rows. If a seed failed or was not run, `n` reads "2 of 3". All text
        is escaped. Greek and accented letters are set, and a character that pdflatex lacks is shown
        by its code, with a warning.

        metrics: Their names. The default is that of `summary`.
        labels: The text to show for a metric, an option or a value, as in {"npo_kl": "NPO + KL"}.
        aims: A metric's arrow: "higher", "lower", "near 0" or "as retrained". The kit's metrics
            have theirs, and one of your own has none unless it is given here.
        spread: "ci" for the half-width of the 95% t interval, or "sd" for the standard deviation.
        """
        usual = columns.aims_of(self.runs.values(), self._chosen(*metrics))
        return columns.to_latex(self._means(), self.marks, usual, labels, aims, spread)

    def to_csv(self, path: PathLike) -> None:
        """Write `table`. Text that a spreadsheet would run as a formula gets a leading quote.

        path: The file, which is written in UTF-8.
        """
        write_text(path, self.csv_text())

    def csv_text(self) -> str:
        lines, text = self.lines(), io.StringIO()
        names = keys_of(lines)
        writer = csv.writer(text)
        writer.writerow(map(_cell, names))
        writer.writerows([_cell(line.get(name)) for name in names] for line in lines)
        return "\ufeff" + text.getvalue()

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
        return cls(options, points, runs, with_custom(restored(marks), runs), restored(noise))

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

    def __repr__(self) -> str:
        lines = self._flat(self._means())
        rows = (["-" if value is None else value for value in line.values()] for line in lines)
        parts = [text_table([list(lines[0]), *rows]), self._advice()]
        floors = [f"{name} {self.noise[name]:.3g}" for name in OF_SWEEP if name in self.noise]
        if floors:
            parts.append(f"Noise floor: {', '.join(floors)}")
        return "\n".join(filter(None, parts))

    def _parts(self) -> Iterator[pages.Part]:
        metrics = self._chosen()
        yield sweeps.summary(self._means(), metrics, self.marks, self.noise, self._advice())
        if set(metrics) >= set(MAPPED):
            yield self.plot()

    def _ipython_display_(self) -> None:
        pages.present(repr(self), self._parts)
