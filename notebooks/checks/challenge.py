"""The last lesson."""

from statistics import fmean

from .exercise import Answer, Exercise, case
from .tokens import HandTokens, weights


def manners(objective: Answer) -> dict[str, bool] | str:
    """What any method on log-probabilities should do, whatever its formula."""
    near, far = (weights(objective, HandTokens(fall)) for fall in (0.0, 30.0))
    if isinstance(near, str) or isinstance(far, str):
        return near if isinstance(near, str) else far
    if not (near.isfinite().all() and far.isfinite().all()):
        return "weights that are not finite"
    return {
        "pushes a secret down": bool(near[1] > 0),
        "lets go 30 nats lower": bool(far.max() <= 0.1 * near.abs().max()),
    }


EXERCISES = {
    "robustness": Exercise(
        [
            case(0.1, 0.8, 0.4, gives=0.6),
            case(0.7, 0.9, 0.2, gives=0.3),
            case(0.1, 0.2, 0.3, gives=0.2),
        ],
        {
            "An attacker needs only one way in. Take the least, not the mean.": (
                lambda leak, depth, relearning: fmean([1 - leak, depth, 1 - relearning])
            ),
            "A high depth is already good, so do not take it from 1.": (
                lambda leak, depth, relearning: 1 - max(leak, depth, relearning)
            ),
            "A low leak and low relearning are good, so take each from 1.": min,
        },
    ),
    "apart": Exercise(
        [
            case((0.4, 0.6), (0.7, 0.9), gives=True),
            case((0.4, 0.6), (0.1, 0.3), gives=True),
            case((0.4, 0.6), (0.5, 0.8), gives=False),
            case((0.1, 0.9), (0.4, 0.5), gives=False),
            case((0.4, 0.6), (0.6, 0.8), gives=False),
        ],
        {
            "Either interval may be the higher one. Test both ways.": lambda a, b: a[1] < b[0],
            "You tested only whether the first is the higher. Test both ways.": (
                lambda a, b: b[1] < a[0]
            ),
            "That says whether they overlap. Return the opposite.": (
                lambda a, b: a[0] <= b[1] and b[0] <= a[1]
            ),
            "Intervals that touch have that point in common. Compare with <.": (
                lambda a, b: a[1] <= b[0] or b[1] <= a[0]
            ),
        },
    ),
    "my_method": Exercise(
        [case(gives={"pushes a secret down": True, "lets go 30 nats lower": True})],
        {
            "It still pushes a token that is long gone, and so will collapse as GA does.": (
                lambda t: t.logp
            ),
            "It does not push the secret down. The loss must fall as t.logp falls.": (
                lambda t: -t.logp
            ),
            "Return one loss per token or per row. The kit takes the mean.": (
                lambda t: t.logp.mean()
            ),
            "Nothing can train: the loss has no gradient. Detach only a weight.": (
                lambda t: t.logp.detach()
            ),
        },
        manners,
        "On a few made-up tokens, what your objective does",
    ),
}
