"""A lesson's claims about its own run."""

import os
from collections.abc import Mapping
from typing import Any

STRICT = "KIT_STRICT_LESSONS"  # the environment variable that CI sets


def _format(value: Any) -> str:
    """On one line, with three digits to a number."""
    if hasattr(value, "to_dict"):
        value = value.to_dict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return f"({', '.join(f'{name}: {_format(each)}' for name, each in value.items())})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format, value))}]"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def expect(holds: object, claim: str, **found: object) -> None:
    """State what the lesson expects of a result. `found` names the values behind it.

    A claim that does not hold is an error in CI. A reader, who may have changed the settings, is
    told what came out, and the lesson goes on.
    """
    if holds:
        return
    values = (f"{name} = {_format(value)}" for name, value in found.items())
    message = f"With its own settings, the lesson expects that {claim}. This run differs"
    message += f": {', '.join(values)}." if found else "."
    if os.environ.get(STRICT):
        raise AssertionError(message)
    print(message)
