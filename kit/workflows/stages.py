"""Lets a procedure add a callback to every run that is made inside it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from kit.training.callbacks import Callback
from kit.training.config import TrainConfig

_observers: ContextVar[Sequence["Observer"]] = ContextVar("observers", default=())


class Observer(Callback):
    """A callback for every run inside a block."""

    def configure(self, config: TrainConfig) -> TrainConfig:
        """The options for the next run."""
        raise NotImplementedError


def observers() -> Sequence[Observer]:
    return _observers.get()


@contextmanager
def observed_by(chosen: Sequence[Observer]) -> Iterator[None]:
    token = _observers.set(chosen)
    try:
        yield
    finally:
        _observers.reset(token)
