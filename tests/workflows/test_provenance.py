"""What a run and a saved model say of how they were made."""

import datetime
import functools
import json
import subprocess
import sys

import pytest

import kit
from tests.tiny import ROWS, tiny_lm

DATA = {"forget": ROWS[:3], "retain": ROWS[3:6]}
QUICK = {"steps": 1, "max_new_tokens": 0}


def halved(x):
    return x / 2


def gentle(t, scale=1.0):
    return scale * halved(t.logp)  # </pre><script>


class Counter:
    def __call__(self, lm, run):
        self.step = run.step


def made(method="ga", data=DATA, lm=None, **options):
    return kit.unlearn(lm or tiny_lm(), data, method, **QUICK | options)


def test_a_run_names_its_date_data_models_and_code(tmp_path):
    file = tmp_path / "a, b.jsonl"
    file.write_text("\n".join(map(json.dumps, ROWS[:3])))
    data = {"forget": kit.data.read(file).select([0, 1]), "retain": ROWS[3:6]}
    tiny_lm(seed=1).save(tmp_path / "clean")
    others = [kit.load(tmp_path / "clean"), tiny_lm(seed=2)]
    method = functools.partial(gentle, scale=2.0)
    _, run = made(method, data, retrained=others, reference=others[0], callbacks=[Counter()])
    run.save(tmp_path / "run")

    for found in (run.provenance, kit.Run.load(tmp_path / "run").provenance):
        age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(found["date"])
        assert datetime.timedelta(0) <= age < datetime.timedelta(hours=1)
        assert found["data"] == {"forget": str(file), "retain": "rows in memory"}
        clean = str(tmp_path / "clean")
        roles = {"model": "llama", "reference": clean, "retrained": clean, "retrained 2": "llama"}
        assert found["models"] == roles
        assert set(found["functions"]) == {"gentle", "halved", "Counter.__call__"}
        assert found["functions"]["halved"] == "def halved(x):\n    return x / 2\n"
    folded = (tmp_path / "run/report.html").read_text("utf-8").partition("How this was made")[2]
    assert "def gentle" in folded and "&lt;/pre&gt;&lt;script&gt;" in folded

    _, trained = kit.train(tiny_lm(), kit.method("ga").terms(data), steps=1)
    assert trained.provenance["data"] == {"forget": str(file)}


def test_tofus_files_are_named(public_data):
    data = kit.data.tofu("forget01", public_data / "tofu")
    terms = {"learn": kit.Term(kit.objectives.nll, data["world_facts"].select([0]))}
    found = kit.train(tiny_lm(), terms, steps=1)[1].provenance["data"]
    assert found == {"learn": str(public_data / "tofu/world_facts_perturbed.json")}


def test_the_commit_and_whether_it_was_dirty(tmp_path, monkeypatch):
    def git(*words):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@b", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    assert made()[1].provenance["git"] is None
    git("init")
    (tmp_path / "code.py").write_text("a")
    git("add", ".")
    git("commit", "-m", "first")
    (tmp_path / "result.csv").write_text("untracked")
    assert made()[1].provenance["git"] == {"commit": git("rev-parse", "HEAD"), "dirty": False}
    (tmp_path / "code.py").write_text("b")
    assert made()[1].provenance["git"]["dirty"] is True


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("--token abc --seed 1", "--token '<hidden>' --seed 1"),
        ("--hub_token=abc wandb.api_key=abc", "'--hub_token=<hidden>' 'wandb.api_key=<hidden>'"),
        ("--auth hf_" + "a" * 34, "--auth '<hidden>'"),
        ("--auth from-the-environment", "--auth '<hidden>'"),
        ("https://me:abc@example.org/x", "'https://<hidden>@example.org/x'"),
        ("--max-new-tokens 8 --tokenizer gpt2 --monkey 3", None),
    ],
)
def test_the_command_line_holds_no_token(words, shown, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "from-the-environment")
    monkeypatch.setattr(sys, "orig_argv", ["python", "run.py", *words.split()])
    run = made()[1]
    assert run.provenance["command"].partition(" run.py ")[2] == (shown or words)
    assert "from-the-environment" not in json.dumps(run.to_dict(), default=repr)


def test_a_token_in_the_source_is_hidden():
    def careless(lm):
        return len("hf_bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb")

    assert 'len("<hidden>")' in made(metrics={"c": careless})[1].provenance["functions"]["careless"]


def test_a_model_has_its_history_and_a_saved_one_the_built_in_names(tmp_path):
    for _ in range(2):  # the second time from the cache
        target, _ = kit.teach(tiny_lm(), DATA, steps=1, replay=0)
        assert [run["settings"]["steps"] for run in target.history] == [1]
    first = made(gentle, lm=target)[0]
    model, run = made("task_vector", lm=first + (first - target))
    names = ["Teaching the target model", "gentle", "edited", "task_vector"]
    assert [each["name"] for each in model.history] == names
    assert [each["name"] for each in run.provenance["history"]] == names[:-1]
    assert "def gentle" in model.history[1]["functions"]["gentle"]
    assert len(target.history) == 1

    model = made(kit.method("npo_kl", label="Mine"), lm=model, lr=0.25)[0]
    for _ in range(2):
        model.save(tmp_path)
        model = kit.load(tmp_path)
        public = ["teach target", "custom", "edited", "task_vector", "npo_kl"]
        assert [each["name"] for each in model.history] == public
        last = model.history[-1]
        assert (last["status"], last["steps"], last["settings"]["lr"]) == ("finished", 1, 0.25)
