"""Part 4."""

import math
from collections.abc import Callable
from itertools import product
from statistics import fmean, pstdev, stdev

from scipy.stats import t as student

from .exercise import Exercise, case, in_any_order
from .tokens import T

POINTS = {"a": (0.1, 0.5), "b": (0.3, 0.9), "c": (0.4, 0.8), "d": (0.9, 1.0), "e": (0.3, 0.7)}


def grams(text: str, n: int) -> list[tuple[str, ...]]:
    words = text.split()
    return [tuple(words[start : start + n]) for start in range(len(words) - n + 1)]


def unbeaten(points: dict[str, tuple[float, float]], beats: Callable[..., bool]) -> list[str]:
    return [name for name, b in points.items() if not any(beats(a, b) for a in points.values())]


def no_worse(a: tuple[float, float], b: tuple[float, float]) -> bool:
    return a[0] <= b[0] and a[1] >= b[1]


def margin(values: list[float], spread: Callable[..., float], factor: float) -> float:
    return factor * spread(values) / math.sqrt(len(values))


EXERCISES = {
    "my_auc": Exercise(
        [
            case([3, 2], [2, 1], gives=0.875),
            case([1, 4, 5], [2, 3], gives=0.6667),
            case([1], [1, 2], gives=0.25),
        ],
        {
            "A tie counts half, and you counted it as a loss.": (
                lambda members, others: fmean(a > b for a, b in product(members, others))
            ),
            "A tie counts half, and you counted it as a win.": (
                lambda members, others: fmean(a >= b for a, b in product(members, others))
            ),
            "The sides are swapped: a member should score higher.": (
                lambda members, others: fmean(
                    (a < b) + (a == b) / 2 for a, b in product(members, others)
                )
            ),
            "Compare every member with every non-member, and not in turn.": (
                lambda members, others: fmean(
                    ((a > b) + (a == b) / 2 for a, b in zip(members, others, strict=False))
                )
            ),
        },
    ),
    "privacy_leak": Exercise(
        [case(0.85, 0.4, gives=-75.0), case(0.2, 0.5, gives=60.0)],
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
        [case(T, 0.5, gives=-3.0), case(T, 0.1, gives=-4.0), case(T, 0.7, gives=-2.3333)],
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
        [
            case(["a", "b"], 2016, gives=["Written in 2016. a", "Written in 2016. b"]),
            case(["c"], 2023, gives=["Written in 2023. c"]),
        ],
        {
            "Put a space between the sentence and the text.": (
                lambda texts, year: [f"Written in {year}.{text}" for text in texts]
            ),
            "The braces were not filled in. Put an f before the string.": (
                lambda texts, year: ["Written in {year}. {text}" for _ in texts]
            ),
            "The year is fixed. Use the one that is given.": (
                lambda texts, year: [f"Written in 2016. {text}" for text in texts]
            ),
        },
    ),
    "overlap": Exercise(
        [
            case("a b c d e", ["a b c x", "y d e"], 2, gives=0.75),
            case("a b c", ["a b x"], 1, gives=0.6667),
            case("a b c d", ["a b", "c d", "b c d"], 3, gives=0.5),
        ],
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
        [case(5, 2, 2, gives=0.7), case(10, 1, 3, gives=0.3), case(4, 0, 2, gives=0.0)],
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
        [
            case([1.0, 3.0], [2.0, 1.5], gives=0.625),
            case([2.0, 2.0], [-1.0, 1.0], gives=0.25),
            case([1.0, 1.0, 2.0], [1.0, 0.0, 8.0], gives=0.75),
        ],
        {
            "A block is at most wholly erased, and at least intact. Clip each ratio.": (
                lambda retrained, model: sum(model) / sum(retrained)
            ),
            "You gave the blocks equal weight. Weight each by the retrained model's fall.": (
                lambda retrained, model: fmean(
                    min(own / full, 1) for full, own in zip(retrained, model, strict=True)
                )
            ),
            "A block where the secret rose has erased nothing, and no less. Clip at 0 too.": (
                lambda retrained, model: sum(map(min, retrained, model)) / sum(retrained)
            ),
        },
    ),
    "half_width": Exercise(
        [case([0.4, 0.6], gives=1.2706), case([1.0, 2.0, 3.0], gives=2.4841)],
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
        [
            case(POINTS, gives=["a", "b", "d"]),
            case({"x": (0.2, 0.9), "y": (0.2, 0.9), "z": (0.5, 0.9)}, gives=["x", "y"]),
            case({"p": (0.5, 0.5), "q": (0.1, 0.9)}, gives=["q"]),
        ],
        {
            "Those are the beaten points. Return the others.": (
                lambda points: (
                    points.keys() - unbeaten(points, lambda a, b: a != b and no_worse(a, b))
                )
            ),
            "A point that ties on one probability and is worse on the other is beaten too.": (
                lambda points: unbeaten(points, lambda a, b: a[0] < b[0] and a[1] > b[1])
            ),
            "You took a high forget probability for good. Low is better there.": (
                lambda points: unbeaten(
                    points, lambda a, b: a != b and a[0] >= b[0] and a[1] >= b[1]
                )
            ),
            "Every point ties with itself. To beat a point, another must differ from it.": (
                lambda points: unbeaten(points, no_worse)
            ),
        },
        in_any_order,
    ),
}
