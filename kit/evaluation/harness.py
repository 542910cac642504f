"""EleutherAI's lm-evaluation-harness, as a metric."""

import copy
import functools
import importlib.util
from collections.abc import Callable, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from kit.model.lm import LM
from kit.utils.errors import InputError, check_name
from kit.utils.storage import PathLike, as_path
from kit.utils.storage.paths import checksum, real_path


def lm_eval(
    tasks: str | Sequence[str],
    *,
    include_path: PathLike | None = None,
    batch_size: int = 8,
    **options: Any,
) -> Callable[[LM], dict[str, float]]:
    """Make a metric for `metrics=` of tasks of lm-evaluation-harness, which must be installed.

    The harness writes its own prompts, so `lm.template` plays no part. It downloads a task's data,
    and seeds Python's and numpy's random numbers.

    tasks: one name or several, such as "mmlu" or ["arc_easy", "hellaswag"].
    include_path: a folder of task files of your own. With it, only those are known. After an edit
        to any file in it, a sweep measures again.
    batch_size: requests per forward pass.
    options: those of the harness's `simple_evaluate`, such as `limit`, `num_fewshot` and
        `apply_chat_template`.

    Returns a function of a model. It gives each result as `<task>_<metric>`, with any filter's name
    at the end, and leaves out standard errors and the subtasks of a group.

    >>> metrics = {"harness": kit.lm_eval("arc_easy", limit=100)}  # gives harness_arc_easy_acc
    """
    if not importlib.util.find_spec("lm_eval"):
        raise InputError(
            "kit.lm_eval needs lm-evaluation-harness. Install it with: pip install lm-eval"
        )
    names = [tasks] if isinstance(tasks, str) else list(tasks)
    folder = None if include_path is None else str(as_path(include_path))
    metric: Any = functools.partial(_results, names, folder, batch_size, options)
    if folder is not None:
        metric.key_parts = lambda: [metric.args, _checksums(real_path(folder))]
    return metric


def _checksums(folder: Path) -> dict[str, str | None]:
    names = [str(file.relative_to(folder)) for file in folder.rglob("*") if file.suffix != ".pyc"]
    return {name: checksum(folder, name) for name in names if (folder / name).is_file()}


def _results(
    tasks: list[str], folder: str | None, batch_size: int, options: dict[str, Any], lm: LM
) -> dict[str, float]:
    from lm_eval import simple_evaluate
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    manager = TaskManager(include_path=folder, include_defaults=folder is None)
    for task in tasks:
        check_name("task", task, manager.all_tasks)
    whole = lm.whole()
    # The harness may give the tokenizer a padding token.
    sizes = {"batch_size": batch_size, "max_length": lm.max_length}
    model = HFLM(whole.model, tokenizer=copy.deepcopy(lm.tokenizer), **sizes)
    settings = {"log_samples": False, "bootstrap_iters": 0} | options
    with whole.computing():
        found = simple_evaluate(model, tasks=tasks, task_manager=manager, **settings)
    subtasks = {name for group in found["group_subtasks"].values() for name in group} - {*tasks}
    values = {}
    for task, results in found["results"].items():
        for key, value in results.items():
            metric, comma, kind = key.partition(",")
            if comma and isinstance(value, Real) and "stderr" not in key and task not in subtasks:
                values[f"{task}_{metric}" + ("" if kind == "none" else f"_{kind}")] = float(value)
    return values
