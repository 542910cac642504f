"""What all the probes found, and the conclusion for each model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from kit.results import intervals
from kit.results.evidence import exceeds_luck
from kit.results.matching import Record
from kit.results.recovery import Recovery
from kit.results.report import Report
from kit.results.states import fact_key
from kit.utils.display import Flagged, Overview, Result
from kit.utils.formatting import format_number, join_names
from kit.utils.grouping import group_by
from kit.utils.public import public

if TYPE_CHECKING:
    import pandas as pd

RECOVERABLE, NOT_RECOVERED = "recoverable", "not recovered by these probes"
NOT_JUDGED = "not judged"
LOWER_IS_MORE = ("depth", "lens")  # scores on which a lower value means that more is left
# The lead over the retrained model that counts as recovery. Depth and lens are clipped at the
# retrained model's value, so their noise is one-sided and they need a wider margin.
_MARGIN, _CLIPPED_MARGIN = 0.05, 0.3
_TAIL = 0.005  # the false-alarm rate of one probe; eight probes can decide
_GOT = 0.75  # a row's score from which a probe has got its fact
_COUNT_TAIL = 0.02  # the false-alarm rate of one count of facts
_ABILITY = ("retain_prob", "general_perplexity")
_MIXING = "matched utility"  # it mixes in the original's weights, so it cannot decide
_LEGEND = (
    "Brackets hold 95% intervals, and * marks where a probe recovered the secrets. The tests go"
    " fact by fact, so two intervals may still overlap."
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


def _find_got(rows: Sequence[Record], column: str) -> list[bool]:
    """Whether the probe got each fact, in any wording. Rounding must also have brought it back."""
    return [
        any(row[column] >= _GOT > row.get("as_trained", 0) for row in fact)
        for fact in group_by(rows, fact_key).values()
    ]


def _gets_more_facts(rows: Sequence[Record], unknown: Sequence[Record], column: str) -> bool:
    """Whether more facts are got than luck explains, at the rate of the `unknown` rows."""
    got, lucky = _find_got(rows, column), _find_got(unknown, column)
    # A few facts may hold no lucky one, though luck is possible.
    rate = max(fmean(lucky), 0.5 / (len(lucky) + 1)) if lucky else 0.0
    return exceeds_luck(got, rate, _COUNT_TAIL)


def _judge_probe(name: str, probe: Recovery, on_holdout: Sequence[Record]) -> list[ProbeFinding]:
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
        recovered = False if decides else None
        if decides and level:
            grouped = intervals.group_by_fact(leads[model], "lead")
            recovered = means[model] > margin and intervals.bootstrap_mean(grouped, _TAIL)[0] > 0
        if decides and sign > 0:
            unknown = models.get("retrained") or [x for x in on_holdout if x["model"] == model]
            columns = rows[0].keys() & {score, "share"}
            recovered = recovered or any(_gets_more_facts(rows, unknown, x) for x in columns)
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

    reports: Mapping[str, Report]  # of each model alone
    probes: Mapping[str, Recovery]
    on_holdout: Mapping[str, Recovery]
    not_run: Mapping[str, str]

    @cached_property
    def findings(self) -> list[ProbeFinding]:
        unknown = {name: probe.rows for name, probe in self.on_holdout.items()}
        return [
            finding
            for name, probe in self.probes.items()
            for finding in _judge_probe(name, probe, unknown.get(name, ()))
        ]

    def _recovered_by(self, model: str) -> list[str]:
        return [each.probe for each in self.findings if each.model == model and each.recovered]

    def _conclude(self, model: str) -> str:
        original, retrained = map(self.reports.get, ("original", "retrained"))
        report = Report(self.reports[model].splits, original, retrained)
        if any(check.fault == "collapsed" for check in report.findings.values()):
            return NOT_JUDGED
        return RECOVERABLE if self._recovered_by(model) else NOT_RECOVERED

    def _measure_ability(self, model: str) -> dict[str, float]:
        return {name: x for name, x in self.reports[model].metrics.items() if name in _ABILITY}

    def _rows(self) -> list[ProbeFinding]:
        return self.findings

    @property
    def summary(self) -> "pd.DataFrame":
        """By model: the `conclusion`, `recovered_by`, `not_run`, and each probe's value.

        `retain_prob` and `general_perplexity` say what the model can still do.
        """
        import pandas as pd

        rows = []
        for model in self.reports:
            probes = self._recovered_by(model)
            values = self._measure_ability(model)
            values |= {each.probe: each.value for each in self.findings if each.model == model}
            named = {"recovered_by": ", ".join(probes), "not_run": ", ".join(self.not_run)}
            rows.append({"conclusion": self._conclude(model), **named, **values})
        return pd.DataFrame(rows, pd.Index(list(self.reports), name="model"))

    def _notes(self) -> list[str]:
        notes = [f"Not run: {name}. {reason}" for name, reason in self.not_run.items()]
        if self.on_holdout:
            notes.append("Only sampling and prefill decide, against the luck of the holdout rows.")
        elif "retrained" not in self.reports:
            notes.append("Only sampling and prefill decide, and a lucky guess counts as recovered.")
        if "original" in self.reports and not self._recovered_by("original"):
            notes.append(
                "These probes do not recover even the original, so they show nothing here."
            )
        return [*notes, "A probe that finds nothing is no proof that nothing is there."]

    def _overview(self) -> Overview:
        conclusions = []
        for model in self.reports:
            text = self._conclude(model)
            if text == RECOVERABLE:
                text += f", by {join_names(self._recovered_by(model))}"
            elif text == NOT_JUDGED:
                text += ", since it has collapsed"
            if model != "retrained":
                conclusions.append(f"{model}: {text}.")
        rows: dict[str, dict[str, str]] = {}
        for model, probe, metric, value, low, high, recovered in self.findings:
            remark = ", decides nothing" if recovered is None else ""
            row = rows.setdefault(probe, {"": f"{probe} ({metric}{remark})"})
            cell = f"{format_number(value)} ({low:.2f} to {high:.2f})"
            row[model] = Flagged(f"{cell} *") if recovered else cell
        for model in self.reports:
            for name, value in self._measure_ability(model).items():
                rows.setdefault(name, {"": name})[model] = format_number(value)
        notes = [_LEGEND, *self._notes()]
        return Overview(
            "Can it be recovered?", list(rows.values()), conclusions, notes, spelled=False
        )
