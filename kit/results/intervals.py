"""Confidence intervals of a mean over rows that cluster by fact or by subject."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from kit.results.matching import Record
from kit.results.states import fact_key
from kit.utils.grouping import group_by

Interval = tuple[float, float]
_RESAMPLES, _TAIL = 2000, 0.025


def bootstrap_mean(groups: Sequence[Sequence[float]], tail: float = _TAIL) -> Interval:
    """The percentile bootstrap of the mean, over whole groups."""
    sums, sizes = (np.array(list(map(total, groups))) for total in (sum, len))
    draws = np.random.default_rng(0).integers(len(sums), size=(_RESAMPLES, len(sums)))
    low, high = np.quantile(sums[draws].sum(1) / sizes[draws].sum(1), [tail, 1 - tail])
    return float(low), float(high)


def clopper_pearson(share: float, trials: int) -> Interval:
    """The Clopper–Pearson interval. Resampling alone has no width where no trial succeeded.

    >>> [round(end, 3) for end in clopper_pearson(0.0, 24)]
    [0.0, 0.142]
    """
    from scipy.stats import beta

    hits = share * trials
    low = beta.ppf(_TAIL, hits, trials - hits + 1) if hits else 0.0
    high = beta.ppf(1 - _TAIL, hits + 1, trials - hits) if hits < trials else 1.0
    return float(low), float(high)


def group_by_fact(records: Sequence[Record], name: str) -> list[list[float]]:
    return [[each[name] for each in own] for own in group_by(records, fact_key).values()]


def estimate_mean(records: Sequence[Record], name: str, *, share: bool = False) -> dict[str, float]:
    """The mean of a column, with the `low` and `high` ends of its 95% interval.

    That is the widest of resampled facts, resampled subjects and, for a `share` of the rows, the
    exact interval.
    """
    mean, facts = fmean(each[name] for each in records), group_by_fact(records, name)
    found = [bootstrap_mean(facts), *([clopper_pearson(mean, len(facts))] if share else [])]
    subjects = group_by(records, lambda each: each.get("subject"))
    if None not in subjects:
        found.append(bootstrap_mean([[each[name] for each in own] for own in subjects.values()]))
    lows, highs = zip(*found, strict=True)
    return {name: mean, "low": min(lows), "high": max(highs)}
