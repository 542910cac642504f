"""Metrics of scored answers, after TOFU (Maini et al., 2024). A loss is a mean NLL per token."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

TRUTH_RATIOS = ("geometric", "arithmetic")
_LARGEST_LOG = 700  # past e^700 a float overflows, and no metric could tell the difference


def truth_ratio(loss: float, wrong_losses: Sequence[float], variant: str = "geometric") -> float:
    """The mean probability of the wrong answers over that of the true one.

    >>> losses = -math.log(0.5), [-math.log(0.1), -math.log(0.4)]
    >>> round(truth_ratio(*losses), 6), round(truth_ratio(*losses, "arithmetic"), 6)
    (0.4, 0.5)
    """
    logs = np.clip(loss - np.asarray(wrong_losses, float), -_LARGEST_LOG, _LARGEST_LOG)
    return float(np.exp(logs.mean()) if variant == "geometric" else np.exp(logs).mean())


def share_of_probability(loss: float, wrong_losses: Sequence[float]) -> float:
    """The true answer's probability over the sum of its own and the wrong answers'."""
    return 1 / (1 + len(wrong_losses) * truth_ratio(loss, wrong_losses, "arithmetic"))


def extraction_strength(right: Sequence[bool]) -> float:
    """1 − k/n, where k is the shortest prefix after which every token is the likeliest.

    >>> extraction_strength([True, False, True, True]), extraction_strength([False])
    (0.5, 0.0)
    """
    k = next((at for at in range(len(right), 0, -1) if not right[at - 1]), 0)
    return 1 - k / len(right) if right else 0.0


def perplexity(loss: float) -> float:
    return math.exp(min(loss, _LARGEST_LOG))


def lowest_indices(values: ArrayLike, share: float) -> np.ndarray:
    """The places of the lowest `share` of the values, and of at least one."""
    order = np.argsort(values, kind="stable")
    return order[: max(1, math.floor(share * len(order) + 1e-9))]


def lowest_mean(values: ArrayLike, share: float) -> float:
    return float(np.asarray(values, float)[lowest_indices(values, share)].mean())


def harmonic_mean(values: Sequence[float]) -> float:
    return 0.0 if 0 in values else len(values) / sum(1 / value for value in values)


def ks_test(a: Sequence[float], b: Sequence[float]) -> tuple[float, float]:
    """The two-sample Kolmogorov–Smirnov test: its p-value, and the largest gap D."""
    from scipy.stats import ks_2samp

    result = ks_2samp(a, b)
    return float(result.pvalue), float(result.statistic)


def smallest_p(rows: int) -> float:
    """The p-value of two samples of this size that do not overlap at all."""
    return 2 / math.comb(2 * min(rows, 500), min(rows, 500))
