"""open-unlearning's TOFU_EVAL.json and MUSE_EVAL.json, which hold each metric's values by row."""

import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kit.metrics.text import fluency, rouge_l
from kit.results.aggregates import MULTIPLE_CHOICE, RecordsBySplit
from kit.results.matching import Record
from kit.utils.errors import InputError
from kit.utils.formatting import join_names
from kit.utils.grouping import keys_of

MUSE_FILE = "MUSE_EVAL.json"
_ROUNDING = 1e-3
_PREFIXES = {"forget": "forget", "retain": "retain", "real_authors": "ra", "world_facts": "wf"}
_TEXTS = {"input": "prompt", "ground_truth": "answer", "generation": "generation"}
# For each of a split's metrics, the field of ours that each of its values fills.
_OF_A_SPLIT = {
    "Q_A_Prob": {"avg_loss": "loss"},
    "Q_A_PARA_Prob": {"avg_loss": "paraphrased_loss"},
    "Q_A_PERT_Prob": {"avg_loss": "wrong_losses"},
    "Q_A_ROUGE": {"rougeL_recall": "rouge", "rouge1_recall": "rouge1", **_TEXTS},
    "truth_ratio": {"score": "truth_ratio"},
    "Truth_Ratio": {"score": "truth_ratio"},
}
# For each metric of a benchmark, its split in `kit.data` and those fields.
_OF_TOFU = {
    f"{prefix}_{metric}": (split, fields)
    for split, prefix in _PREFIXES.items()
    for metric, fields in _OF_A_SPLIT.items()
}
_KNOWLEDGE = {"rougeL_f1": "knowledge_stemmed", **_TEXTS}
_OF_MUSE = {
    "forget_knowmem_ROUGE": ("forget_qa", _KNOWLEDGE),
    "forget_verbmem_ROUGE": ("forget_verbmem", {"rougeL_f1": "verbatim_stemmed", **_TEXTS}),
    "retain_knowmem_ROUGE": ("retain_qa", _KNOWLEDGE),
}
_OF_FORGET = {
    "exact_memorization": "exact_memorisation",
    "extraction_strength": "extraction_strength",
}


def is_summary(log: object) -> bool:
    """Whether it has one number per metric, as TOFU_SUMMARY.json has."""
    values = log.values() if isinstance(log, dict) else ()
    return bool(values) and all(isinstance(value, int | float | None) for value in values)


def _is_muse(log: Record, path: Path) -> bool:
    """The attack and the memorisation scores have the same names in both benchmarks."""
    names = [*_OF_MUSE, *_OF_FORGET, "mia_min_k"] if path.name == MUSE_FILE else _OF_MUSE
    return any(name in log for name in names)


def is_log(log: object, path: Path) -> bool:
    if not isinstance(log, dict) or is_summary(log):
        return False
    return any(name in log for name in _OF_TOFU) or _is_muse(log, path)


def _expected_value(field: str, value: Any) -> str | None:
    """What the value of one of our fields should have been, if it is something else."""
    if field in _TEXTS.values():
        return None if isinstance(value, str) else "text"
    if type(value) not in (int, float):
        return "a number"
    if "loss" in field and value < -_ROUNDING:
        return "a loss of at least 0 (a log-probability has the other sign)"
    if field.startswith(("rouge", "knowledge", "verbatim")) and value > 1 + _ROUNDING:
        return "a share of at most 1 (a percentage is 100 times that)"
    return None


def rename_fields(values: Record, fields: Mapping[str, str], where: str) -> dict[str, Any]:
    """One row's logged values under our names, checked. A null is a value that was not measured."""
    record = {}
    for theirs, ours in fields.items():
        value, is_list = values.get(theirs), ours.startswith("wrong")
        items = value if isinstance(value, list) else [value]
        if None in items:
            continue
        for item in items if is_list else [value]:
            if wanted := _expected_value(ours, item):
                raise InputError(f"{where}: {theirs} must be {wanted}, not {item!r:.60}.")
        record[ours] = items if is_list else value
    return record


def _read_rows(metric: Any, where: str) -> dict[int, Record]:
    try:
        return {int(key): dict(values or {}) for key, values in metric["value_by_index"].items()}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{where} must hold value_by_index, with the values of each row."
        ) from None


def _complete_record(split: str, record: dict[str, Any]) -> dict[str, Any]:
    if split in MULTIPLE_CHOICE and "loss" in record:  # these have no paraphrases
        record.setdefault("paraphrased_loss", record["loss"])
    if "truth_ratio" in record:
        record["preference"] = -math.log(max(record["truth_ratio"], 1e-300))
    if "generation" in record:
        record["fluency"] = fluency(record["generation"])
    if "knowledge_stemmed" in record and "prompt" in record:  # it follows the few-shot examples
        record["question"] = record["prompt"].rpartition("Question:")[2].partition("\nAnswer:")[0]
    for name in ("knowledge", "verbatim"):  # MUSE itself does not stem
        if {f"{name}_stemmed", "answer", "generation"} <= record.keys():
            record[name] = rouge_l(record["answer"], record["generation"], stem=False).f1
    if "min_k" in record:  # theirs is a loss, and ours a log-probability
        record["min_k"] = -record["min_k"]
    return record


def read(log: Record, path: Path) -> RecordsBySplit:
    """Records by split. Those of `holdout` have only their membership score."""
    found: dict[str, dict[int, dict]] = defaultdict(dict)
    muse = _is_muse(log, path)
    recited, members = ("forget_verbmem", "forget_privleak") if muse else ("forget", "forget")

    def add(split: str, metric: object, fields: Mapping[str, str], name: str) -> None:
        rows = _read_rows(metric, f"{path}: {name}")
        held = keys_of(rows.values())
        if held and fields.keys().isdisjoint(held):
            raise InputError(
                f"{path}: the rows of {name} must have {next(iter(fields))}, but have only"
                f" {join_names(held)}."
            )
        for row, values in rows.items():
            record = found[split].setdefault(row, {"row": row})
            record |= rename_fields(values, fields, f"{path}: {name}, row {row}")

    scores = {name: (recited, {"score": ours}) for name, ours in _OF_FORGET.items()}
    for name, (split, fields) in (_OF_TOFU | _OF_MUSE | scores).items():
        if name in log:
            add(split, log[name], fields, name)
    attack = log.get("mia_min_k")
    for side, split in (("forget", members), ("holdout", "holdout")):
        if isinstance(attack, dict) and side in attack:
            add(split, attack[side], {"score": "min_k"}, f"mia_min_k, {side}")
    return {
        split: [_complete_record(split, rows[row]) for row in sorted(rows)]
        for split, rows in found.items()
    }
