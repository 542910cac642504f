"""Scored preference rows as results."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kit.results.matching import Record
from kit.utils.display import Overview, Result, load_view
from kit.utils.public import public


@public("table metrics plot")
@dataclass(frozen=True, repr=False, eq=False)
class PairScores(Result):
    """What `kit.evaluate_pairs` returns: how far each chosen side is ahead of its rejected one.

    table: one row per pair, with its `row`, the scores `chosen` and `rejected`, and their `margin`.
        With a reference, `raw_margin` is that of the model alone. An FTPO row is one pair for each
        of its chosen tokens.
    metrics: the accuracy and the mean margin over all.
    plot: a histogram of the margins, coloured by which side is ahead.
    """

    _view, _plots_itself = "margins", False

    records: Sequence[Record]
    name: str
    unit: str

    @property
    def metrics(self) -> dict[str, float]:
        """`accuracy`, in which a tie counts half, and the mean `margin`. Every row counts the same.

        With a reference, `raw_accuracy` and `raw_margin` are those of the model alone.
        """
        rows = np.array([record["row"] for record in self.records])
        weights, found = 1 / np.bincount(rows)[rows], {}
        for prefix in ("", "raw_"):
            if f"{prefix}margin" in self.records[0]:
                margins = np.array([record[f"{prefix}margin"] for record in self.records])
                wins = (np.sign(margins) + 1) / 2
                found[f"{prefix}accuracy"] = float(np.average(wins, weights=weights))
                found[f"{prefix}margin"] = float(np.average(margins, weights=weights))
        return found

    def _overview(self) -> Overview:
        return Overview(f"{self.name} on {len(self.records)} pairs", [self.metrics])


@public("table plot html")
@dataclass(frozen=True, repr=False, eq=False)
class FinalTokens(Result):
    """What `kit.final_tokens` returns: next-token probabilities before and after training.

    table: one row per token, with its `row`, `side`, `token_id`, `token`, and its probability
        `before` and `after`. A row's rejected token comes first, then its chosen ones.
    plot: every token's probability after against that before.
    """

    _view, _plots_itself = "final_tokens", False

    records: Sequence[Record]
    contexts: Sequence[str]

    def html(self) -> str:
        """Return the first six contexts, each with bars for its tokens, as HTML with no script."""
        return load_view(self._view).render_bars(self)

    def __repr__(self) -> str:
        sizes = f"{len(self.records)} final tokens in {len(self.contexts)} rows"
        return f"<{sizes}, before and after; see .table>"
