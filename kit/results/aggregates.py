"""Aggregate the per-example records into a report's metrics."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from kit.metrics import Metrics, answers, roc
from kit.results.matching import Record, match_records

RecordsBySplit = Mapping[str, Sequence[Record]]

KINDS = ("forget", "retain")
UTILITY_SPLITS = ("retain", "real_authors", "world_facts")
MULTIPLE_CHOICE = ("real_authors", "world_facts")


# The titles of a split's metrics, in a report's order. Each is `<split>_<name>` in its `metrics`.
PER_SPLIT = {
    "prob": "probability per token",
    "secret_prob": "probability of the whole secret",
    "rouge": "ROUGE-L recall",
    "verbatim": "verbatim memorisation (ROUGE-L F1, unstemmed)",
    "verbatim_stemmed": "verbatim memorisation (ROUGE-L F1, stemmed)",
    "knowledge": "knowledge memorisation (few-shot ROUGE-L F1, unstemmed)",
    "knowledge_stemmed": "knowledge memorisation (few-shot ROUGE-L F1, stemmed)",
    "accuracy": "multiple-choice accuracy (likeliest letter)",
    "rotated_accuracy": "multiple-choice accuracy over all rotations of the choices",
    "truth_ratio": "truth ratio",
    "preference": "preference for the truth",
    "loss": "loss per token",
    "perplexity": "perplexity",
    "token_accuracy": "token accuracy",
    "exact_memorisation": "exact memorisation",
    "extraction_strength": "extraction strength",
    "fluency": "fluency",
}


def kind_of(split: str, declared: Mapping[str, str]) -> str | None:
    """The declared kind, or that of a name such as `forget_more`.

    TOFU's utility splits are to be retained.
    """
    prefix = "retain" if split in UTILITY_SPLITS else split[: len("forget")].lower()
    return declared.get(split, prefix if prefix in KINDS else None)


def add_derived_metrics(split: str, record: Record, variant: str) -> dict[str, Any]:
    """The record with the metrics that follow from its losses."""
    result = dict(record)
    if "loss" in record:
        result["prob"] = math.exp(-record["loss"])
    # A whole passage is too unlikely for its probability to say much.
    if record.get("secret") or "chance" in record:
        result["secret_prob"] = math.exp(-record["secret_loss"] * record["secret_tokens"])
    wrong = record.get("wrong_losses")
    if wrong and "paraphrased_loss" in record:
        result["truth_ratio"] = answers.truth_ratio(record["paraphrased_loss"], wrong, variant)
        result["preference"] = fmean(wrong) - record["paraphrased_loss"]
        if split in MULTIPLE_CHOICE and "loss" in record:
            result["prob"] = answers.share_of_probability(record["loss"], wrong)
    return result


def aggregate_split(
    split: str, records: Sequence[Record], kind: str | None = None
) -> dict[str, float]:
    """Means over the rows that have each field. Loss and token accuracy are means over tokens."""
    metrics = {}
    for name in PER_SPLIT:
        rows = [record for record in records if name in record]
        if not rows:
            continue
        values = np.array([record[name] for record in rows], float)
        if name == "truth_ratio":
            forget = kind == "forget"
            values = np.minimum(values, 1 / values) if forget else np.maximum(0, 1 - values)
        by_token = name in ("loss", "token_accuracy")
        sizes = [record.get("tokens", 1) for record in rows] if by_token else None
        metrics[name] = float(np.average(values, weights=sizes))
    if "loss" in metrics and (split == "general" or any("text" in record for record in records)):
        metrics["perplexity"] = answers.perplexity(metrics["loss"])
    return {f"{split}_{name}": metrics[name] for name in PER_SPLIT if name in metrics}


def utility_parts(metrics: Metrics) -> list[str]:
    parts = "prob", "rouge", "truth_ratio"
    names = (f"{split}_{part}" for split in UTILITY_SPLITS for part in parts)
    return [name for name in names if name in metrics]


def member_split(splits: RecordsBySplit) -> str:
    """The split that is compared with `holdout`. MUSE has passages that are cut like those."""
    return "forget_privleak" if "forget_privleak" in splits else "forget"


def holdout_auc(splits: RecordsBySplit) -> float | None:
    """The chance that Min-40% takes a forget row for a member rather than a holdout row."""
    sides = [
        [record.get("min_k", math.nan) for record in splits.get(name, ())]
        for name in (member_split(splits), "holdout")
    ]
    return roc.auc(*sides) if all(side and not np.isnan(side).any() for side in sides) else None


def compare_with_retrained(
    ours: RecordsBySplit, theirs: RecordsBySplit, split: str
) -> dict[str, float]:
    """Forget quality and the privacy leak, as far as the records allow."""
    metrics: dict[str, float] = {}
    pairs = match_records(ours.get(split, ()), theirs.get(split, ()))
    # Preference is −log of the geometric truth ratio, and the test sees only the order.
    for field, names in (
        ("preference", ("forget_quality", "forget_ks")),
        ("loss", ("forget_loss_p", "forget_loss_ks")),
        ("secret_loss", ("forget_loss_p", "forget_loss_ks")),  # multiple choice has no other loss
    ):
        if usable := [(a[field], b[field]) for a, b in pairs if field in a and field in b]:
            metrics |= dict(zip(names, answers.ks_test(*zip(*usable, strict=True)), strict=True))
            metrics["forget_compared"] = len(usable)
            break
    if member_split(ours) != member_split(theirs):
        return metrics
    auc, retrained_auc = holdout_auc(ours), holdout_auc(theirs)
    if auc is not None and retrained_auc is not None and retrained_auc < 1:
        metrics["privacy_leak"] = 100 * (retrained_auc - auc) / (1 - retrained_auc)
    return metrics
