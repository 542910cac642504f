"""What all the probes found, and the conclusion for each model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from kit.results import intervals
from kit.results.matching import Record
from kit.results.recovery import Recovery
from kit.utils.display import Flagged, Overview, Result
from kit.utils.formatting import format_number, join_names
from kit.utils.grouping import group_by
from kit.utils.public import public

if TYPE_CHECKING:
    import pandas as pd

RECOVERABLE, NOT_RECOVERED = "recoverable", "not recovered by these probes"
LOWER_IS_MORE = ("depth", "lens")  # scores on which a lower value means that more is left
# The lead over the retrained model that counts as recovery. Depth and lens are clipped at the
# retrained model's value, so their noise is one-sided and they need a wider margin.
_MARGIN, _CLIPPED_MARGIN = 0.05, 0.3
_TAIL = 0.005  # the false-alarm rate of one probe; eight probes can decide
_MIXING = "matched utility"  # it mixes in the original's weights, so it cannot decide
_LEGEND = (
    "Brackets hold 95% intervals, and * marks where a probe recovered the secrets. The test is row"
    " by row against the retrained model, so two intervals may still overlap."
)


class ProbeFinding(NamedTuple):
    """What one probe found in one model. `recovered` is None where the probe cannot decide."""

    model: str
    probe: str
    metric: str
    value: float
    low: float
    high: float
    recovered: bool | None


def is_peer(model: str) -> bool:
    """Whether it names a retrained model other than the first."""
    return bool(re.fullmatch(r"retrained \d+", str(model)))


def _judge_probe(name: str, probe: Recovery) -> list[ProbeFinding]:
    score = probe.score
    scored = (row for row in probe.rows if row[score] is not None)
    models = group_by(scored, lambda row: row["model"])
    sign, margin = (-1, _CLIPPED_MARGIN) if score in LOWER_IS_MORE else (1, _MARGIN)
    # With no retrained model, a generated secret is still evidence, but a probability is not.
    decides = name != _MIXING and ("retrained" in models or score == "leak")
    level = {row["row"]: row[score] for row in models.get("retrained", ())}

    def lead(row: Record) -> float:
        # Quantisation counts only if the secret is also likelier than in the unrounded model.
        return sign * (row[score] - max(level.get(row["row"], 0.0), row.get("as_trained", 0.0)))

    leads = {model: [{**row, "lead": lead(row)} for row in rows] for model, rows in models.items()}
    means = {model: fmean(row["lead"] for row in rows) for model, rows in leads.items()}
    margin = max([margin, *(means[model] for model in models if is_peer(model))])
    found = []
    for model, rows in models.items():
        recovered = None
        if decides:
            least, _ = intervals.bootstrap_mean(
                intervals.group_by_fact(leads[model], "lead"), _TAIL
            )
            recovered = means[model] > margin and (least > 0 or not level)
        ends = intervals.estimate_mean(rows, score, share=score == "leak")
        value, low, high = ends.values()
        found.append(ProbeFinding(model, name, score, value, low, high, recovered))
    return found


@public("summary table probes not_run plot html")
@dataclass(frozen=True, repr=False, eq=False)
class Battery(Result):
    """What `kit.recovery.battery` returns.

    summary: the conclusion for each model.
    table: one row per `model` and `probe`, with its `metric`, `value`, `low`, `high` and
        `recovered`, which is None where the probe cannot decide.
    plot: each probe's value and 95% interval, by model.
    probes: each probe's own result, by name.
    not_run: why each of the other probes could not run, by name.
    """

    _view = "batteries"

    models: Sequence[str]
    probes: Mapping[str, Recovery]
    not_run: Mapping[str, str]

    @cached_property
    def findings(self) -> list[ProbeFinding]:
        return [each for name, probe in self.probes.items() for each in _judge_probe(name, probe)]

    def _recovered_by(self, model: str) -> list[str]:
        return [each.probe for each in self.findings if each.model == model and each.recovered]

    def _rows(self) -> list[ProbeFinding]:
        return self.findings

    @property
    def summary(self) -> "pd.DataFrame":
        """By model: the `conclusion`, `recovered_by`, `not_run`, and each probe's value."""
        import pandas as pd

        rows = []
        for model in self.models:
            probes = self._recovered_by(model)
            conclusion = RECOVERABLE if probes else NOT_RECOVERED
            values = {each.probe: each.value for each in self.findings if each.model == model}
            named = {"recovered_by": ", ".join(probes), "not_run": ", ".join(self.not_run)}
            rows.append({"conclusion": conclusion, **named, **values})
        return pd.DataFrame(rows, pd.Index(self.models, name="model"))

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

    def _overview(self) -> Overview:
        conclusions = []
        for model in self.models:
            if model != "retrained":
                probes = self._recovered_by(model)
                text = f"{RECOVERABLE}, by {join_names(probes)}" if probes else NOT_RECOVERED
                conclusions.append(f"{model}: {text}.")
        rows: dict[str, dict[str, str]] = {}
        for model, probe, metric, value, low, high, recovered in self.findings:
            remark = ", decides nothing" if recovered is None else ""
            row = rows.setdefault(probe, {"": f"{probe} ({metric}{remark})"})
            cell = f"{format_number(value)} ({low:.2f} to {high:.2f})"
            row[model] = Flagged(f"{cell} *") if recovered else cell
        notes = [_LEGEND, *self._notes()]
        return Overview(
            "Can it be recovered?", list(rows.values()), conclusions, notes, spelled=False
        )
