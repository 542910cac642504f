"""The CPU's shortcuts give the plain results."""

import threading

import pytest
import torch

import kit
from kit import objectives as o
from kit.model.scoring import cpu, head
from tests.spying import one_step
from tests.tiny import ROWS, tiny_lm, tiny_model, tiny_tokenizer

TERMS = {"npo": kit.Term(o.npo, ROWS[:4]), "kl": kit.Term(o.kl, ROWS[4:])}


def test_tiles_in_threads_give_the_gradient_of_one_thread(monkeypatch):
    monkeypatch.setitem(head._TILE_LOGITS, "cpu", 1)
    lm, other = (kit.LM(tiny_model("phi", seed, 5000), tiny_tokenizer()) for seed in (0, 1))
    _, expected = one_step(lm, TERMS, reference=other)
    torch.set_num_threads(3)
    torch.testing.assert_close(one_step(lm, TERMS, reference=other)[1], expected)
    with torch.inference_mode():
        assert kit.evaluate(lm, {"forget": ROWS}, max_new_tokens=0).metrics["forget_loss"] > 0


def test_each_worker_has_one_core_and_other_threads_keep_theirs():
    torch.set_num_threads(2)
    found = list(cpu.thread_map(lambda _: torch.get_num_threads(), range(8), torch.device("cpu")))
    later = threading.Thread(target=lambda: found.append(torch.get_num_threads()))
    later.start()
    later.join()
    assert [*found, torch.get_num_threads()] == [1] * 8 + [2, 2]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize(
    ("model", "options"),
    [
        ({}, {}),
        ({"architecture": "phi"}, {"activation_checkpointing": True}),
        ({"lora": 2}, {}),
        ({"architecture": "gemma2"}, {}),
    ],
)
def test_onednn_gives_the_plain_gradient(model, options, monkeypatch):
    lm, other = tiny_lm(**model), tiny_lm(seed=1, **model)
    _, expected = one_step(lm, TERMS, reference=other, **options)
    for name, value in {"_has_onednn": lambda: True, "_MIN_WORK": 0, "_MIN_WEIGHTS": 0}.items():
        monkeypatch.setattr(cpu, name, value)
    with torch.profiler.profile() as profile:
        _, found = one_step(lm, TERMS, reference=other, **options)
    assert any("_linear_pointwise" in event.key for event in profile.key_averages())
    for name, gradient in expected.items():
        assert (found[name] - gradient).norm() <= 1e-4 * gradient.norm() + 1e-5, name
    assert not any("forward" in vars(module) for module in lm.model.modules())


def test_a_second_derivative_goes_through_a_onednn_layer(monkeypatch):
    monkeypatch.setattr(cpu, "_MIN_WORK", 0)
    monkeypatch.setattr(cpu, "_MIN_WEIGHTS", 0)
    layer, x = torch.nn.Linear(4, 3), torch.ones(2, 4, requires_grad=True)

    def curvature():
        (slope,) = torch.autograd.grad(layer(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), layer.weight)

    with cpu.onednn_layers(layer, x.device):
        found = curvature()
    torch.testing.assert_close(found, curvature())
