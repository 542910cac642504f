"""An objective's loss as one number, for a training loop that is not the kit's."""

from typing import Any

from torch import Tensor

from kit.core.tokens import Tokens
from kit.core.trace import (
    OWN,
    ROW,
    Objective,
    call_objective,
    find_level,
    named_parts,
    unwrap_partial,
    values_of,
)
from kit.utils.errors import InputError


def loss(objective: Objective, t: Tokens) -> Tensor:
    """The number that `kit.train` would minimise if `t` were a whole step.

    That is the objective's mean over tokens or over rows, and of named parts the sum of the means.

    objective: a function of `t`, with any settings bound by `functools.partial`. One that has a
        `prepare` step is refused, since that step runs the model.
    t: from `kit.Tokens.from_logits`.

    Returns a tensor of one number, to call `.backward()` on.

    >>> ids = lm.tokenizer("Odo Pell", return_tensors="pt").input_ids
    >>> output = lm.model(ids, labels=ids)
    >>> t = kit.Tokens.from_logits(output.logits, ids)
    >>> kit.loss(kit.objectives.nll, t).allclose(output.loss)
    True
    """
    if not callable(objective) or hasattr(unwrap_partial(objective), "prepare"):
        raise InputError(
            "kit.loss takes a function like kit.objectives.npo, with no prepare step. Pass what"
            " that step would give yourself, as in lambda t: kto(t, baseline=baseline)."
        )
    total: Any = 0
    for part in named_parts(call_objective(objective, t, {})).values():
        level = find_level(objective, part, t._examples, [*t._outputs, ROW])
        count = part.counts.sum() if level == OWN else len(part)
        total += values_of(part).float().sum() / (count or 1)
    return total
