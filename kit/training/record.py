"""The plain record that the loop keeps of a run. `kit.Run` adds tables, figures and saving."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


@dataclass(repr=False, eq=False)
class RunRecord:
    """`records` holds tables by name, as lists of dicts. Each step adds a row to "history"."""

    name: str
    settings: dict[str, Any]
    status: str = "running"
    seconds: float = 0.0
    records: dict[str, list[dict[str, Any]]] = field(default_factory=dict)

    def add(self, table: str, rows: Iterable[dict[str, Any]]) -> None:
        self.records.setdefault(table, []).extend(rows)

    def _frame(self, table: str, columns: Iterable[str] = ()) -> "pd.DataFrame":
        import pandas as pd

        rows = self.records.get(table)
        return pd.DataFrame(rows) if rows else pd.DataFrame(columns=list(columns))

    @property
    def step(self) -> int:
        """How many steps have been taken."""
        return len(self.records.get("history", ()))

    @property
    def history(self) -> "pd.DataFrame":
        """One row per step, with each term's unweighted loss before that step's update."""
        history = self._frame("history", self.settings.get("terms", ())).rename_axis("step")
        history.attrs["steps"] = self.settings.get("steps")
        return history
