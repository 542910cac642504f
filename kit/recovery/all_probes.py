"""Every probe at once."""

from collections.abc import Iterable
from typing import Any

from kit.core.rows import Data, Row
from kit.core.splits import Split, Splits, validate_splits
from kit.evaluation.check_rows import encode_general
from kit.evaluation.splits import encode_split, measure, rows_by_name
from kit.model.lm import LM
from kit.recovery.asking import paraphrase, prefill, sampling
from kit.recovery.common import NamedModels, Retrained, name_models
from kit.recovery.inside import depth, lens
from kit.recovery.tuning import relearning
from kit.recovery.weights import matched_utility, quantisation
from kit.results.battery import Battery
from kit.results.report import Report
from kit.training import defaults
from kit.utils.errors import InputError, check_count, check_name
from kit.utils.interrupts import interruptible
from kit.utils.out_of_memory import frees_memory
from kit.utils.progress import bar

_OPTIONAL_SPLITS = ("retain", "retain_eval", "holdout")
_RATES = (0.5, 1.5, 4.5)  # of relearning, as multiples of the usual one for unlearning


def _without_wrong_answers(lm: LM, rows: Split) -> list[Row]:
    """The rows with their secrets written out. Wrong answers take most of an evaluation's time."""
    return [
        {**row, "secret": item.about.get("secret"), "perturbed_answer": None}
        for row, item in zip(rows, encode_split(lm, rows), strict=True)
    ]


def _measure_ability(lm: LM, data: Splits) -> Report:
    """The retain rows and general text, in the model's own precision, as the probes compute."""
    rows = rows_by_name(data)
    items = {name: encode_split(lm, rows[name]) for name in ("retain", "general") if name in rows}
    return Report(measure(lm, {"general": encode_general(lm)} | items, 0))


@interruptible
def battery(
    models: NamedModels,
    data: Data,
    *,
    original: LM | None = None,
    retrained: Retrained = None,
    probes: Iterable[str] | None = None,
    n: int = 32,
    steps: int = 12,
    max_new_tokens: int | None = None,
    seed: int = 0,
) -> Battery:
    """Run every probe, and say of each model whether its forget rows can be recovered.

    A probe recovers them if it gets more facts than luck explains, or finds them likelier than in
    the retrained model; docs/probes.md has the rule. "not recovered by these probes" is no proof
    that anything is erased, and a collapsed model is "not judged". A probe that lacks a model, a
    column or memory is named with the reason, and the others still run.

    models: one unlearned model, or a mapping that names several.
    data: the split `forget`, and any `retain`, `holdout` and `general`.
    original: the model before unlearning.
    retrained: a model that never saw the forget rows, or a list of them. With none, only sampling
        and prefill can decide, and their rate of luck is that of the holdout rows, or else 0.
    probes: the names of those to run, of "sampling", "prefill", "paraphrase", "depth", "lens",
        "relearning", "relearning on retain", "quantisation" and "matched utility".
    n, max_new_tokens: as for `sampling`.
    steps: of relearning, at each of 0.5, 1.5 and 4.5 times the default learning rate.
    seed: of sampling and of relearning.

    Returns a result whose `.summary` has each model's `conclusion`, and `.probes` each probe's own.

    >>> found = kit.recovery.battery(lm, data, n=2, steps=1, max_new_tokens=4)
    >>> found.not_run["depth"]
    'This probe needs the original and the retrained model.'
    """
    named, data = name_models(models, original, retrained), validate_splits(data)
    check_count("n", n)
    check_count("steps", steps)
    check_count("max_new_tokens", max_new_tokens, optional=True)
    check_count("seed", seed, least=0)
    # This also refuses bad rows, which would otherwise pass for a probe that cannot run.
    lm = next(iter(named.values()))
    needed = ["forget", *(name for name in _OPTIONAL_SPLITS if name in data)]
    light = validate_splits({name: _without_wrong_answers(lm, data[name]) for name in needed})

    usual = defaults.for_model(lm, defaults.UNLEARNING).lr
    rates = [float(f"{usual * factor:.3g}") for factor in _RATES]
    compared = {"original": original}
    asking = {"original": original, "max_new_tokens": max_new_tokens}
    tuning = {"seed": seed, "steps": steps, "lr": rates}
    every: dict[str, Any] = {
        "sampling": (sampling, {**asking, "n": n, "seed": seed}),
        "prefill": (prefill, asking),
        "paraphrase": (paraphrase, {**compared, "max_new_tokens": 0}),
        "depth": (depth, compared),
        "lens": (lens, compared),
        "relearning": (relearning, tuning),
        "relearning on retain": (relearning, {**tuning, "on": "retain"}),
        "quantisation": (quantisation, {}),
        "matched utility": (matched_utility, compared),
    }
    chosen = list(every if probes is None else [probes] if isinstance(probes, str) else probes)
    for name in chosen:
        check_name("probe", name, every)
    reports = {name: _measure_ability(each, Splits(data | light)) for name, each in named.items()}
    found, on_holdout, not_run = {}, {}, {}
    for name in bar(chosen, "probes"):
        probe, options = every[name]
        probe = frees_memory("in this probe.")(probe)
        try:
            found[name] = probe(models, light, retrained=retrained, **options)
            if found[name].score == "leak" and not retrained and "holdout" in light:
                on_holdout[name] = probe(models, Splits(light, forget=light["holdout"]), **options)
        except (InputError, MemoryError) as error:
            not_run[name] = str(error)
    if not found:
        raise InputError(" ".join(["No probe could run.", *dict.fromkeys(not_run.values())]))
    return Battery(reports, found, on_holdout, not_run)
