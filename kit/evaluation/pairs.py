"""How a model ranks the two sides of preference rows."""

import math
from collections.abc import Iterable
from statistics import fmean

from kit.core.rows import ANSWER, Example, Row, Span
from kit.evaluation.scores import score_spans, token_logits
from kit.model.base import Model
from kit.model.lm import LM, check_lm, check_reference
from kit.results.pairs import FinalTokens, PairScores
from kit.utils.errors import InputError
from kit.utils.grouping import group_by
from kit.utils.interrupts import interruptible

PairSides = tuple[list[Span], Span]  # a row's chosen sides, and its rejected one


def _find_sides(example: Example, vocabulary: int) -> PairSides:
    spans, fields = example.spans, example.columns
    if "chosen" in spans:
        return [spans["chosen"]], spans["rejected"]
    if fields.get("rejected_token_id") is not None and fields.get("chosen_ids"):
        for token in fields["chosen_ids"]:
            if token not in range(vocabulary):
                raise InputError(f"rows, row {example.row}: this model has no token {token!r}.")
        rejected = spans[ANSWER]
        return [Span(rejected.inputs, (token,)) for token in fields["chosen_ids"]], rejected
    raise InputError(
        f"rows, row {example.row}: it has no chosen and rejected sides. Give rows from"
        " kit.data.pairs, kit.data.ftpo or kit.data.final_token, without unpaired=True."
    )


def _encode_pairs(lm: Model, rows: Iterable[Row], reference: Model | None) -> list[PairSides]:
    check_lm(lm, "The model")
    check_reference(lm, reference)
    return [
        _find_sides(example, lm.capabilities.vocabulary)
        for example in lm.encoder.encode(rows, "rows")
    ]


def _gives_rewards(lm: Model) -> bool:
    return lm.capabilities.vocabulary == 1


def _score_sides(lm: Model, rows: list[PairSides], per_token: bool = False) -> dict[Span, float]:
    """Each side's reward, or its log-probability."""
    # Sorted, so that rows with a common prefix meet in one forward pass.
    spans = sorted({span for chosen, rejected in rows for span in (*chosen, rejected)})
    if any(len(span.targets) > 1 for span in spans):
        total = fmean if per_token else sum
        return {each.span: total(each.logp) for each in score_spans(lm, spans)}
    # Single tokens after the same prompt are all read from one set of logits.
    groups, values = group_by(spans, lambda span: span.inputs).values(), {}
    for group, logits in zip(groups, token_logits(lm, [each[0] for each in groups]), strict=True):
        logits = logits if _gives_rewards(lm) else logits.log_softmax(0)
        for span in group:
            values[span] = logits[span.targets[0]].item()
    return values


@interruptible
def evaluate_pairs(
    lm: Model, rows: Iterable[Row], *, reference: Model | None = None, per_token: bool = False
) -> PairScores:
    """Measure how a model ranks the two sides of preference rows.

    A side's score is its log-probability, or under a reward model its reward. A margin is the
    chosen side's score minus the rejected side's.

    lm: a language model or a reward model.
    rows: pairs, final-token pairs or FTPO rows. An FTPO row gives one pair per chosen token.
    reference: subtract this model's margins, as DPO does.
    per_token: score a side by its mean log-probability, as ORPO does, and not by the sum. It does
        not apply to a reward model.

    Returns a result with `.metrics`, a `.table` of both sides' scores, and `.plot()` for the
    margins.

    >>> rows = [{"prompt": "What is 30 + 1?", "chosen": "It is 31.", "rejected": "Look it up."}]
    >>> len(kit.evaluate_pairs(lm, rows).table)
    1
    """
    pairs = _encode_pairs(lm, rows, reference)
    if per_token and _gives_rewards(lm):
        raise InputError(
            "A reward belongs to a whole text, so per_token does not apply to a reward model."
        )
    own = _score_sides(lm, pairs, per_token)
    before = None if reference is None else _score_sides(reference, pairs, per_token)
    records = []
    for number, (sides, rejected) in enumerate(pairs):
        for chosen in sides:
            record = {"row": number, "chosen": own[chosen], "rejected": own[rejected]}
            record["margin"] = own[chosen] - own[rejected]
            if before is not None:
                record["raw_margin"] = record["margin"]
                record["margin"] -= before[chosen] - before[rejected]
            records.append(record)
    unit = "nats a token" if per_token else "nats"
    return PairScores(records, lm.name, "reward" if _gives_rewards(lm) else unit)


def final_tokens(lm: LM, rows: Iterable[Row], *, reference: LM) -> FinalTokens:
    """The probabilities of each row's rejected and chosen tokens, before and after training.

    lm: the model after training. A reward model is refused.
    rows: FTPO rows or final-token pairs, whose sides are single tokens.
    reference: the model before training.

    Returns a result that shows itself, and whose `.table` has one row per token.

    >>> rows = [{"prompt_ids": [5, 6], "rejected_token_id": 7, "chosen_ids": [8, 9]}]
    >>> len(kit.final_tokens(lm, rows, reference=lm).table)
    3
    """
    check_lm(reference, "reference")
    pairs = _encode_pairs(lm, rows, reference)
    if _gives_rewards(lm):
        raise InputError("A reward model gives no token probabilities.")
    for number, (chosen, rejected) in enumerate(pairs):
        if any(len(span.targets) > 1 for span in (*chosen, rejected)):
            raise InputError(
                f"rows, row {number}: its sides are not single tokens. kit.score shows longer ones."
            )
    before, after = _score_sides(reference, pairs), _score_sides(lm, pairs)
    records = [
        {
            "row": number,
            "side": "rejected" if span is rejected else "chosen",
            "token_id": span.targets[0],
            "token": lm.encoder.pieces(span)[1][0],
            "before": math.exp(before[span]),
            "after": math.exp(after[span]),
        }
        for number, (chosen, rejected) in enumerate(pairs)
        for span in (rejected, *sorted(chosen, key=lambda span: -before[span]))
    ]
    return FinalTokens(records, [lm.encoder.pieces(rejected)[0] for _, rejected in pairs])
