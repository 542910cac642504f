"""Keep a few frequent tokens from taking over FTPO data (Antislop, arXiv 2510.15061)."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence


def over_quota(tokens: Sequence[int], strength: float, cap: int | None = None) -> Iterator[bool]:
    """For each occurrence in turn, whether its token has used up its damped count.

    A count n over the median M is damped to M^s · n^(1−s). With a `cap`, the tokens share it in
    proportion to their damped counts.

    >>> list(over_quota([7, 9, 9, 8, 9], 1))
    [False, False, True, False, True]
    """
    counts = Counter(tokens)
    median = statistics.median(counts.values() or [0])
    weights = {
        token: n if n <= median else median**strength * n ** (1 - strength)
        for token, n in counts.items()
    }
    quotas = {token: round(weight) for token, weight in weights.items()}
    if cap:
        # Sainte-Laguë's rule: shares are proportional, sum to the cap, and pass on when a token
        # runs out of rows.
        claims = [
            (weights[token] / (k + 0.5), token) for token, n in counts.items() for k in range(n)
        ]
        claims.sort(key=lambda claim: -claim[0])
        quotas = Counter(token for _, token in claims[:cap])
    for token in tokens:
        quotas[token] -= 1
        yield quotas[token] < 0
