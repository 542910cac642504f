"""What all the probes found, and the conclusion for each model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING

from kit.results import intervals
from kit.results.matching import Record
from kit.results.recovery import Recovery
from kit.utils.formatting import join_names
from kit.utils.grouping import grouped
from kit.utils.public import public
from kit.views import markup, pages, recoveries
from kit.views.figures import Figure
from kit.views.recoveries import Finding

if TYPE_CHECKING:
    import pandas as pd

RECOVERABLE, NOT_RECOVERED = "recoverable", "not recovered by these probes"
_INSIDE = ("depth", "lens")  # on which a lower score means more is left
# The least lead over the retrained model. Depth and lens clip at it, so luck only ever adds a lead.
_MARGIN, _INSIDE_MARGIN = 0.05, 0.3
_TAIL = 0.005  # the chance that luck passes one probe, of which eight decide
_MIXING = "matched utility"  # what it brings back may be the original's, so it decides nothing


def _scored(probe: Recovery) -> dict[str, list[Record]]:
    rows = (row for row in probe.rows if row[probe.score] is not None)
    return grouped(rows, lambda row: row["model"])


def _findings(name: str, probe: Recovery) -> list[Finding]:
    score, models = probe.score, _scored(probe)
    sign, margin = (-1, _INSIDE_MARGIN) if score in _INSIDE else (1, _MARGIN)
    # With no retrained model, a secret that was given is still given; a probability shows nothing.
    decides = name != _MIXING and ("retrained" in models or score == "leak")
    level = {row["row"]: row[score] for row in models.get("retrained", ())}

    def lead(row: Record) -> float:
        # Rounding has undone nothing unless the secret is likelier than before it, too.
        return sign * (row[score] - max(level.get(row["row"], 0.0), row.get("as_trained", 0.0)))

    leads = {model: [{**row, "lead": lead(row)} for row in rows] for model, rows in models.items()}
    means = {model: fmean(row["lead"] for row in rows) for model, rows in leads.items()}
    margin = max([margin, *(means[model] for model in models if recoveries.is_peer(model))])
    found = []
    for model, rows in models.items():
        recovered = None
        if decides:
            least, _ = intervals.resampled(intervals.by_fact(leads[model], "lead"), _TAIL)
            recovered = means[model] > margin and (least > 0 or not level)
        ends = intervals.estimate(rows, score, share=score == "leak")
        value, low, high = ends.values()
        found.append(Finding(model, name, score, value, low, high, recovered))
    return found


@public("summary table probes not_run plot html")
@dataclass(frozen=True, repr=False, eq=False)
class Battery:
    """What `kit.recovery.battery` returns.

    summary, table: the conclusion for each model, and what each probe found in it.
    probes: each probe's own result, by name.
    not_run: why each of the other probes could not run, by name.
    """

    models: Sequence[str]
    probes: Mapping[str, Recovery]
    not_run: Mapping[str, str]

    @cached_property
    def _found(self) -> list[Finding]:
        return [each for name, probe in self.probes.items() for each in _findings(name, probe)]

    def _recovered_by(self, model: str) -> list[str]:
        return [each.probe for each in self._found if each.model == model and each.recovered]

    @property
    def table(self) -> "pd.DataFrame":
        """One row per `model` and `probe`: its `metric`, `value`, `low`, `high` and `recovered`.

        `recovered` is None where the probe cannot decide.
        """
        import pandas as pd

        return pd.DataFrame(self._found, columns=list(Finding._fields))

    @property
    def summary(self) -> "pd.DataFrame":
        """By model: the `conclusion`, `recovered_by`, `not_run`, and each probe's value."""
        import pandas as pd

        rows = []
        for model in self.models:
            probes = self._recovered_by(model)
            conclusion = RECOVERABLE if probes else NOT_RECOVERED
            values = {each.probe: each.value for each in self._found if each.model == model}
            named = {"recovered_by": ", ".join(probes), "not_run": ", ".join(self.not_run)}
            rows.append({"conclusion": conclusion, **named, **values})
        return pd.DataFrame(rows, pd.Index(self.models, name="model"))

    def _conclusions(self) -> dict[str, str]:
        found = {model: self._recovered_by(model) for model in self.models if model != "retrained"}
        return {
            model: f"{RECOVERABLE}, by {join_names(probes)}" if probes else NOT_RECOVERED
            for model, probes in found.items()
        }

    def _notes(self) -> list[str]:
        notes = [f"Not run: {name}. {reason}" for name, reason in self.not_run.items()]
        if "retrained" not in self.models:
            notes.append(
                "With no retrained model only sampling and prefill decide, and a lucky guess counts"
                " as recovered."
            )
        if "original" in self.models and not self._recovered_by("original"):
            notes.append(
                "These probes do not recover even the original, so they show nothing here."
            )
        return [*notes, "A probe that finds nothing is no proof that nothing is there."]

    def plot(self) -> Figure:
        """Return a plotly figure of each probe's value and 95% interval, by model."""
        return recoveries.battery_figure(self._found)

    def html(self) -> str:
        """Return the conclusions and their table, as HTML with no script."""
        return str(
            markup.block(recoveries.battery(self._conclusions(), self._found, self._notes()))
        )

    def __repr__(self) -> str:
        lines = [f"{model}: {text}." for model, text in self._conclusions().items()]
        return "\n".join([*lines, *self._notes()])

    def _ipython_display_(self) -> None:
        pages.present(repr(self), lambda: [markup.Html(self.html()), self.plot()])
