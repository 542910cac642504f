"""Runs that end early: a loss that is not finite, and interrupts."""

import functools
import gc
import signal
import weakref

import pytest
import torch

import kit
from kit import objectives as o
from tests.spying import same_weights, weights
from tests.tiny import ROWS, tiny_lm

NLL = {"loss": kit.Term(o.nll, ROWS)}
NPO_KL = {"forget": kit.Term(o.npo, ROWS[:4]), "retain": kit.Term(o.kl, ROWS[4:], 3.0)}


@pytest.fixture(scope="module")
def lm():
    return tiny_lm()


@pytest.mark.parametrize("optimizer", [None, torch.optim.SGD])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x + torch.inf, "the a loss"),
        (lambda x: x + (x - x.detach()).sqrt(), "the gradient"),
    ],
)
def test_a_non_finite_loss_stops_the_run_before_the_update_and_keeps_its_history(
    lm, optimizer, spoil, message
):
    kept = []
    terms = {"a": kit.Term(lambda t: spoil(t.logp) if len(kept) == 2 else t.logp, ROWS)}
    with pytest.warns(kit.KitWarning, match=f"step 2: {message} is not finite"):
        trained, run = kit.train(
            lm,
            terms,
            steps=5,
            optimizer=optimizer,
            callbacks=[lambda m, _: kept.append(weights(m))],
        )
    assert run.status == "diverged" and len(run.history) == 3
    assert same_weights(weights(trained), kept[-1])


def interrupted_at_step_3(lm):
    done = []

    def npo(t, **_):
        loss = o.npo(t)
        if len(done) == 3:
            signal.raise_signal(signal.SIGINT)
        return loss

    terms = NPO_KL | {"forget": kit.Term(functools.partial(npo, scale=torch.ones(3)), ROWS[:2])}
    return kit.train(
        lm, terms, steps=9, batch_size=1, record=ROWS[:1], callbacks=[lambda *_: done.append(1)]
    )


def test_memory_is_not_held_after_an_interrupt(lm):
    def tensors():
        return sum(issubclass(type(each), torch.Tensor) for each in gc.get_objects())

    runs = [interrupted_at_step_3(lm)[1]]
    gc.freeze()  # so that only newer objects are counted
    gc.disable()  # what only the collector could free would stay on a GPU for a long time
    try:
        before = tensors()
        for _ in range(10):
            trained, run = interrupted_at_step_3(lm)
            assert (run.status, run.step) == ("interrupted", 3)
            assert all(p.grad is None for p in trained.model.parameters())
            runs.append(run)
            model = weakref.ref(trained.model)
            del trained
            assert model() is None
        assert tensors() == before
    finally:
        gc.enable()
        gc.unfreeze()


def test_an_interrupt_during_the_update_leaves_model_and_history_in_step(lm):
    class Interrupted(torch.optim.SGD):
        def step(self):
            signal.raise_signal(signal.SIGINT)
            super().step()

    handler, options = signal.getsignal(signal.SIGINT), {"lr": 0.1, "schedule": "constant"}
    trained, run = kit.train(lm, NLL, steps=5, optimizer=Interrupted, **options)
    assert (run.status, run.step) == ("interrupted", 1) and signal.getsignal(
        signal.SIGINT
    ) is handler
    assert same_weights(
        weights(trained),
        weights(kit.train(lm, NLL, steps=1, optimizer=torch.optim.SGD, **options)[0]),
    )


def stop_at_3(lm, run):
    if run.step == 3:
        raise KeyboardInterrupt


def test_an_interrupted_run_is_measured_where_it_stopped(lm):
    data, options = {"forget": ROWS}, {"lr": 1e-2, "max_new_tokens": 0}
    model, run = kit.unlearn(
        lm, data, "ga", steps=9, eval_every=2, callbacks=[stop_at_3], **options
    )
    assert list(run.curves.index) == [0, 2, 3]
    expected = kit.evaluate(model, data, max_new_tokens=0).metrics["forget_prob"]
    assert run.curves["forget_prob"].iloc[-1] == pytest.approx(expected)


def test_after_stop_no_more_training_starts_in_that_cell(lm, monkeypatch):
    from IPython.core.events import EventManager, available_events

    events = EventManager(None, available_events)
    shell = type("Shell", (), {"kernel": None, "events": events})
    monkeypatch.setattr("IPython.get_ipython", lambda: shell)

    def cell(**options):
        options |= {"steps": 4, "max_new_tokens": 0}
        methods = ("ga", "npo", "task_vector")
        runs = [kit.unlearn(lm, {"forget": ROWS}, name, **options)[1] for name in methods]
        events.trigger("post_run_cell", None)
        return [(run.status, run.step) for run in runs]

    assert cell(callbacks=[stop_at_3]) == [("interrupted", 3), *[("interrupted", 0)] * 2]
    assert cell() == [("finished", 4), ("finished", 4), ("finished", 5)]
