"""Part 3."""

import pandas as pd
from torch import Tensor

from .exercise import Exercise, case
from .tokens import vector

EDITS = pd.DataFrame(
    {"forget_prob": [1.0, 0.7, 0.4, 0.1], "retain_prob": [0.99, 0.95, 0.85, 0.3]},
    index=[0, 1.5, 2.5, 4],
)


def effects(**groups: tuple[float, float]) -> pd.DataFrame:
    return pd.DataFrame.from_dict(groups, orient="index", columns=["unlearning", "retaining"])


def projected(forget: Tensor, retain: Tensor) -> Tensor:
    return forget - min(forget.dot(retain), 0) / retain.dot(retain) * retain


EXERCISES = {
    "predicted_change": Exercise(
        [case(-40.0, 0.01, gives=0.4), case(5.0, 0.1, gives=-0.5)],
        {
            "The sign is wrong: a step goes against the gradient.": (
                lambda effect, eta: eta * effect
            ),
            "You left out the step's size.": lambda effect, eta: -effect,
        },
    ),
    "best_group": Exercise(
        [
            case(effects(a=(-100, -50), b=(-30, -3), c=(-2, -1.5)), gives="b"),
            case(effects(a=(-10, -8), b=(-50, -10), c=(-20, 2)), gives="c"),
            case(effects(a=(-4, -1), b=(-90, -85), c=(-1, -0.9)), gives="a"),
        ],
        {
            "That group unlearns most, whatever the harm. Compare the ratio of its effects.": (
                lambda table: table["unlearning"].idxmin()
            ),
            "That group harms least, however little it does. Compare the ratio of its effects.": (
                lambda table: table["retaining"].idxmax()
            ),
            "That group harms most for what it unlearns. Take the least ratio.": (
                lambda table: (table["retaining"] / table["unlearning"]).idxmax()
            ),
        },
    ),
    "repairing": Exercise(
        [
            case(vector(1, -1), vector(0, 2), gives=[1, 2]),
            case(vector(1, 1), vector(0, 2), gives=[1, 3]),
            case(vector(-2, 0), vector(1, 1), gives=[0, 2]),
        ],
        {
            "That is GRU alone. Add the retain gradient to it.": projected,
            "That is the plain sum. Remove the conflict first.": (
                lambda forget, retain: forget + retain
            ),
            "You project even when the two agree. Do it only if their dot product is negative.": (
                lambda forget, retain: (
                    forget - forget.dot(retain) / retain.dot(retain) * retain + retain
                )
            ),
        },
    ),
    "edited": Exercise(
        [case(1.0, 1.5, 4.0, gives=-1.0), case(2.0, 1.0, 0.5, gives=2.5)],
        {
            "That adds the task vector, which teaches more. Subtract it.": (
                lambda target, tuned, alpha: target + alpha * (tuned - target)
            ),
            "The task vector is tuned - target, not the tuned weights themselves.": (
                lambda target, tuned, alpha: target - alpha * tuned
            ),
        },
    ),
    "largest_safe": Exercise(
        [case(EDITS, 0.8, gives=2.5), case(EDITS, 0.95, gives=1.5), case(EDITS, 0.2, gives=4)],
        {
            "That alpha keeps the most. Take the largest one that keeps enough.": (
                lambda edits, least: edits["retain_prob"].idxmax()
            ),
            "That alpha forgets most, but keeps too little. Filter on retain_prob first.": (
                lambda edits, least: edits["forget_prob"].idxmin()
            ),
            "An alpha that keeps exactly `least` is safe too. Compare with >=.": (
                lambda edits, least: edits[edits["retain_prob"] > least].index.max()
            ),
        },
    ),
    "distillation_loss": Exercise(
        [
            case(vector(0.9, 0.1), vector(0.5, 0.5), gives=0.3681),
            case(vector(0.5, 0.25, 0.25), vector(0.25, 0.25, 0.5), gives=0.1733),
        ],
        {
            "The two are swapped: the teacher's probabilities weight the sum.": (
                lambda teacher, student: (student * (student / teacher).log()).sum()
            ),
            "That is the cross-entropy, which is not 0 for a perfect student.": (
                lambda teacher, student: -(teacher * student.log()).sum()
            ),
            "Sum over the vocabulary, where you took the mean.": (
                lambda teacher, student: (teacher * (teacher / student).log()).mean()
            ),
        },
    ),
}
