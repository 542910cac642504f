"""Ctrl-C and a notebook's Stop: they end the call, and keep its partial work."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from kit.utils.public import public

P = ParamSpec("P")
R = TypeVar("R")
_latest: tuple[Any, Any] = (None, None)


@public("model run")
class Interrupted(KeyboardInterrupt):
    """What a long call raises on Ctrl-C or Stop. In a notebook it also ends the queued cells.

    message: what was stopped, and how far it got.
    model: the model as far as it was trained, or None. A procedure has none until it returns. For
        `kit.unlearn_each` it is the model of the last whole stage.
    run: the `kit.Run` so far, or None before any training. For `kit.sweep`, `kit.unlearn_each`
        and `kit.mining.mine` it is their own result, with the parts that were finished.

    >>> def press_stop(lm, run):
    ...     raise KeyboardInterrupt
    >>> try:
    ...     kit.train(lm, kit.method("ga").terms(data), steps=5, callbacks=[press_stop])
    ... except kit.Interrupted as stop:
    ...     print(stop.run.status, stop.run.step)
    interrupted 1
    """

    def __init__(self, message: str = "", model: Any = None, run: Any = None) -> None:
        super().__init__(message)
        self.model, self.run = model, run

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback."""
        if self.run is None:
            advice = "There is no partial work to keep."
        elif self.model is None:
            advice = "For the work so far: _, run = kit.last_interrupted()"
        else:
            advice = "For the work so far: model, run = kit.last_interrupted()"
        return [f"Interrupted: {self}", advice]


def last_interrupted() -> tuple[Any, Any]:
    """Get the partial work of the latest call that raised `kit.Interrupted`.

    It stays in memory until the next interrupt.

    Returns that exception's `(model, run)`, or `(None, None)` if there has been none.

    >>> model, run = kit.last_interrupted()
    """
    return _latest


def interruptible(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a public call, so that any interrupt leaves it as `Interrupted`, and is recorded."""

    @functools.wraps(function)
    def guarded(*args: P.args, **options: P.kwargs) -> R:
        global _latest
        try:
            return function(*args, **options)
        except KeyboardInterrupt as error:
            message, _latest = f"{function.__name__} did not finish.", (None, None)
            if isinstance(error, Interrupted):
                message, _latest = str(error), (error.model, error.run)
        # Raised out here it has no context, whose frames would keep the optimiser's state alive.
        raise Interrupted(message, *_latest)

    return guarded
