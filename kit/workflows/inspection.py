"""Look at a model's tokens and at what a method would do to them, without training."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import add
from typing import Any

from kit.core.rows import Data, Example, Row, coerce_rows
from kit.core.splits import encode_rows, select_splits
from kit.core.trace import name_of
from kit.evaluation.diagnostics.gradients import compute_g_effects, mean_gradient
from kit.evaluation.diagnostics.tokens import find_rivals, token_records
from kit.model.base import Model
from kit.model.lm import LM, check_lm
from kit.model.losses import Loss, TermModels
from kit.model.vector import Vector
from kit.results.effect import GEffect
from kit.results.token_view import RivalsByPlace, TokenView
from kit.training.terms import Term
from kit.utils.errors import InputError
from kit.utils.grouping import group_by
from kit.utils.interrupts import interruptible
from kit.utils.progress import bar
from kit.views.token_text import MOST_PER_LINE, MOST_ROWS
from kit.workflows.method import Method
from kit.workflows.presets import as_method

Teachers = Mapping[str, Model] | None


def _build_loss(
    method: Method | Term, lm: Model, rows: Any, reference: Model | None, teachers: Teachers
) -> tuple[Loss, list[Example]]:
    """Encode `rows`, and bind them to a term's objective or to a method's forget objective."""
    term = method if isinstance(method, Term) else method.forget_term(rows, lm)
    models = TermModels.of(lm, term.reference or reference, {**(teachers or {}), **term.teachers})
    examples = lm.encoder.encode(rows if isinstance(method, Term) else term.rows, "rows")
    return Loss(term.objective, examples, models, term.prepare), examples


def _resolve_objective(objective: Any) -> tuple[str, Method | Term]:
    if isinstance(objective, Term):
        return name_of(objective.objective), objective
    method = as_method(objective)
    return method.name, method


def _find_rivals(lm: Model, reference: Model | None, examples: Sequence[Example]) -> RivalsByPlace:
    """The likeliest other tokens under both models, at each position that a view can show."""
    if not isinstance(lm, LM) or not isinstance(reference, LM):
        return {}
    spans, places, lengths = [], [], Counter[tuple[int, str]]()
    for example in examples:
        for side, span in example.spans.items():
            start = lengths[example.row, side]
            if example.row < MOST_ROWS and start < MOST_PER_LINE:
                spans.append(span)
                places += [(example.row, side, start + at) for at in range(len(span.targets))]
                lengths[example.row, side] += len(span.targets)
    found = zip(places, find_rivals(lm, spans), find_rivals(reference, spans), strict=True)
    return {place: {"rivals": own, "ref_rivals": theirs} for place, own, theirs in found}


def score(lm: Model, rows: Iterable[Row], *, reference: Model | None = None) -> TokenView:
    """Score each token of the rows' answers.

    lm: the model.
    rows: rows of any form that trains, or one row, or strings for rows of text.
    reference: a second model, such as the one before unlearning. Its log-probabilities go beside
        the first's, and under each row the view says where the probability went.

    Returns a view that shows the text coloured by probability, with one row per token in `.table`.

    >>> view = kit.score(lm, {"question": "Who keeps the light?", "answer": "Odo Pell"})
    >>> "".join(view.table["token"])[:9]
    ' Odo Pell'
    """
    models = TermModels.of(lm, reference)
    examples = lm.encoder.encode(coerce_rows(rows), "rows")
    records, prompts = token_records(examples, models, None, reference is not None)
    title = f"Token probabilities under {lm.name}"
    return TokenView(records, prompts, title, rivals=_find_rivals(lm, reference, examples))


def token_weights(
    objective: Any,
    lm: Model,
    rows: Iterable[Row],
    *,
    reference: Model | None = None,
    teachers: Teachers = None,
) -> TokenView:
    """Show how hard an objective pushes each token: its weight ∂loss/∂logp, by autograd.

    Gradient ascent reads 1, and a positive weight pushes a token down. If any gradient bypasses
    `t.logp`, as in `rmu` or `kl`, the table has a `loss` column instead, never a partial weight.
    With named parts, weights are scaled to the first part's count.

    objective: a function, a method's name, a preset, or a `kit.Term` with its own models. A list
        or a mapping of them is compared on one scale.
    lm: the model.
    rows: as for `kit.score`.
    reference: the model before unlearning; by default `lm` itself, as at the first step.
    teachers: frozen models by name, for an objective that reads `t.under(name)`.

    Returns a view that shows the text coloured by weight, with one row per token in `.table`.

    >>> view = kit.token_weights("ga", lm, data["forget"])
    >>> set(view.table["weight"])
    {1.0}
    """
    check_lm(lm, "The model")
    rows, several = coerce_rows(rows), isinstance(objective, Mapping | list | tuple)
    if isinstance(objective, Mapping):
        methods = {str(name): _resolve_objective(each)[1] for name, each in objective.items()}
    else:
        listing = list(map(_resolve_objective, objective if several else [objective]))
        methods = dict(listing)
        if len(methods) < len(listing):
            raise InputError("Two of the methods have one name. Give a mapping that names each.")
    if not methods:
        raise InputError("Give at least one objective.")
    records = []
    for name, method in methods.items():
        loss, examples = _build_loss(method, lm, rows, reference, teachers)
        found, prompts = token_records(examples, loss.models, loss, True)
        records += [{"method": name, **record} for record in found] if several else found
    # Methods may train on different answers to one row, so a comparison has no rivals.
    others = {} if several else _find_rivals(lm, reference, examples)
    return TokenView(records, prompts, f"{', '.join(methods)} on {lm.name}", name, others)


@interruptible
def g_effect(
    objective: Any,
    lm: Model,
    data: Data,
    *,
    reference: Model | None = None,
    teachers: Teachers = None,
) -> GEffect:
    """Predict what a step on an objective does to forget and retain rows (Wang et al., 2025).

    The unlearning effect is ⟨∇NLL(forget), ∇objective⟩, and the retaining effect is the same for
    retain. A gradient step of size η changes each NLL by about −η times its effect. So the aim is
    an unlearning effect well below 0, and a retaining effect at or above 0. The gradients are of
    the whole sets, where the authors' running average depends on the order of the batches.

    objective: a function, a method's name or a preset, whose retain term and weights are left out.
    lm: the model.
    data: the splits "forget" and "retain".
    reference: the model before unlearning; by default `lm` itself, as at the first step.
    teachers: frozen models by name, for an objective that reads `t.under(name)`.

    Returns both effects by parameter group: the embedding (with a head that is tied to it), three
    thirds of the blocks, and the head with the final norm.

    >>> kit.g_effect("ga", lm, data).total["unlearning"] < 0
    True
    """
    check_lm(lm, "The model")
    lm, (name, method) = lm.whole(), _resolve_objective(objective)
    data = select_splits(data, ["forget", "retain"])
    risks = [encode_rows(data[split], lm.encoder) for split in ("forget", "retain")]
    loss, examples = _build_loss(method, lm, data["forget"], reference, teachers)
    return GEffect(name, compute_g_effects(loss, examples, risks))


def gradient(lm: Model, term: Term, *, squared: bool = False) -> Vector:
    """A term's weighted gradient over all its rows, by the parameters that require one.

    lm: the model, which is also the reference unless the term has its own. It is not changed.
    term: a `kit.Term` whose weight is a number.
    squared: take each row's own gradient, square its entries, and average over the rows. With `nll`
        that is the diagonal of the empirical Fisher information of a row's mean log-probability.
        It costs a backward pass per row.

    Returns a `kit.Vector`, from which to make a mask for a rule's gradients.

    >>> saliency = kit.gradient(lm, kit.Term(kit.objectives.nll, data["forget"]))
    >>> mask = saliency.map(lambda x: x.abs() > x.abs().median())
    >>> bool((mask * saliency).norm() < saliency.norm())
    True
    """
    check_lm(lm, "The model")
    if not isinstance(term, Term) or callable(term.weight):
        raise InputError("kit.gradient takes a kit.Term whose weight is a number.")
    loss, examples = _build_loss(term, lm.whole(), term.rows, None, None)
    if not squared:
        return term.weight * mean_gradient(loss, examples)
    rows = group_by(examples, lambda example: example.row).values()  # a long text has several
    gradients = (term.weight * mean_gradient(loss, row) for row in bar(rows, "rows"))
    return reduce(add, (each * each for each in gradients)) / len(rows)
