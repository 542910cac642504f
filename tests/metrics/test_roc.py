import numpy as np
import pytest

from kit.metrics import roc
from kit.results.audit import Audit
from kit.utils.errors import InputError


def test_ties_count_half_and_the_auc_is_not_folded():
    assert roc.auc([1, 1], [1, 1, 1]) == 0.5
    assert roc.auc([0, 1], [1, 2]) == 0.125
    assert roc.auc([np.inf, -np.inf], [0]) == 0.5


@pytest.mark.parametrize("seed", range(10))
def test_against_plain_counting(seed):
    random = np.random.default_rng(seed)
    members, nonmembers = random.integers(3, 30, 37), random.integers(0, 25, 60)
    area = np.mean([(a > b) + (a == b) / 2 for a in members for b in nonmembers])
    assert roc.auc(members, nonmembers) == pytest.approx(area)
    thresholds = [np.inf, *sorted({*members, *nonmembers}, reverse=True)]
    points = [(np.mean(nonmembers >= t), np.mean(members >= t)) for t in thresholds]
    curve = roc.curve(members, nonmembers)
    assert list(zip(*curve, strict=True)) == points
    assert np.trapezoid(curve[1], curve[0]) == pytest.approx(area)
    for limit in (0.01, 0.05, 0.5, 1):
        assert roc.tpr_at(members, nonmembers, limit) == max(
            tpr for fpr, tpr in points if fpr <= limit
        )


def test_a_rate_exactly_at_the_limit_counts():
    assert roc.tpr_at([94.5, 93.5], range(100), 0.05) == 0.5


@pytest.mark.parametrize(("rate", "enough"), [("tpr_5", 20), ("tpr_1", 100)])
def test_too_few_nonmembers_leave_a_rate_unresolved(rate, enough):
    for count in (enough - 1, enough):
        records = [{"side": "member"}] + [{"side": "nonmember"}] * count
        table = Audit("m", records, {"loss": np.arange(count + 1.0)}, [], [], 0).table
        assert table.loc["loss", f"{rate}_resolved"] == (count == enough)


def test_the_interval_is_seeded_and_as_wide_as_theory_says():
    members, nonmembers = np.random.default_rng(0).normal(size=(2, 200))
    low, high = roc.interval(members, nonmembers)
    assert low < roc.auc(members, nonmembers) < high
    # With no signal, the AUC's variance is (m + n + 1) / (12 m n).
    assert high - low == pytest.approx(2 * 1.96 * (401 / (12 * 200 * 200)) ** 0.5, rel=0.1)
    assert (
        roc.interval(members, nonmembers)
        == (low, high)
        != roc.interval(members, nonmembers, seed=1)
    )


def test_each_side_is_resampled_by_itself():
    seen = []
    roc.interval([1], [2, 3, 4], lambda a, b: seen.append((tuple(a), tuple(b))) or 0.0)
    assert len(seen) == 1000
    assert all(a == (1,) and len(b) == 3 and 1 not in b for a, b in seen)
    assert any(len(set(b)) < 3 for _, b in seen)


def test_a_curve_needs_both_sides():
    with pytest.raises(InputError, match="no values on one side"):
        roc.curve([], [1])
