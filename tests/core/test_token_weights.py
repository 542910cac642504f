"""Weights by autograd equal the closed forms, and are what training really applies."""

import functools

import pytest
import torch

import kit
from kit import objectives as o
from kit.core.token_weights import stored_weights
from kit.model.scoring import scorer
from tests import plain
from tests.plain import assert_near
from tests.spying import PAIRS, one_step, same_weights, weights
from tests.tiny import ROWS, tiny_lm

sigmoid = torch.sigmoid


def _row_sum(x, m):
    return (x * m.mask).sum(1, keepdim=True).expand_as(x)


def _length(m):
    return m.mask.sum(1, keepdim=True)


CLOSED_FORMS = {
    "nll": lambda m, r: -torch.ones_like(m.logp),
    "ga": lambda m, r: torch.ones_like(m.logp),
    "npo": lambda m, r: 2 * sigmoid(0.5 * _row_sum(m.logp - r.logp, m)),
    "simnpo": lambda m, r: 2 * sigmoid(4.5 * _row_sum(m.logp, m) / _length(m)) / _length(m),
    "wga": lambda m, r: m.logp.exp() ** 5,
    "tnpo": lambda m, r: 2 * sigmoid(4 * (m.logp - r.logp)),
    "wtnpo": lambda m, r: m.logp.exp() ** 1.5 * 2 * sigmoid(4 * (m.logp - r.logp)),
    "satimp": lambda m, r: m.logp.exp() ** 5 * (1 - m.logp.exp()),
    "ceu": lambda m, r: m.logp.exp() / (1 - m.logp.exp()) * (m.mask.cumsum(1) > 1),
}


@pytest.fixture(scope="module")
def models():
    """Partly taught, so that probabilities run from near 0 to near 1."""
    teach = functools.partial(kit.train, terms={"a": kit.Term(o.nll, ROWS[:6])}, batch_size=6)
    reference, _ = teach(tiny_lm(), steps=25, lr=0.04)
    return teach(reference, steps=2, lr=0.01)[0], reference


def both(models, rows=ROWS, column="answer"):
    return (plain.forward(each.model, each.tokenizer, rows, column) for each in models)


def test_score_lists_each_scored_token(models, monkeypatch):
    monkeypatch.setitem(scorer._PASS_TOKENS, "cpu", 60)
    table, (m, r) = kit.score(models[0], ROWS, reference=models[1]).table, both(models)
    assert table.row.tolist() == m.mask.nonzero()[:, 0].tolist()
    assert table.token_id.tolist() == m.labels[m.mask].tolist()
    assert table.groupby("row").token.sum().tolist() == [f" {row['answer']}</s>" for row in ROWS]
    assert_near(table.logp.tolist(), m.logp[m.mask])
    assert_near(table.ref_logp.tolist(), r.logp[m.mask])
    assert table.logp.max() > -0.5 and table.logp.min() < -5


def test_a_long_text_is_one_row_of_the_view():
    text = " ".join(row["answer"] for row in ROWS)
    table = kit.score(tiny_lm(max_length=16), text).table
    assert "".join(table.token) == f"{text}</s>" and table.position.tolist() == list(
        range(len(table))
    )


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_weights_equal_the_closed_form_and_reproduce_the_parameter_gradient(name, models):
    (lm, reference), (m, r), objective = models, both(models), getattr(o, name)
    table = kit.token_weights(objective, lm, ROWS, reference=reference).table
    assert_near(table.weight.tolist(), CLOSED_FORMS[name](m, r)[m.mask])

    count = len(ROWS) if name in ("npo", "simnpo") else len(table)
    rebuilt = plain.gradient(lm.model, torch.tensor(table.weight.tolist()) @ m.logp[m.mask] / count)
    assert_near(one_step(lm, kit.Term(objective, ROWS), reference=reference)[1], rebuilt)

    row = table[table.row == 1]
    assert_near(
        stored_weights(objective, *(row[c].tolist() for c in ("token_id", "logp", "ref_logp"))),
        [*row.weight],
    )


def test_a_function_written_in_a_cell_has_weights_too(models):
    def floor(t, nats=0.1):
        return (t.logp - t.ref_logp + nats).relu()

    table = kit.token_weights(floor, models[0], ROWS, reference=models[1]).table
    assert set(table.weight) == {0, 1}
    assert table.weight.tolist() == (table.logp > table.ref_logp - 0.1).tolist()


def test_pair_weights_pull_the_two_sides_apart(models):
    table = kit.token_weights(o.idk_dpo, models[0], PAIRS, reference=models[1]).table
    (c, c0), (r, r0) = both(models, PAIRS, "chosen"), both(models, PAIRS, "rejected")
    pull = 2 * sigmoid(
        0.1 * (_row_sum(r.logp - r0.logp, r)[:, :1] - _row_sum(c.logp - c0.logp, c)[:, :1])
    )
    assert_near(table.weight[table.side == "rejected"].tolist(), pull.expand_as(r.mask)[r.mask])
    assert_near(table.weight[table.side == "chosen"].tolist(), -pull.expand_as(c.mask)[c.mask])


@pytest.mark.parametrize("name", ["rmu", "kl", "undial", "pdu", "me"])
def test_an_objective_that_bypasses_logp_shows_its_loss(name, models):
    table, (m, r) = (
        kit.token_weights(getattr(o, name), models[0], ROWS, reference=models[1]).table,
        both(models),
    )
    assert "weight" not in table
    assert_near(table.loss.tolist(), plain.FORMULAS[name](m, r)[m.mask])


def test_a_partial_weight_is_never_shown(models):
    mixed = kit.token_weights(lambda t: t.sum(t.logp + o.me(t)), models[0], ROWS).table
    m, r = both(models)
    assert "weight" not in mixed
    assert_near(mixed.loss.tolist(), _row_sum(m.logp + plain.FORMULAS["me"](m, r), m)[m.mask])
    gated = kit.token_weights(lambda t: t.logp * o.me(t).detach(), models[0], ROWS).table
    assert_near(gated.weight.tolist(), plain.FORMULAS["me"](m, r)[m.mask])
    with pytest.raises(kit.InputError, match="reads more than log-probabilities"):
        stored_weights(o.kl, [5], [-1.0], [-1.0])


def test_methods_compare_and_leave_the_model_alone(models):
    lm, before = models[0], weights(models[0])
    table = kit.token_weights(
        {"flat": "npo", "steep": kit.method("wga", beta=1.0)}, lm, ROWS[1]
    ).table
    flat, steep = table[table.method == "flat"], table[table.method == "steep"]
    assert flat.weight.tolist() == pytest.approx([1] * len(steep))
    assert_near(steep.weight.tolist(), torch.tensor(steep.logp.tolist()).exp())
    assert same_weights(weights(lm), before) and all(p.grad is None for p in lm.model.parameters())


def test_a_run_records_the_weights_that_it_trains_with(models):
    lm, terms = models[0], {"forget": kit.Term(o.tnpo, ROWS)}
    trained, run = kit.train(lm, terms, steps=2, lr=1e-3, record=ROWS[1:3])
    assert run.tokens.step.unique().tolist() == [0, 1, 2]
    assert run.token_view(0).table.weight.tolist() == pytest.approx(
        [1] * len(run.token_view().records)
    )
    expected = kit.token_weights(o.tnpo, trained, ROWS[1:3], reference=lm).table
    assert_near(run.token_view().table.weight.tolist(), expected.weight.tolist())
    assert_near(weights(trained), weights(kit.train(lm, terms, steps=2, lr=1e-3)[0]), 1e-5)
