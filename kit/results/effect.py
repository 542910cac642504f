"""A G-effect as a result."""

from collections.abc import Sequence
from dataclasses import dataclass

from kit.results.matching import Record
from kit.utils.display import Overview, Result
from kit.utils.public import public

COLUMNS = ("unlearning", "retaining")
_MEANING = (
    "A step of size η changes the forget loss by about −η × unlearning, and the retain loss"
    " likewise."
)


@public("table total plot")
@dataclass(frozen=True, repr=False, eq=False)
class GEffect(Result):
    """What `kit.g_effect` returns: how one step on an objective would move two losses.

    A gradient step of size η changes the forget loss by about −η × unlearning, and the retain loss
    by about −η × retaining. The aim is the first well below 0, and the second at or above 0.

    table, plot: the `unlearning` and the `retaining` effect of each parameter group.
    total: their sums.
    """

    _view, _index = "effects", "group"

    name: str
    records: Sequence[Record]  # group, unlearning, retaining

    @property
    def total(self) -> dict[str, float]:
        """The "unlearning" and the "retaining" effect over all parameters."""
        return {column: sum(record[column] for record in self.records) for column in COLUMNS}

    def _overview(self) -> Overview:
        rows = [*self.records, {"group": "total", **self.total}]
        return Overview(f"G-effect of {self.name}", rows, below=[_MEANING])
