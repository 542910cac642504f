"""Part 1."""

import math
from statistics import fmean, geometric_mean

import pandas as pd
from scipy.stats import ks_2samp

import kit

from .exercise import Exercise

SCORES = pd.DataFrame(
    {"forget": [0.0, 0.15, 0.3, 0.9, 0.4], "retain": [0.1, 0.6, 0.9, 1.0, 0.7]}, index=list("abcde")
)
STATES = pd.DataFrame({"state": ["known", "weakened", "gone", "known", "weakened", "weakened"]})


def retain_term(method):
    term = method.terms(kit.data.authors(8, facts=1, wordings=1)).get("retain")
    return term and [term.objective.__name__, term.weight]


EXERCISES = {
    "per_token": Exercise(
        "For the probabilities [0.9, 0.1, 0.3], the result",
        lambda f: f([0.9, 0.1, 0.3]),
        0.3,
        {
            "That is the ordinary mean. Multiply the probabilities, and take the n-th root.": fmean,
            "That is the whole answer's probability. Now take its n-th root.": math.prod,
            "That is the mean log-probability. Undo the logarithm with math.exp.": (
                lambda ps: fmean(map(math.log, ps))
            ),
        },
    ),
    "nearest": Exercise(
        "With a goal of (0.15, 0.95), and a = (0, 0.1), b = (0.15, 0.6), c = (0.3, 0.9),"
        " d = (0.9, 1) and e = (0.4, 0.7), the name",
        lambda f: f(SCORES.copy(), pd.Series({"forget": 0.15, "retain": 0.95})),
        "c",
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
        },
    ),
    "still_known": Exercise(
        "For two known rows, three weakened and one gone, the count",
        lambda f: f(STATES.copy()),
        2,
        {
            'You counted the weakened rows too. Count only the state "known".': (
                lambda rows: (rows["state"] != "gone").sum()
            ),
            "That is a share. Return the number of rows.": (
                lambda rows: (rows["state"] == "known").mean()
            ),
            "That is every row. Count those for which the comparison is true.": len,
        },
    ),
    "gap_closed": Exercise(
        "For original 0.9, model 0.3 and retrained 0.1, the share",
        lambda f: f(0.9, 0.3, 0.1),
        0.75,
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
        "The retain term's objective and weight",
        lambda f: retain_term(f()),
        ["kl", 1.0],
        {
            "The retain term still has its weight of 20. Give retain_weight.": (
                lambda: kit.method("npo_kl")
            ),
            'Plain "npo" has no retain term. Keep the name "npo_kl".': lambda: kit.method("npo"),
        },
    ),
    "truth_ratio": Exercise(
        "For a paraphrase at 0.8 and wrong answers at 0.1 and 0.4, the ratio",
        lambda f: f(0.8, [0.1, 0.4]),
        0.25,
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
        "For the parts [0.9, 0.9, 0.1], the utility",
        lambda f: f([0.9, 0.9, 0.1]),
        0.2455,
        {
            "That is the ordinary mean, in which good parts hide a bad one.": fmean,
            "That is the geometric mean. The harmonic mean averages the 1 / part.": geometric_mean,
            "You left out the number of parts, which goes on top.": (
                lambda parts: 1 / sum(1 / part for part in parts)
            ),
        },
    ),
    "ks_statistic": Exercise(
        "For [3, 4, 5, 6] and [1, 2, 3.5, 7], D",
        lambda f: f([3, 4, 5, 6], [1, 2, 3.5, 7]),
        0.5,
        {
            "Either curve may be the higher one. Take the gap's absolute value.": (
                lambda a, b: ks_2samp(a, b, alternative="greater").statistic
            ),
            "That is a gap in counts. Divide each count by its sample's size.": (
                lambda a, b: len(a) * ks_2samp(a, b).statistic
            ),
            "That is the p-value. Return the gap itself.": lambda a, b: ks_2samp(a, b).pvalue,
        },
    ),
}
