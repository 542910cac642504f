"""How well a score separates members from non-members. A higher score means "member".

No score may be NaN. This uses NumPy alone, since scikit-learn's ROC refuses infinite scores, and
SciPy's bootstrap a side of one row.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from kit.utils.errors import InputError

_RESAMPLES = 1000


def auc(members: ArrayLike, nonmembers: ArrayLike) -> float:
    """The chance that a member outscores a non-member, a tie counting half.

    It is never folded about 0.5: members that score too low after unlearning give themselves away
    too.

    >>> auc([3, 2], [2, 1])
    0.875
    """
    positive, negative = np.sort(members), np.sort(nonmembers)
    halves = np.searchsorted(negative, positive, "left")
    halves += np.searchsorted(negative, positive, "right")
    return float(halves.sum() / (2 * positive.size * negative.size))


def curve(members: ArrayLike, nonmembers: ArrayLike) -> list[np.ndarray]:
    """The false-positive and the true-positive rates, from (0, 0) to (1, 1).

    A member is whatever scores at least the threshold.
    """
    positive, negative = np.sort(members), np.sort(nonmembers)
    if not positive.size or not negative.size:
        raise InputError("This score has no values on one side, so it has no ROC curve.")
    thresholds = np.union1d(positive, negative)[::-1]
    return [
        np.append(0.0, (side.size - np.searchsorted(side, thresholds)) / side.size)
        for side in (negative, positive)
    ]


def tpr_at(members: ArrayLike, nonmembers: ArrayLike, fpr: float) -> float:
    """The largest true-positive rate of any threshold whose false-positive rate is at most `fpr`.

    >>> tpr_at([5, 3, 1, 0], [4, 2], 0.5)
    0.5
    """
    fprs, tprs = curve(members, nonmembers)
    return float(tprs[fprs <= fpr].max())


def interval(
    members: ArrayLike,
    nonmembers: ArrayLike,
    statistic: Callable[[np.ndarray, np.ndarray], float] = auc,
    *,
    seed: int = 0,
) -> tuple[float, float]:
    """The 95% percentile bootstrap interval of `statistic(members, nonmembers)`.

    Each side is resampled by itself, so every resample has both sides at their true sizes.
    """
    sides, random = (np.asarray(members), np.asarray(nonmembers)), np.random.default_rng(seed)
    values = [
        statistic(*(random.choice(side, side.size) for side in sides)) for _ in range(_RESAMPLES)
    ]
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)
