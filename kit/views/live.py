"""A run's curves in a notebook while it trains."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from kit.results.run import Run
from kit.views import curves

_PAUSE = 1.0  # seconds between drawings, so that drawing takes little from training


@contextmanager
def follow(run: Run) -> Iterator[Callable[[], None]]:
    """Yield a function that redraws the run in one output, which is cleared at the end."""
    from IPython.display import display

    handle = None
    drawn = -math.inf

    def redraw() -> None:
        nonlocal handle, drawn
        if monotonic() - drawn < _PAUSE:
            return
        if not run.step and not run.records.get("curves"):
            return
        # A figure shows itself by a display call of its own, which no handle could update.
        bundle = curves.plot_curves([run])._repr_mimebundle_()
        if handle is None:
            handle = display(bundle, raw=True, display_id=True)
        else:
            handle.update(bundle, raw=True)
        drawn = monotonic()

    try:
        yield redraw
    finally:
        if handle is not None:
            handle.update({"text/plain": ""}, raw=True)
