"""Stop ends the call, keeps the partial work, and lets nothing unfinished pass for a result."""

import functools
import gc
import re
import signal
import weakref

import pytest
import torch

import kit
from kit import objectives as o
from tests.spying import same_weights, weights
from tests.tiny import ROWS, tiny_lm

NLL = {"loss": kit.Term(o.nll, ROWS)}
DATA = {"forget": ROWS[:4], "retain": ROWS[4:]}
QUICK = {"steps": 6, "lr": 1e-2, "max_new_tokens": 0}


@pytest.fixture(scope="module")
def lm():
    return tiny_lm()


def stopped(call, *args, **options):
    """The exception that the call must raise, after checking what a notebook would show of it."""
    with pytest.raises(kit.Interrupted) as caught:
        call(*args, **options)
    stop = caught.value
    lines = stop._render_traceback_()
    assert isinstance(stop, KeyboardInterrupt) and len("\n".join(lines).splitlines()) == 2
    assert ("kit.last_interrupted()" in lines[1]) == (stop.run is not None)
    assert kit.last_interrupted() == (stop.model, stop.run)
    return stop


def stop_at_3(lm, run):
    if run.step == 3:
        signal.raise_signal(signal.SIGINT)


def stopping_at_pass(number):
    """A model that is interrupted in that forward pass, counted with its copies'."""
    lm, passes = tiny_lm(), iter(range(1, 10**6))
    lm.generate(["Who?"], 1)

    def count(module, args):
        if next(passes) == number:
            signal.raise_signal(signal.SIGINT)

    lm.model.get_input_embeddings().register_forward_pre_hook(count)
    return lm


def test_a_loop_that_saves_each_model_ends_and_overwrites_nothing(lm, tmp_path):
    yesterday = kit.unlearn(lm, DATA, "npo", **QUICK)[0]
    yesterday.save(tmp_path / "npo")

    def cell():
        for name in ("ga", "npo"):
            kit.unlearn(lm, DATA, name, callbacks=[stop_at_3], **QUICK)[0].save(tmp_path / name)

    stop = stopped(cell)
    assert [each.name for each in tmp_path.iterdir()] == ["npo"]
    assert same_weights(weights(kit.load(tmp_path / "npo")), weights(yesterday))
    assert str(stop) == "ga stopped after 3 steps." and stop.run.report is None
    stop.model.save(tmp_path / "partial")
    (entry,) = kit.load(tmp_path / "partial").history
    assert (entry["status"], entry["steps"]) == ("interrupted", 3)


def test_the_partial_run_is_measured_where_it_stopped(lm):
    stop = stopped(kit.unlearn, lm, DATA, "ga", eval_every=2, callbacks=[stop_at_3], **QUICK)
    assert list(stop.run.curves.index) == [0, 2, 3]
    expected = kit.evaluate(stop.model, DATA, max_new_tokens=0).metrics["forget_prob"]
    assert stop.run.curves["forget_prob"].iloc[-1] == pytest.approx(expected)


def test_an_interrupted_call_resumes_from_its_checkpoint(lm, tmp_path):
    whole, expected = kit.unlearn(lm, DATA, "npo_kl", **QUICK)
    options = QUICK | {"checkpoint_dir": tmp_path, "checkpoint_every": 2}
    stopped(kit.unlearn, lm, DATA, "npo_kl", callbacks=[stop_at_3], **options)
    steps = []
    model, run = kit.unlearn(
        lm, DATA, "npo_kl", callbacks=[lambda _, run: steps.append(run.step)], **options
    )
    assert steps == [3, 4, 5, 6] and same_weights(weights(model), weights(whole))
    assert (run.status, run.metrics) == ("finished", expected.metrics)


def test_a_procedure_gives_no_model_of_a_stage(lm):
    stop = stopped(kit.unlearn, lm, DATA, "task_vector", callbacks=[stop_at_3], **QUICK)
    assert stop.model is None and (stop.run.status, stop.run.step) == ("interrupted", 3)


def test_requests_in_place_give_no_model_from_the_middle_of_a_stage():
    def stop_in_the_second(lm, run):
        if len(lm.history) == 2:
            stop_at_3(lm, run)

    arguments = tiny_lm(), {"retain": ROWS[4:]}, [ROWS[:2], ROWS[2:4]], "ga"
    options = QUICK | {"inplace": True, "callbacks": [stop_in_the_second]}
    stop = stopped(kit.unlearn_each, *arguments, **options)
    assert stop.model is None and stop.run.model is None and len(stop.run.runs) == 1


def test_a_stop_in_the_last_evaluation_keeps_the_trained_model(lm):
    def press_stop(model):
        if model.history:
            raise KeyboardInterrupt
        return 0

    stop = stopped(kit.unlearn, lm, DATA, "ga", metrics={"m": press_stop}, **QUICK)
    assert stop.run.report is None and stop.run.step == 6
    assert same_weights(weights(stop.model), weights(kit.unlearn(lm, DATA, "ga", **QUICK)[0]))


CALLS = {
    "unlearn": lambda lm: kit.unlearn(lm, DATA, "ga", **QUICK),
    "evaluate": lambda lm: kit.evaluate(lm, DATA),
    "sweep": lambda lm: kit.sweep(lm, DATA, {"method": ["ga"]}, **QUICK),
    "teach": lambda lm: kit.teach(lm, DATA, steps=1),
    "audit": lambda lm: kit.audit(lm, ROWS[:4], ROWS[4:]),
    "battery": lambda lm: kit.recovery.battery(lm, DATA),
    "relearning": lambda lm: kit.recovery.relearning(lm, DATA, steps=2),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_stop_in_the_first_forward_pass_has_nothing_to_keep(name):
    stop = stopped(CALLS[name], stopping_at_pass(1))
    assert (stop.model, stop.run) == (None, None) and "did not finish" in str(stop)


def test_mining_keeps_the_first_prompts():
    prompts, banned = [f"Story {n}." for n in range(12)], [re.compile("[aeiou]")]
    options = {"max_new_tokens": 6, "batch_size": 1}
    counted, passes = stopping_at_pass(0), []
    counted.model.get_input_embeddings().register_forward_pre_hook(lambda *_: passes.append(1))
    whole = kit.mining.mine(counted, prompts, banned, **options)
    part = stopped(kit.mining.mine, stopping_at_pass(len(passes)), prompts, banned, **options).run
    assert part.constrained == whole.constrained[:8]
    assert part.ftpo == [row for row in whole.ftpo if row["prompt_raw"] in prompts[:8]] != []


def test_only_the_latest_partial_work_is_held_in_memory(lm):
    def interrupted():
        done = []

        def npo(t, **_):
            loss = o.npo(t)
            if len(done) == 3:
                signal.raise_signal(signal.SIGINT)
            return loss

        terms = {
            "forget": kit.Term(functools.partial(npo, scale=torch.ones(3)), ROWS[:2]),
            "retain": kit.Term(o.kl, ROWS[4:], 3.0),
        }
        try:
            kit.train(lm, terms, steps=9, batch_size=1, callbacks=[lambda *_: done.append(1)])
        except kit.Interrupted as stop:
            return stop.run

    def tensors():
        return sum(issubclass(type(each), torch.Tensor) for each in gc.get_objects())

    runs = [interrupted()]
    gc.freeze()  # so that only newer objects are counted
    gc.disable()  # what only the collector could free would stay on a GPU for a long time
    try:
        runs.append(interrupted())
        before = tensors()
        for _ in range(5):
            model = weakref.ref(kit.last_interrupted()[0].model)
            assert all(p.grad is None for p in model().parameters())
            runs.append(interrupted())
            assert (runs[-1].status, runs[-1].step, model()) == ("interrupted", 3, None)
        assert tensors() == before
    finally:
        gc.enable()
        gc.unfreeze()


def test_an_interrupt_during_the_update_leaves_model_and_history_in_step(lm):
    class Interrupting(torch.optim.SGD):
        def step(self):
            signal.raise_signal(signal.SIGINT)
            super().step()

    handler, options = signal.getsignal(signal.SIGINT), {"lr": 0.1, "schedule": "constant"}
    stop = stopped(kit.train, lm, NLL, steps=5, optimizer=Interrupting, **options)
    assert stop.run.step == 1 and signal.getsignal(signal.SIGINT) is handler
    one_step, _ = kit.train(lm, NLL, steps=1, optimizer=torch.optim.SGD, **options)
    assert same_weights(weights(stop.model), weights(one_step))
