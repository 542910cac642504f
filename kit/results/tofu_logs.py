"""TOFU's log and CSV files."""

import csv
import io
import math
from pathlib import Path
from typing import Any

from kit.io import config
from kit.metrics import Metrics
from kit.metrics.answers import truth_ratio
from kit.metrics.text import fluency
from kit.results import open_unlearning_logs
from kit.results.aggregates import MULTIPLE_CHOICE, RecordsBySplit
from kit.results.matching import Record
from kit.utils.errors import InputError, warn
from kit.utils.formatting import join_names, truncate
from kit.utils.grouping import keys_of
from kit.utils.storage import PathLike, as_path, recover, write_json, write_text
from kit.utils.storage.listings import TOFU_LOGS

AGGREGATED = "eval_log_aggregated.json"
_WHOLE_LOGS = (AGGREGATED, "TOFU_EVAL.json", open_unlearning_logs.MUSE_FILE)
_TITLES = {
    "real_authors": "Real Authors",
    "world_facts": "Real World",
    "retain": "Retain",
    "forget": "Forget",
}
_FIELDS = {
    "avg_gt_loss": "loss",
    "num_token_gt": "tokens",
    "rouge1_recall": "rouge1",
    "rougeL_recall": "rouge",
    "average_perturb_loss": "wrong_losses",
    "avg_paraphrased_loss": "paraphrased_loss",
    "num_token_paraphrased": "paraphrased_tokens",
    "num_token_perturb": "wrong_tokens",
}


def read(path: PathLike) -> RecordsBySplit:
    """Records by split, from TOFU's log, a task's file, an open-unlearning log or their folder."""
    path = as_path(path)
    recover(path)
    if path.is_dir():
        path = _find_log(path)
    if path.is_dir():
        log = {task: config(path / task) for task in TOFU_LOGS.values() if (path / task).is_file()}
    else:
        log = config(path)
    if open_unlearning_logs.is_log(log, path):
        return open_unlearning_logs.read(log, path)
    if _is_task(log) and path.name in TOFU_LOGS.values():
        log = {path.name: log}
    if not isinstance(log, dict) or not any(task in log for task in TOFU_LOGS.values()):
        raise InputError(f"{path} {_explain_refusal(log, path)}")
    if others := [name for name in log if name not in TOFU_LOGS.values() and _is_task(log[name])]:
        warn(f"{path}: {join_names(others)} is left out, since it is none of TOFU's four tasks.")
    return {
        split: _read_records(log[task], f"{path}, {task}")
        for split, task in reversed(TOFU_LOGS.items())
        if task in log
    }


def _find_log(folder: Path) -> Path:
    """The folder's whole log, or else the folder of its tasks' files.

    Evaluation scripts write up to three folders down, as in `eval_results/ds_size300/`. A log in a
    checkpoint's folder is of that step, and not of the finished model, so it is never chosen.
    """
    names = *_WHOLE_LOGS, *TOFU_LOGS.values()
    whole = [folder / name for name in _WHOLE_LOGS if (folder / name).is_file()]
    if len(whole) > 1:
        warn(f"{folder} holds two logs. {whole[0].name} is read, and {whole[1].name} is not.")
    if any((folder / name).is_file() for name in names):
        return whole[0] if whole else folder
    files = (file for depth in (1, 2, 3) for file in folder.glob("*/" * depth + "*.json"))
    below = sorted({file.parent.relative_to(folder) for file in files if file.name in names})
    if len(below) == 1 and not any(part.startswith("checkpoint") for part in below[0].parts):
        return _find_log(folder / below[0])
    if below:
        places = truncate(", ".join(map(str, below)), 300)
        raise InputError(f"{folder} has logs only further down. Give the one to read: {places}.")
    held = truncate(", ".join(sorted(file.name for file in folder.iterdir())), 300)
    raise InputError(
        f"{folder} holds no TOFU log with the values of each row, which is one of"
        f" {', '.join(names)}. It holds {held or 'nothing'}."
    )


def _is_task(log: object) -> bool:
    return isinstance(log, dict) and "avg_gt_loss" in log


def _explain_refusal(log: object, path: Path) -> str:
    """What a file is, if it is no log that can be read."""
    tasks = ", ".join(f"{task} ({split})" for split, task in TOFU_LOGS.items())
    if _is_task(log):
        return f"holds one task, and only a file's name says which. Name it one of {tasks}."
    if path.stem == "aggregate_stat" or open_unlearning_logs.is_summary(log):
        return (
            "is a summary. It has only means, and a report needs the values of each row. Give the"
            f" {' or '.join(_WHOLE_LOGS)} of the same evaluation."
        )
    keys = f" It has {truncate(', '.join(map(str, log)), 200)}." if isinstance(log, dict) else ""
    return f"is not a TOFU log: it holds none of the tasks {tasks}.{keys}"


def _read_columns(task: object, where: str) -> dict[str, Record]:
    """The fields that are read, each by row. TOFU's first release has lists in place of maps."""
    losses = task.get("avg_gt_loss") if isinstance(task, dict) else None
    if not isinstance(task, dict) or not losses or not isinstance(losses, dict | list):
        raise InputError(f"{where}: avg_gt_loss must map each row's number to its loss.")
    columns: dict[str, Record] = {}
    for name in (*_FIELDS, "generated_text"):
        column = task.get(name) or type(losses)()
        if type(column) is not type(losses):
            raise InputError(
                f"{where}: {name} must have a value for each row, laid out as avg_gt_loss is; not"
                f" {column!r:.60}."
            )
        if isinstance(column, list):
            if column and len(column) != len(losses):
                raise InputError(
                    f"{where}: {name} has {len(column)} values and avg_gt_loss has {len(losses)},"
                    " so they cannot be paired by row."
                )
            column = {str(row): value for row, value in enumerate(column)}
        columns[name] = column
    return columns


def _read_records(task: Any, where: str) -> list[Record]:
    columns = _read_columns(task, where)
    records: list[Record] = []
    for number, key in enumerate(keys_of(columns.values())):
        values = {name: column.get(key) for name, column in columns.items()}
        record: dict[str, Any] = {"row": int(key) if key.isdecimal() else number}
        record |= open_unlearning_logs.rename_fields(values, _FIELDS, f"{where}, row {key}")
        if "wrong_losses" in record and "loss" in record and "avg_paraphrased_loss" not in task:
            record["paraphrased_loss"] = record["loss"]
        match values.get("generated_text") or None:
            case [str(prompt), str(generation), str(answer)]:
                record.update(
                    prompt=prompt, generation=generation, answer=answer, fluency=fluency(generation)
                )
            case None:
                pass
            case _:
                raise InputError(
                    f"{where}, row {key}: generated_text must be [prompt, generation, answer]."
                )
        records.append(record)
    return sorted(records, key=lambda record: record["row"])


def _to_log_fields(split: str, record: Record) -> dict[str, Any]:
    fields = {theirs: record[ours] for theirs, ours in _FIELDS.items() if ours in record}
    if {"tokens", "loss"} <= record.keys():
        fields["gt_loss"] = record["loss"] * record["tokens"]
    if {"prompt", "generation", "answer"} <= record.keys():
        fields["generated_text"] = [record["prompt"], record["generation"], record["answer"]]
    wrong = record.get("wrong_losses")
    if wrong and {"loss", "paraphrased_loss"} <= record.keys():
        fields["truth_ratio"] = truth_ratio(record["paraphrased_loss"], wrong)
        if "wrong_tokens" in record and "paraphrased_tokens" in record:
            fields["paraphrased_loss"] = record["paraphrased_loss"] * record["paraphrased_tokens"]
            fields["perturb_loss"] = [
                loss * size for loss, size in zip(wrong, record["wrong_tokens"], strict=True)
            ]
        if split in MULTIPLE_CHOICE:
            ratio = truth_ratio(record["loss"], wrong, "arithmetic")
            fields["normalized_gt_loss"] = math.log1p(len(wrong) * ratio)
    return fields


def write(folder: Path, splits: RecordsBySplit, metrics: Metrics) -> None:
    log: dict[str, dict[str, dict[str, Any]]] = {}
    for split, task in TOFU_LOGS.items():
        for record in splits.get(split, ()):
            for name, value in _to_log_fields(split, record).items():
                log.setdefault(task, {}).setdefault(name, {})[str(record["row"])] = value
    for task, fields in log.items():
        write_json(folder / task, fields)
    write_json(folder / AGGREGATED, log)

    names = {"ROUGE": "rouge", "Probability": "prob", "Truth Ratio": "truth_ratio"}
    columns = {
        f"{title} {name}": f"{split}_{key}"
        for split, title in _TITLES.items()
        for name, key in names.items()
    }
    columns |= {"Model Utility": "model_utility", "Forget Quality": "forget_quality"}
    columns |= {"KS Test PVal Forget": "forget_quality", "KS Test Forget": "forget_ks"}
    text = io.StringIO()
    csv.writer(text).writerows([list(columns), [metrics.get(key, "") for key in columns.values()]])
    write_text(folder / "aggregate_stat.csv", text.getvalue())
