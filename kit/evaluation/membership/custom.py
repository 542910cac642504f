"""A user's score: a plain function of the `t` that an objective receives, holding one row."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kit.core.outputs import Field, Outputs
from kit.core.rows import ANSWER, Example, Span
from kit.core.tokens import Tokens
from kit.evaluation.custom import as_number
from kit.evaluation.membership import forward
from kit.evaluation.membership.scores import Attacks
from kit.evaluation.membership.texts import AuditText
from kit.model.scoring.scorer import Scorer, target_ids
from kit.utils.errors import InputError
from kit.utils.progress import bar
from kit.utils.public import public


@public("text")
class TextTokens(Tokens):
    """The scored tokens of one row, over all its windows. `text` is the document, or the answer."""

    text: str


def _reference_scorer(attacks: Attacks) -> Scorer:
    other = attacks.options.reference
    if other is None:
        raise InputError("The score reads the reference model. Give one as reference=.")
    if other.tokenizer.get_vocab() != attacks.lm.tokenizer.get_vocab():
        raise InputError(
            "The score reads the reference token by token, which needs the same tokenizer in both."
        )
    if any(len(span.inputs) >= other.max_length for row in attacks.windows for span in row):
        raise InputError(
            f"The reference reads {other.max_length} tokens at most. Load the model with that"
            " max_length."
        )
    return other.scorer()


@torch.no_grad()
def run_function(attacks: Attacks, name: str, function: Callable[[Any], Any]) -> np.ndarray:
    """The function's value for each text."""
    scorer, device = attacks.lm.scorer(), attacks.lm.device
    reference = cache(partial(_reference_scorer, attacks))  # checked only if a score reads it

    def make_tokens(number: int, text: AuditText) -> TextTokens:
        windows = attacks.windows[number]

        def fetch(field: Field) -> Tensor:
            if field == "logp":  # a copy, so that a function that works in place changes no other
                return torch.tensor(attacks.scored.logp[number], device=device)
            return forward.read_field(scorer, windows, field)

        frozen = Outputs(
            lambda field: forward.read_field(reference(), windows, field).to(device),
            lambda final: reference().project(final.to(reference().shape.device)).to(device),
        )
        example = Example(number, text.fields, {ANSWER: Span((), tuple(target_ids(windows)))})
        t = TextTokens([example], {ANSWER: (Outputs(fetch, scorer.project), frozen)}, scorer.shape)
        t.text = text.text
        return t

    values = []
    for number, text in enumerate(bar(attacks.texts, name)):
        try:
            value = function(make_tokens(number, text))
        except Exception as error:
            error.add_note(f"In the score {name!r}, on {text.where}.")
            raise
        if (found := as_number(value)) is None:
            raise InputError(
                f"{text.where}: the score {name!r} gave {value!r:.60}. It must give one number, as"
                " t.logp.mean() does."
            )
        values.append(found)
    return np.array(values)
