"""Runs that end early, with a loss that is not finite."""

import pytest
import torch

import kit
from tests.spying import same_weights, weights
from tests.tiny import ROWS, tiny_lm


@pytest.fixture(scope="module")
def lm():
    return tiny_lm()


@pytest.mark.parametrize("optimizer", [None, torch.optim.SGD])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x + torch.inf, "the a loss"),
        (lambda x: x + (x - x.detach()).sqrt(), "the gradient"),
    ],
)
def test_a_non_finite_loss_stops_the_run_before_the_update_and_keeps_its_history(
    lm, optimizer, spoil, message
):
    kept = []
    terms = {"a": kit.Term(lambda t: spoil(t.logp) if len(kept) == 2 else t.logp, ROWS)}
    with pytest.warns(kit.KitWarning, match=f"step 2: {message} is not finite"):
        trained, run = kit.train(
            lm,
            terms,
            steps=5,
            optimizer=optimizer,
            callbacks=[lambda m, _: kept.append(weights(m))],
        )
    assert run.status == "diverged" and len(run.history) == 3
    assert same_weights(weights(trained), kept[-1])
