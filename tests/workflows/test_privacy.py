"""A saved model's folder holds none of the user's text, and the cache is the user's alone."""

import json
import os
import random
import runpy
import shutil
import stat
import sys
from pathlib import Path

import pytest

import kit
from kit.__main__ import main
from tests.paths import FIXTURES
from tests.tiny import ROWS, tiny_lm, tiny_tokenizer

pytestmark = pytest.mark.integration

MARK = "zqmarker"
SOURCE = f"""
import kit

def {MARK}_loss(t, {MARK}_scale=1.0, words=()):
    t.note("{MARK}", t.logp)
    return {MARK}_scale * t.logp  # {MARK}

def {MARK}_metric(lm):
    return len("{MARK}")

def {MARK}_rule(step):
    return step.gradient("forget")

def {MARK}_curve(lm, run):
    return {{"{MARK}": -run.step}}

@kit.procedure
def {MARK}_procedure(lm, data, note="", **options):
    terms = {{"{MARK}": kit.Term({MARK}_loss, data["forget"])}}
    return kit.train(lm, terms, name="{MARK}", **options)[0]
"""


def marked_files(folder):
    files = [file for file in Path(folder).rglob("*") if file.is_file()]
    assert any(file.suffix == ".safetensors" for file in files)
    return [file.name for file in files if MARK.encode() in file.read_bytes() + bytes(file)]


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """Files whose names and contents have the marker. Only the base's name is without it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "orig_argv", ["python", f"{MARK}.py", "--who", MARK])
    tiny_lm().save("base")
    tiny_lm(seed=1).save(f"{MARK}_model")
    tiny_tokenizer().save_pretrained(f"{MARK}_tokenizer")
    Path(f"{MARK}.py").write_text(SOURCE)
    for name, rows in (("forget", ROWS[:2]), ("retain", ROWS[2:4])):
        rows = [{**row, "answer": f"{MARK} {row['answer']}", MARK: MARK} for row in rows]
        Path(f"{MARK}_{name}.json").write_text(json.dumps(rows))
    return {name: kit.data.read(f"{MARK}_{name}.json") for name in ("forget", "retain")}


def ways_to_train(data):
    own = {name.removeprefix(f"{MARK}_"): x for name, x in runpy.run_path(f"{MARK}.py").items()}
    other, quick = kit.load(f"{MARK}_model"), {"steps": 1, "max_new_tokens": 0}

    def unlearn(method, **options):
        more = {f"forget_{MARK}": data["forget"]}
        return lambda lm: kit.unlearn(lm, data | more, method, **quick | options)[0]

    term = kit.Term(own["loss"], data["forget"], teachers={MARK: other})
    return [
        unlearn(kit.method(own["loss"], words=[MARK], **{f"{MARK}_scale": 2.0})),
        unlearn(kit.method("npo_kl", label=MARK), metrics={MARK: own["metric"]}, retrained=other),
        unlearn(kit.method("npo", retain=own["loss"]), name=MARK, reference=other),
        unlearn(kit.method("ga", rule=own["rule"]), record=data["forget"]),
        unlearn(kit.method("jensun", refusal=MARK), callbacks=[own["curve"]]),
        unlearn("ga", evaluate=own["curve"], keep=kit.Best(MARK)),
        unlearn(kit.method("undo", teacher=other, student=None, rows=data["retain"])),
        unlearn(kit.method(own["procedure"], note=MARK)),
        lambda lm: kit.train(lm, {MARK: term}, steps=1)[0],
        lambda lm: kit.teach(lm, data, steps=1, replay=0, cache_dir=MARK, name=MARK)[0],
        lambda lm: kit.unlearn_each(lm, data, {MARK: data["forget"]}, "ga", **quick).model,
    ]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(4))
def test_no_file_of_a_saved_model_has_the_users_text(seed, inputs):
    options = [{}, {"lora": 2}, {"lora": 2, "dtype": "bf16"}, {"lora": 2, "bits": 4}][seed]
    lm = kit.load("base" if seed else f"{MARK}_model", tokenizer=f"{MARK}_tokenizer", **options)
    ways = ways_to_train(inputs)
    if seed > 1:
        del ways[6]  # it adds a vector, which merges the adapter
    random.Random(seed).shuffle(ways)
    for way in ways:
        lm = way(lm)
    assert len(lm.history) == len(ways) and MARK in repr(lm.history)
    lm.save("saved")
    assert marked_files("saved") == []
    assert len(kit.load("saved").history) == len(ways)


@pytest.mark.parametrize("flags", ["", "--lora 2 --bits 4"])
def test_the_command_keeps_the_users_text_with_the_run_alone(flags, inputs):
    flags += f" --forget {MARK}_forget.json --retain {MARK}_retain.json --model base --steps 1"
    flags += f" --method {MARK}.py:{MARK}_loss --set words={MARK} --max-new-tokens 0 --out out"
    assert main(["unlearn", *flags.split(), "--metrics", f"{MARK}.py:{MARK}_metric"]) == 0
    assert marked_files("out/model") == []
    assert MARK in kit.Run.load("out").provenance["data"]["forget"]


def test_a_model_with_a_full_history_opens_and_loses_it_when_saved_again(tmp_path):
    folder = shutil.copytree(FIXTURES / "model_v1", tmp_path / "old")
    (folder / ".written.json").unlink()
    shutil.copy(FIXTURES / "history_v1" / "kit.json", folder)
    lm = kit.load(folder)
    assert lm.history[0]["data"]["forget"] == f"{MARK}.json"
    assert marked_files(folder) == ["kit.json"]
    lm.save(folder)
    assert marked_files(folder) == []
    assert kit.load(folder).history[0]["settings"]["lr"] == lm.history[0]["settings"]["lr"]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
@pytest.mark.parametrize("exists", [False, True])
def test_the_default_cache_is_private_and_says_its_place_and_size(
    exists, tmp_path, monkeypatch, capsys
):
    monkeypatch.delenv("KIT_CACHE")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KIT_QUIET", "0")
    cache = tmp_path / ".cache" / "unlearning-kit"
    if exists:
        (cache / "taught").mkdir(0o755, parents=True)
    kit.teach(tiny_lm(), {"forget": ROWS[:2], "retain": ROWS[2:]}, steps=1, replay=0)
    files = list(cache.rglob("*.safetensors"))
    assert len(files) == 2 and all(file.is_relative_to(cache / "taught") for file in files)
    assert stat.S_IMODE((cache / "taught").stat().st_mode) == 0o700
    size = sum(file.stat().st_size for file in files)
    assert f"in {cache}, which now holds {size / 1e6:.1f} MB" in capsys.readouterr().err
