"""What a reader should know before trusting a report's numbers."""

from collections.abc import Iterator
from statistics import fmean

from kit.results import aggregates
from kit.results.evidence import Evidence
from kit.results.matching import match_records
from kit.results.means import Means
from kit.utils.formatting import pluralize

_SMALL_PART = 0.25  # of the fall in an answer's log-probability per token


def collect_notes(means: Means) -> Iterator[str]:
    metrics, evidence = means.now, means.evidence
    ours, _, theirs = (len(model.get(means.split, ())) for model in evidence.models)
    compared = int(metrics.get("forget_compared", 0))
    if 0 < compared < max(ours, theirs):
        yield (
            f"The KS test is on {compared} shared forget rows, of {ours} here and {theirs}"
            " retrained."
        )
    if any(row.measure != "secret_loss" for row in evidence.forget):
        yield (
            "A log or a stored report here has no scores of single tokens, so a row's loss and"
            " ROUGE stand in for its secret. That loss includes the answer's wording and its end"
            " token."
        )
    yield from _note_probability_drop(means)
    yield from _note_cut_off(evidence)
    parts = aggregates.utility_parts(metrics)
    if len(parts) < 9 and evidence.kinds.keys() & aggregates.MULTIPLE_CHOICE:
        yield f"Model utility has {len(parts)} of TOFU's nine parts here: {', '.join(parts)}."


def _note_cut_off(evidence: Evidence) -> Iterator[str]:
    names = "This model", "The original", "The retrained model"
    for who, splits in zip(names, evidence.models, strict=True):
        records = [
            record for split in splits.values() for record in split if "generation" in record
        ]
        if unfinished := sum("cut_off" in record for record in records):
            yield (
                f"{who} was cut off before it could give the fact on {unfinished:,} of"
                f" {pluralize(len(records), 'row')}. Their low ROUGE is no sign of forgetting, and"
                " their states rest on the scores alone. Raise max_new_tokens."
            )


def _note_probability_drop(means: Means) -> Iterator[str]:
    """Where the answers' probability fell and their secrets' did not, say what fell instead."""
    metrics, before, models = means.now, means.before, means.evidence.models
    for name in means.names("forget", "prob"):
        split = name.removesuffix("_prob")
        pairs = match_records(models.model[split], models.original.get(split, ()))
        pairs = [pair for pair in pairs if all("end_loss" in record for record in pair)]
        if not pairs or not metrics[name] < means.thresholds.unchanged * before[name]:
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
