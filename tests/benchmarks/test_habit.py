"""benchmarks/habit.py from end to end, on a tiny model."""

import json
import runpy
import sys

import pytest

import kit
from kit import mining
from tests import pair_models
from tests.paths import ROOT


def test_one_command_mines_trains_and_measures(tmp_path, monkeypatch, capsys):
    words = pair_models.tokenizer("words")
    kit.LM(pair_models.model(words), words).save(tmp_path / "model")
    (tmp_path / "texts.jsonl").write_text(json.dumps({"text": pair_models.TEXT}), encoding="utf-8")
    main = runpy.run_path(str(ROOT / "benchmarks" / "habit.py"))["main"]
    banned = ["cat", "dog", "rain", "songs", "artist"]
    main.__globals__.update(
        BANNED=banned, SAMPLING={"max_new_tokens": 24}, LEARNING_RATES={"ftpo": 0.1, "dpo": 0.1}
    )
    command = [
        "habit.py",
        "run",
        "--model",
        tmp_path / "model",
        "--heldout",
        tmp_path / "texts.jsonl",
    ]
    command += ["--out", tmp_path / "out", "--prompts", 16, "--new-prompts", 16]
    monkeypatch.setattr(sys, "argv", list(map(str, command)))
    main()

    models = json.loads((tmp_path / "out" / "results.json").read_bytes())["models"]
    assert list(models) == ["original", "ftpo", "dpo"]
    assert all(
        found["hits"] == mining.count(found["stories"], banned).total() for found in models.values()
    )
    assert len({found["heldout_perplexity"] for found in models.values()}) == 3
    assert "suppression" in capsys.readouterr().out

    sys.argv += ["--seed", "1"]
    with pytest.raises(SystemExit):
        main()
    assert "was mined with another" in capsys.readouterr().err
