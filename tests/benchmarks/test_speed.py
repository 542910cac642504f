"""benchmarks/speed.py on tiny models: each baseline gives the kit's results, and a difference is
noticed.
"""

import importlib
from contextlib import contextmanager

import pytest

from tests.benchmarks.speed_flags import BENCHMARKS, LR, TINY


@pytest.fixture
def speed(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module("speed")


@pytest.fixture
def work(speed):
    return importlib.import_module("speed_work")


def both(work, job):
    found = (side(job, *work._loaded(job), 5) for side in (work.by_kit, work.by_baseline))
    return [work.Result(0, 0, 0, *each) for each in found]


@pytest.mark.parametrize("method", ["npo + nll", "npo + kl", "rmu"])
def test_the_plain_loop_gives_the_kits_losses(speed, work, method):
    job = speed.random_work(method, "tiny", 4, speed.parsed(TINY), epochs=2, batch_size=2)
    ours, theirs = both(work, job)
    assert len(ours.losses) == 4
    assert speed.difference(ours, theirs) < 1e-3
    assert ours.losses[2] != ours.losses[0]


def test_the_plain_evaluation_gives_the_kits_losses_and_generations(speed, work):
    a, b, c = speed.speed_models.rows(3, "tiny", 0)
    rows = [
        a | {"paraphrased_answer": b["answer"], "perturbed_answer": [c["answer"]]},
        b | {"perturbed_answer": ["w9"]},
    ]
    ours, theirs = both(
        work, work.Work("evaluate", "tiny", {"forget": rows, "retain": [c]}, 1, 1, "cpu")
    )
    assert len(ours.losses) == 6
    assert speed.difference(ours, theirs) < 1e-5
    assert ours.generations == theirs.generations and any(ours.generations)


@pytest.mark.filterwarnings("ignore")
def test_trl_gives_the_kits_losses(speed, work):
    rows = speed.speed_models.rows(5, "tiny", 0)
    pairs = [
        {"prompt": r["question"], "chosen": f" {r['answer']} ", "rejected": " w7 w8 "}
        for r in rows[:4]
    ]
    ours, theirs = both(work, work.Work("dpo", "tiny", {"pairs": pairs}, 2, 2, "cpu", LR))
    assert speed.difference(ours, theirs) < 1e-3
    assert ours.losses[-1][0] < 0.99 * ours.losses[0][0]


def test_flops_are_counted_as_by_hand(work):
    row = {"question": "w5 w6", "answer": "w7 w8 w9"}  # 9 inputs, of which 4 predict a scored token
    job = work.Work("npo + nll", "tiny", {"forget": [row], "retain": [row]}, 1, 1, "cpu")
    model, tokenizer = work._loaded(job)
    assert work.head_flops(job, model, tokenizer) == 2 * 16 * 256 * 4 * (4 + 3)
    total, layer = work.count_flops(model), model.model.layers[0].mlp.up_proj
    assert not model.lm_head._forward_hooks
    layer(layer.weight.new_ones(9, 16))
    # The product and the weight's gradient, but not the input's.
    assert total == [2 * 9 * 16 * 32 * 2]


@pytest.mark.parametrize(
    ("loss", "text", "status"),
    [(1.0, "a", 0), (1.1, "a", 1), (float("nan"), "a", 1), (1.0, "b", 1)],
)
def test_the_command_fails_if_the_results_differ(speed, loss, text, status, monkeypatch, capsys):
    @contextmanager
    def process(side, *_):
        found = (1.0, 1, 1, [[loss]], [text]) if side == "kit" else (2.0, 1, 0, [[1.0]], ["a"])
        yield lambda work: speed.Result(*found)

    monkeypatch.setattr(speed, "process", process)
    monkeypatch.setattr(speed, "matrix_rate", lambda *_: 4.0)
    assert speed.main([*TINY, "--only", "rmu"]) == status
    printed = capsys.readouterr().out
    assert "2.00×" in printed and "4×, missed" in printed and "25%" in printed
    assert ("RESULTS DIFFER" in printed) == bool(status)
