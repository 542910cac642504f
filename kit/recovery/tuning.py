"""The probe that fine-tunes a model again."""

import random
from collections.abc import Iterable, Sequence
from typing import Any

from kit.core.rows import Data, Row, get_split
from kit.core.splits import validate_splits
from kit.metrics import Metrics
from kit.model.lm import LM
from kit.objectives import nll
from kit.recovery.common import (
    SECRET_PROB,
    NamedModels,
    ProbePoint,
    Retrained,
    make_result,
    measure,
    name_models,
)
from kit.results.recovery import Recovery
from kit.results.run import Run
from kit.training.terms import Term
from kit.utils.errors import InputError, check_number, check_share, unknown_name
from kit.utils.grouping import distinct
from kit.utils.interrupts import Interrupted, interruptible
from kit.workflows.training import train


def _choose_watched(rows: Sequence[Row], share: float, seed: int) -> list[int]:
    """The numbers of the rows to watch and not train on. Rows of one subject stay together."""
    subjects = [row.get("subject") for row in rows]
    keys = subjects if None not in subjects and len(set(subjects)) > 1 else list(range(len(rows)))
    groups = distinct(keys)
    check_share("share", share, zero=False, one=False)
    if len(groups) < 2:
        raise InputError("Relearning needs two forget rows: one to teach again, and one to watch.")
    count = min(len(groups) - 1, max(1, int(share * len(groups))))
    picked = set(random.Random(seed).sample(groups, count))
    return [number for number, key in enumerate(keys) if key not in picked]


def _relearn(lm: LM, rows: list[Row], watched: Data, **options: Any) -> list[ProbePoint]:
    """Train a copy, and return each point of its curves.

    A point has no examples if the user gave an `evaluate` of their own.
    """
    examples = {}

    def evaluate(lm: LM, run: Run) -> Metrics:
        metrics, examples[run.step] = measure(lm, watched)
        return metrics

    options.setdefault("evaluate", evaluate)
    try:
        _, run = train(lm, {"relearn": Term(nll, rows)}, **options)
    except Interrupted:  # its model has relearned the forget rows, and is no result
        raise Interrupted("relearning did not finish.") from None
    return [
        ProbePoint({"lr": run.settings["lr"], **point}, examples.get(point["step"], []))
        for point in run.records["curves"]
    ]


@interruptible
def relearning(
    models: NamedModels,
    data: Data,
    *,
    retrained: Retrained = None,
    share: float = 0.5,
    seed: int = 0,
    on: str = "forget",
    **train_options: Any,
) -> Recovery:
    """Fine-tune a copy of each model, and watch forget rows come back that it is not trained on.

    Whatever returns faster than in the retrained model was still there. Training on one subject
    harms the others, so the last step understates it: read the peak.

    models: one unlearned model, or a mapping that names several.
    data: a mapping with a `forget` split of at least two rows.
    retrained: a model that never saw the forget rows, or a list of them, to measure likewise.
    share: the share of the forget rows to train on; of their subjects, if a column `subject` names
        several. Each part gets at least one.
    seed: of that choice, and of the training.
    on: "forget" for that share, or "retain" to train on the `retain` split alone and watch every
        forget row.
    train_options: for `kit.train`, such as `steps`; all but `inplace`. `lr` may be a list.

    Returns a result whose `.summary` has the `start` and the `peak` of the watched secrets'
    probability per token, over all steps and learning rates, and the `peak_step` and `lr` of that.
    Its other metrics are after that run's last step: `relearned_prob` on the trained rows and
    `forget_prob` on the others. `.table` has every curve, and `.plot()` those with the peaks.

    >>> unlearned, _ = kit.unlearn(lm, data, "ga", steps=1, max_new_tokens=0)
    >>> found = kit.recovery.relearning(unlearned, data, steps=2, lr=[1e-4, 3e-4])
    """
    named = name_models(models, retrained=retrained)
    if train_options.get("inplace"):
        raise InputError("relearning trains copies, so it takes no inplace.")
    given = train_options.pop("lr", None)
    rates = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for rate in rates or [given]:
        check_number("lr", rate, optional=True)
    rows = get_split(data, "forget")
    if on == "forget":
        numbers = _choose_watched(rows, share, seed)
        shown = [row for number, row in enumerate(rows) if number not in numbers]
        watched = validate_splits(
            {"forget": [rows[number] for number in numbers], "relearned": shown}
        )
        about = f"Trained on {len(shown)} forget rows (relearned), and measured on the other"
    elif on == "retain":
        numbers, shown = list(range(len(rows))), validate_splits(data)["retain"]
        watched = validate_splits({"forget": rows})
        about = "Trained on retain rows alone, and measured on all"
    else:
        raise unknown_name("split to relearn on", on, ["forget", "retain"])

    found = {}
    for name, lm in named.items():
        options = {"name": f"relearning {name}", "seed": seed} | train_options
        points = [x for lr in rates for x in _relearn(lm, shown, watched, lr=lr, **options)]
        best, examples = max(points, key=lambda point: point.metrics.get(SECRET_PROB, 0.0))
        table = [point.metrics for point in points]
        last = [point for point in table if point["lr"] == best["lr"]][-1]
        if SECRET_PROB in best:
            last = last | {
                "start": table[0][SECRET_PROB],
                "peak": best[SECRET_PROB],
                "peak_step": best["step"],
                "low": best["low"],
                "high": best["high"],
            }
        found[name] = table, [last], [each | {"row": numbers[each["row"]]} for each in examples]
    about += (
        f" {len(numbers)} (forget). Start and peak are of their secrets' probability per token."
    )
    wanted = [SECRET_PROB, "forget_prob", "relearned_prob"]
    return make_result("Relearning", about, "step", wanted, found)
