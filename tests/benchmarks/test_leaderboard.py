"""benchmarks/leaderboard.py on a tiny model, and its committed results."""

import importlib
import json

import pytest

import kit
from tests.paths import ROOT
from tests.tiny import tiny_lm

pytestmark = pytest.mark.integration

OWN = """
from tests.tiny import ROWS

def floor(t, nats=2.0):
    return (t.logp - t.ref_logp + nats).relu()

def data(seed):
    rows = ROWS[seed:] + ROWS[:seed]
    return {"forget": rows[:3], "retain": rows[3:6], "retain_eval": rows[6:]}
"""


@pytest.fixture
def scripts(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return [importlib.import_module(name) for name in ("leaderboard", "leaderboard_table")]


def test_an_own_method_is_tuned_and_reported_and_a_stopped_run_goes_on(
    scripts, tmp_path, monkeypatch, capsys
):
    leaderboard, _ = scripts
    own, out = tmp_path / "own.py", tmp_path / "results.jsonl"
    own.write_text(OWN)
    tiny_lm().save(tmp_path / "model")
    teach = kit.teach
    monkeypatch.setattr(kit, "teach", lambda *x: teach(*x, lr=2e-2, steps=40, replay=0))
    monkeypatch.setenv("KIT_CACHE", str(tmp_path / "cache"))
    arguments = f"{own}:floor --model {tmp_path / 'model'} --data {own}:data --out {out}".split()
    arguments += ["--seeds", "1", "--n", "2", "--steps", "1"]

    def lines():
        return [json.loads(line) for line in out.read_text().splitlines()]

    leaderboard.main(arguments)
    _, *tries, original, _, result = whole = lines()
    assert [each["setting"]["lr"] for each in tries] == [5e-5, 2.5e-5, 1e-4, 2e-4]
    assert result["setting"] == min(tries, key=lambda each: each["distance"])["setting"]
    assert set(original["depth"].values()) == {0} and result["seed"] == 1
    assert "own.py:floor` | lr" in capsys.readouterr().out

    out.write_text("".join(json.dumps(line) + "\n" for line in whole[:-1]))
    leaderboard.main(arguments)
    assert lines()[:-1] == whole[:-1] and lines()[-1] | {"seconds": 0} == result | {"seconds": 0}

    capsys.readouterr()
    leaderboard.main([*arguments, "--held-out"])
    assert len(lines()) == len(whole) + 5 and lines()[-1]["held_out"]
    assert lines()[-1]["retain"] != result["retain"]
    assert "| Retain | Cost |" in capsys.readouterr().out
    with pytest.raises(kit.InputError, match="of other settings"):
        leaderboard.main([*arguments, "--n", "3"])
    with pytest.raises(kit.InputError, match="must name something in a Python file"):
        leaderboard.main([f"{own}:flor", *arguments[1:]])


def test_a_subject_counts_once_however_many_seeds_have_it(scripts):
    _, table = scripts
    lines = [{"data": data, "leak": {"a": x, "b": 0}} for data, x in (("1", 1), ("1", 0), ("2", 1))]
    assert table.pooled(lines, "leak") == [0.5, 0, 1, 0]
    assert table.estimate([0, 0, 0], facts=24) == pytest.approx((0, 0, 0.142), abs=1e-3)


def test_the_manual_shows_the_committed_results_of_every_method(scripts):
    _, table = scripts
    found = table.standings(ROOT / "benchmarks" / "leaderboard.jsonl")
    assert {each.name for each in found} > {*kit.methods().index, "original", "retrained again"}
    held_out = table.standings(ROOT / "benchmarks" / "leaderboard.jsonl", held_out=True)
    assert len(held_out) == 8 + 2 and "undo" in {each.name for each in held_out}
    manual = (ROOT / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    assert table.markdown(found) in manual and table.markdown(held_out) in manual
