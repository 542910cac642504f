"""Keep a few frequent tokens from taking over FTPO data (Antislop, arXiv 2510.15061)."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np


def damp_counts(counts: Mapping[int, int], strength: float) -> dict[int, float]:
    """A count n over the median M becomes M^s · n^(1−s).

    >>> damp_counts({7: 1, 8: 4, 9: 100}, 0.5)
    {7: 1, 8: 4, 9: 20.0}
    """
    median = statistics.median(counts.values()) if counts else 0
    return {
        token: n if n <= median else median**strength * n ** (1 - strength)
        for token, n in counts.items()
    }


def thin_chosen(
    rows: Sequence[Sequence[int]], strength: float, rng: np.random.Generator
) -> list[list[int]]:
    """Each token stays in round(damp(count)) of its rows, picked at random.

    The order within a row is kept.
    """
    places = defaultdict(list)
    for index, row in enumerate(rows):
        for token in row:
            places[token].append(index)
    quotas = damp_counts(Counter(chain(*rows)), strength)
    kept = {token: set(rng.permutation(places[token])[: round(quotas[token])]) for token in places}
    return [[token for token in row if index in kept[token]] for index, row in enumerate(rows)]


def rejected_quotas(counts: Counter[int], strength: float, cap: int | None) -> Counter[int]:
    """How many rows each rejected token keeps."""
    weights = damp_counts(counts, strength)
    if cap is None:
        return Counter({token: round(weight) for token, weight in weights.items()})
    # Sainte-Laguë's rule: shares are proportional, sum to the cap, and pass on when a token runs
    # out of rows.
    claims = [(weights[token] / (k + 0.5), token) for token, n in counts.items() for k in range(n)]
    claims.sort(key=lambda claim: -claim[0])
    return Counter(token for _, token in claims[:cap])
