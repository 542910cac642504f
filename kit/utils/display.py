"""Base classes for results that show themselves, as text in a terminal and as HTML in a notebook.

The code that draws is in `kit.views`, above the results. They reach it only through `load_view`.
"""

import importlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from kit.utils.formatting import text_table
from kit.utils.grouping import keys_of
from kit.utils.progress import in_notebook

if TYPE_CHECKING:
    import pandas as pd

    from kit.views.figures import Figure


def load_view(name: str) -> Any:
    """Import `kit.views.<name>`. A program that shows nothing never loads a view."""
    return importlib.import_module(f"kit.views.{name}")


class Flagged(str):
    """Text in an `Overview` that is highlighted in HTML."""


class Overview(NamedTuple):
    """A title and a table, with sentences above and below it. Text and HTML both show this."""

    title: str
    rows: Sequence[Mapping[str, object]] = ()
    above: Sequence[str] = ()
    below: Sequence[str] = ()
    spelled: bool = True  # whether HTML spells the columns' names out, as it does a metric's

    def cells(self) -> list[list[Any]]:
        """The table's header, and then its rows."""
        header = keys_of(self.rows)
        return [header, *([row.get(name, "") for name in header] for row in self.rows)]

    def __str__(self) -> str:
        table = [text_table(self.cells())] if self.rows else []
        return "\n".join([self.title, *self.above, *table, *self.below])


class Displayable:
    """Prints its `_overview`. A notebook gets its `html` and then its `_figures`."""

    def _overview(self) -> Overview:
        raise NotImplementedError

    def _figures(self) -> list["Figure"]:
        return []

    def html(self) -> str:
        """Return what a notebook shows above any figures, as HTML with no script."""
        return load_view("pages").overview_html(self._overview())

    def __repr__(self) -> str:
        return str(self._overview())

    def _ipython_display_(self) -> None:
        if not in_notebook():
            print(repr(self))
            return
        from IPython.display import display

        display({"text/html": str(self.html()), "text/plain": repr(self)}, raw=True)
        for figure in self._figures():
            display(figure)


class Result(Displayable):
    """A result with a table, and a figure that `plot` in `kit.views.<_view>` draws."""

    _view: ClassVar[str]
    _index: ClassVar[str] = ""  # the column that indexes the table, if any
    _plots_itself = True  # whether a notebook shows the figure unasked
    records: Sequence[Mapping[str, Any]]

    def _rows(self) -> Sequence[Any]:
        return self.records

    @property
    def table(self) -> "pd.DataFrame":
        """The numbers as a DataFrame. The class's description names its columns."""
        import pandas as pd

        frame = pd.DataFrame(self._rows())
        return frame.set_index(self._index) if self._index else frame

    def plot(self) -> "Figure":
        """Return a plotly figure. The class's description says what it shows."""
        return load_view(self._view).plot(self)

    def _figures(self) -> list["Figure"]:
        return [self.plot()] if self._plots_itself else []
