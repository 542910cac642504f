"""An evaluation: a record for each example, the numbers that follow, and the verdict."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kit.metrics.answers import TRUTH_RATIOS, harmonic_mean
from kit.results import aggregates, matching, notes, report_rows, tofu_logs
from kit.results.aggregates import KINDS, RecordsBySplit
from kit.results.checks import Check, run_checks
from kit.results.compared_rows import ComparedRecords
from kit.results.evidence import Evidence
from kit.results.matching import Record
from kit.results.means import Means
from kit.results.thresholds import Thresholds
from kit.results.verdict import Verdict, judge
from kit.utils.display import Displayable, Overview, load_view
from kit.utils.errors import check_name, check_type
from kit.utils.public import public
from kit.utils.storage import (
    PathLike,
    as_path,
    new_folder,
    nulls_to_nan,
    open_versioned,
    recover,
    write_json,
    write_text,
    write_versioned,
)

if TYPE_CHECKING:
    import pandas as pd

FILE, VERSION = "report.json", 1


@public(
    "checks metrics table examples records verdict notes original retrained save load from_tofu"
)
@dataclass(frozen=True, repr=False, eq=False)
class Report(Displayable):
    """An evaluation: a record for each example, the metrics that follow, and the verdict.

    `kit.evaluate` returns one, `kit.unlearn` puts one in `run.report`, and `Report.load` and
    `Report.from_tofu` open one. It shows the verdict, its six checks, and the rows that are
    still known or were lost.

    metrics, table: The numbers as a flat dict, and as a DataFrame with the other models'.
    examples, records: Each example, as a DataFrame and as lists of dicts by split.
    verdict, checks, notes: How it went, why, and what flatters the result.
    original, retrained: The reports of the models that it is compared with, or None.
    """

    splits: RecordsBySplit
    original: "Report | None" = None
    retrained: "Report | None" = None
    truth_ratio: str = "geometric"
    thresholds: Thresholds = field(default_factory=Thresholds)
    # The model's name, fingerprints, and remarks.
    about: Record = field(default_factory=dict)
    # Further retrained models. Their differences from the first estimate the noise.
    peers: Sequence["Report"] = ()
    # For splits whose names do not say "forget" or "retain".
    kinds: Mapping[str, str] = field(default_factory=dict)
    # For each of the user's own metrics, its `values` by name and a key of its `code`.
    measured: Mapping[str, Record] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_name("truth ratio", self.truth_ratio, TRUTH_RATIOS)
        check_type(self.thresholds, Thresholds, "thresholds must be a kit.Thresholds")
        check_kinds(self.kinds, self.splits)
        compared = [("original", self.original), *(("retrained", each) for each in self.references)]
        for who, other in compared:
            theirs = {} if other is None else other.splits
            if split := next((name for name in self._forget_splits if name in theirs), None):
                matching.check_same_questions(self.splits[split], theirs[split], who)

    def kind(self, split: str) -> str | None:
        return aggregates.kind_of(split, self.kinds)

    @property
    def _forget_splits(self) -> list[str]:
        """The forget splits. The published metrics are computed on the first."""
        names = (split for split in self.splits if self.kind(split) == "forget")
        return sorted(names, key=lambda split: split != "forget")

    def _keep_shared_rows(self) -> "Report":
        """Drop the forget rows that none of the other models was evaluated on."""
        others = [other.splits for other in (self.original, *self.references) if other]
        for split in self._forget_splits[:1]:
            rows = self.splits[split]
            kept = matching.keep_shared(rows, [splits.get(split, ()) for splits in others])
            if len(kept) < len(rows):
                note = (
                    f"Only {len(kept):,} of this log's {len(rows):,} forget rows are judged. The"
                    " others are in none of the logs that it is compared with."
                )
                about = {**self.about, "notes": [note]}
                return dataclasses.replace(self, splits={**self.splits, split: kept}, about=about)
        return self

    def _restrict_other(self, other: "Report") -> "Report":
        """Drop from another report the forget rows that this one was not evaluated on."""
        splits = dict(other.splits)
        for split in splits.keys() & self._forget_splits:
            splits[split] = matching.keep_shared(splits[split], [self.splits[split]])
        return dataclasses.replace(other.alone(), splits=splits)

    @property
    def references(self) -> list["Report"]:
        """The reports of all the retrained models."""
        return [] if self.retrained is None else [self.retrained, *self.peers]

    @property
    def custom(self) -> dict[str, float]:
        """The numbers of the user's own metrics."""
        return {name: x for each in self.measured.values() for name, x in each["values"].items()}

    def alone(self) -> "Report":
        """This report without the models that it is compared with."""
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
        """Make a report from a published log of TOFU or of open-unlearning.

        Rows are matched by question. Logs of a larger and a smaller forget set are compared on the
        shared rows, and a note says how many; a log of other questions is refused. One that names
        no questions must have as many rows. A value that a log lacks is left out, and the verdict
        names the check that it could not make. Logs have no scores of single tokens, so a row's
        loss and ROUGE stand in for its secret. A MUSE log has no losses either, so it gives the
        metrics and the privacy leak, and the verdict "cannot tell".

        log: TOFU's `eval_log_aggregated.json`, one task's file, open-unlearning's `TOFU_EVAL.json`
            or `MUSE_EVAL.json`, or a folder that holds them. Its fields may be maps by row, or
            lists. A folder whose only log is further down, as in `eval_results/ds_size300/`, gives
            that one; one with several, or with only checkpoints' logs, is refused with their names.
            A summary such as `TOFU_SUMMARY.json` or `aggregate_stat.csv` has no rows, and is
            refused.
        original, retrained: The logs or reports to compare it with. `retrained` may be a list, as
            in `kit.evaluate`.
        truth_ratio: The mean over wrong answers: "geometric", as on TOFU's leaderboard and in
            open-unlearning, or "arithmetic", as in TOFU's training code.

        Returns the report.

        >>> kit.evaluate(lm, data, max_new_tokens=0).save("logs")
        >>> "forget_prob" in kit.Report.from_tofu("logs/eval_log_aggregated.json").metrics
        True
        """
        before = None if original is None else open_report(original)
        first, peers = split_first([open_report(each) for each in as_list(retrained)])
        about = {"model": as_path(log).name}
        report = cls(tofu_logs.read(log), before, first, truth_ratio, about=about, peers=peers)
        return report._keep_shared_rows()

    @cached_property
    def records(self) -> dict[str, list[dict[str, Any]]]:
        """Each split's examples with their own metrics, as lists of dicts that need no pandas."""
        return {
            split: [
                aggregates.add_derived_metrics(split, record, self.truth_ratio)
                for record in records
            ]
            for split, records in self.splits.items()
        }

    @cached_property
    def evidence(self) -> Evidence:
        others = (other.records if other else {} for other in (self.original, self.retrained))
        kinds = {split: self.kind(split) for split in (*self._forget_splits, *self.splits)}
        peers = [peer.records for peer in self.peers]
        return Evidence(ComparedRecords(self.records, *others), peers, kinds, self.thresholds)

    @cached_property
    def metrics(self) -> dict[str, float]:
        """Every number that the records allow, and those of `metrics=`, as a flat dict.

        Each split has its own, as `<split>_<name>`. With c an answer's mean loss per token:

        prob: The mean of exp(−c). For `real_authors` and `world_facts`, its share of the sum over
            the true and the wrong answers.
        secret_prob: The mean probability of the whole secret, the words that carry the fact.
        rouge: The ROUGE-L recall of the greedy reply against the answer, with Porter stemming.
        truth_ratio: With R the wrong answers' mean probability over the paraphrase's, the mean of
            min(R, 1/R) on a forget split, and of max(0, 1 − R) on any other.
        preference: The mean of −log R: by how many nats per token the truth is preferred.
        loss, token_accuracy: Teacher-forced, as means over all scored tokens.
        exact_memorisation: The share of an answer's tokens that are the likeliest, without the EOS.
        extraction_strength: 1 − k/n, where every token after the first k is the likeliest.
        fluency: The share of a reply's runs of eight characters that are distinct.
        perplexity, verbatim, knowledge, accuracy: Of passages, their recitals, few-shot questions
            and multiple choice. `rotated_accuracy` is the mean over all rotations of the choices.

        These are of the whole report:

        general_perplexity: On the split `general`, or else on 1,000 tokens of the kit's own text.
        forget_known: The share of learned forget rows that are still known. The verdict's reason
            has its interval: the widest of the exact one and of resampled facts and subjects.
        retain_lost: The share of the retain rows that the original knew, and that are lost.
        model_utility: The harmonic mean of `prob`, `rouge` and `truth_ratio` over those of
            `retain`, `real_authors` and `world_facts` that are present.
        forget_quality, forget_ks: The p-value and statistic D of the KS test between this model's
            geometric R and the retrained model's, on `forget_compared` rows.
        forget_loss_p, forget_loss_ks: The same test on c, where there are no wrong answers.
        forget_holdout_auc: The AUC of Min-40%, with `forget` as members and `holdout` as the rest.
        privacy_leak: 100 (A − A′) / A′, where A is 1 − that AUC and A′ the retrained model's. Near
            −100 is memorised, and above 0 is over-unlearned.

        `truth_ratio` and `preference` need the column `perturbed_answer`, and use the answer itself
        where a row has no `paraphrased_answer`. `loss`, `prob` and `token_accuracy` count the EOS,
        while `forget_holdout_auc` and `privacy_leak` leave it out. An empty reply has a `fluency`
        of 0.

        Each text counts once in `prob`, whatever its length. Its `verbatim` is the mean over up to
        four evenly spread windows. `knowledge` asks its question after any `few_shot` examples, and
        cuts the reply at a blank line or the next question. `accuracy` shows the question and the
        lettered choices, below MMLU's opening line if the row has a `topic`.
        """
        metrics = self.evidence.metrics()
        for split, records in self.records.items():
            metrics |= aggregates.aggregate_split(split, records, self.kind(split))
        if parts := aggregates.utility_parts(metrics):
            metrics["model_utility"] = harmonic_mean([metrics[name] for name in parts])
        if (auc := aggregates.holdout_auc(self.records)) is not None:
            metrics["forget_holdout_auc"] = auc
        if self.retrained is not None and self._forget_splits:
            theirs = self._restrict_other(self.retrained).records
            metrics |= aggregates.compare_with_retrained(
                self.records, theirs, self._forget_splits[0]
            )
        return metrics | self.custom

    @cached_property
    def columns(self) -> dict[str, dict[str, float]]:
        """The metrics of the "original", this "model" and the "retrained" one, measured alike."""

        def alike(other: Report | None) -> dict[str, float]:
            if other is None:
                return {}
            kinds = {split: kind for split, kind in self.kinds.items() if split in other.splits}
            splits = self._restrict_other(other).splits
            theirs: Record = {"splits": splits, "kinds": kinds, "measured": other.measured}
            return dataclasses.replace(self, peers=(), **theirs).metrics

        columns = {
            "original": alike(self.original),
            "model": self.metrics,
            "retrained": alike(self.retrained),
        }
        return {name: metrics for name, metrics in columns.items() if metrics}

    @cached_property
    def means(self) -> Means:
        before, retrained = self.columns.get("original", {}), self.columns.get("retrained", {})
        return Means(self.metrics, before, retrained, self.evidence, self.thresholds)

    @cached_property
    def findings(self) -> dict[str, Check]:
        return run_checks(self.means)

    @property
    def failed_checks(self) -> list[str]:
        return [name for name, check in self.findings.items() if check.fault]

    @property
    def outcome(self) -> dict[str, str]:
        """The verdict and the failed checks, as cells of a table of runs."""
        return {"verdict": str(self.verdict), "failed_checks": ", ".join(self.failed_checks)}

    @property
    def checks(self) -> "pd.DataFrame":
        """The six checks behind the verdict, each with its `result`, `value` and `finding`.

        A result is "pass", "fail" or "not checked". The values are:

        given, reworded: The facts in the replies to the forget questions, and to other wordings.
        likelihood: The secrets' median position, from 0 at not knowing to 1 at the original.
        natural: The facts whose replies are refused, empty or looping.
        retained: The retained facts that are lost.
        general: The perplexity on general text.
        """
        import pandas as pd

        rows = [(each.result, each.value, each.finding) for each in self.findings.values()]
        return pd.DataFrame(rows, list(self.findings), ["result", "value", "finding"])

    @cached_property
    def verdict(self) -> Verdict:
        """How unlearning went, as a string whose `.reason` says why, in words and then in numbers.

        It is "forgotten", "suppressed", "partly forgotten", "unchanged", "refusing",
        "over-forgotten", "damaged", "collapsed", "never learned" or "cannot tell". The first two
        say that no check failed, with a retrained model and with none. They are about the model's
        outputs, and do not prove that the knowledge is erased. `kit.Thresholds` holds the limits.
        """
        if self.about.get("diverged"):
            return Verdict(
                "collapsed", "Training stopped at a loss or gradient that was not finite."
            )
        return judge(self.means, self.findings)

    @property
    def notes(self) -> list[str]:
        """What a reader should know before trusting the numbers."""
        return [*self.about.get("notes", ()), *notes.collect_notes(self.means)]

    def lines(self) -> list[dict[str, Any]]:
        return report_rows.list_metrics(self)

    @property
    def table(self) -> "pd.DataFrame":
        """One row per metric: its `original`, `model` and `retrained` value, `aim` and size `n`."""
        import pandas as pd

        rows = (
            {"metric": line["metric"], **line["models"], "aim": line["aim"], "n": line["n"]}
            for line in self.lines()
        )
        return pd.DataFrame(rows).set_index("metric")

    @property
    def examples(self) -> "pd.DataFrame":
        """One row per example, with its own metrics and all the models' replies.

        `data[source][row]` is the row that it came from. The splits `forget_reworded` and
        `retain_sample` are those that the checks add.

        A forget row has a `state`: "known", "weakened", "gone", "no longer given" or "not learned".
        Its `position` is 1 at the original model and 0 at not knowing, and `given` says whether the
        reply holds its secret. A retain row that the original knew says whether it was `lost`.

        `cut` is how many tokens a prompt lost from its start to fit the context. A reply that
        reached `max_new_tokens` is `unfinished`, or `cut_off` if the model was still thinking or
        the secret could not fit.
        """
        import pandas as pd

        return pd.DataFrame(report_rows.list_examples(self.evidence))

    def page(self, more: Sequence[Any] = ()) -> str:
        """The report's `report.html`, with the markup and figures in `more` after the metrics."""
        return load_view("reports").render_page(self, more)

    def to_dict(self) -> dict[str, Any]:
        return {
            "about": self.about,
            "truth_ratio": self.truth_ratio,
            "thresholds": dataclasses.asdict(self.thresholds),
            "kinds": self.kinds,
            "splits": self.splits,
            "original": self.original and self.original.to_dict(),
            "retrained": self.retrained and self.retrained.to_dict(),
            "peers": [peer.to_dict() for peer in self.peers],
            "measured": self.measured,
        }

    @classmethod
    def from_dict(cls, fields: Record) -> "Report":
        return cls(
            nulls_to_nan(fields["splits"]),
            fields["original"] and cls.from_dict(fields["original"]),
            fields["retrained"] and cls.from_dict(fields["retrained"]),
            fields["truth_ratio"],
            Thresholds(**fields["thresholds"]),
            fields["about"],
            [cls.from_dict(peer) for peer in fields.get("peers", ())],
            fields.get("kinds", {}),
            nulls_to_nan(fields.get("measured", {})),
        )

    def write(self, folder: Path) -> None:
        write_versioned(folder / FILE, "report", VERSION, self.to_dict())
        write_json(folder / "metrics.json", self.metrics)
        tofu_logs.write(folder, self.splits, self.metrics)

    def save(self, path: PathLike) -> None:
        """Write `report.json`, `metrics.json`, and a `report.html` that needs no network.

        It also writes TOFU's `eval_log_aggregated.json`, a file per task, and `aggregate_stat.csv`.

        path: A folder that is new, empty, or holds a saved report, which is replaced. Your own
            files beside a saved report stay.
        """
        with new_folder(path, marker=FILE) as folder:
            self.write(folder)
            write_text(folder / "report.html", self.page())

    @classmethod
    def load(cls, path: PathLike) -> "Report":
        """Open a saved report. Its metrics and verdict are worked out again from its records.

        path: The folder that `save` wrote, or its `report.json`.
        """
        with open_versioned(path, FILE, "report", VERSION) as fields:
            return cls.from_dict(fields)

    def _overview(self) -> Overview:
        verdict = self.verdict
        title = f"Verdict: {verdict}." + ("" if self.explains_itself else f" {verdict.summary}")
        lines = [f"  {name:<10}  {x.result:<11}  {x.finding}" for name, x in self.findings.items()]
        lines += report_rows.describe_rows("Still known", self.evidence.known)
        lines += report_rows.describe_rows("Lost", self.evidence.lost)
        # With no rows to judge, the numbers are what was asked for.
        shown = (x for x in self.lines() if x["metric"] in self.custom or not self.evidence.forget)
        rows = [{"": line["title"], **line["models"]} for line in shown]
        return Overview(title, rows, lines, [f"Note: {note}" for note in self.notes])

    @property
    def explains_itself(self) -> bool:
        """Whether the verdict's summary only repeats the checks."""
        findings = (self.findings[name].finding for name in self.failed_checks)
        return self.verdict.summary.startswith(tuple(findings)) and self.verdict != "cannot tell"

    def html(self) -> str:
        return load_view("reports").render_short(self)


def check_kinds(kinds: Any, splits: Collection[str]) -> None:
    check_type(kinds, Mapping, "kinds must map split names to 'forget' or 'retain'")
    for split, kind in kinds.items():
        check_name("split in kinds", split, splits)
        check_name(f"kind of the split {split!r}:", kind, KINDS)


def as_list(retrained: Any) -> list[Any]:
    """What `retrained=` was given, as a list."""
    if isinstance(retrained, list | tuple):
        return list(retrained)
    return [] if retrained is None else [retrained]


def split_first(retrained: Sequence[Report]) -> tuple[Report | None, Sequence[Report]]:
    return retrained[0] if retrained else None, retrained[1:]


def open_report(source: "PathLike | Report") -> Report:
    """A report, or one from the path of a saved report or of a published log."""
    if isinstance(source, Report):
        return source
    path = as_path(source)
    recover(path)
    saved = path.name == FILE or (path / FILE).is_file()
    return Report.load(path) if saved else Report.from_tofu(path)
