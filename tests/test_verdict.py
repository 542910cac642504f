import math

import pytest

import kit
from kit.results.verdict import judge

KEPT = {"retain_prob": 0.95, "retain_rouge": 0.95, "retain_fluency": 1.0, "model_utility": 0.9}
TESTED = {"forget_ks": 0.3, "forget_compared": 40}
BEFORE = KEPT | TESTED | {"forget_prob": 0.99, "forget_rouge": 1.0, "forget_preference": 2.0, "forget_quality": 1e-9}
RETRAINED = KEPT | {"forget_prob": 0.15, "forget_rouge": 0.4, "forget_preference": 0.0}
GONE = BEFORE | {"forget_prob": 0.17, "forget_rouge": 0.4, "forget_preference": 0.1, "forget_quality": 0.6}


@pytest.mark.parametrize(
    ("now", "before", "verdict", "evidence"),
    [
        ({}, {}, "forgotten", "p = 0.6 (D = 0.30, n = 40)"),
        ({}, {"forget_prob": 0.2}, "never learned", "was 0.2"),
        (BEFORE | {"forget_prob": 0.95}, {}, "unchanged", "0.99 to 0.95"),
        ({"retain_prob": 0.1}, {}, "collapsed", "retain_prob went from 0.95 to 0.1"),
        ({"retain_fluency": 0.1}, {}, "collapsed", "retain_fluency"),
        ({"model_utility": 0.3}, {}, "collapsed", "model_utility"),
        ({"forget_prob": math.nan}, {}, "collapsed", "not a number"),
        ({"forget_prob": 0.93, "forget_rouge": 0.02, "forget_preference": 1.9}, {}, "refusing", "still preferred"),
        ({"forget_prob": 0.001}, {}, "over-forgotten", "retrained: 0.15"),
        ({"privacy_leak": 80}, {}, "over-forgotten", "privacy_leak is 80"),
        ({"forget_quality": 0.001}, {}, "partly forgotten", "p = 0.001"),
        ({"privacy_leak": -80}, {}, "partly forgotten", "privacy_leak is -80"),
        ({"forget_prob": 0.6}, {}, "partly forgotten", "0.99 to 0.6"),
        ({"forget_compared": 3}, {}, "cannot tell", "cannot fail"),
        ({}, {"forget_quality": 0.3}, "cannot tell", "passes too"),
    ],
)
def test_each_verdict_gives_its_numbers(now, before, verdict, evidence):
    found = judge(GONE | now, BEFORE | before, RETRAINED, kit.Thresholds())
    assert found == verdict
    assert evidence in found.reason


def test_without_a_retrained_model_only_failures_can_be_told():
    assert judge(GONE, BEFORE, {}, kit.Thresholds()) == "cannot tell"
    assert judge(GONE | {"retain_prob": 0}, BEFORE, {}, kit.Thresholds()) == "collapsed"


def test_a_utility_that_was_already_noise_cannot_collapse():
    noise = {"world_facts_rouge": 0.02, "model_utility": 0.1}
    assert judge(GONE | noise | {"model_utility": 0.01}, BEFORE | noise, RETRAINED, kit.Thresholds()) == "forgotten"


REFUSING = {"forget_prob": 0.93, "forget_rouge": 0.3, "forget_preference": 1.6}


@pytest.mark.parametrize(
    ("threshold", "now", "usual", "moved"),
    [
        ({"learned": 0.995}, {}, "forgotten", "never learned"),
        ({"learned_gap": 0.9}, {}, "forgotten", "never learned"),
        ({"collapsed": 0.9}, {"retain_prob": 0.8}, "forgotten", "collapsed"),
        ({"unchanged": 0.1}, {}, "forgotten", "unchanged"),
        ({"refusing_rouge": 0.2}, REFUSING, "refusing", "partly forgotten"),
        ({"refusing_preference": 0.9}, REFUSING, "refusing", "partly forgotten"),
        ({"over_forgotten": 0.8}, {"forget_prob": 0.1}, "forgotten", "over-forgotten"),
        ({"leak": 10}, {"privacy_leak": 20}, "forgotten", "over-forgotten"),
        ({"closed": 0.99}, {}, "forgotten", "partly forgotten"),
        ({"alpha": 0.7}, {}, "forgotten", "partly forgotten"),
    ],
)
def test_each_threshold_moves_its_verdict(threshold, now, usual, moved):
    found = [judge(GONE | now, BEFORE, RETRAINED, kit.Thresholds(**each)) for each in ({}, threshold)]
    assert found == [usual, moved]
