import functools

import pytest
import torch
from safetensors.torch import save_file

import kit
from kit import objectives as o
from kit.model import reference
from kit.workflows.checkpoints import file as checkpoint_file
from tests.paths import FIXTURES
from tests.spying import same_weights, weights
from tests.tiny import ROWS, tiny_lm
from tests.tracker import Notebook

pytestmark = pytest.mark.integration

FIXTURE = FIXTURES / "checkpoint_v1"
TERMS = {
    "npo": kit.Term(o.npo, ROWS[:5]),
    "kl": kit.Term(o.kl, ROWS[1:], lambda history: 1 + len(history)),
    "rmu": kit.Term(o.rmu, ROWS[2:6]),
}
OPTIONS = {"steps": 6, "batch_size": 2, "lr": 1e-2, "eval_every": 2}


class Crash(Exception):
    pass


def crash_at(step):
    def crash(lm, run):
        if run.step == step:
            raise Crash

    return crash


def measure(lm, run):
    return {"distance": abs(run.step - 2), "size": next(lm.model.parameters()).norm().item()}


def train(terms=TERMS, model=tiny_lm, **options):
    return kit.train(
        model(), terms, **OPTIONS | {"evaluate": measure, "record": ROWS[:1]} | options
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"inplace": True},
        {"keep": kit.Best("distance")},
        {"optimizer": functools.partial(torch.optim.SGD, momentum=0.9)},
        {"model": functools.partial(tiny_lm, lora=2, dtype=torch.bfloat16)},
    ],
    ids=["plain", "in place", "best", "momentum", "lora on bf16"],
)
def test_a_run_that_broke_off_in_its_second_epoch_resumes_to_the_same_bits(options, tmp_path):
    whole, expected = train(**options)
    options, made = options | {"checkpoint_dir": tmp_path, "checkpoint_every": 2}, []
    with pytest.raises(Crash):
        train(callbacks=[crash_at(5)], **options)
    model, run = train(callbacks=[lambda lm, run: made.append(run.step)], **options)
    assert made == [5, 6]
    assert same_weights(weights(model), weights(whole))
    assert (run.records, run.kept, run.status) == (expected.records, expected.kept, "finished")


def test_the_references_values_come_from_the_checkpoint(tmp_path, monkeypatch):
    options = {"checkpoint_dir": tmp_path, "checkpoint_every": 4, "record": None}
    with pytest.raises(Crash):
        train(callbacks=[crash_at(5)], **options)
    monkeypatch.setattr(
        reference.ReferenceCache, "_keep", lambda *_: pytest.fail("a value was computed again")
    )
    assert train(**options)[1].status == "finished"


def test_a_stream_resumes_where_it_was(tmp_path):
    def run(**options):
        return train({"loss": kit.Term(o.npo, iter(ROWS * 2))}, **options)

    with pytest.raises(Crash):
        run(checkpoint_dir=tmp_path, callbacks=[crash_at(4)])
    assert run(checkpoint_dir=tmp_path)[1].records == run()[1].records


@pytest.mark.parametrize(("stop", "status"), [(3, "stopped"), (None, "finished")])
def test_a_run_that_ended_is_returned_without_another_step(stop, status, tmp_path):
    callbacks, tracker = [lambda lm, run: run.step == stop], Notebook()
    first, expected = train(checkpoint_dir=tmp_path, callbacks=callbacks)
    callbacks.append(lambda lm, run: pytest.fail("a step"))
    model, run = train(checkpoint_dir=tmp_path, callbacks=callbacks, log_with=tracker)
    assert same_weights(weights(model), weights(first))
    assert (run.records, run.status, tracker.logged) == (expected.records, status, [])


def test_a_failed_write_leaves_the_last_checkpoint_whole_and_the_run_goes_on(tmp_path, monkeypatch):
    def fills_the_disk(tensors, path, about):
        if (tmp_path / checkpoint_file.FILE).exists():
            path.write_bytes(b"half")
            raise OSError(28, "No space left on device")
        save_file(tensors, path, about)

    with monkeypatch.context() as patch:
        patch.setattr("kit.workflows.checkpoints.file.save_file", fills_the_disk)
        with pytest.warns(kit.KitWarning, match=r"No space left.*whole"):
            assert train(checkpoint_dir=tmp_path, checkpoint_every=2)[1].status == "finished"
    assert [file.name for file in tmp_path.iterdir()] == [checkpoint_file.FILE]
    made = []
    _, run = train(checkpoint_dir=tmp_path, callbacks=[lambda lm, run: made.append(run.step)])
    assert (made, run.records) == ([3, 4, 5, 6], train()[1].records)


def test_a_checkpoint_of_another_set_up_is_refused(tmp_path):
    train(checkpoint_dir=tmp_path)
    others = {
        "lr": {"lr": 1e-3},
        "seed": {"seed": 1},
        "steps": {"steps": 7},
        "model": {"model": functools.partial(tiny_lm, seed=1)},
        "reference": {"reference": tiny_lm(seed=1)},
        "trainable": {"trainable": "mlp"},
        "optimizer": {"optimizer": torch.optim.SGD},
        "the rows of 'npo'": {"terms": TERMS | {"npo": kit.Term(o.npo, ROWS[1:6])}},
        "the objective or weight of 'rmu'": {
            "terms": TERMS | {"rmu": kit.Term(functools.partial(o.rmu, seed=1), ROWS[2:6])}
        },
    }
    for name, options in others.items():
        with pytest.raises(kit.InputError, match=f"These differ: {name}\\."):
            train(checkpoint_dir=tmp_path, **options)
    assert (
        train(checkpoint_dir=tmp_path, micro_batch_size=1, activation_checkpointing=True)[1].step
        == 6
    )


def test_an_objects_address_is_no_part_of_the_set_up(tmp_path):
    helpers = [object(), object()]
    for helper in helpers:
        terms = {"loss": kit.Term(lambda t, helper=helper: t.logp, ROWS)}
        assert train(terms, steps=1, checkpoint_dir=tmp_path)[1].status == "finished"


def test_unusable_checkpoints_and_options_are_explained(tmp_path):
    file = tmp_path / checkpoint_file.FILE
    for about, message in (
        ({}, "not a checkpoint"),
        ({"format": "kit.checkpoint", "version": "99"}, "Upgrade"),
    ):
        save_file({"x": torch.zeros(1)}, file, about)
        with pytest.raises(kit.InputError, match=message):
            train(checkpoint_dir=tmp_path)
    file.write_bytes((FIXTURE / checkpoint_file.FILE).read_bytes()[:-10])
    with pytest.raises(kit.InputError, match="damaged"):
        train(checkpoint_dir=tmp_path)
    with pytest.raises(kit.InputError, match="cannot write here"):
        train(checkpoint_dir=file)
    with pytest.raises(kit.InputError, match="no effect without checkpoint_dir"):
        train(checkpoint_every=2)


def test_teach_keeps_a_checkpoint_for_each_model_and_shares_its_cache(tmp_path):
    data, options = {"forget": ROWS[:4], "retain": ROWS[4:]}, {"steps": 2, "replay": 0}
    first = kit.teach(tiny_lm(), data, checkpoint_dir=tmp_path, **options)
    assert sorted(file.parent.name for file in tmp_path.rglob(checkpoint_file.FILE)) == [
        "retrained",
        "target",
    ]
    again = kit.teach(tiny_lm(), data, callbacks=[crash_at(1)], **options)
    assert same_weights(weights(first[0]), weights(again[0]))
