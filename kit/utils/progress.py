"""Progress bars and notices, for a terminal or a notebook. `KIT_QUIET=1` silences both."""

import functools
import io
import os
import sys
from collections.abc import Iterable
from typing import Any

from kit.utils import distributed


def quiet() -> bool:
    return os.environ.get("KIT_QUIET", "") not in ("", "0") or not distributed.is_main()


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@functools.cache
def _notebook_bar() -> Any:
    """A tqdm class that draws one line of text.

    tqdm's own notebook bar opens several widgets even if it never shows, and a run has hundreds.
    """
    from IPython.display import DisplayHandle
    from tqdm import tqdm

    class Line(tqdm):
        handle: Any = None

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            content = {} if msg == "" else {"text/plain": str(self)}
            if self.handle is not None:
                self.handle.update(content, raw=True)
            elif content:
                self.handle = DisplayHandle()
                self.handle.display(content, raw=True)

    return Line


def bar(items: Iterable[Any] | None, label: str, **options: Any) -> Any:
    """A tqdm bar that appears only once the work has taken a moment, and goes when it ends."""
    from tqdm import tqdm

    if in_notebook():
        make = functools.partial(
            _notebook_bar(), mininterval=1.0, file=io.StringIO(), ascii=False, ncols=110
        )
    else:  # a log file keeps every redraw, so it gets few
        make = functools.partial(tqdm, mininterval=0.2 if sys.stderr.isatty() else 15.0)
    usual = functools.partial(make, leave=False, delay=2.0, maxinterval=30.0, disable=quiet())
    return usual(items, desc=label, **options)


def say(message: str) -> None:
    """Tell the user something that they should know, such as a default or a dropped row."""
    if not quiet():
        print(message, file=sys.stdout if in_notebook() else sys.stderr, flush=True)
