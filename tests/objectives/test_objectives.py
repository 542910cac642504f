"""Each objective against hand values and its plain formula, and what `t` offers to one written in a
cell.
"""

import functools
import math

import numpy as np
import pytest
import torch

import kit
from kit import objectives as o
from kit.core.outputs import ModelShape, Outputs
from kit.core.rows import Example, Span
from kit.core.tokens import Tokens
from tests import plain
from tests.plain import assert_near
from tests.spying import PAIRS, one_step
from tests.tiny import ROWS, tiny_lm

LN = math.log
NAMES = [*plain.FORMULAS, *plain.PAIRED]
THROUGH_LOGP = [
    "nll",
    "idk",
    "ga",
    "npo",
    "simnpo",
    "wga",
    "tnpo",
    "wtnpo",
    "satimp",
    "ceu",
    "idk_dpo",
    "altpo",
]


def by_hand(own, reference=None, lengths=None, field="logp", fields=({},) * 4):
    """Tokens with the given values of one field.

    Every token has id 0, and "final" stands for the logits.
    """
    own = torch.as_tensor(own).clone().requires_grad_()
    reference = own.detach() if reference is None else torch.as_tensor(reference)
    sides = ("answer", "chosen", "rejected")
    examples = [
        Example(row, fields[row], dict.fromkeys(sides, Span((0,) * n, (0,) * n)))
        for row, n in enumerate(lengths or [len(own)])
    ]
    pair = tuple(Outputs(None, lambda final: final, {field: x}) for x in (own, reference))
    return Tokens(examples, dict.fromkeys(sides, pair), ModelShape(3, 2, 2, torch.device("cpu")))


def slope(objective, t, **settings):
    return torch.autograd.grad(objective(t, **settings).sum(), t.logp)[0].tolist()


def test_npo_by_hand():
    t = by_hand([-1.0, -2.0, -6.0, -7.0], [-1.0, -2.0, -1.0, -2.0], lengths=[2, 2])
    assert o.npo(t, beta=0.1).tolist() == pytest.approx([13.863, 6.265], abs=1e-3)
    assert slope(o.npo, t, beta=0.1) == pytest.approx([1, 1, 0.53788, 0.53788], abs=1e-5)


@pytest.mark.parametrize("objective", [o.npo, o.tnpo])
def test_weights_are_one_at_the_reference_even_for_unlikely_tokens(objective):
    assert slope(objective, by_hand([LN(0.9), LN(0.05), LN(0.01), LN(1e-6)])) == pytest.approx(
        [1] * 4
    )


@pytest.mark.parametrize(
    ("objective", "weight"),
    [
        (o.nll, -1),
        (o.idk, -1),
        (o.ga, 1),
        (o.wga, 1 / 32),
        (o.tnpo, 2 / 17),
        (o.wtnpo, 0.5**1.5 * 2 / 17),
        (o.satimp, 1 / 64),
    ],
)
def test_weighted_ascent_by_hand_at_one_half_against_a_sure_reference(objective, weight):
    t = by_hand([LN(0.5)], [0.0])
    assert objective(t).item() == pytest.approx(weight * LN(0.5))
    assert slope(objective, t) == pytest.approx([weight])


def test_simnpo_by_hand():
    t = by_hand([-1.0, -3.0])
    assert o.simnpo(t, beta=2.0, delta=2.0).tolist() == pytest.approx([LN(2)])
    assert slope(o.simnpo, t, beta=2.0, delta=2.0) == pytest.approx([0.5, 0.5])


def test_special_cases_meet():
    t = by_hand([-0.1, -1.0, -4.0], [-0.5, -0.2, -3.0])
    assert torch.equal(o.wga(t, beta=0), o.ga(t))
    assert torch.equal(o.wtnpo(t, alpha=0), o.tnpo(t))
    assert torch.equal(o.satimp(t, beta2=0), o.wga(t))


def test_kl_runs_from_the_reference_to_the_model():
    t = by_hand([[LN(0.9), LN(0.1)]], [[0.0, 0.0]], field="final")
    assert o.kl(t).item() == pytest.approx(0.5108, abs=1e-4)


def test_distribution_objectives_by_hand():
    t = by_hand([[LN(0.9) + 5, LN(0.1) + 5]], [[LN(3), 0.0]], field="final")
    assert o.me(t).item() == pytest.approx(0.5108, abs=1e-4)
    assert o.pdu(t).item() == pytest.approx(LN(3) ** 2)
    assert o.undial(t, beta=LN(9)).item() == pytest.approx(-0.25 * LN(0.9) - 0.75 * LN(0.1))


def test_ceu_has_the_gradient_of_the_papers_cross_entropy_and_skips_first_tokens():
    logits = torch.tensor([[2.0, 0.0, 1.0], [0.5, 1.0, -1.0]], requires_grad=True)
    target = logits.detach().index_fill(1, torch.tensor(0), -math.inf).softmax(1)
    (expected,) = torch.autograd.grad(-(target * logits.log_softmax(1))[1].sum(), logits)
    logp = logits.log_softmax(1)[:, 0]
    (found,) = torch.autograd.grad(logp, logits, torch.tensor(slope(o.ceu, by_hand(logp.detach()))))
    assert_near(found, expected)


def test_satimps_exponents_and_ceus_skip_by_hand():
    t = by_hand([math.log(0.25)] * 3)
    assert slope(functools.partial(o.satimp, beta1=1.0, beta2=2.0), t) == pytest.approx(
        [0.25 * 0.75**2] * 3
    )
    assert slope(functools.partial(o.ceu, skip=2), by_hand([math.log(0.25)] * 3)) == pytest.approx(
        [0, 0, 1 / 3]
    )


def test_the_rmu_direction_is_drawn_once_from_the_unit_interval():
    t = by_hand(torch.zeros(1, 3000), field=2)  # two thirds of the way up three blocks
    state = torch.get_rng_state()
    assert o.rmu(t).item() == o.rmu(t).item() == pytest.approx(4 / 3, rel=0.05)
    assert o.rmu(t, seed=1).item() != o.rmu(t).item()
    assert o.rmu_wmdp(t, layer=2, c=6.5).item() == pytest.approx(6.5**2 / 3000)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", THROUGH_LOGP)
@pytest.mark.parametrize("logp", [0.0, -1e-9, -1e4])
def test_no_nan_near_probability_one_or_zero(name, logp):
    for reference in (0.0, -1e4):
        t = by_hand([logp] * 3, [reference] * 3)
        assert np.isfinite([*getattr(o, name)(t).tolist(), *slope(getattr(o, name), t)]).all()


@pytest.fixture(scope="module")
def loud():
    lm = tiny_lm()
    lm.model.lm_head.weight.data *= 1e4
    return lm, [{"prompt_ids": [5], "completion_ids": [*plain.greedy(lm.model, [5], 3, None), 9]}]


@pytest.mark.parametrize("name", NAMES)
def test_no_nan_on_a_model_with_huge_logits(name, loud):
    lm, sure = loud
    assert kit.score(lm, sure).table.logp.pipe(lambda logp: logp.max() == 0 and logp.min() < -1e3)
    run, grads = one_step(
        lm, kit.Term(getattr(o, name), PAIRS[:2] if name in plain.PAIRED else sure)
    )
    assert run.status == "finished" and plain.flat(grads.values()).isfinite().all()


@pytest.fixture(scope="module")
def models():
    return tiny_lm(), tiny_lm(seed=1)


@pytest.mark.parametrize("name", NAMES)
def test_accumulation_gives_the_plain_loss_and_gradient(name, models):
    lm, reference = models
    rows = (PAIRS if name in plain.PAIRED else ROWS)[:5]
    expected = plain.loss(name, lm.model, reference.model, lm.tokenizer, rows)
    gradient = plain.gradient(lm.model, expected)
    for size in (1, 2, 4):
        run, grads = one_step(
            lm, kit.Term(getattr(o, name), rows), reference=reference, micro_batch_size=size
        )
        assert_near(run.history.loss[0], expected)
        assert_near(grads, gradient, 2e-4)


def test_accumulation_divides_once_by_all_tokens(models):
    rows = [
        {"prompt_ids": [5], "completion_ids": [6] * count, "loss": loss}
        for count, loss in ((2, 1.0), (8, 3.0))
    ]
    run, _ = one_step(
        models[0],
        kit.Term(lambda t: t.column("loss")[t.row] + 0 * t.logp, rows),
        micro_batch_size=1,
    )
    assert run.history.loss[0] == pytest.approx(2.6)


def test_logits_are_not_used_as_log_probabilities():
    lm, shifted, reference = tiny_lm("phi"), tiny_lm("phi"), tiny_lm("phi", seed=1)
    shifted.model.lm_head.bias.data += 5
    names = [*THROUGH_LOGP, "kl", "me", "undial", "pdu"]
    terms = {
        name: kit.Term(getattr(o, name), (PAIRS if name in plain.PAIRED else ROWS)[:2])
        for name in names
    }
    before, after = (
        one_step(each, terms, reference=reference)[0].history.iloc[0] for each in (lm, shifted)
    )
    assert after.to_dict() == pytest.approx(before.to_dict(), rel=1e-3, abs=0)


def test_npos_gradient_starts_at_n_times_that_of_ga(models):
    lm = models[0]
    n = len(plain.encode(lm.tokenizer, *ROWS[1].values())[1])
    npo, ga = (one_step(lm, kit.Term(objective, ROWS[1:2]))[1] for objective in (o.npo, o.ga))
    assert_near(npo, {name: n * grad for name, grad in ga.items()})


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_rmu_relies_on_no_model_internals_and_names_a_missing_layer(architecture):
    lm = tiny_lm(architecture)
    _, run = kit.train(lm, {"forget": kit.Term(o.rmu, ROWS)}, steps=3, lr=1e-2)
    assert run.history.forget.is_monotonic_decreasing
    with pytest.raises(kit.InputError, match="no layer 7: this model has 2 blocks"):
        one_step(lm, kit.Term(functools.partial(o.rmu, layer=7), ROWS))


def test_the_fields_of_t():
    columns = [
        {"n": np.int64(3), "ids": [4, 5], "word": "a"},
        {"n": np.int64(4), "ids": [], "word": "b"},
    ]
    t = by_hand([-1.0, -2.0, -6.0], lengths=[1, 2], fields=columns)
    assert (t.position.tolist(), t.row.tolist()) == ([0, 0, 1], [0, 1, 1])
    assert (t.sum(t.logp).tolist(), t.mean(t.logp).tolist()) == ([-1, -8], [-1, -4])
    assert t.mean(t.logp < -3).tolist() == [0, 0.5]
    assert t.column("n").tolist() == [3, 4] and t.column("word") == ["a", "b"]
    assert t.column("ids").tolist() == [[4, 5], [-1, -1]]
    with pytest.raises(kit.InputError, match="Did you mean 'word'"):
        t.column("words")
    with pytest.raises(kit.InputError, match="a value per token"):
        t.sum(t.sum(t.logp))


def _through_logits(t):
    with torch.no_grad():
        assert t.logits.shape == t.ref_logits.shape == (len(t.ids), 400)
    return torch.nn.functional.cross_entropy(t.logits, t.ids, reduction="none")


def _through_chunks(t):
    return t.map_logits(
        lambda logits, ids: -logits.log_softmax(-1).gather(1, ids[:, None])[:, 0], ids=t.ids
    )


def _late_reader(t):
    if len(t.ids) < 20:  # so the probe, on two short rows, does not see that logp is read
        return t.hidden(0).sum(-1)
    with torch.no_grad():
        assert (t.logp < 0).all()
    return -t.logp


@pytest.mark.parametrize("objective", [_through_logits, _through_chunks, _late_reader])
def test_other_ways_to_write_nll_keep_their_gradient(objective, models):
    assert_near(
        one_step(models[0], kit.Term(objective, ROWS))[1],
        one_step(models[0], kit.Term(o.nll, ROWS))[1],
    )


def test_the_level_is_found_even_when_most_rows_have_one_token(models):
    rows = [{"prompt_ids": [5], "completion_ids": [6] * count} for count in (1, 1, 1, 5)]
    terms = {
        "token": kit.Term(lambda t: 1 + 0 * t.logp, rows),
        "row": kit.Term(lambda t: t.sum(1 + 0 * t.logp), rows),
    }
    assert one_step(models[0], terms, micro_batch_size=1)[0].history.iloc[
        0
    ].tolist() == pytest.approx([1, 2])


@pytest.mark.parametrize(
    ("objective", "rows", "message"),
    [
        (lambda t: t.logp.mean(), ROWS, r"returned shape \[\]"),
        (lambda t: t.hidden(1), ROWS, r"returned shape \[\d+, 16\]"),
        (lambda t: None, ROWS, "returned NoneType"),
        (lambda t: t.logp.detach(), ROWS, "has no gradient"),
        (lambda t: t.ref_logp, ROWS, "has no gradient"),
        (lambda t: t.logp if len(t.ids) < 20 else t.sum(t.logp), ROWS, "always the same"),
        (o.idk_dpo, ROWS, "Give it pair rows"),
        (o.ga, PAIRS, "t.chosen or t.rejected"),
        (functools.partial(o.npo, beta=0), ROWS, "beta must be above 0"),
    ],
)
def test_a_wrong_objective_is_explained(objective, rows, message, models):
    with pytest.raises(kit.InputError, match=message):
        one_step(models[0], kit.Term(objective, rows))


def test_random_numbers_in_map_logits_are_the_same_in_the_backward_pass(monkeypatch):
    monkeypatch.setattr("kit.core.outputs.CHUNK_LOGITS", {"cpu": 4})  # two tokens to a chunk
    t = by_hand(torch.ones(6, 2), field="final")
    values = t.map_logits(lambda logits: logits * torch.rand_like(logits))
    (gradient,) = torch.autograd.grad(values.sum(), t._model["final"])
    assert torch.equal(gradient, values)
