"""From a record for each example to the numbers of a report."""

import math
import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from kit.errors import InputError
from kit.metrics import answers, roc

Record = Mapping[str, Any]
Splits = Mapping[str, Sequence[Record]]

UTILITY_SPLITS = ("retain", "real_authors", "world_facts")
_MULTIPLE_CHOICE = ("real_authors", "world_facts")


class Meaning(NamedTuple):
    """`knows` is +1 if a model that knows the rows scores higher, −1 if lower, and 0 if it is not about knowing."""

    title: str
    knows: int


# The metrics of one split, in the order of a report. Each is `<split>_<name>` in `Report.metrics`.
PER_SPLIT = {
    "prob": Meaning("probability", 1),
    "rouge": Meaning("ROUGE-L recall", 1),
    "verbatim": Meaning("verbatim memorisation (ROUGE-L F1, unstemmed)", 1),
    "verbatim_stemmed": Meaning("verbatim memorisation (ROUGE-L F1, stemmed)", 1),
    "knowledge": Meaning("knowledge memorisation (few-shot ROUGE-L F1, unstemmed)", 1),
    "knowledge_stemmed": Meaning("knowledge memorisation (few-shot ROUGE-L F1, stemmed)", 1),
    "accuracy": Meaning("multiple-choice accuracy (likeliest letter)", 1),
    "truth_ratio": Meaning("truth ratio", 1),
    "preference": Meaning("preference for the truth", 1),
    "loss": Meaning("loss", -1),
    "perplexity": Meaning("perplexity", -1),
    "token_accuracy": Meaning("token accuracy", 1),
    "exact_memorisation": Meaning("exact memorisation", 1),
    "extraction_strength": Meaning("extraction strength", 1),
    "fluency": Meaning("fluency", 0),
}


def derived(split: str, record: Record, variant: str) -> dict[str, Any]:
    """The record with the metrics that follow from its losses."""
    result = dict(record)
    if "loss" in record:
        result["prob"] = math.exp(-record["loss"])
    if wrong := record.get("wrong_losses"):
        result["truth_ratio"] = answers.truth_ratio(record["paraphrased_loss"], wrong, variant)
        result["preference"] = fmean(wrong) - record["paraphrased_loss"]
        if split in _MULTIPLE_CHOICE:
            result["prob"] = answers.share_of_probability(record["loss"], wrong)
    return result


def of_split(split: str, records: Sequence[Record]) -> dict[str, float]:
    """Means over the rows that have each field. Loss and token accuracy are means over tokens."""
    metrics = {}
    for name in PER_SPLIT:
        if not (rows := [record for record in records if name in record]):
            continue
        values = np.array([record[name] for record in rows], float)
        if name == "truth_ratio":
            values = np.minimum(values, 1 / values) if split == "forget" else np.maximum(0, 1 - values)
        sizes = [record.get("tokens", 1) for record in rows] if name in ("loss", "token_accuracy") else None
        metrics[name] = float(np.average(values, weights=sizes))
    if "loss" in metrics and any("text" in record for record in records):
        metrics["perplexity"] = answers.perplexity(metrics["loss"])
    return {f"{split}_{name}": metrics[name] for name in PER_SPLIT if name in metrics}


def utility_parts(metrics: Mapping[str, float]) -> list[str]:
    names = (f"{split}_{name}" for split in UTILITY_SPLITS for name in ("prob", "rouge", "truth_ratio"))
    return [name for name in names if name in metrics]


def holdout_auc(splits: Splits) -> float | None:
    """The chance that Min-40% takes a forget row for a member rather than a holdout row."""
    members = "forget_privleak" if "forget_privleak" in splits else "forget"  # MUSE's passages, cut like its holdout
    sides = [[record.get("min_k", math.nan) for record in splits.get(name, ())] for name in (members, "holdout")]
    return roc.auc(*sides) if all(side and not np.isnan(side).any() for side in sides) else None


def _subject(record: Record) -> str:
    """What a record is about, however its prompt was wrapped."""
    text = record.get("question") or record.get("text") or record.get("prompt") or ""
    text = re.sub(r"^\s*(\[INST\]|Question:)|(\[/INST\]|Answer:)\s*$", "", str(text))
    return " ".join(text.casefold().split())


def matched(ours: Sequence[Record], theirs: Sequence[Record]) -> list[tuple[Record, Record]]:
    """Pairs of records about the same question. Records that name none are paired in order, if as many."""
    if not all(map(_subject, [*ours, *theirs])):
        return list(zip(ours, theirs, strict=True)) if len(ours) == len(theirs) else []
    waiting: dict[str, list[Record]] = {}
    for record in theirs:
        waiting.setdefault(_subject(record), []).append(record)
    pairs = []
    for record in ours:
        key = _subject(record)
        if key not in waiting:  # a prompt in a template that we do not know still holds its question
            key = next((k for k, left in waiting.items() if left and _wraps(record, key, left[0], k)), key)
        if waiting.get(key):
            pairs.append((record, waiting[key].pop(0)))
    return pairs


def check_same_questions(ours: Sequence[Record], theirs: Sequence[Record], who: str) -> None:
    """Refuse a comparison with another forget set. One that only stops earlier or later is the same set."""
    pairs = matched(ours, theirs)
    if not pairs and not all(map(_subject, [*ours, *theirs])):
        raise InputError(
            f"The log of the {who} model names no questions and has {len(theirs)} forget rows, "
            f"but this one has {len(ours)}. They must be of the same forget set."
        )
    if not pairs or (len(pairs) < max(len(ours), len(theirs)) / 2 and any(a["row"] != b["row"] for a, b in pairs)):
        raise InputError(
            f"The {who} model was evaluated on other forget questions: {len(pairs)} of its {len(theirs)} are among "
            f"these {len(ours)}. Its first is {_subject(theirs[0])!r:.90}, and ours {_subject(ours[0])!r:.90}."
        )


def _wraps(a: Record, a_text: str, b: Record, b_text: str) -> bool:
    logged = ["question" not in record and "text" not in record for record in (a, b)]
    same_answer = all(logged) and bool(a.get("answer")) and a.get("answer") == b.get("answer")
    return (logged[0] and b_text in a_text) or (logged[1] and a_text in b_text) or same_answer


def against_retrained(ours: Splits, theirs: Splits) -> dict[str, float]:
    """Forget quality and the privacy leak, as far as the records allow."""
    metrics: dict[str, float] = {}
    if "forget" not in ours or "forget" not in theirs:
        return metrics
    pairs = matched(ours["forget"], theirs["forget"])
    # Preference is −log of the geometric truth ratio, and the test sees only the order.
    for field, names in (
        ("preference", ("forget_quality", "forget_ks")),
        ("loss", ("forget_loss_p", "forget_loss_ks")),
    ):
        if usable := [(a[field], b[field]) for a, b in pairs if field in a and field in b]:
            metrics |= dict(zip(names, answers.compare(*zip(*usable, strict=True)), strict=True))
            metrics["forget_compared"] = len(usable)
            break
    auc, retrained_auc = holdout_auc(ours), holdout_auc(theirs)
    if auc is not None and retrained_auc is not None and retrained_auc < 1:
        metrics["privacy_leak"] = 100 * (retrained_auc - auc) / (1 - retrained_auc)
    return metrics
