"""Part 6."""

import math
from statistics import fmean

from scipy.special import expit

from .exercise import Exercise


def softplus(x):
    return math.log1p(math.exp(x))


def f1(labels, guesses, label):
    hits = sum(a == b == label for a, b in zip(labels, guesses, strict=True))
    return 2 * hits / (labels.count(label) + guesses.count(label))


EXERCISES = {
    "as_pair": Exercise(
        'For the prompt "Hi" and the ratings {"Go away.": 1, "Hello!": 5, "Yes?": 3}, the row',
        lambda f: f("Hi", {"Go away.": 1, "Hello!": 5, "Yes?": 3}),
        {"prompt": "Hi", "chosen": "Hello!", "rejected": "Go away."},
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
        "For the gaps [-3, -1, -2, 0, 4], the accuracy",
        lambda f: f([-3, -1, -2, 0, 4]),
        0.7,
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
        "With a median of 10 and strength 0.75, the counts for n = 160 and n = 4",
        lambda f: [f(n, 10, 0.75) for n in (160, 4)],
        [20.0, 4.0],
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
        "For the rewards 3 and 1, the chance",
        lambda f: f(3.0, 1.0),
        0.8808,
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
        "For chosen going from -5 to -6, rejected from -4 to -9, and beta = 0.5, the loss",
        lambda f: f((-5.0, -6.0), (-4.0, -9.0), 0.5),
        0.1269,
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
        "For 20 banned words in 200 before, and 3 in 100 after, the suppression",
        lambda f: f((20, 200), (3, 100)),
        0.7,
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
        "With a margin of 2, the losses for leads of -2, 1 and 3",
        lambda f: [f(lead, 2.0) for lead in (-2.0, 1.0, 3.0)],
        [4.0181, 0.6566, 0.0],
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
        "For 1,000 tokens, the number",
        lambda f: f(1000),
        120.0,
        {
            "That many are picked, but only 80% of them become [MASK].": lambda n: 0.15 * n,
            "The 80% is a share of the picked tokens, which are 15% of all.": lambda n: 0.8 * n,
        },
    ),
    "macro_f1": Exercise(
        "For the labels [0, 0, 0, 1] and the guesses [0, 0, 1, 1], the score",
        lambda f: f([0, 0, 0, 1], [0, 0, 1, 1]),
        0.7333,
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
