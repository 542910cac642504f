import random

import numpy as np
import pytest
import torch

import kit
from tests.spying import same_weights, weights
from tests.tiny import ROWS, tiny_lm


def vector(**values):
    return kit.Vector({name: torch.tensor(each) for name, each in values.items()})


def flat(v):
    return torch.cat([v[name].flatten() for name in sorted(v)]).double()


def scores(lm):
    return kit.score(lm, ROWS).table["logp"].to_numpy()


def test_arithmetic_by_hand():
    a, b = vector(x=[1.0, 2.0], y=[[2.0]]), vector(y=[[-1.0]], x=[0.0, 4.0])
    assert flat(a + b).tolist() == [1, 6, 1] and flat(a - 2 * b).tolist() == [1, -6, 4]
    assert flat(-a / 2).tolist() == [-0.5, -1, -1] and flat(sum([a, b, a])).tolist() == [2, 8, 3]
    assert (a.dot(b), a.norm(), (-2 * a).norm()) == (6, 3, 6)
    assert flat((2 * a).map(torch.square)).tolist() == [4, 16, 16]
    for factor in (np.float32(2), torch.tensor(2.0)):
        assert flat(factor * a).tolist() == flat(a * factor).tolist() == [2, 4, 4]
    assert flat(a).tolist() == [1, 2, 2] and flat(b).tolist() == [0, 4, -1]


def test_a_product_of_vectors_is_taken_entry_by_entry():
    a, b = vector(x=[1.0, 2.0], y=[[2.0]]), vector(y=[[-1.0]], x=[0.0, 4.0])
    assert flat(a * b).tolist() == [0, 8, -2] and flat(2 * a * (b / -4)).tolist() == [0, -4, 1]
    mask = b.map(lambda x: x > 0)
    assert flat(mask * a).tolist() == flat(a * mask).tolist() == [0, 2, 0]
    assert flat(a).tolist() == [1, 2, 2] and flat(b).tolist() == [0, 4, -1]


def test_the_norm_of_a_long_tensor_keeps_its_small_entries():
    # In one running fp32 sum, every later square is lost beside the first ones.
    entries = torch.full((1 << 25,), 1e-4)
    entries[:4096] = 0.1
    squared = 4096 * 0.1**2 + (len(entries) - 4096) * 1e-4**2
    assert float(kit.Vector({"x": entries}).norm()) == pytest.approx(squared**0.5, rel=1e-3)


@pytest.mark.parametrize("options", [{}, {"lora": 2}], ids=str)
def test_models_that_differ_in_a_saved_buffer_have_no_difference(options):
    a, b = tiny_lm(), tiny_lm(seed=1, **options)
    for lm in (a, b):
        embedding = lm.model.get_input_embeddings()
        embedding.register_buffer("bias", torch.zeros(3))
        embedding.register_buffer("cache", torch.rand(3), persistent=False)
    assert (a - b).norm() > 0
    b.model.get_input_embeddings().bias += 1
    with pytest.raises(kit.InputError, match=r"differ in the buffer 'model.embed_tokens.bias'"):
        a - b
    assert (kit.Vector(a) - kit.Vector(b)).norm() > 0


@pytest.mark.parametrize("seed", range(5))
def test_any_chain_of_sums_and_scalings_is_that_of_flat_tensors(seed):
    draw, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    pool = [
        kit.Vector({n: torch.randn(s, generator=generator) for n, s in (("a", (2, 3)), ("b", 4))})
        for _ in range(3)
    ]
    plain = list(map(flat, pool))
    for _ in range(30):
        i, j = draw.randrange(len(pool)), draw.randrange(len(pool))
        x, y = (draw.choice([1, 0, -1, draw.uniform(-1, 1)]) for _ in range(2))
        pool.append(x * pool[i] - pool[j] * y if y else x * pool[i])
        plain.append(x * plain[i] - y * plain[j])
        assert float(pool[-1].dot(pool[j])) == pytest.approx(float(plain[-1] @ plain[j]), abs=1e-3)
    torch.testing.assert_close(list(map(flat, pool)), plain, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"architecture": "gpt2"}, {"lora": 2}], ids=str)
def test_adding_a_difference_gives_the_other_model_and_half_of_it_the_mean(options):
    a = tiny_lm(**options)
    b, _ = kit.train(a, {"x": kit.Term(kit.objectives.nll, ROWS)}, steps=3, lr=0.05)
    before = weights(a), weights(b)
    assert scores(a + (b - a)) == pytest.approx(scores(b), abs=1e-4)
    assert scores(b - (b - a)) == pytest.approx(scores(a), abs=1e-4)

    mean, other = a.merged(), weights(b.merged())
    for name, parameter in mean.model.named_parameters():
        parameter.data = (parameter.data + other[name]) / 2
    half = a + 0.5 * (b - a)
    assert scores(half) == pytest.approx(scores(mean), abs=1e-4)
    assert abs(scores(half) - scores(a)).max() > 0.1
    assert same_weights(weights(a), before[0]) and same_weights(weights(b), before[1])
    assert kit.train(half, {"x": kit.Term(kit.objectives.nll, ROWS)}, steps=1)[1].step == 1


def test_a_small_change_survives_on_16_bit_weights(tmp_path):
    lm = tiny_lm(dtype=torch.bfloat16)
    change = kit.Vector(lm).map(lambda x: torch.full(x.shape, 1e-5))
    (lm + change).save(tmp_path)
    torch.testing.assert_close(flat(kit.load(tmp_path) - lm), flat(change), atol=2e-7, rtol=0)


def test_the_table_shows_which_layers_changed():
    lm = tiny_lm()
    terms = {"x": kit.Term(kit.objectives.nll, ROWS)}
    change = kit.train(lm, terms, steps=1, trainable="layers.1.")[0] - lm
    table = change.table
    assert list(table.index) == ["embed_tokens", "layers.0", "layers.1", "norm", "lm_head"]
    assert list(table["norm"]) == pytest.approx([0, 0, float(change.norm()), 0, 0])
    assert table["parameters"].sum() == lm.size
    assert list(change.plot().data[0].y) == list(table["norm"]) and "layers.1" in repr(change)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tiny_lm() - tiny_lm("gpt2"), "different parameters: only one of them has"),
        (lambda: tiny_lm() - tiny_lm(intermediate_size=8), r"different shapes: .*mlp.* is \[32"),
        (lambda: tiny_lm() + vector(x=[1.0]), "The model and the vector have different param"),
        (lambda: tiny_lm() + tiny_lm(), "takes a kit.Vector"),
        (lambda: vector(x=[1.0]).dot(vector(x=[1.0], y=[1.0])), "only one of them has 'y'"),
        (lambda: vector(x=[1.0]) * vector(y=[1.0]), "only one of them has 'y'"),
        (lambda: vector(x=[1.0]) * torch.ones(1), "by a number or a Vector"),
        (lambda: vector(x=[1.0]) + 1, "goes with another"),
        (lambda: kit.Vector([1.0]), "mapping of names to tensors"),
    ],
)
def test_what_does_not_fit_is_refused(call, message):
    with pytest.raises(kit.InputError, match=message):
        call()
