"""Lean training with the optimiser's update compiled."""

import pytest
import torch

import kit
from tests.spying import same_weights, weights
from tests.tiny import ROWS, tiny_lm

pytestmark = pytest.mark.slow


def test_the_compiled_update_rounds_by_the_runs_seed():
    def trained(seed):
        options = {"steps": 3, "lr": 1e-3, "trainable": "norm", "seed": seed, "memory": "lean"}
        terms = {"loss": kit.Term(kit.objectives.nll, ROWS[:1])}
        return weights(kit.train(tiny_lm(dtype=torch.bfloat16), terms, **options)[0])

    assert same_weights(trained(0), trained(0))
    assert not same_weights(trained(0), trained(1))
