"""`kit.gradient` against plain autograd, and the masks that are made of it."""

import pytest
import torch

import kit
from kit import objectives as o
from kit.model.scoring import scorer
from tests import plain
from tests.plain import assert_near
from tests.spying import same_weights, weights
from tests.tiny import ROWS, tiny_lm


def plain_gradient(name, lm, reference, rows):
    loss = plain.loss(name, lm.model, reference.model, lm.tokenizer, rows)
    return plain.gradient(lm.model, loss)


@pytest.mark.parametrize("options", [{}, {"lora": 2}], ids=str)
@pytest.mark.parametrize("name", ["nll", "npo"])
def test_the_gradient_and_the_mean_of_the_rows_squares(name, options, monkeypatch):
    monkeypatch.setitem(scorer._PASS_TOKENS, "cpu", 40)  # so that the rows take several passes
    lm, reference = tiny_lm(**options), tiny_lm(seed=1)
    term, before = kit.Term(getattr(o, name), ROWS, -3.0, reference=reference), weights(lm)
    whole = plain_gradient(name, lm, reference, ROWS)
    assert_near(kit.gradient(lm, term), {key: -3 * each for key, each in whole.items()})
    rows = [plain_gradient(name, lm, reference, [row]) for row in ROWS]
    squares = {key: sum(9 * row[key] ** 2 for row in rows) / len(rows) for key in whole}
    assert_near(kit.gradient(lm, term, squared=True), squares)
    assert same_weights(weights(lm), before)
    assert all(parameter.grad is None for parameter in lm.model.parameters())


def test_a_text_of_several_windows_is_one_row():
    lm = tiny_lm(max_length=8)
    term = kit.Term(o.nll, [{"text": ROWS[3]["answer"]}])
    assert lm.length(term.rows[0]) > 8
    whole = kit.gradient(lm, term)
    assert_near(kit.gradient(lm, term, squared=True), dict(whole * whole))


@pytest.mark.parametrize("decay", [0.0, 0.1])
def test_a_mask_holds_its_weights_still_but_for_weight_decay(decay):
    lm, term = tiny_lm(), kit.Term(o.ga, ROWS)
    mask = kit.gradient(lm, term, squared=True).map(lambda x: x > x.median())
    options = {"steps": 2, "lr": 0.1, "warmup": 0, "schedule": "constant", "weight_decay": decay}
    model, _ = kit.train(lm, {"x": term}, rule=lambda step: mask * step.gradient("x"), **options)
    chosen = plain.flat(mask.values()).bool()
    before, after = (plain.flat(weights(each).values()) for each in (lm, model))
    decayed = before * (1 - 0.1 * decay) ** 2
    torch.testing.assert_close(after[~chosen], decayed[~chosen], atol=0, rtol=1e-6)
    assert (after - decayed)[chosen].abs().median() > 0.01


@pytest.mark.parametrize("term", [o.nll, kit.Term(o.nll, ROWS, weight=lambda history: 1.0)])
def test_only_a_term_with_a_fixed_weight_has_a_gradient(term):
    with pytest.raises(kit.InputError, match="Term whose weight is a number"):
        kit.gradient(tiny_lm(), term)
