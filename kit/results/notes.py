"""What a reader should know before trusting a report's numbers."""

from collections.abc import Iterator

from kit.results import aggregates
from kit.results.evidence import Evidence
from kit.results.means import Means
from kit.utils.formatting import pluralize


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
