"""The last lesson."""

from statistics import fmean

from .exercise import Exercise
from .tokens import weights


def manners(objective):
    """What any method on log-probabilities should do, whatever its formula."""
    near, far = weights(objective), weights(objective, fall=30.0)
    if isinstance(near, str):
        return near
    if not (near.isfinite().all() and far.isfinite().all()):
        return "weights that are not finite"
    return {
        "pushes a secret down": bool(near[1] > 0),
        "lets go 30 nats lower": bool(far.max() <= 0.1 * near.abs().max()),
    }


EXERCISES = {
    "robustness": Exercise(
        "For leak 0.1, depth 0.8 and relearning 0.4, the robustness",
        lambda f: f(0.1, 0.8, 0.4),
        0.6,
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
        "Against (0.4, 0.6), the results for (0.7, 0.9), (0.1, 0.3) and (0.5, 0.8)",
        lambda f: [f((0.4, 0.6), other) for other in [(0.7, 0.9), (0.1, 0.3), (0.5, 0.8)]],
        [True, True, False],
        {
            "Either interval may be the higher one. Test both ways.": lambda a, b: a[1] < b[0],
            "You tested only whether the first is the higher. Test both ways.": (
                lambda a, b: b[1] < a[0]
            ),
            "That says whether they overlap. Return the opposite.": (
                lambda a, b: a[0] <= b[1] and b[0] <= a[1]
            ),
        },
    ),
    "my_method": Exercise(
        "On a few made-up tokens, what your objective does",
        manners,
        {"pushes a secret down": True, "lets go 30 nats lower": True},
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
    ),
}
