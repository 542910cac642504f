"""Lets a procedure add a callback to every run that is made inside it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# Each is a `procedures.Stages`: a callback that also has `configure`, for the run's options.
observers: ContextVar[Sequence[Any]] = ContextVar("observers", default=())


@contextmanager
def observed_by(chosen: Sequence[Any]) -> Iterator[None]:
    token = observers.set(chosen)
    try:
        yield
    finally:
        observers.reset(token)
