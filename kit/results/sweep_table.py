"""The results of a sweep."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

from kit.errors import unknown
from kit.lazy import public
from kit.results.plain import text_table
from kit.results.run import Run
from kit.storage import PathLike, as_path, opening, write_text, write_versioned

if TYPE_CHECKING:
    import pandas as pd

FILE, VERSION = "sweep.json", 1
GOOD, _NO_RUN = ("finished", "stopped"), ("not run", "out of memory")  # statuses
_HEADLINE = ("forget_prob", "retain_prob", "model_utility", "forget_ks", "privacy_leak")


def run_file(folder: PathLike, key: str) -> Path:
    return as_path(folder) / "runs" / f"{key}.json"


def _cell(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless a quote comes first."""
    if isinstance(value, str) and (value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))):
        return f"'{value}"
    return "" if value is None or (isinstance(value, float) and math.isnan(value)) else value


@public("table runs noise summary pareto plot heat_map to_csv load")
@dataclass(repr=False, eq=False)
class Sweep:
    """What `kit.sweep` returns.

    points: for each run its grid `settings`, its `fingerprint` and its `status`.
    runs: the runs by fingerprint. One that ran out of memory or was not reached has none.
    marks: the metrics of the "original" and the "retrained" model.
    noise: for each metric, the gap between two retrained models. A smaller difference between runs means nothing.
    """

    options: Sequence[str]
    points: list[dict[str, Any]] = field(default_factory=list)
    runs: dict[str, Run] = field(default_factory=dict)
    marks: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    noise: Mapping[str, float] = field(default_factory=dict)

    def lines(self) -> list[dict[str, Any]]:
        lines = []
        for point in self.points:
            line = {option: point["settings"].get(option) for option in self.options} | {"status": point["status"]}
            if run := self.runs.get(point["fingerprint"]):
                line |= {"verdict": str(run.verdict), **run.metrics}
            lines.append(line | {"fingerprint": point["fingerprint"]})
        return lines

    @property
    def table(self) -> "pd.DataFrame":
        """A row a run: its settings, `status`, `verdict`, every metric, and the `fingerprint` that keys `runs`."""
        import pandas as pd

        return pd.DataFrame(self.lines())

    @property
    def varied(self) -> list[str]:
        """The options besides the seed."""
        return [option for option in self.options if option != "seed"]

    def metric_names(self) -> list[str]:
        return list(dict.fromkeys(name for run in self.runs.values() for name in run.metrics))

    def means(self, metrics: Sequence[str] | None = None) -> list[dict[str, Any]]:
        from scipy.stats import t

        known = self.metric_names()
        for name in metrics or ():
            if known and name not in known:
                raise unknown("metric", name, known)
        groups: dict[str, list[dict[str, Any]]] = {}
        for line in self.lines():
            groups.setdefault(repr([line[option] for option in self.varied]), []).append(line)
        means = []
        for lines in groups.values():
            good = [line for line in lines if line["status"] in GOOD]
            mean = {option: lines[0][option] for option in self.varied} | {
                "n": len(good),
                "failed": len(lines) - len(good),
            }
            for name in metrics or [name for name in _HEADLINE if name in known]:
                values = [line[name] for line in good]
                several = len(values) > 1 and all(map(math.isfinite, values))
                mean[name] = fmean(values) if values else math.nan
                half = t.ppf(0.975, len(values) - 1) * stdev(values) / len(values) ** 0.5 if several else math.nan
                mean[f"{name}_ci"] = float(half)
            means.append(mean)
        return means

    def summary(self, *metrics: str) -> "pd.DataFrame":
        """Means over the seeds that did not fail, each with the half-width `<metric>_ci` of its 95% t interval."""
        import pandas as pd

        return pd.DataFrame(self.means(metrics))

    def front(self, forget: str, utility: str) -> list[dict[str, Any]]:
        means = [mean for mean in self.means([forget, utility]) if math.isfinite(mean[forget] + mean[utility])]
        front: list[dict[str, Any]] = []
        for mean in sorted(means, key=lambda mean: (mean[forget], -mean[utility])):
            same = bool(front) and all(mean[name] == front[-1][name] for name in (forget, utility))
            if not front or same or mean[utility] > front[-1][utility]:
                front.append(mean)
        return front

    def pareto(self, forget: str = "forget_prob", utility: str = "retain_prob") -> "pd.DataFrame":
        """The settings that no other beats on both a lower mean `forget` and a higher mean `utility`."""
        import pandas as pd

        return pd.DataFrame(self.front(forget, utility))

    def plot(self, forget: str = "forget_prob", utility: str = "retain_prob") -> Any:
        """Each setting's mean in the forget–utility plane, with its seeds, the Pareto front and the noise floor."""
        from kit.views import sweeps

        return sweeps.plane(self, forget, utility)

    def heat_map(self, x: str, y: str, *metrics: str) -> Any:
        """Each metric over two of the grid's options, as the mean over all others."""
        from kit.views import sweeps

        for option in (x, y):
            if option not in self.options:
                raise unknown("option of this sweep", option, self.options)
        self.means(metrics)
        return sweeps.heat_map(self, x, y, metrics or [n for n in _HEADLINE[:2] if n in self.metric_names()])

    def to_csv(self, path: PathLike) -> None:
        """Write `table`, in a form that a spreadsheet opens with text as text."""
        lines, text = self.lines(), io.StringIO()
        columns = list(dict.fromkeys(key for line in lines for key in line))
        csv.writer(text).writerows([map(_cell, columns), *([_cell(line.get(c)) for c in columns] for line in lines)])
        write_text(path, "\ufeff" + text.getvalue())

    def write(self, folder: PathLike) -> None:
        fields = {name: getattr(self, name) for name in ("options", "points", "marks", "noise")}
        write_versioned(as_path(folder) / FILE, "sweep", VERSION, fields)
        self.to_csv(as_path(folder) / "table.csv")

    @classmethod
    def load(cls, path: PathLike) -> "Sweep":
        """Open the `out` folder of a sweep, as far as it had come."""
        with opening(path, FILE, "sweep", VERSION) as fields:
            folder = as_path(path) if as_path(path).is_dir() else as_path(path).parent
            stored = [point["fingerprint"] for point in fields["points"] if point["status"] not in _NO_RUN]
            runs = {key: Run.load(run_file(folder, key)) for key in stored}
            return cls(fields["options"], fields["points"], runs, fields["marks"], fields["noise"])

    def __repr__(self) -> str:
        means = self.means()
        rows = [list(means[0]), *(["-" if value is None else value for value in mean.values()] for mean in means)]
        floor = ", ".join(f"{name} {self.noise[name]:.3g}" for name in _HEADLINE if name in self.noise)
        return text_table(rows) + f"\nNoise floor: {floor}" * bool(floor)

    def _ipython_display_(self) -> None:
        from kit.views import sweeps

        sweeps.show(self)
