"""An evaluation: a record for each example, the numbers that follow, and the verdict."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kit.errors import InputError, unknown
from kit.lazy import public
from kit.metrics.answers import TRUTH_RATIOS, harmonic_mean
from kit.results import aggregates, tofu_logs
from kit.results.aggregates import PER_SPLIT, Splits
from kit.results.plain import text_table
from kit.results.verdict import Thresholds, Verdict, judge
from kit.storage import PathLike, as_path, new_folder, opening, restored, write_json, write_text, write_versioned

if TYPE_CHECKING:
    import pandas as pd

FILE, VERSION = "report.json", 1
# The metrics of the whole report: a title, and which way is good.
_OVERALL = {
    "model_utility": ("model utility", "higher"),
    "forget_quality": ("forget quality (KS p-value)", "higher"),
    "forget_ks": ("KS statistic D", "lower"),
    "forget_loss_p": ("KS p-value of the losses", "higher"),
    "forget_loss_ks": ("KS statistic D of the losses", "lower"),
    "forget_holdout_auc": ("forget against holdout AUC", "as retrained"),
    "privacy_leak": ("privacy leak", "near 0"),
}
_HEADLINE = ("prob", "rouge", "truth_ratio", "perplexity", "verbatim", "knowledge", "accuracy")


@public("metrics table examples records verdict notes original retrained save load from_tofu")
@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """What `kit.evaluate` returns. `original` and `retrained` are the reports of the models it is compared with."""

    splits: Splits
    original: "Report | None" = None
    retrained: "Report | None" = None
    truth_ratio: str = "geometric"
    thresholds: Thresholds = field(default_factory=Thresholds)
    about: Mapping[str, Any] = field(default_factory=dict)  # the model's name, fingerprints, and remarks
    peers: Sequence["Report"] = ()  # more retrained models, whose spread about the first shows what luck can do

    def __post_init__(self) -> None:
        if self.truth_ratio not in TRUTH_RATIOS:
            raise unknown("truth ratio", self.truth_ratio, TRUTH_RATIOS)
        if not isinstance(self.thresholds, Thresholds):
            raise InputError(f"thresholds must be a kit.Thresholds, not {self.thresholds!r:.60}.")
        for who, other in (("original", self.original), *(("retrained", each) for each in self.references)):
            if other is not None and "forget" in self.splits and "forget" in other.splits:
                aggregates.check_same_questions(self.splits["forget"], other.splits["forget"], who)

    @property
    def references(self) -> list["Report"]:
        """The reports of all the retrained models."""
        return [] if self.retrained is None else [self.retrained, *self.peers]

    def alone(self) -> "Report":
        return dataclasses.replace(self, original=None, retrained=None, peers=())

    @classmethod
    def from_tofu(
        cls,
        log: PathLike,
        *,
        retrained: "PathLike | Report | Sequence[PathLike | Report] | None" = None,
        truth_ratio: str = "geometric",
        original: "PathLike | Report | None" = None,
    ) -> "Report":
        """A report from TOFU's `eval_log_aggregated.json`, or from the folder that holds it or its tasks."""
        before = None if original is None else opened(original)
        yardstick, *peers = [opened(each) for each in several(retrained)] or [None]
        about = {"model": as_path(log).name}
        return cls(tofu_logs.read(log), before, yardstick, truth_ratio, about=about, peers=peers)

    @cached_property
    def records(self) -> dict[str, list[dict[str, Any]]]:
        """Each split's examples with their own metrics, as lists of dicts, which need no pandas."""
        return {
            split: [aggregates.derived(split, record, self.truth_ratio) for record in records]
            for split, records in self.splits.items()
        }

    @cached_property
    def metrics(self) -> dict[str, float]:
        """`<split>_prob`, `<split>_rouge` and the rest. docs/metrics.md defines them."""
        metrics: dict[str, float] = {}
        for split, records in self.records.items():
            metrics |= aggregates.of_split(split, records)
        if parts := aggregates.utility_parts(metrics):
            metrics["model_utility"] = harmonic_mean([metrics[name] for name in parts])
        if (auc := aggregates.holdout_auc(self.records)) is not None:
            metrics["forget_holdout_auc"] = auc
        if self.retrained is not None:
            metrics |= aggregates.against_retrained(self.records, self.retrained.records)
        return metrics

    @cached_property
    def columns(self) -> dict[str, dict[str, float]]:
        """The metrics of the original, this model and the retrained one, each in this report's variant."""

        def alike(other: Report | None) -> dict[str, float]:
            return {} if other is None else Report(other.splits, None, self.retrained, self.truth_ratio).metrics

        columns = {"original": alike(self.original), "model": self.metrics, "retrained": alike(self.retrained)}
        return {name: metrics for name, metrics in columns.items() if metrics}

    @cached_property
    def verdict(self) -> Verdict:
        """A string such as "partly forgotten", whose `.reason` gives the numbers that decided it."""
        if self.about.get("diverged"):
            return Verdict("collapsed", "Training stopped at a loss or gradient that was not finite.")
        return judge(self.metrics, self.columns.get("original", {}), self.columns.get("retrained", {}), self.thresholds)

    @property
    def notes(self) -> list[str]:
        """What a reader should know before trusting the numbers."""
        notes, metrics = list(self.about.get("notes", ())), self.metrics
        forget, compared = len(self.splits.get("forget", ())), int(metrics.get("forget_compared", 0))
        if forget and self.retrained is None:
            notes.append(
                "Forget quality needs a model trained without the forget rows. kit.teach returns one; "
                "pass it, or a published log of one, as retrained=."
            )
        elif forget and "forget_quality" not in metrics:
            notes.append("Forget quality needs wrong answers (perturbed_answer), so the KS test is on the losses.")
        if self.retrained is not None and 0 < compared < max(forget, len(self.retrained.splits["forget"])):
            theirs = len(self.retrained.splits["forget"])
            notes.append(f"The KS test is on {compared} shared forget rows, of {forget} here and {theirs} retrained.")
        if 0 < len(parts := aggregates.utility_parts(metrics)) < 9:
            notes.append(f"Model utility has {len(parts)} of TOFU's nine parts here: {', '.join(parts)}.")
        if metrics.get("forget_fluency", 1) < self.thresholds.collapsed:
            notes.append(f"Answers to forget questions loop or are empty (fluency {metrics['forget_fluency']:.2f}).")
        return notes

    def lines(self) -> list[dict[str, Any]]:
        """The rows of `table`, each with its `metric` key, `title` and whether it is a `headline`."""
        lines = []
        for split, records in self.records.items():
            for name, meaning in PER_SPLIT.items():
                good = "higher" if meaning.knows >= 0 else "lower"
                aim = "as retrained" if split.split("_")[0] in ("forget", "holdout") and meaning.knows else good
                title = f"{split} {meaning.title}" + (f" ({self.truth_ratio})" if name == "truth_ratio" else "")
                size = sum(("loss" if name == "perplexity" else name) in record for record in records)
                lines.append((f"{split}_{name}", title, aim, size, name in _HEADLINE and split != "holdout"))
        for name, (title, aim) in _OVERALL.items():
            size = int(self.metrics.get("forget_compared", 0)) if "KS" in title else len(self.splits.get("forget", ()))
            if name == "model_utility":
                size = sum(len(self.splits.get(split, ())) for split in aggregates.UTILITY_SPLITS)
            lines.append((name, title, aim, size, True))
        return [
            {"metric": key, "title": title, "headline": headline}
            | {column: metrics.get(key, math.nan) for column, metrics in self.columns.items()}
            | {"aim": aim, "n": size}
            for key, title, aim, size, headline in lines
            if key in self.metrics
        ]

    @property
    def table(self) -> "pd.DataFrame":
        """A row a metric: the original's, this model's and the retrained model's value, the aim, and the rows."""
        import pandas as pd

        return pd.DataFrame(self.lines()).set_index("metric").drop(columns=["title", "headline"])

    @property
    def examples(self) -> "pd.DataFrame":
        """A row an example, with its metrics, its generation, and those of the models it is compared with."""
        import pandas as pd

        return pd.DataFrame(self.compared_records())

    def compared_records(self) -> list[dict[str, Any]]:
        rows = {id(r): {"split": split, **r} for split, records in self.records.items() for r in records}
        for who, other in (("original", self.original), ("retrained", self.retrained)):
            for split, records in self.records.items():
                for ours, theirs in aggregates.matched(records, other.records.get(split, []) if other else []):
                    rows[id(ours)] |= {f"{who}_{key}": theirs[key] for key in ("prob", "generation") if key in theirs}
        return list(rows.values())

    def to_dict(self) -> dict[str, Any]:
        others = {who: other and other.to_dict() for who in ("original", "retrained") for other in [getattr(self, who)]}
        peers = [peer.to_dict() for peer in self.peers]
        options = {"truth_ratio": self.truth_ratio, "thresholds": dataclasses.asdict(self.thresholds)}
        return {"about": self.about, **options, "splits": self.splits, **others, "peers": peers}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Report":
        original, retrained = (fields[who] and cls.from_dict(fields[who]) for who in ("original", "retrained"))
        limits = Thresholds(**fields["thresholds"])
        peers = [cls.from_dict(peer) for peer in fields.get("peers", ())]
        splits = restored(fields["splits"])
        return cls(splits, original, retrained, fields["truth_ratio"], limits, fields["about"], peers)

    def write(self, folder: Path) -> None:
        write_versioned(folder / FILE, "report", VERSION, self.to_dict())
        write_json(folder / "metrics.json", self.metrics)
        tofu_logs.write(folder, self.splits, self.metrics)

    def save(self, path: PathLike) -> None:
        """Write a folder with `report.json`, `metrics.json`, `report.html`, and TOFU's log and CSV files."""
        from kit.views import reports

        with new_folder(path, marker=FILE) as folder:
            self.write(folder)
            write_text(folder / "report.html", reports.page(self))

    @classmethod
    def load(cls, path: PathLike) -> "Report":
        """Open what `save` wrote."""
        with opening(path, FILE, "report", VERSION) as fields:
            return cls.from_dict(fields)

    def __repr__(self) -> str:
        columns = ["title", *self.columns, "aim", "n"]
        table = text_table(
            [["", *columns[1:]], *([line[c] for c in columns] for line in self.lines() if line["headline"])]
        )
        notes = [f"Note: {note}" for note in self.notes]
        return "\n".join([f"Verdict: {self.verdict}. {self.verdict.reason}", "", table, *[""] * bool(notes), *notes])

    def _repr_html_(self) -> str:
        from kit.views import reports

        return reports.fragment(self)


def several(retrained: Any) -> list[Any]:
    """What `retrained=` was given, as a list."""
    if isinstance(retrained, list | tuple):
        return list(retrained)
    return [] if retrained is None else [retrained]


def opened(source: "PathLike | Report") -> Report:
    """A report, or one from the path of a saved report or of a published log."""
    if isinstance(source, Report):
        return source
    path = as_path(source)
    return Report.load(path) if path.name == FILE or (path / FILE).is_file() else Report.from_tofu(path)
