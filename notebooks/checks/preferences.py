"""Part 6."""

import math
from statistics import fmean

from scipy.special import expit

from .exercise import Exercise, case


def softplus(x: float) -> float:
    return math.log1p(math.exp(x))


def f1(labels: list[int], guesses: list[int], label: int) -> float:
    hits = sum(a == b == label for a, b in zip(labels, guesses, strict=True))
    return 2 * hits / (labels.count(label) + guesses.count(label))


EXERCISES = {
    "as_pair": Exercise(
        [
            case(
                "Hi",
                {"Go away.": 1, "Hello!": 5, "Yes?": 3},
                gives={"prompt": "Hi", "chosen": "Hello!", "rejected": "Go away."},
            ),
            case(
                "Tea?",
                {"Gladly.": 9, "Maybe.": 4, "No.": 2},
                gives={"prompt": "Tea?", "chosen": "Gladly.", "rejected": "No."},
            ),
        ],
        {
            "You ranked the answers by the alphabet. Give max and min key=ratings.get.": (
                lambda prompt, ratings: {
                    "prompt": prompt,
                    "chosen": max(ratings),
                    "rejected": min(ratings),
                }
            ),
            "The sides are swapped: the highest rating is chosen.": (
                lambda prompt, ratings: {
                    "prompt": prompt,
                    "chosen": min(ratings, key=ratings.get),
                    "rejected": max(ratings, key=ratings.get),
                }
            ),
        },
    ),
    "brevity_accuracy": Exercise(
        [case([-3, -1, -2, 0, 4], gives=0.7), case([1, 2, -1, 5], gives=0.25)],
        {
            "On a tie the judge guesses, and is right half the time.": (
                lambda gaps: fmean(gap < 0 for gap in gaps)
            ),
            "You counted a tie as right. It counts half.": (
                lambda gaps: fmean(gap <= 0 for gap in gaps)
            ),
            "That judge picks the longer side. A negative gap means that chosen is shorter.": (
                lambda gaps: fmean((gap > 0) + (gap == 0) / 2 for gap in gaps)
            ),
        },
    ),
    "damp": Exercise(
        [
            case(160, 10, 0.75, gives=20.0),
            case(4, 10, 0.75, gives=4.0),
            case(36, 4, 0.5, gives=12.0),
        ],
        {
            "A rare token must keep its count. Damp only above the median.": (
                lambda n, median, strength: median**strength * n ** (1 - strength)
            ),
            "The powers are swapped. The median takes the strength.": (
                lambda n, median, strength: min(n, n**strength * median ** (1 - strength))
            ),
            "You cut at the median, which is strength 1. Use the strength as a power.": (
                lambda n, median, strength: min(n, median)
            ),
        },
    ),
    "win_chance": Exercise(
        [case(3.0, 1.0, gives=0.8808), case(-1.0, 2.0, gives=0.0474)],
        {
            "The two are swapped: the higher reward should be likelier to win.": (
                lambda first, second: expit(second - first)
            ),
            "Only the difference of rewards has a meaning. Take its sigmoid.": (
                lambda first, second: first / (first + second)
            ),
        },
    ),
    "dpo_loss": Exercise(
        [
            case((-5.0, -6.0), (-4.0, -9.0), 0.5, gives=0.1269),
            case((-2.0, -4.0), (-5.0, -6.0), 2.0, gives=2.1269),
        ],
        {
            "You left out the reference. Each side counts by its gain, after - before.": (
                lambda chosen, rejected, beta: softplus(-beta * (chosen[1] - rejected[1]))
            ),
            "The sign is wrong: a larger margin must give a smaller loss.": (
                lambda chosen, rejected, beta: softplus(
                    beta * (chosen[1] - chosen[0] - rejected[1] + rejected[0])
                )
            ),
            "You left out beta.": (
                lambda chosen, rejected, beta: softplus(
                    rejected[1] - rejected[0] - chosen[1] + chosen[0]
                )
            ),
        },
    ),
    "suppression": Exercise(
        [case((20, 200), (3, 100), gives=0.7), case((10, 100), (30, 200), gives=-0.5)],
        {
            "You compared counts, so writing less would look like success. Compare rates.": (
                lambda before, after: 1 - after[0] / before[0]
            ),
            "That is the fall in the rate. Give it as a share of the rate before.": (
                lambda before, after: before[0] / before[1] - after[0] / after[1]
            ),
            "That is the share that is left. Take it from 1.": (
                lambda before, after: after[0] / after[1] / (before[0] / before[1])
            ),
        },
    ),
    "ftpo_preference": Exercise(
        [
            case(-2.0, 2.0, gives=4.0181),
            case(1.0, 2.0, gives=0.6566),
            case(3.0, 2.0, gives=0.0),
            case(0.0, 1.0, gives=1.3133),
        ],
        {
            "You left out the factor in front, so the loss never lets go.": (
                lambda lead, margin: softplus(margin - lead)
            ),
            "The factor in front must be clipped, at both 0 and 1.": (
                lambda lead, margin: (margin - lead) / margin * softplus(margin - lead)
            ),
            "The factor in front must not pass 1.": (
                lambda lead, margin: max((margin - lead) / margin, 0) * softplus(margin - lead)
            ),
        },
    ),
    "shown_as_mask": Exercise(
        [case(1000, gives=120.0), case(50, gives=6.0)],
        {
            "That many are picked, but only 80% of them become [MASK].": lambda n: 0.15 * n,
            "The 80% is a share of the picked tokens, which are 15% of all.": lambda n: 0.8 * n,
        },
    ),
    "macro_f1": Exercise(
        [
            case([0, 0, 0, 1], [0, 0, 1, 1], gives=0.7333),
            case([0, 1, 1, 1, 0], [1, 1, 1, 1, 0], gives=0.7619),
            case([0, 1], [0, 0], gives=0.3333),
        ],
        {
            "That is the accuracy. Find each label's F1, and take their mean.": (
                lambda labels, guesses: fmean(map(int.__eq__, labels, guesses))
            ),
            "That is label 1's F1 alone. Average it with label 0's.": (
                lambda labels, guesses: f1(labels, guesses, 1)
            ),
        },
    ),
}
