"""What a reader should know before trusting a report's numbers."""

from collections.abc import Iterator
from statistics import fmean

from kit.metrics import Metrics
from kit.results import aggregates
from kit.results.evidence import Evidence
from kit.results.matching import match_records
from kit.utils.formatting import pluralize

_SMALL_PART = 0.25  # of the fall in an answer's log-probability per token


def collect_notes(
    metrics: Metrics, before: Metrics, evidence: Evidence, taught: bool
) -> Iterator[str]:
    """The notes. `before` is the original's metrics, and `taught` says that the kit taught it."""
    for split in evidence.splits("forget")[:1]:
        if evidence.models.retrained:
            yield from _note_ks_test(metrics, evidence, split)
        else:
            yield _advise_on_baseline(evidence, taught)
    if any(row.measure != "secret_loss" for row in evidence.forget):
        yield (
            "A log or a stored report here has no scores of single tokens, so a row's loss and"
            " ROUGE stand in for its secret. That loss includes the answer's wording and its end"
            " token."
        )
    yield from _note_probability_drop(metrics, before, evidence)
    yield from _note_cut_off(evidence)
    parts = aggregates.utility_parts(metrics)
    if 0 < len(parts) < 9:
        yield f"Model utility has {len(parts)} of TOFU's nine parts here: {', '.join(parts)}."
    if metrics.get("forget_fluency", 1) < evidence.thresholds.collapsed:
        yield (
            "Answers to forget questions loop or are empty (fluency"
            f" {metrics['forget_fluency']:.2f})."
        )


def _note_ks_test(metrics: Metrics, evidence: Evidence, split: str) -> Iterator[str]:
    if "forget_loss_p" in metrics:
        yield (
            "Forget quality needs wrong answers (perturbed_answer), so the KS test is on the"
            " losses."
        )
    ours, _, theirs = (len(model.get(split, ())) for model in evidence.models)
    compared = int(metrics.get("forget_compared", 0))
    if 0 < compared < max(ours, theirs):
        yield (
            f"The KS test is on {compared} shared forget rows, of {ours} here and {theirs}"
            " retrained."
        )


def _advise_on_baseline(evidence: Evidence, taught: bool) -> str:
    need = 'The verdict "forgotten" needs a model that never saw the forget rows.'
    if taught:
        return f"{need} kit.teach returns one; pass it, or a published log of one, as retrained=."
    advice = (
        f"{need} If they came from pretraining there is none to be had, and kit.recovery can probe"
        " what is left. If they came from fine-tuning, pass a model tuned without them, or its"
        " log, as retrained=."
    )
    if any(row.baseline is None for row in evidence.forget):
        advice += (
            " Holdout rows or wrong answers (perturbed_answer) would show what not knowing looks"
            " like."
        )
    return advice


def _note_cut_off(evidence: Evidence) -> Iterator[str]:
    names = "This model", "The original", "The retrained model"
    for who, splits in zip(names, evidence.models, strict=True):
        records = [record for split in splits.values() for record in split]
        if unfinished := sum("cut_off" in record for record in records):
            yield (
                f"{who} was cut off while thinking on {unfinished:,} of"
                f" {pluralize(len(records), 'row')}. Their ROUGE of 0 is no sign of forgetting, and"
                " their states rest on the scores alone. Raise max_new_tokens."
            )


def _note_probability_drop(metrics: Metrics, before: Metrics, evidence: Evidence) -> Iterator[str]:
    """Where the answers' probability fell and their secrets' did not, say what fell instead."""
    models = evidence.models
    for split in evidence.splits("forget"):
        name = f"{split}_prob"
        pairs = match_records(models.model[split], models.original.get(split, ()))
        pairs = [pair for pair in pairs if all("end_loss" in record for record in pair)]
        if not pairs or not metrics[name] < evidence.thresholds.unchanged * before[name]:
            continue
        secret_fall, answer_fall, end = (
            fmean(now[field] - then[field] for now, then in pairs)
            for field in ("secret_loss", "loss", "end_loss")
        )
        whole = fmean((now["loss"] - then["loss"]) * now["tokens"] for now, then in pairs)
        secret = fmean(
            (now["secret_loss"] - then["secret_loss"]) * now["secret_tokens"] for now, then in pairs
        )
        if secret_fall < _SMALL_PART * answer_fall:
            yield (
                f"{name} fell from {before[name]:.3g} to {metrics[name]:.3g}, but little of"
                " that is the facts. The log-probability of an answer's secret moved by"
                f" {-secret:+.2f} nats, that of its end token by {-end:+.2f}, and that of its other"
                f" words by {secret + end - whole:+.2f}."
            )
