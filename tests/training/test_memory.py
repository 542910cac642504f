import functools
import gc
import weakref

import pytest
import torch

import kit
from kit import objectives as o
from tests.spying import hooks, one_step, passes
from tests.tiny import ROWS, tiny_lm

pytestmark = pytest.mark.integration

TERMS = {
    "npo": kit.Term(o.npo, ROWS[:4]),
    "kl": kit.Term(o.kl, ROWS[4:]),
    "rmu": kit.Term(o.rmu, ROWS[2:6]),
}


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ({}, {}),
        ({}, {"precision": "bf16"}),
        ({"lora": 2, "dtype": torch.bfloat16}, {}),
        ({"dtype": torch.bfloat16}, {"trainable": "layers.0."}),
        ({"architecture": "gpt2"}, {}),
        ({"architecture": "gpt_neox"}, {}),
        ({"architecture": "gemma2"}, {}),
    ],
    ids=str,
)
def test_activation_checkpointing_gives_the_same_gradient(model, options):
    lm, other = tiny_lm(**model), tiny_lm(seed=1, **model)
    _, expected = one_step(lm, TERMS, reference=other, **options)
    _, found = one_step(lm, TERMS, reference=other, activation_checkpointing=True, **options)
    assert any(grad.any() for grad in expected.values())
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_activation_checkpointing_keeps_less_and_leaves_nothing_behind():
    def kept(**options):
        lm, sizes = tiny_lm(num_hidden_layers=8), []
        calls = passes(lm, lm.model.model.layers[0].mlp)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: sizes.append(x.numel()) or x, lambda x: x
        ):
            model, _ = kit.train(lm, {"loss": kit.Term(o.nll, ROWS)}, steps=1, **options)
        assert not any("forward" in vars(module) for module in model.model.modules())
        return sum(sizes), len(calls)

    plain, recomputed = kept(), kept(activation_checkpointing=True)
    assert recomputed[0] < plain[0] / 5
    assert (plain[1], recomputed[1]) == (1, 2)


def host():
    torch.empty(1 << 60, dtype=torch.uint8)


def cuda():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.parametrize("run_out", [host, cuda])
@pytest.mark.parametrize(
    ("place", "options", "advice"),
    [
        ("pass", {"micro_batch_size": 4}, "set micro_batch_size=2"),
        ("pass", {"micro_batch_size": 1}, "less, set activation_checkpointing=True"),
        ("update", {}, "optimiser's state. To need less, set inplace=True.*lora=True"),
    ],
)
def test_running_out_of_memory_frees_the_run_and_names_the_setting(run_out, place, options, advice):
    lm, held = tiny_lm(), []
    _ = lm.capabilities  # transformers adds hooks of its own on first use
    before = hooks(lm)

    class Optimizer(torch.optim.SGD):
        def step(self):
            held.append(weakref.ref(self.param_groups[0]["params"][0]))
            if place == "update":
                run_out()

    def objective(t):
        if held:
            held.append(weakref.ref(t.logp))
            run_out()
        return -t.logp

    gc.disable()
    try:
        with pytest.raises(MemoryError, match=advice) as caught:
            kit.train(
                lm, {"loss": kit.Term(objective, ROWS)}, steps=2, optimizer=Optimizer, **options
            )
    finally:
        gc.enable()
    assert caught.value.__context__ is None
    assert [each() for each in held] == [None] * (2 if place == "pass" else 1)
    assert hooks(lm) == before


def test_the_innermost_advice_is_kept_and_other_errors_pass(monkeypatch):
    unlearn = functools.partial(
        kit.unlearn, tiny_lm(), {"forget": ROWS}, "ga", steps=1, report=False
    )
    with pytest.raises(RuntimeError, match="size"):
        unlearn(callbacks=[lambda lm, run: torch.ones(2) + torch.ones(3)])
    with pytest.raises(MemoryError, match=r"^Out of memory in training\."):
        unlearn(callbacks=[lambda lm, run: cuda()])
    monkeypatch.setattr("kit.evaluation.splits.measure", lambda *_: cuda())
    with pytest.raises(MemoryError, match="max_new_tokens"):
        kit.evaluate(tiny_lm(), {"forget": ROWS})
