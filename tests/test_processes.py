import sys
from unittest import mock

import pytest
import torch
from accelerate.utils import LoggerType

import kit
from kit.model import loading
from tests.tiny import ROWS, tiny_lm
from tests.tracker import Notebook

TERMS = {"loss": kit.Term(kit.objectives.nll, ROWS)}


def test_a_launched_process_loads_onto_its_own_gpu(monkeypatch):
    for name, value in {"RANK": "7", "WORLD_SIZE": "8", "LOCAL_RANK": "3"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        torch, "empty", lambda size, device: type("Placed", (), {"device": torch.device(device)})
    )
    assert [str(loading.resolve_device(each)) for each in (None, "cuda", "cuda:1", "cpu")] == [
        "cuda:3",
        "cuda:3",
        "cuda:1",
        "cpu",
    ]


def test_set_ups_that_cannot_work_are_refused(monkeypatch):
    with pytest.raises(kit.InputError, match="needs several processes"):
        kit.train(tiny_lm(), TERMS, shard=True)
    monkeypatch.setenv("ACCELERATE_USE_DEEPSPEED", "true")
    with pytest.raises(kit.InputError, match=r"DeepSpeed.*shard=True"):
        kit.train(tiny_lm(), TERMS)


def test_a_tracker_gets_the_settings_the_losses_and_the_curves():
    tracker = Notebook()
    _, run = kit.train(
        tiny_lm(),
        TERMS,
        steps=3,
        eval_every=2,
        evaluate=lambda lm, run: {"x": run.step},
        log_with=tracker,
    )

    def series(name):
        return [(step, values[name]) for step, values in tracker.logged if name in values]

    assert series("loss/loss") == list(enumerate(run.history["loss"], 1))
    assert series("details/lr") == list(enumerate(run.details["lr"], 1))
    assert series("curves/x") == [(0, 0), (2, 2), (3, 3)]
    assert (tracker.settings["steps"], tracker.finished) == (3, 1)


@pytest.mark.parametrize("project", [None, "my-paper"])
def test_wandb_gets_one_project_and_a_run_for_each_name(project, monkeypatch):
    wandb = mock.Mock()
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    monkeypatch.setattr("accelerate.tracking.get_available_trackers", lambda: [LoggerType.WANDB])
    monkeypatch.delenv("WANDB_PROJECT", raising=False)
    if project:
        monkeypatch.setenv("WANDB_PROJECT", project)
    names = ["npo", "wga: beta=1/2"]  # wandb refuses "/" and ":" in a project, but not in a run
    for name in names:
        kit.train(tiny_lm(), TERMS, steps=1, name=name, log_with="wandb")
    expected = [mock.call(project=project or "unlearning-kit", name=name) for name in names]
    assert wandb.init.call_args_list == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log_with": "tensorbord"}, "Did you mean 'tensorboard'"),
        ({"log_with": "wandb"}, "not installed"),
        ({"logging_dir": "logs"}, "no effect without log_with"),
    ],
)
def test_a_tracker_that_would_log_nothing_is_refused(options, message, monkeypatch):
    monkeypatch.setattr("accelerate.tracking.get_available_trackers", list)
    with pytest.raises(kit.InputError, match=message):
        kit.train(tiny_lm(), TERMS, **options)
