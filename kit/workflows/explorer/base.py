"""What the panels share: visible errors, and a static copy for a notebook with no kernel."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kit.utils.progress import in_notebook
from kit.views import explorer as drawing
from kit.views.markup import Html


class Panel:
    """A subclass supplies `static()` and `__repr__`."""

    def __init__(self, *children: Any) -> None:
        import ipywidgets as w

        self.errors: list[Exception] = []
        self._id, self._alert = uuid.uuid4().hex[:8], w.HTML().add_class("kit-error")
        style = w.HTML(drawing.style_sheet(self._id), layout={"display": "none"})
        self.widget = w.VBox([style, self._alert, *children])
        self.widget.add_class("kit-explorer").add_class(f"kit-live-{self._id}")

    @contextmanager
    def _showing_errors(self) -> Iterator[None]:
        """Jupyter would send a callback's error to a log that nobody reads."""
        try:
            yield
            self._alert.value = ""
        except Exception as error:
            self.errors.append(error)
            message = f"The panel could not be updated. {type(error).__name__}: {error}"
            self._alert.value = drawing.alert(message)

    def static(self) -> Html:
        raise NotImplementedError

    def _ipython_display_(self) -> None:
        if not in_notebook():
            print(repr(self))
            return
        from IPython.display import display

        # The bundle is written out, since ipywidgets 7, which Colab has, cannot return it.
        view = {"version_major": 2, "version_minor": 0, "model_id": self.widget.model_id}
        display({"application/vnd.jupyter.widget-view+json": view, "text/plain": ""}, raw=True)
        still = drawing.still(self._id, self.static())
        display({"text/html": still, "text/plain": repr(self)}, raw=True)
