"""Scored tokens as a result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kit.utils.display import Result, load_view
from kit.utils.public import public

# By a token's (row, side, position): its "rivals" and "ref_rivals", as (text, probability) pairs.
RivalsByPlace = dict[tuple, dict[str, Sequence[tuple[str, float]]]]


@public("table plot html")
@dataclass(frozen=True, repr=False, eq=False)
class TokenView(Result):
    """Text coloured by token. In a notebook, hover over a token for its numbers.

    Orange is a positive weight ∂loss/∂log p, which pushes the token down; blue and underlined is a
    negative one. All methods in a view share that scale, which is logarithmic if a weight exceeds
    10. Purple is the loss of an objective whose gradient bypasses log p, on a scale for each
    method. Green is the probability, where there is no objective. An outline marks a token that a
    membership score picked. With `reference=`, a token also has its rivals under both models: the
    three likeliest other tokens in its place.

    table: one row per token, with its `row`, `side`, `position`, `token_id`, `token` and `logp`.
        Where they apply there are also `ref_logp`, `weight` or `loss`, `picked` (by a membership
        score) and `method` (in a comparison). A token that ends inside a character has the text "",
        and the next one holds the character whole.
    plot: weight against probability, with a panel per method and at most 2,400 tokens. For a view
        that has only probabilities it is an error.
    """

    _view, _plots_itself = "token_plots", False

    records: Sequence[Mapping[str, Any]]
    prompts: Sequence[Mapping[str, Any]]  # `row` and `prompt`
    title: str
    method: str = ""  # whose weights these are, where the records do not say
    rivals: RivalsByPlace = field(default_factory=dict)

    def html(self) -> str:
        """Return the view as HTML with no script.

        It shows at most 12 rows and 1,200 tokens, and says what it left out. A character of several
        tokens shows whole, with their mean weight or their joint probability.
        """
        return load_view("token_text").render_view(self)

    def __repr__(self) -> str:
        return f"<{self.title}: {len(self.records)} tokens in {len(self.prompts)} rows; see .table>"
