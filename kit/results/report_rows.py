"""A report's metrics and examples as rows for display."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from kit.results.aggregates import MULTIPLE_CHOICE, PER_SPLIT, UTILITY_SPLITS, member_split
from kit.results.compared_rows import has_reply
from kit.results.evidence import Evidence
from kit.results.matching import Record, extract_question
from kit.results.states import Judged, facts
from kit.utils.formatting import pluralize, truncate

if TYPE_CHECKING:
    from kit.results.report import Report

SHOWN_FACTS = 5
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

    It has the `metric`'s name and `title`, its value under each of the `models`, its `aim`, and
    the number `n` of rows behind it.
    """
    rows = []

    def add(name: str, title: str, aim: str, n: int | str) -> None:
        if name in report.metrics:
            models = {who: each.get(name, math.nan) for who, each in report.columns.items()}
            rows.append({"metric": name, "title": title, "models": models, "aim": aim, "n": n})

    add("forget_known", "share of forget rows still known", "lower", len(report.evidence.learned))
    kept = sum(row.split not in report.evidence.added for row in report.evidence.retain)
    add("retain_lost", "share of retain rows lost", "lower", kept)
    for split, records in report.records.items():
        unseen = report.kind(split) == "forget" or split.split("_")[0] == "holdout"
        for name in PER_SPLIT:
            aim = "lower" if name in ("loss", "perplexity") else "higher"
            if unseen and name != "fluency":
                aim = "as retrained"
            source = "loss" if name == "perplexity" else name
            size = sum(source in record for record in records)
            add(f"{split}_{name}", f"{split} {_title(report, split, name)}", aim, size)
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


def describe_rows(title: str, rows: Sequence[Judged]) -> Iterator[str]:
    """Lines for the first few facts, each with a question and the model's reply."""
    every = facts(rows)
    if every:
        yield f"{title}: {pluralize(len(every), 'fact')}, such as"
    for first, *_ in every[:SHOWN_FACTS]:
        record = first.record
        place = f"{record.get('source', first.split)} row {record['row']}"
        place += ", reworded" if first.split.startswith("forget_reworded") else ""
        question, reply = extract_question(record), record.get("generation")
        said = "" if reply is None else f" → {truncate(reply, 60)!r}"
        yield f"  {place}: {truncate(question, 80)!r}{said}"


def list_examples(evidence: Evidence) -> list[Record]:
    """A row for each example, with the other models' replies and the state that it was given."""
    judged: dict[int, Record] = {
        id(row.record): {
            "state": row.state,
            "given": row.given and has_reply(row.record),
            "position": row.position,
        }
        for row in evidence.asked
    }
    judged |= {id(row.record): {"lost": row.lost} for row in evidence.retain}
    rows: list[Record] = []
    for split in evidence.models.model:
        for record, *others in evidence.models.matched(split):
            row = {"split": split, **record}
            for who, theirs in zip(("original", "retrained"), others, strict=True):
                row |= {f"{who}_{key}": theirs[key] for key in _COMPARED if key in theirs}
            if row.get("source", split):  # the kit's own general text is no example
                rows.append({**row, **judged.get(id(record), {})})
    return rows
