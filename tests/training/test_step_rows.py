"""What `prepare` returns for each row reaches that row, however the step is cut into passes."""

import pytest
import torch

import kit
from kit.model.scoring import scorer
from tests import plain
from tests.plain import assert_near
from tests.spying import PAIRS, one_step
from tests.tiny import ROWS, tiny_lm

WEIGHTED = [{**row, "weight": float(number**2)} for number, row in enumerate(ROWS)]


def prepare(rows, score):
    return {"weights": torch.tensor([row["weight"] for row in rows])}


def by_step_row(t, weights):
    return weights[t.step_row] * t.logp


def by_row(t, weights):
    return weights[t.row] * t.logp


@pytest.mark.parametrize("size", [None, 1, 2, 3])
def test_the_gradient_is_that_of_the_whole_step(size):
    lm = tiny_lm()
    m = plain.forward(lm.model, lm.tokenizer, ROWS)
    expected = plain.gradient(lm.model, (torch.arange(8)[:, None] ** 2 * m.logp)[m.mask].mean())
    assert_near(
        one_step(lm, kit.Term(by_step_row, WEIGHTED, prepare=prepare), micro_batch_size=size)[1],
        expected,
    )


def test_both_sides_of_a_pair_and_a_row_that_a_step_holds_twice_know_their_places():
    seen = []

    def objective(t):
        seen.append(t.chosen.step_row.unique().tolist() + t.rejected.step_row.unique().tolist())
        return t.chosen.logp

    class Twice:
        def __iter__(self):
            return iter(PAIRS[:2] * 2)

    one_step(tiny_lm(), kit.Term(objective, Twice()), micro_batch_size=3)
    assert seen[1:] == [[0, 1, 2] * 2, [3] * 2]


def test_token_weights_and_the_g_effect_follow_the_rows_over_several_passes(monkeypatch):
    def objective(t, weights):
        return by_step_row(t, weights)

    objective.prepare, lm = prepare, tiny_lm()
    data = {"forget": WEIGHTED, "retain": [{"question": "Who keeps the light?", "answer": "Odo"}]}
    whole = kit.g_effect(objective, lm, data).table
    monkeypatch.setitem(scorer._PASS_TOKENS, "cpu", 40)
    table = kit.token_weights(objective, lm, WEIGHTED).table
    assert list(table["weight"]) == list(table["row"] ** 2)
    assert list(kit.g_effect(objective, lm, data).table["unlearning"]) == pytest.approx(
        list(whole["unlearning"]), 1e-3
    )


@pytest.mark.parametrize(
    "objective",
    [
        by_row,
        lambda t, weights: (weights / weights.sum())[t.row] * t.logp,
        lambda t, weights: weights[: len(t.sum(t.logp))] * t.sum(t.logp),
    ],
)
def test_indexing_by_row_is_refused_only_where_it_would_be_wrong(objective):
    term = kit.Term(objective, WEIGHTED, prepare=prepare)
    assert one_step(tiny_lm(), term)[0].status == "finished"
    with pytest.raises(kit.InputError, match=r"Write weights\[t.step_row\]"):
        one_step(tiny_lm(), term, micro_batch_size=2)


@pytest.mark.parametrize(
    "objective",
    [
        lambda t, weights: weights.mean() * t.sum(t.logp.detach())[t.row] * t.logp,
        lambda t, weights: weights[t.step_row] * t.logp * torch.rand_like(t.logp),
    ],
)
def test_other_uses_of_the_row_and_of_chance_are_not_refused(objective):
    assert (
        one_step(tiny_lm(), kit.Term(objective, WEIGHTED, prepare=prepare), micro_batch_size=2)[
            0
        ].step
        == 1
    )
