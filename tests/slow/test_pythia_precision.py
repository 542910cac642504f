"""Pythia's huge attention scores do not spoil its gradient."""

import copy

import pytest
import torch

import kit
from kit.model.scoring.scorer import ScoreRequest
from tests.plain import flat
from tests.spying import one_step
from tests.tiny import ROWS

pytestmark = pytest.mark.slow


def test_pythias_gradient_equals_double_precision_despite_its_huge_attention_scores():
    lm = kit.load("EleutherAI/pythia-14m")
    exact = copy.deepcopy(lm.model).double()
    for row in ROWS[:4]:
        (span,) = lm.encoder.encode([row])[0].spans.values()
        (outputs,) = lm.scorer().run([ScoreRequest([span], ["logp"])])
        outputs["logp"].sum().backward()
        logits = exact(torch.tensor([span.inputs])).logits[0, -len(span.targets) :]
        logits.log_softmax(-1)[range(len(span.targets)), span.targets].sum().backward()
    found, expected = (
        torch.cat([p.grad.flatten().double() for p in m.parameters()]) for m in (lm.model, exact)
    )
    assert (found - expected).norm() / expected.norm() < 0.01


def test_pythia_trains_in_fp32_since_bf16_spoils_its_gradient(monkeypatch):
    monkeypatch.setattr("kit.model.base.fast_dtype", lambda device: torch.bfloat16)
    lm, term = kit.load("EleutherAI/pythia-14m"), kit.Term(kit.objectives.nll, ROWS)
    (run, exact), (_, rough) = (one_step(lm, term, precision=each) for each in ("auto", "bf16"))
    assert run.settings["computed_in"] == "fp32"
    assert (flat(rough.values()) - flat(exact.values())).norm() > 0.2 * flat(exact.values()).norm()
