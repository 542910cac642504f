"""A lesson's claims about its own run."""

import os

STRICT = "KIT_STRICT_LESSONS"  # the environment variable that CI sets


def expect(holds: object, claim: str, **found: object) -> None:
    """State what the lesson expects of a result. `found` names the values behind it.

    A claim that does not hold is an error in CI. A reader, who may have changed the settings, is
    told what came out, and the lesson goes on.
    """
    if holds:
        return
    values = (
        f"{name} = {x:.3g}" if isinstance(x, float) else f"{name} = {x}"
        for name, x in found.items()
    )
    message = f"With its own settings, the lesson expects that {claim}. This run differs"
    message += f": {', '.join(values)}." if found else "."
    if os.environ.get(STRICT):
        raise AssertionError(message)
    print(message)
