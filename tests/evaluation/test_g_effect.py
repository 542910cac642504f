"""The G-effect against plain gradients and a finite difference."""

import copy

import pytest
import torch

import kit
from kit import objectives as o
from kit.model.scoring import scorer
from tests import plain
from tests.spying import weights
from tests.tiny import ROWS, tiny_lm

DATA = {"forget": ROWS[:4], "retain": ROWS[4:]}
COLUMNS = {"unlearning": "forget", "retaining": "retain"}


def risk(lm, model, split):
    return plain.loss("nll", model, model, lm.tokenizer, DATA[split])


@pytest.mark.parametrize("lora", [None, 2])
def test_ga_gives_minus_the_squared_norm_of_the_forget_gradient(lora):
    lm = tiny_lm(lora=lora)
    squared = (
        plain.flat(plain.gradient(lm.model, risk(lm, lm.model, "forget")).values())
        .square()
        .sum()
        .item()
    )
    assert kit.g_effect(o.ga, lm, DATA).total["unlearning"] == pytest.approx(-squared, rel=1e-4)
    assert all(p.grad is None for p in lm.model.parameters())


@pytest.mark.parametrize("name", ["ga", "npo", "tnpo", "rmu", "undial"])
def test_a_finite_difference_agrees(name):
    lm, reference = tiny_lm(), tiny_lm(seed=1)
    direction = plain.gradient(
        lm.model, plain.loss(name, lm.model, reference.model, lm.tokenizer, DATA["forget"])
    )
    size = 3e-3 / plain.flat(direction.values()).norm().item()

    def after(step, split):
        moved = copy.deepcopy(lm.model)
        for key, parameter in moved.named_parameters():
            parameter.data -= step * direction[key]
        return risk(lm, moved, split).item()

    total = kit.g_effect(getattr(o, name), lm, DATA, reference=reference).total
    for column, split in COLUMNS.items():
        difference = (after(size, split) - after(-size, split)) / 2
        assert difference == pytest.approx(-size * total[column], rel=0.01, abs=2e-6)
        assert abs(difference) > 1e-5


@pytest.mark.parametrize(
    ("architecture", "config", "blocks", "embedding"),
    [
        ("llama", {"num_hidden_layers": 6}, "layers", ["embed_tokens"]),
        ("gpt2", {"num_hidden_layers": 6}, "h", ["wte", "wpe"]),
        ("opt", {"num_hidden_layers": 6}, "layers", ["embed_", "project_in"]),
        ("bloom", {"n_layer": 6}, "h", ["word_embeddings"]),
    ],
)
def test_groups_hold_their_parameters_and_add_up(architecture, config, blocks, embedding):
    def group(name):
        if f".{blocks}." in name:
            return ["shallow", "middle", "deep"][int(name.split(f".{blocks}.")[1][0]) // 2]
        return "embedding" if any(word in name for word in embedding) else "head"

    lm = tiny_lm(architecture, **config)
    effect = kit.g_effect(o.me, lm, DATA)
    direction = plain.gradient(
        lm.model, plain.loss("me", lm.model, lm.model, lm.tokenizer, DATA["forget"])
    )
    assert effect.table.index.tolist() == ["embedding", "shallow", "middle", "deep", "head"]
    for column, split in COLUMNS.items():
        expected = dict.fromkeys(effect.table.index, 0.0)
        for name, grad in plain.gradient(lm.model, risk(lm, lm.model, split)).items():
            expected[group(name)] += (grad * direction[name]).sum().item()
        assert effect.table[column].to_dict() == pytest.approx(expected, rel=1e-3, abs=1e-6)
        assert effect.total[column] == pytest.approx(sum(expected.values()), rel=1e-3)


def test_neither_batches_nor_their_order_matter(monkeypatch):
    lm = tiny_lm()
    expected = kit.g_effect("npo", lm, DATA).table.to_numpy()
    monkeypatch.setitem(scorer._PASS_TOKENS, "cpu", 45)
    with torch.no_grad():
        found = kit.g_effect(
            "npo", lm, {name: rows[::-1] for name, rows in DATA.items()}
        ).table.to_numpy()
    assert found == pytest.approx(expected, rel=1e-3)


def test_a_run_records_it_without_changing_the_training():
    lm, terms = tiny_lm(), {"forget": kit.Term(o.npo, DATA["forget"], 7.0)}
    trained, run = kit.train(lm, terms, steps=2, lr=1e-2, g_effect=DATA, eval_every=2)
    for step, model in ((0, lm), (2, trained)):
        found = run.g_effects.query(f"step == {step}")[list(COLUMNS)].to_numpy()
        assert found == pytest.approx(
            kit.g_effect(o.npo, model, DATA, reference=lm).table.to_numpy(), rel=1e-3
        )
    plain.assert_near(weights(trained), weights(kit.train(lm, terms, steps=2, lr=1e-2)[0]), 1e-4)


def test_a_missing_split_and_a_frozen_model_are_explained():
    lm = tiny_lm()
    with pytest.raises(kit.InputError, match="no 'retain' split"):
        kit.g_effect(o.ga, lm, {"forget": ROWS})
    lm.model.requires_grad_(False)
    with pytest.raises(kit.InputError, match="needs gradients"):
        kit.g_effect(o.ga, lm, DATA)
