"""The course's checks: `check(answer)` tries your function on values that were worked by hand."""

from collections.abc import Callable
from typing import Any

from . import beyond_a_loss, challenge, evidence, foundations, methods, preferences, real_data
from .claims import expect as expect

PARTS = (foundations, methods, beyond_a_loss, evidence, real_data, preferences, challenge)
EXERCISES = {name: exercise for part in PARTS for name, exercise in part.EXERCISES.items()}


def check(answer: Callable[..., Any]) -> bool:
    """Say whether `answer` solves the exercise of its name, and if not, what is likely wrong."""
    name = getattr(answer, "__name__", None)
    if name not in EXERCISES:
        print("Give check the function itself, with no brackets, and keep the name of its stub.")
        return False
    try:
        fault = EXERCISES[name].fault(answer)
    except NotImplementedError:
        print(f"Not done yet. Write the body of {name}, and run this cell again.")
        return False
    print("✓ Right." if fault is None else f"✗ Not right yet. {fault}")
    return fault is None
