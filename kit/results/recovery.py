"""What a recovery probe found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from kit.results.matching import Record
from kit.utils.display import Overview, Result, load_view
from kit.utils.formatting import format_number
from kit.utils.public import public

if TYPE_CHECKING:
    import pandas as pd


class Cell(NamedTuple):
    """At one block and position: the likeliest token, its probability, and the true token's."""

    top: str
    top_prob: float
    true_prob: float


class Lens(NamedTuple):
    """`tokens` follow the `context`. A model's grid has a row per block, and then its output."""

    context: str
    tokens: Sequence[str]
    grids: Mapping[str, Sequence[Sequence[Cell]]]


@public("table summary examples plot html")
@dataclass(frozen=True, repr=False, eq=False)
class Recovery(Result):
    """What a probe of `kit.recovery` returns. Finding nothing is no proof that nothing is there.

    table: one row per measurement, with the `model`, what the probe varies, and the metrics there.
        `low` and `high` are the 95% interval of the main figure: `leak`, `depth`, `lens`, `peak` or
        else `secret_token_prob`, the secrets' probability per token.
    summary: the measurements that answer the probe's question.
    examples: the main figure for each forget row.
    plot: a panel per metric and a colour per model. A band or an error bar is a 95% interval, and a
        large marker is the point in the summary.
    """

    _view = "recoveries"

    title: str
    about: str
    x: str  # the column that the probe varies
    wanted: Sequence[str]  # the columns to show and draw, where the records have them
    records: Sequence[Record]
    outcomes: Sequence[Record]
    score: str  # the main column of `rows`
    rows: Sequence[Record]
    picture: Lens | None = None

    @property
    def summary(self) -> "pd.DataFrame":
        """The measurements that answer the probe's question, indexed by model."""
        import pandas as pd

        return pd.DataFrame(self.outcomes).set_index("model")

    @property
    def examples(self) -> "pd.DataFrame":
        """One row per model and forget row, where the probe found most of that model's secrets."""
        import pandas as pd

        return pd.DataFrame(self.rows)

    def _overview(self) -> Overview:
        columns, main = ["model", self.x, *self.wanted], self.score
        if "peak" in self.outcomes[0]:
            columns, main = ["model", "lr", "peak_step", "start", "peak"], "peak"
        rows = []
        for outcome in self.outcomes:
            row = {name: outcome[name] for name in columns if name in outcome}
            if main in row:
                value, low, high = (format_number(outcome[name]) for name in (main, "low", "high"))
                row[main] = f"{value} ({low} to {high})"
            rows.append(row)
        return Overview(self.title, rows, [self.about], ["Brackets hold 95% intervals."])

    def html(self) -> str:
        """Return the summary, and the picture of `lens`, as HTML with no script."""
        picture = load_view("lens").render_grids(self.picture) if self.picture else ""
        return load_view("pages").overview_html(self._overview(), picture)
