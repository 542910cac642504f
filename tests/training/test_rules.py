import functools

import pytest
import torch

import kit
from kit import objectives as o
from tests import by_hand
from tests.by_hand import DATA, FORGET, RETAIN, SGD, assert_moved_alike, flat, gradient, put
from tests.spying import passes, same_weights, weights
from tests.tiny import tiny_lm

QUICK = {"report": False, "max_new_tokens": 0, "record": None}
TERMS = {"forget": kit.Term(o.npo, FORGET, 0.5), "retain": kit.Term(o.nll, RETAIN, 2.0)}
# With larger steps, the adapter's path is so chaotic that a plain loop in fp32 leaves one in fp64.
LR = 0.002
MODELS = pytest.mark.parametrize("model", [{}, {"lora": 2}], ids=str)


def added(step):
    return sum(step.gradient(term) for term in step.terms)


@MODELS
@pytest.mark.parametrize("rule", [added, kit.method("sam", rho=0).options["rule"]])
def test_a_rule_that_adds_the_terms_changes_nothing(rule, model):
    lm = tiny_lm(**model)
    plain, expected = kit.train(lm, TERMS, steps=3, **SGD | {"clip": 1.0})
    ruled, run = kit.train(lm, TERMS, steps=3, rule=rule, **SGD | {"clip": 1.0})
    assert_moved_alike(ruled, plain, lm, 1e-5)
    for table in ("history", "details"):
        assert run.records[table] == [pytest.approx(x, rel=1e-4) for x in expected.records[table]]


def test_weight_decay_spares_what_no_term_reaches_as_it_does_with_no_rule():
    lm, terms = tiny_lm(), {"x": kit.Term(functools.partial(o.rmu, layer=1), FORGET)}
    plain, ruled = (kit.train(lm, terms, steps=2, lr=0.1, rule=rule)[0] for rule in (None, added))
    assert same_weights(weights(ruled), weights(plain))
    assert ruled.model.lm_head.weight.equal(lm.model.lm_head.weight)


@MODELS
@pytest.mark.parametrize("micro_batch_size", [None, 1])
def test_sam_is_the_plain_computation(model, micro_batch_size):
    lm, hand, rho = tiny_lm(**model), tiny_lm(**model), 0.03 if model else 0.3
    for _ in range(3):
        here, first = flat(hand), gradient(hand, by_hand.npo(hand, lm, FORGET))
        retain = gradient(hand, by_hand.nll(hand, RETAIN))
        put(hand, here + rho * first / first.norm())
        put(hand, here - LR * (gradient(hand, by_hand.npo(hand, lm, FORGET)) + retain))
    options = SGD | QUICK | {"lr": LR, "steps": 3, "micro_batch_size": micro_batch_size}
    found, run = kit.unlearn(lm, DATA, kit.method("sam", rho=rho), **options)
    assert_moved_alike(found, hand, lm)
    # The loss is that at the weights themselves, where the model is still its reference.
    assert run.history["forget"][0] == pytest.approx(4 * torch.tensor(2.0).log().item())
    assert run.settings["rule"] == {"name": "sam", "hyperparameters": {"rho": rho}}


@MODELS
@pytest.mark.parametrize("micro_batch_size", [None, 3])
def test_gru_is_the_plain_computation(model, micro_batch_size):
    lm, hand, r, projected = tiny_lm(seed=2, **model), tiny_lm(seed=2, **model), 0, []
    for _ in range(4):
        r = 0.6 * gradient(hand, by_hand.nll(hand, RETAIN)) + 0.4 * r
        g = gradient(hand, -by_hand.nll(hand, FORGET))
        projected.append(float(g @ r < 0))
        put(hand, flat(hand) - LR * (g - min(g @ r, 0) / (r @ r) * r))
    options = SGD | QUICK | {"lr": LR, "steps": 4, "micro_batch_size": micro_batch_size}
    found, run = kit.unlearn(lm, DATA, kit.method("gru", gamma=0.6), **options)
    assert_moved_alike(found, hand, lm)
    assert list(run.details["rule_projected"]) == projected and any(projected)


@pytest.mark.parametrize("weight", [1.0, -1.0])
def test_grus_update_never_opposes_the_retain_gradient(weight):
    def watched(step):
        update = kit.method("gru").options["rule"](step)
        r = step.state["retain"]
        step.note("cosine", update.dot(r) / update.norm() / r.norm())
        return update

    terms = {"forget": kit.Term(o.ga, RETAIN[:3], weight), "retain": kit.Term(o.nll, RETAIN)}
    details = kit.train(tiny_lm(), terms, steps=3, rule=watched)[1].details
    assert set(details["rule_projected"]) == {float(weight > 0)}
    assert details["rule_cosine"].min() > (-1e-5 if weight > 0 else 0.1)


def test_the_weights_are_put_back_to_the_bit_even_after_an_error():
    lm, calls = tiny_lm(), []

    def fails_when_shifted(t):
        calls.append(1)
        assert len(calls) < 5
        return t.logp

    def rule(step):
        before = weights(lm)
        try:
            return step.gradient("x", at=1e3 * step.gradient("x"))
        finally:
            assert same_weights(weights(lm), before)

    with pytest.raises(AssertionError, match="5 < 5"):
        kit.train(lm, {"x": kit.Term(fails_when_shifted, FORGET)}, steps=3, rule=rule, inplace=True)


def test_a_term_that_the_rule_leaves_out_is_still_in_the_history():
    def only_forget(step):
        step.note("seen", step.loss("retain"))
        return step.gradient("forget")

    lm = tiny_lm()
    seen = passes(lm)
    terms = {"retain": kit.Term(o.nll, RETAIN), "forget": kit.Term(o.ga, FORGET)}
    _, run = kit.train(lm, terms, steps=1, rule=only_forget)
    assert len(seen) == 2 and list(run.history) == ["retain", "forget"]
    expected = by_hand.nll(lm, RETAIN).item()
    assert run.history["retain"][0] == run.details["rule_seen"][0] == pytest.approx(expected)


def test_clipping_does_not_reach_a_vector_that_the_rule_keeps():
    def same_again(step):
        kept = step.state.setdefault("first", step.gradient("forget"))
        step.note("norm", kept.norm())
        return kept

    norms = kit.train(tiny_lm(), TERMS, steps=3, clip=1e-3, rule=same_again)[1].details["rule_norm"]
    assert norms.nunique() == 1 and norms[0] > 1


def momentum(step):
    velocity = 0.9 * step.state.get("velocity", 0) + added(step)
    step.state |= {"velocity": velocity, "twice": [0.3 * velocity, torch.ones(2)], "n": step.number}
    return velocity


@pytest.mark.parametrize("rule", ["gru", "sam", momentum])
def test_a_resumed_run_has_the_bits_of_a_whole_one(rule, tmp_path):
    def crash(lm, run):
        assert run.step != 3

    options = {"steps": 5, "batch_size": 2, "lr": 0.01, "rule": rule}
    whole, expected = kit.train(tiny_lm(), TERMS, **options)
    options |= {"checkpoint_dir": tmp_path, "checkpoint_every": 2}
    with pytest.raises(AssertionError):
        kit.train(tiny_lm(), TERMS, callbacks=[crash], **options)
    made = []
    resumed, run = kit.train(tiny_lm(), TERMS, callbacks=[lambda *_: made.append(1)], **options)
    assert same_weights(weights(resumed), weights(whole)) and run.records == expected.records
    assert len(made) == 3
    with pytest.raises(kit.InputError, match="These differ: rule"):
        kit.train(tiny_lm(), TERMS, **options | {"rule": None})


class Settings:
    share = 1.0


def scaled(step):
    return step.gradient("forget") + Settings.share * step.gradient("retain")


def test_a_sweep_varies_rules_and_their_settings_and_notices_an_edit(tmp_path, monkeypatch):
    grid = {"rule": [None, "gru", scaled], "gamma": [0.5, 0.9]}
    options = {"method": "gd", "steps": 3, "max_new_tokens": 0, "out": tmp_path, **SGD}
    first = kit.sweep(tiny_lm(), DATA, grid, **options).table
    assert len(first) == 4 and first["gamma"].count() == 2
    assert first["forget_prob"][0] == pytest.approx(first["forget_prob"][3], rel=1e-4)
    assert first["forget_prob"][:3].nunique() == 3
    monkeypatch.setattr(Settings, "share", 0.0)
    second = kit.sweep(tiny_lm(), DATA, grid, **options).table
    assert list(first["forget_prob"] == second["forget_prob"]) == [True, True, True, False]
    assert len(kit.Sweep.load(tmp_path).runs) == 5


def test_settings_go_to_the_objective_first_and_then_to_the_rule():
    def own(t, gamma=1.0):
        return gamma * t.logp

    method = kit.method("wga_nll", rule="gru", gamma=0.5, beta=2.0)
    assert repr(method) == (
        "<wga_nll+gru: wga(beta=2.0) on forget + 1 × nll on retain, rule=gru(gamma=0.5)>"
    )
    mine = kit.method(own, rule="gru", gamma=2.0)
    assert (dict(mine.hyperparameters), mine.options["rule"].keywords) == ({"gamma": 2.0}, {})


@pytest.mark.parametrize(
    ("method", "rule", "message"),
    [
        ("gd", lambda step: dict(step.gradient("forget")), "must be a kit.Vector.* not dict"),
        ("gd", lambda step: None, "must be a kit.Vector.* not NoneType"),
        ("gd", lambda step: step.gradient("retian"), "Unknown term.*Did you mean 'retain'"),
        ("gd", lambda step: kit.Vector({"x": torch.ones(1)}), "different parameters"),
        ("ga", "gru", "Unknown term in the rule 'retain'. Known: forget"),
    ],
)
def test_a_bad_rule_is_refused_before_any_update(method, rule, message):
    lm = tiny_lm()
    before = lm.fingerprint()
    with pytest.raises(kit.InputError, match=message):
        kit.train(lm, kit.method(method).terms(DATA), rule=rule, inplace=True)
    assert lm.fingerprint() == before


def test_an_unknown_rule_is_refused_before_any_evaluation(monkeypatch):
    monkeypatch.setattr("kit.workflows.unlearning.evaluate", lambda *_, **__: pytest.fail("long"))
    with pytest.raises(kit.InputError, match=r"Unknown rule 'grue'\. Did you mean 'gru'"):
        kit.unlearn(tiny_lm(), DATA, "gd", rule="grue")


def test_a_rule_is_refused_by_name_in_a_sharded_run(monkeypatch):
    monkeypatch.setattr("kit.utils.distributed.world_size", lambda: 2)
    with pytest.raises(kit.InputError, match=r"rule= needs whole gradients.*sharded"):
        kit.unlearn(tiny_lm(), DATA, "sam", shard=True)
