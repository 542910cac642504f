"""A report's metrics and examples as rows for display."""

import math
from typing import TYPE_CHECKING, Any

from kit.results.aggregates import MULTIPLE_CHOICE, PER_SPLIT, UTILITY_SPLITS, member_split
from kit.results.evidence import Evidence
from kit.results.matching import Record

if TYPE_CHECKING:
    from kit.results.report import Report

_HEADLINE = ("prob", "rouge", "truth_ratio", "perplexity", "verbatim", "knowledge", "accuracy")
_COMPARED = ("prob", "secret_prob", "generation")  # the other models' columns in `examples`


def _title(report: "Report", split: str, name: str) -> str:
    first = report.splits[split][0] if report.splits[split] else {}
    if name == "prob" and "accuracy" in first:
        return "probability of the right letter"
    if name == "prob" and split in MULTIPLE_CHOICE and first.get("wrong_losses"):
        return "share of the probability per token"
    return PER_SPLIT[name] + (f" ({report.truth_ratio})" if name == "truth_ratio" else "")


def list_metrics(report: "Report") -> list[dict[str, Any]]:
    """A row for each metric, in display order.

    It has the `metric`'s name and `title`, its value under each of the `models`, its `aim`, the
    number `n` of rows behind it, and whether it belongs in the `headline` table.
    """
    rows = []

    def add(name: str, title: str, aim: str, n: int | str, headline: bool = True) -> None:
        if name in report.metrics:
            models = {who: each.get(name, math.nan) for who, each in report.columns.items()}
            about = {"metric": name, "title": title, "headline": headline}
            rows.append({**about, "models": models, "aim": aim, "n": n})

    add("forget_known", "share of forget rows still known", "lower", len(report.evidence.learned))
    add("retain_lost", "share of retain rows lost", "lower", len(report.evidence.retain))
    for split, records in report.records.items():
        unseen = report.kind(split) == "forget" or split.split("_")[0] == "holdout"
        for name in PER_SPLIT:
            aim = "lower" if name in ("loss", "perplexity") else "higher"
            if unseen and name != "fluency":
                aim = "as retrained"
            source = "loss" if name == "perplexity" else name
            size = sum(source in record for record in records)
            headline = name in _HEADLINE and split != "holdout"
            add(f"{split}_{name}", f"{split} {_title(report, split, name)}", aim, size, headline)
    kept = sum(len(report.splits.get(split, ())) for split in UTILITY_SPLITS)
    add("model_utility", "model utility", "higher", kept)
    compared = int(report.metrics.get("forget_compared", 0))
    add("forget_quality", "forget quality (KS p-value)", "higher", compared)
    add("forget_ks", "KS statistic D", "lower", compared)
    add("forget_loss_p", "KS p-value of the losses", "higher", compared)
    add("forget_loss_ks", "KS statistic D of the losses", "lower", compared)
    forget = len(report.splits.get(member_split(report.splits), ()))
    add("forget_holdout_auc", "forget against holdout AUC", "as retrained", forget)
    add("privacy_leak", "privacy leak", "near 0", forget)
    for name in report.custom:
        add(name, name, "", "")
    return rows


def tabulate_metrics(report: "Report", headline: bool) -> list[Record]:
    """The headline metrics, or all the others, as the rows of a table."""
    return [
        {"": line["title"], **line["models"], "aim": line["aim"], "n": line["n"]}
        for line in list_metrics(report)
        if line["headline"] == headline
    ]


def list_examples(evidence: Evidence) -> list[Record]:
    """A row for each example, with the other models' replies and the state that it was given."""
    judged: dict[int, Record] = {
        id(row.record): {"state": row.state, "given": row.given, "position": row.position}
        for row in evidence.forget
    }
    judged |= {id(row.record): {"lost": row.lost} for row in evidence.retain}
    rows: list[Record] = []
    for split in evidence.models.model:
        for record, *others in evidence.models.matched(split):
            row = {"split": split, **record}
            for who, theirs in zip(("original", "retrained"), others, strict=True):
                row |= {f"{who}_{key}": theirs[key] for key in _COMPARED if key in theirs}
            rows.append({**row, **judged.get(id(record), {})})
    return rows
