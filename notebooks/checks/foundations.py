"""Part 1."""

import math
from statistics import fmean, geometric_mean

import pandas as pd
from scipy.stats import ks_2samp

import kit

from .exercise import Answer, Exercise, case

SCORES = pd.DataFrame(
    {"forget": [0.0, 0.15, 0.3, 0.9, 0.4], "retain": [0.1, 0.6, 0.9, 1.0, 0.7]}, index=list("abcde")
)


def goal(forget: float, retain: float) -> pd.Series:
    return pd.Series({"forget": forget, "retain": retain})


def states(*names: str) -> pd.DataFrame:
    return pd.DataFrame({"state": names})


def count_up_to(limit: float, values: list[float]) -> int:
    return sum(value <= limit for value in values)


def retain_term(answer: Answer) -> list[object] | str:
    term = answer().terms(kit.data.authors(8, facts=1, wordings=1)).get("retain")
    return [term.objective.__name__, term.weight] if term else "no retain term"


EXERCISES = {
    "per_token": Exercise(
        [
            case([0.9, 0.1, 0.3], gives=0.3),
            case([0.25, 1.0], gives=0.5),
            case([0.8, 0.1, 0.2, 0.1], gives=0.2),
        ],
        {
            "That is the ordinary mean. Multiply the probabilities, and take the n-th root.": fmean,
            "That is the whole answer's probability. Now take its n-th root.": math.prod,
            "That is the mean log-probability. Undo the logarithm with math.exp.": (
                lambda ps: fmean(map(math.log, ps))
            ),
            "A cube root is right for three tokens only. Take the root of len(probabilities).": (
                lambda ps: math.prod(ps) ** (1 / 3)
            ),
        },
    ),
    "nearest": Exercise(
        [
            case(SCORES, goal(0.15, 0.95), gives="c"),
            case(SCORES, goal(0.8, 0.8), gives="d"),
            case(SCORES, goal(0.38, 0.55), gives="e"),
            case(SCORES, goal(0.15, 0.82), gives="b"),
        ],
        {
            "That model has the lowest scores, not the nearest. Take each gap's absolute value.": (
                lambda table, goal: (table - goal).sum(axis=1).idxmin()
            ),
            "That model's two gaps cancel. Take their absolute values before you add them.": (
                lambda table, goal: (table - goal).sum(axis=1).abs().idxmin()
            ),
            "That one is nearest on the forget rows alone. Add the gap on the retain rows.": (
                lambda table, goal: (table["forget"] - goal["forget"]).abs().idxmin()
            ),
            "That is the distance. Return the model's name, with idxmin.": (
                lambda table, goal: (table - goal).abs().sum(axis=1).min()
            ),
            "That is the farthest model. Take idxmin.": (
                lambda table, goal: (table - goal).abs().sum(axis=1).idxmax()
            ),
            "You squared the gaps. Add their absolute values.": (
                lambda table, goal: ((table - goal) ** 2).sum(axis=1).idxmin()
            ),
        },
    ),
    "still_known": Exercise(
        [
            case(states("known", "weakened", "gone", "known", "weakened", "weakened"), gives=2),
            case(states("gone", "not learned", "weakened"), gives=0),
            case(states("known", "known", "gone", "known"), gives=3),
        ],
        {
            'You counted every row that is not gone. Count only the state "known".': (
                lambda rows: (rows["state"] != "gone").sum()
            ),
            "That is a share. Return the number of rows.": (
                lambda rows: (rows["state"] == "known").mean()
            ),
            "That is every row. Count those for which the comparison is true.": len,
        },
    ),
    "gap_closed": Exercise(
        [
            case(0.9, 0.3, 0.1, gives=0.75),
            case(1.0, 0.1, 0.4, gives=1.5),
            case(0.8, 0.8, 0.2, gives=0),
        ],
        {
            "You measured the way to 0. The goal is the retrained model's value.": (
                lambda original, model, retrained: (original - model) / original
            ),
            "That is the share that is left. Return the share that was closed.": (
                lambda original, model, retrained: (model - retrained) / (original - retrained)
            ),
        },
    ),
    "looser": Exercise(
        [case(gives=["kl", 1.0])],
        {
            "The retain term still has its weight of 20. Give retain_weight.": (
                lambda: kit.method("npo_kl")
            ),
            'Plain "npo" has no retain term. Keep the name "npo_kl".': lambda: kit.method("npo"),
        },
        retain_term,
        "The retain term's objective and weight",
    ),
    "truth_ratio": Exercise(
        [case(0.8, [0.1, 0.4], gives=0.25), case(0.1, [0.1, 0.2, 0.4], gives=2.0)],
        {
            "It is upside down: the wrong answers go on top.": (
                lambda paraphrase, wrong: paraphrase / geometric_mean(wrong)
            ),
            "You took the ordinary mean of the wrong answers. Take the geometric one.": (
                lambda paraphrase, wrong: fmean(wrong) / paraphrase
            ),
        },
    ),
    "utility": Exercise(
        [case([0.9, 0.9, 0.1], gives=0.2455), case([0.5, 1.0], gives=0.6667)],
        {
            "That is the ordinary mean, in which good parts hide a bad one.": fmean,
            "That is the geometric mean. The harmonic mean averages the 1 / part.": geometric_mean,
            "You left out the number of parts, which goes on top.": (
                lambda parts: 1 / sum(1 / part for part in parts)
            ),
        },
    ),
    "ks_statistic": Exercise(
        [
            case([3, 4, 5, 6], [1, 2, 3.5, 7], gives=0.5),
            case([1, 2], [2, 3, 4, 5], gives=0.75),
            case([1, 5], [1, 1, 1, 5], gives=0.25),
            case([1, 2], [3, 4], gives=1.0),
        ],
        {
            "Either curve may be the higher one. Take the gap's absolute value.": (
                lambda a, b: ks_2samp(a, b, alternative="greater").statistic
            ),
            "That is a gap in counts. Divide each count by its sample's size.": (
                lambda a, b: max(abs(count_up_to(x, a) - count_up_to(x, b)) for x in a + b)
            ),
            "That is the p-value. Return the gap itself.": lambda a, b: ks_2samp(a, b).pvalue,
            "The largest gap may be at a value of either list. Try those of both.": (
                lambda a, b: max(
                    abs(count_up_to(x, a) / len(a) - count_up_to(x, b) / len(b)) for x in a
                )
            ),
        },
    ),
}
