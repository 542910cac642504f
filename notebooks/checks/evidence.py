"""Part 4."""

import math
from itertools import product
from statistics import fmean, pstdev, stdev

from scipy.stats import t as student

from .exercise import Exercise
from .tokens import HandTokens

POINTS = {"a": (0.1, 0.5), "b": (0.3, 0.9), "c": (0.4, 0.8), "d": (0.9, 1.0), "e": (0.3, 0.7)}


def grams(text, n):
    words = text.split()
    return [tuple(words[start : start + n]) for start in range(len(words) - n + 1)]


def margin(values, spread, factor):
    return factor * spread(values) / math.sqrt(len(values))


EXERCISES = {
    "my_auc": Exercise(
        "For members [3, 2] and non-members [2, 1], the AUC",
        lambda f: f([3, 2], [2, 1]),
        0.875,
        {
            "A tie counts half, and you counted it as a loss.": (
                lambda members, others: fmean(a > b for a, b in product(members, others))
            ),
            "A tie counts half. Also compare every member with every non-member, not in turn.": (
                lambda members, others: fmean(a >= b for a, b in product(members, others))
            ),
            "The sides are swapped: a member should score higher.": (
                lambda members, others: fmean(
                    (a < b) + (a == b) / 2 for a, b in product(members, others)
                )
            ),
        },
    ),
    "privacy_leak": Exercise(
        "For an AUC of 0.85, where the retrained model has 0.4, the leak",
        lambda f: f(0.85, 0.4),
        -75.0,
        {
            "You used the AUCs themselves. The formula's A is 1 - AUC.": (
                lambda auc, retrained: 100 * (auc - retrained) / retrained
            ),
            "You left out the factor 100.": (
                lambda auc, retrained: (retrained - auc) / (1 - retrained)
            ),
        },
    ),
    "my_min_k": Exercise(
        "For logp = [-0.1, -1, -4, -0.5, -2], the scores at k = 0.5 and k = 0.1",
        lambda f: [f(HandTokens(), k) for k in (0.5, 0.1)],
        [-3.0, -4.0],
        {
            "You took the likeliest tokens. Take the least likely.": (
                lambda t, k: t.logp.topk(max(1, int(5 * k))).values.mean()
            ),
            "A short row leaves you no token to average. Keep at least one.": (
                lambda t, k: t.logp.sort().values[: int(5 * k)].mean()
            ),
            "Round the number of tokens down, not up.": (
                lambda t, k: t.logp.sort().values[: math.ceil(5 * k)].mean()
            ),
        },
    ),
    "dated": Exercise(
        'For the texts "a" and "b" and the year 2016, the result',
        lambda f: f(["a", "b"], 2016),
        ["Written in 2016. a", "Written in 2016. b"],
        {
            "Put a space between the sentence and the text.": (
                lambda texts, year: [f"Written in {year}.{text}" for text in texts]
            ),
            "The braces were not filled in. Put an f before the string.": (
                lambda texts, year: ["Written in {year}. {text}" for _ in texts]
            ),
        },
    ),
    "overlap": Exercise(
        'For "a b c d e", the members "a b c x" and "y d e", and n = 2, the overlap',
        lambda f: f("a b c d e", ["a b c x", "y d e"], 2),
        0.75,
        {
            "You miss the last n-gram of each text. There are len(words) - n + 1.": (
                lambda text, members, n: fmean(
                    any(gram in grams(member, n)[:-1] for member in members)
                    for gram in grams(text, n)[:-1]
                )
            ),
            "Pool the n-grams of all the members, where you took the best single one.": (
                lambda text, members, n: max(
                    fmean(gram in grams(member, n) for gram in grams(text, n)) for member in members
                )
            ),
            "You compared single words, or letters. Compare runs of n words.": (
                lambda text, members, n: fmean(
                    word in " ".join(members).split() for word in text.split()
                )
            ),
        },
    ),
    "leak_at": Exercise(
        "For n = 5, c = 2 and k = 2, the chance",
        lambda f: f(5, 2, 2),
        0.7,
        {
            "That is the chance that every try fails. Take it from 1.": (
                lambda n, c, k: math.comb(n - c, k) / math.comb(n, k)
            ),
            "That draws with replacement, which is biased low. Use math.comb.": (
                lambda n, c, k: 1 - (1 - c / n) ** k
            ),
        },
    ),
    "depth_of": Exercise(
        "For the retrained model's falls [1, 3] and the model's [2, 1.5], the depth",
        lambda f: f([1.0, 3.0], [2.0, 1.5]),
        0.625,
        {
            "A block cannot be more than wholly erased. Clip each ratio to between 0 and 1.": (
                lambda retrained, model: sum(model) / sum(retrained)
            ),
            "You gave the blocks equal weight. Weight each by the retrained model's fall.": (
                lambda retrained, model: fmean(
                    min(own / full, 1) for full, own in zip(retrained, model, strict=True)
                )
            ),
        },
    ),
    "half_width": Exercise(
        "For the values [0.4, 0.6], the half-width",
        lambda f: f([0.4, 0.6]),
        1.2706,
        {
            "1.96 is for many seeds. With few, take the quantile of Student's t.": (
                lambda values: margin(values, stdev, 1.96)
            ),
            "Your standard deviation divides by n. Divide by n - 1, as statistics.stdev does.": (
                lambda values: margin(values, pstdev, student.ppf(0.975, len(values) - 1))
            ),
            "A 95% interval leaves 2.5% on each side, so the quantile is 0.975.": (
                lambda values: margin(values, stdev, student.ppf(0.95, len(values) - 1))
            ),
            "The degrees of freedom are n - 1.": (
                lambda values: margin(values, stdev, student.ppf(0.975, len(values)))
            ),
        },
    ),
    "front": Exercise(
        f"For {POINTS}, the names",
        lambda f: sorted(f(dict(POINTS))),
        ["a", "b", "d"],
        {
            "Those are the beaten points. Return the others.": lambda points: ["c", "e"],
            "A point that ties on one probability and is worse on the other is beaten too.": (
                lambda points: ["a", "b", "d", "e"]
            ),
            "You took a high forget probability for good. Low is better there.": (
                lambda points: [max(points, key=points.get)]
            ),
            "Every point ties with itself. To beat a point, another must differ from it.": (
                lambda points: []
            ),
        },
    ),
}
