"""The loop against a textbook one, and each of its options."""

import functools
import itertools

import pytest
import torch

import kit
from kit import objectives as o
from tests import plain
from tests.plain import assert_near
from tests.spying import PAIRS, hooks, one_step, passes, same_weights, weights
from tests.tiny import ROWS, tiny_lm

NUMBERED = [{**row, "number": number} for number, row in enumerate(ROWS)]
NLL = {"loss": kit.Term(o.nll, ROWS)}
NPO_KL = {"forget": kit.Term(o.npo, ROWS[:4]), "retain": kit.Term(o.kl, ROWS[4:], 3.0)}


@pytest.fixture(scope="module")
def lm():
    return tiny_lm()


def change(trained, original):
    return {name: p - original.get_parameter(name) for name, p in trained.named_parameters()}


def noting(batches):
    """`nll`, which adds the row numbers of each call to `batches`. The first call is the probe."""
    return lambda t: batches.append(t.column("number").tolist()) or -t.logp


@pytest.mark.parametrize(
    ("options", "warmup"),
    [
        ({"schedule": "linear", "clip": 1.0, "weight_decay": 0.01}, 2),
        ({"schedule": "cosine", "clip": 0.05, "weight_decay": 2.0}, 0.5),
        ({"schedule": "constant", "clip": None, "weight_decay": 0.0}, 0),
    ],
)
def test_the_loop_equals_a_plain_adamw_loop(lm, options, warmup):
    def step_loss(model, step):
        forget = plain.loss("npo", model, lm.model, lm.tokenizer, ROWS[:4])
        return forget + 3 * plain.loss("nll", model, lm.model, lm.tokenizer, ROWS[4:])

    terms = NPO_KL | {"retain": kit.Term(o.nll, ROWS[4:], 3.0)}
    trained, run = kit.train(lm, terms, steps=6, lr=3e-3, batch_size=4, warmup=warmup, **options)
    expected, log = plain.train(
        lm.model, step_loss, 6, 3e-3, {0.5: 3}.get(warmup, warmup), **options
    )
    losses, rates, norms = zip(*log, strict=True)
    assert (run.history.forget + 3 * run.history.retain).tolist() == pytest.approx(losses, rel=1e-4)
    assert run.details.lr.tolist() == pytest.approx(rates)
    assert run.details.grad_norm.tolist() == pytest.approx(norms, rel=1e-3)
    assert_near(change(trained.model, lm.model), change(expected, lm.model), 5e-3)
    assert run.status == "finished" and list(run.history) == ["forget", "retain"]


@pytest.mark.parametrize("fused", [False, True])
def test_clipping_bounds_the_step(lm, fused):
    sgd = functools.partial(torch.optim.SGD, fused=fused)
    trained, run = kit.train(lm, NLL, steps=1, lr=1.0, clip=0.25, optimizer=sgd)
    assert run.details.grad_norm[0] > 1
    assert plain.flat(change(trained.model, lm.model).values()).norm().item() == pytest.approx(
        0.25, rel=1e-3
    )


def test_epochs_count_the_first_term_and_the_others_cycle(lm):
    first, other = [], []
    terms = {
        "a": kit.Term(noting(first), NUMBERED[:5]),
        "b": kit.Term(noting(other), NUMBERED[5:], batch_size=2),
    }
    _, run = kit.train(lm, terms, epochs=2, batch_size=3)
    assert run.step == 4 and [len(batch) for batch in first[1:]] == [3, 2, 3, 2]
    assert sorted(first[1] + first[2]) == sorted(first[3] + first[4]) == [0, 1, 2, 3, 4]
    assert first[1:3] != first[3:]
    cycled = list(itertools.chain(*other[1:]))
    assert len(cycled) == 8 and sorted(cycled[:3]) == sorted(cycled[3:6]) == [5, 6, 7]
    assert kit.train(lm, NLL, epochs=0.5, batch_size=2)[1].step == 2


def test_micro_batches_bound_the_rows_of_a_pass(lm):
    batches = []
    one_step(lm, kit.Term(noting(batches), NUMBERED), micro_batch_size=3)
    assert [len(batch) for batch in batches[1:]] == [3, 3, 2]


def test_state_does_not_outlive_a_cell(lm):
    before, random_state = weights(lm), torch.get_rng_state()
    terms = NPO_KL | {"noisy": kit.Term(lambda t: t.logp * torch.rand_like(t.logp), ROWS)}
    first, _, second, reseeded = (
        kit.train(lm, terms, steps=2, lr=1e-2, batch_size=2, **options)
        for options in ({}, {"precision": "bf16"}, {}, {"seed": 1})
    )
    assert first[1].history.equals(second[1].history) and same_weights(
        weights(first[0]), weights(second[0])
    )
    assert not first[1].history.equals(reseeded[1].history) and not same_weights(
        weights(first[0]), before
    )
    assert same_weights(weights(lm), before) and hooks(lm) == hooks(first[0])
    assert all(
        p.grad is None and p.requires_grad
        for each in (lm, first[0])
        for p in each.model.parameters()
    )
    assert torch.equal(torch.get_rng_state(), random_state)


def test_state_left_by_another_accelerator_changes_nothing(lm):
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState, GradientState

    _, expected = one_step(lm, NLL)
    try:
        AcceleratorState._reset_state(reset_partial_state=True)
        Accelerator(cpu=True, mixed_precision="bf16", gradient_accumulation_steps=4)
        assert_near(one_step(lm, NLL)[1], expected, 1e-6)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
        GradientState._reset_state()


def test_training_works_where_gradients_are_switched_off(lm):
    with torch.no_grad():
        _, grads = one_step(lm, NLL)
    assert_near(grads, one_step(lm, NLL)[1])


@pytest.mark.parametrize("inplace", [False, True])
def test_updates_do_not_vanish_in_bf16(inplace):
    narrow = tiny_lm(dtype=torch.bfloat16)
    before = weights(narrow)["model.layers.0.mlp.up_proj.weight"]
    trained, _ = kit.train(narrow, NLL, steps=1, lr=1e-5, inplace=inplace)
    assert {p.dtype for p in trained.model.parameters()} == {torch.float32}
    assert (trained.model.model.layers[0].mlp.up_proj.weight != before).all()
    assert inplace or narrow.model.dtype == torch.bfloat16


@pytest.mark.parametrize(
    "trainable", ["1.mlp.down", ["*.1.*down_proj.weight"], lambda name: "1.mlp.down" in name]
)
def test_only_trainable_weights_change_and_the_rest_are_shared_in_their_dtype(trainable):
    narrow = tiny_lm(dtype=torch.bfloat16)
    trained, _ = kit.train(narrow, NLL, steps=1, trainable=trainable)
    address = torch._C._data_address  # `data_ptr` counts as a write, and would end the sharing
    own = {
        n: p
        for n, p in trained.model.named_parameters()
        if address(p) != address(narrow.model.get_parameter(n))
    }
    assert {name: p.dtype for name, p in own.items()} == {
        "model.layers.1.mlp.down_proj.weight": torch.float32
    }
    assert (
        change(trained.model, narrow.model)["model.layers.1.mlp.down_proj.weight"].abs().min() > 0
    )


def test_a_tied_head_stays_tied_and_answers_to_either_name():
    tied = tiny_lm("gpt2")
    trained, _ = kit.train(tied, NLL, steps=1, trainable="lm_head")
    assert trained.model.lm_head.weight is trained.model.transformer.wte.weight
    assert [name for name, x in change(trained.model, tied.model).items() if x.any()] == [
        "transformer.wte.weight"
    ]


def test_lora_trains_the_adapter_alone():
    adapted = tiny_lm(lora=2)
    trained, _ = kit.train(adapted, NLL, steps=1)
    assert all(
        bool(x.any()) == ("lora_" in name)
        for name, x in change(trained.model, adapted.model).items()
    )


@pytest.mark.parametrize(
    ("factory", "options"),
    [
        (torch.optim.SGD, {"lr": 0.5}),
        (functools.partial(torch.optim.SGD, lr=0.5), {}),
        (functools.partial(torch.optim.SGD, lr=9.0), {"lr": 0.5}),
        (lambda parameters: torch.optim.SGD(parameters, lr=0.5), {}),
        (lambda parameters, lr: torch.optim.SGD(parameters, lr=lr), {"lr": 0.5, "weight_decay": 0}),
        (torch.optim.SGD, {"lr": 0.5, "weight_decay": 0.2}),
    ],
)
@pytest.mark.filterwarnings("error::kit.utils.errors.KitWarning")
def test_optimizer_factories(lm, factory, options):
    trained, run = kit.train(
        lm, NLL, steps=1, batch_size=8, clip=None, optimizer=factory, **options
    )
    grads = plain.gradient(lm.model, plain.loss("nll", lm.model, lm.model, lm.tokenizer, ROWS))
    decay = options.get("weight_decay", 0)
    expected = {name: -0.5 * (grads[name] + decay * p) for name, p in lm.model.named_parameters()}
    assert_near(change(trained.model, lm.model), expected)
    assert (run.settings["lr"], run.settings["weight_decay"]) == (0.5, decay)


@pytest.mark.parametrize("option", ["lr", "weight_decay"])
def test_an_option_that_a_factory_ignores_is_announced(lm, option):
    with pytest.warns(kit.KitWarning, match=f"{option}=0.3 has no effect"):
        kit.train(
            lm,
            NLL,
            steps=1,
            optimizer=lambda parameters: torch.optim.SGD(parameters, lr=0.1),
            **{option: 0.3},
        )


def test_gradients_that_an_optimizer_leaves_out_do_not_pile_up(lm):
    _, run = kit.train(
        lm,
        NLL,
        steps=2,
        batch_size=8,
        clip=None,
        optimizer=lambda ps: torch.optim.SGD(ps[:1], lr=0),
    )
    assert run.details.grad_norm[1] == pytest.approx(run.details.grad_norm[0])


def test_evaluation_comes_at_the_start_periodically_and_at_the_end(lm):
    def evaluate(model, run):
        return {"nll": -kit.score(model, ROWS).table.logp.mean()}

    _, run = kit.train(lm, NLL, steps=5, lr=1e-2, batch_size=8, evaluate=evaluate, eval_every=2)
    assert run.curves.index.tolist() == [0, 2, 4, 5]
    assert run.curves.nll.tolist()[:3] == pytest.approx(run.history.loss[::2].tolist())


def test_callbacks_see_every_step_and_stop_the_run(lm):
    seen = []
    # The first callback's answer is NumPy's True; the second's is truthy, but no request to stop.
    callbacks = [
        lambda _, run: run.history.index.to_numpy()[-1] == 2,
        lambda _, run: seen.append(run.step) or seen,
    ]
    _, run = kit.train(lm, NLL, steps=9, callbacks=callbacks)
    assert (run.status, run.step, seen) == ("stopped", 3, [1, 2, 3])


def test_a_callable_weight_sees_the_history_so_far(lm):
    terms = {"loss": kit.Term(o.nll, ROWS, lambda history: 1 + history["loss"].sum())}
    _, run = kit.train(lm, terms, steps=3, lr=0, batch_size=8)
    loss, norm = run.history.loss[0], run.details.grad_norm[0]
    assert run.history.loss.tolist() == pytest.approx([loss] * 3)
    assert run.details.loss_weight.tolist() == pytest.approx([1, 1 + loss, 1 + 2 * loss])
    assert run.details.grad_norm.tolist() == pytest.approx(
        (norm * run.details.loss_weight).tolist()
    )


@pytest.mark.parametrize("size", [None, 1, 3])
def test_named_parts_have_their_own_counts(lm, size):
    def parts(t):
        t.note("length", t.chosen.sum(t.chosen.position >= 0))
        late, never = 0.01 * (t.rejected.position > 3), t.rejected.position < 0
        return {
            "token": -t.chosen.logp,
            "row": t.rejected.mean(t.rejected.logp),
            "late": kit.Part(late * t.rejected.logp, late),
            "none": kit.Part(never * t.rejected.logp, never),
        }

    run, grads = one_step(lm, {"a": kit.Term(parts, PAIRS)}, micro_batch_size=size)
    c, r = (
        plain.forward(lm.model, lm.tokenizer, PAIRS, column) for column in ("chosen", "rejected")
    )
    expected = {
        "a_token": -c.logp[c.mask].mean(),
        "a_row": ((r.logp * r.mask).sum(1) / r.mask.sum(1)).mean(),
        "a_late": r.logp[r.mask & (r.mask.cumsum(1) > 4)].mean(),
    }
    shown = {name: x.item() for name, x in expected.items()} | {
        "a_none": 0,
        "a_length": c.mask.sum().item() / 7,
    }
    assert run.details.iloc[0][list(shown)].to_dict() == pytest.approx(shown, rel=1e-5)
    assert_near(run.history.a[0], sum(expected.values()))
    assert_near(grads, plain.gradient(lm.model, sum(expected.values())))


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("count", [1, 3])
def test_prepare_sees_the_whole_step_even_an_odd_one(count, inplace):
    def centred(t, mean):
        return (t.logp - mean).square()

    def prepare(rows, score):
        t = score([{**row, "answer": "Seven"} for row in rows])
        assert not t.logp.requires_grad
        return {"mean": (t.logp + t.ref_logp).mean()}

    lm, rows = tiny_lm(), ROWS[:count]
    m, other = (
        plain.forward(lm.model, lm.tokenizer, [{**r, **edit} for r in rows])
        for edit in ({}, {"answer": "Seven"})
    )
    expected = plain.gradient(
        lm.model, (m.logp[m.mask] - 2 * other.logp[other.mask].mean().detach()).square().mean()
    )
    _, grads = one_step(
        lm, kit.Term(centred, rows, prepare=prepare), micro_batch_size=1, inplace=inplace
    )
    assert_near(grads, expected)


def test_a_stream_is_read_once_in_order_and_lazily(lm):
    batches = []
    _, run = kit.train(lm, {"a": kit.Term(noting(batches), iter(NUMBERED))}, batch_size=3)
    assert batches[1:] == [[0, 1, 2], [3, 4, 5], [6, 7]] and run.status == "finished"
    assert kit.train(lm, {"a": kit.Term(o.nll, itertools.cycle(ROWS))}, steps=2)[1].step == 2


class Redrawn:
    """A stream with a length, whose rows depend on the epoch."""

    def __init__(self, *epochs):
        self.epochs = epochs

    def set_epoch(self, epoch):
        self.rows = self.epochs[epoch]

    def __len__(self):
        return len(self.epochs[0])

    def __iter__(self):
        return iter(self.rows)


def test_a_stream_is_told_its_epoch(lm):
    batches = []
    kit.train(
        lm,
        {"a": kit.Term(noting(batches), Redrawn(NUMBERED[:3], NUMBERED[3:6]))},
        epochs=2,
        batch_size=2,
    )
    assert batches[1:] == [[0, 1], [2], [3, 4], [5]]


def test_a_stream_of_long_texts_loses_no_row():
    batches, rows = [], [{"text": " was" * 20, "number": number} for number in range(2)]
    kit.train(
        tiny_lm(max_length=16),
        {"a": kit.Term(noting(batches), Redrawn(rows))},
        epochs=1,
        batch_size=1,
    )
    assert batches[1:] == [[0], [0], [1], [1]]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, {"epochs": 2}, "only once"),
        (ROWS, {"epochs": 0.5}, "whole epochs"),
        ([], {}, "has no rows"),
        ([ROWS[0], "text"], {}, "row 1: a row must map"),
        ([ROWS[0], PAIRS[0]], {}, "row 1: pairs and single"),
    ],
)
def test_a_bad_stream_is_explained(lm, rows, options, message):
    with pytest.raises(kit.InputError, match=message):
        kit.train(lm, {"a": kit.Term(o.nll, iter(rows))}, **options)


def test_a_run_saves_and_loads(lm, tmp_path):
    _, run = kit.train(
        lm, {"a": kit.Term(functools.partial(o.npo, beta=0.2), ROWS)}, steps=2, record=ROWS[:1]
    )
    run.save(tmp_path / "run")
    loaded = kit.Run.load(tmp_path / "run")
    assert (
        loaded.history.equals(run.history)
        and loaded.tokens.equals(run.tokens)
        and loaded.settings == run.settings
    )
    assert loaded.settings["terms"]["a"]["hyperparameters"] == {"beta": 0.2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "steps must be"),
        ({"steps": 1, "epochs": 1}, "not both"),
        ({"epochs": 0}, "above 0"),
        ({"lr": float("nan")}, "lr must be"),
        ({"warmup": None}, "warmup must be"),
        ({"micro_batch_size": 1.5}, "micro_batch_size must be"),
        ({"schedule": "cosin"}, "Did you mean 'cosine'"),
        ({"precision": "fp8"}, "Unknown precision"),
        ({"trainable": "nothing"}, "no parameter's name matches"),
        ({"optimizer": "adam"}, "must be a factory"),
        ({"reference": "gpt2"}, "reference must come from"),
        ({"evaluate": lambda *_: 0.5}, "must return a mapping"),
        ({"terms": [kit.Term(o.nll, ROWS)]}, "terms must map"),
        ({"terms": {"a": kit.Term(o.nll, [])}}, "Term 'a' has no rows"),
    ],
)
def test_bad_options_are_refused_before_any_pass(options, message):
    lm = tiny_lm()
    shapes = passes(lm)
    with pytest.raises(kit.InputError, match=message):
        kit.train(lm, **{"terms": NLL} | options)
    assert shapes == []
