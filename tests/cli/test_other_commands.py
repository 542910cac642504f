"""`python -m kit evaluate`, `sweep` and `audit`, and methods from a file."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import kit
from kit.__main__ import main
from kit.workflows.sweeps import runs
from tests.paths import FIXTURES
from tests.tiny import ROWS, tiny_lm

pytestmark = pytest.mark.integration

DATA = {"forget": ROWS[:3], "retain": ROWS[3:6]}
FILES = "--forget forget.jsonl --retain retain.jsonl"
IDEAS = """
import kit

def floor(t, nats=2.0):
    return (t.logp - t.ref_logp + nats).relu()

@kit.procedure
def shrunk(lm, data, share=0.1):
    return lm - share * kit.Vector(lm)

preset = kit.method(floor, nats=1.0, label="Floor")

def mass(lm):
    return sum(each.abs().sum().item() for each in lm.model.parameters())

def length(t):
    return len(t.text)
"""
SWEEP = """
model: target
retrained: clean
forget: forget.jsonl
retain: retain.jsonl
steps: 2
lr: 1e-2
max-new-tokens: 0
keep_models: true
set: {retain_weight: 2}
grid:
  method: [ga_nll, {name: npo, beta: 0.5, label: "NPO & co"}, ideas.py:floor]
  seed: [0, 1]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in DATA.items():
        Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("ideas.py").write_text(IDEAS)
    Path("sweep.yaml").write_text(SWEEP)
    tiny_lm().save("target")
    tiny_lm(seed=1).save("clean")


def command(words):
    return main(words.split())


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


@pytest.mark.parametrize("retrained", ["clean", "log"])
def test_evaluate_gives_the_numbers_and_the_verdict_of_unlearn(retrained):
    terms = {"learn": kit.Term(kit.objectives.nll, ROWS[:6])}
    target, _ = kit.train(tiny_lm(), terms, steps=60, lr=2e-2)
    target.save("target")
    clean = kit.evaluate(kit.load("clean"), DATA, max_new_tokens=20, out="log")
    options = {"retrained": clean, "max_new_tokens": 20, "steps": 3, "lr": 1e-2}
    model, run = kit.unlearn(target, DATA, "npo_kl", **options)
    model.save("model")
    models = f"--model model --original target --retrained {retrained}"
    assert command(f"evaluate {models} {FILES} --max-new-tokens 20 --out out") == 0
    report = kit.Report.load("out")
    assert metrics("out") == pytest.approx(run.metrics, rel=1e-6)
    assert run.verdict not in ("cannot tell", "never learned")
    assert (report.verdict, report.verdict.reason) == (run.verdict, run.verdict.reason)
    assert "earlier step 2" in Path("out/report.html").read_text("utf-8")


@pytest.mark.parametrize("flag", ["--model", "--original", "--retrained", "--against", "--out"])
def test_an_empty_name_is_not_taken_for_the_current_folder(flag, capsys):
    words = f"evaluate --model target {FILES} --max-new-tokens 0 --out out".split()
    assert main([*words, flag, ""]) == 2
    assert "is empty" in capsys.readouterr().err and not Path("out").exists()


def test_evaluate_adds_probes_and_metrics(capsys):
    start = f"evaluate --model target --original target --retrained clean {FILES} --out out"
    start += " --max-new-tokens 0 --metrics total=ideas.py:mass"
    assert command(f"{start} --probes depth") == 0
    found = json.loads(Path("out/probes.json").read_text())["summary"]["unlearned"]
    models = {"original": kit.load("target"), "retrained": kit.load("clean")}
    expected = kit.recovery.battery(kit.load("target"), DATA, probes="depth", **models).summary
    assert found["conclusion"] == expected["conclusion"].iloc[0]
    assert (
        "<h2>Probes" in Path("out/report.html").read_text("utf-8") and metrics("out")["total"] > 0
    )

    assert command(f"{start} --probes deep") == 2
    assert "Did you mean 'depth'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("method", "name"), [("floor --set nats=3", "floor"), ("shrunk", "shrunk"), ("preset", "Floor")]
)
def test_unlearn_takes_a_method_from_a_file(method, name):
    flags = f"--model target {FILES} --max-new-tokens 0 --metrics ideas.py:mass"
    assert command(f"unlearn {flags} --method ideas.py:{method} --out out") == 0
    run = kit.Run.load("out")
    assert run.name == name and run.metrics["mass"] != run.report.original.metrics["mass"]
    assert run.provenance["data"]["forget"] == "forget.jsonl"
    assert all(source in IDEAS for source in run.provenance["functions"].values())
    assert len(run.provenance["functions"]) == 2


def test_jobs_in_any_order_give_the_table_of_one_process_and_of_the_function(monkeypatch):
    assert command("sweep sweep.yaml --out one") == 0
    assert command("sweep sweep.yaml --out many --job 2/3") == 0
    assert list(kit.Sweep.load("many").table["status"]).count("finished") == 2
    assert [command(f"sweep sweep.yaml --out many --job {n}/3") for n in (0, 1)] == [0, 0]
    assert Path("many/table.csv").read_bytes() == Path("one/table.csv").read_bytes()

    def floor(t, nats=2.0):
        return (t.logp - t.ref_logp + nats).relu()

    grid = {"method": ["ga_nll", kit.method("npo", beta=0.5, label="NPO & co"), floor]}
    options = {"steps": 2, "lr": 1e-2, "max_new_tokens": 0, "retain_weight": 2}
    lm, clean = kit.load("target"), kit.load("clean")
    expected = kit.sweep(lm, DATA, grid | {"seed": [0, 1]}, retrained=clean, **options).table
    pd.testing.assert_frame_equal(kit.Sweep.load("many").table, expected)

    monkeypatch.setattr(runs, "unlearn", None)
    assert command("sweep sweep.yaml --out many --metrics ideas.py:mass") == 0
    assert kit.Sweep.load("many").table["mass"].gt(0).all()


def test_a_key_of_the_file_does_what_its_flag_does_and_a_flag_wins(monkeypatch):
    seen = []
    monkeypatch.setattr("kit.cli.sweep.run", lambda options: seen.append(vars(options)) or 0)
    keys = """
    epochs: 2
    model: 7
    teach: false
    compile: true
    bits:
    prompt-format: 'Q: {prompt}\\n'
    column: {Frage: question}
    split: [more=more.csv]
    set: {beta: 0.5, rule: null}
    trainable: model.norm
    metrics: [ideas.py:mass]
    """
    flags = (
        "--epochs 2 --model 7 --no-teach --compile --column Frage=question --split more=more.csv"
        " --set beta=0.5 --set rule=none --trainable model.norm --metrics ideas.py:mass"
    )
    start, grid = ["sweep", "sweep.yaml", "--out", "out"], "    grid: {seed: [0]}"
    Path("sweep.yaml").write_text(grid)
    main([*start, *flags.split(), "--prompt-format", "Q: {prompt}\\n"])
    Path("sweep.yaml").write_text(keys + grid.strip())
    main(start)
    main([*start, "--epochs", "3", "--teach"])
    assert repr(sorted(seen[0].items())) == repr(sorted(seen[1].items()))
    assert seen[2] == seen[1] | {"epochs": 3, "teach": True}


def test_an_interrupted_job_goes_on(monkeypatch):
    calls, unlearn = [], runs.unlearn

    def second_is_stopped(*arguments, **options):
        calls.append(options["steps"])
        if len(calls) == 2:
            raise KeyboardInterrupt
        return unlearn(*arguments, **options)

    monkeypatch.setattr(runs, "unlearn", second_is_stopped)
    words = "sweep sweep.yaml --out out --job 0/2 --steps 1"
    assert [command(words), command(words), calls] == [130, 0, [1] * 4]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("steps: 2", "stesp: 2", "Unknown key 'stesp'. Did you mean 'steps'?"),
        (
            "steps: 2",
            "steps: two",
            "sweep.yaml, steps: invalid literal for int",
        ),
        ("steps: 2", "steps: 0", "steps must be a whole number"),
        ("steps: 2", "steps: [1, 2]", "steps: takes one value"),
        ("steps: 2", "template: chat", "template: Unknown choice 'chat'"),
        ("steps: 2", "inplace: true", "takes no inplace"),
        ("steps: 2", "metrics: [ideas.py:mas]", "Did you mean 'mass'?"),
        ("steps: 2", "metrics: mass", "FILE.py:NAME"),
        ("true", "maybe", "keep_models: must be true or false"),
        ("seed: [0, 1]", "seed: 0", "grid.seed: must be a list"),
        ("seed: [0, 1]", "seed: [0, -1]", "grid: seed must be"),
        ("seed: [0, 1]", "sede: [0]", "'sede'. Did you mean 'seed'?"),
        ("seed: [0, 1]", "lr: [1e-3]", "lr is both in the grid"),
        ("ga_nll", "ga_nl", "grid: Unknown method 'ga_nl'"),
        ("beta", "betta", "grid.method: Unknown setting of npo 'betta'"),
        ("name: npo", "method: npo", "needs a name"),
        ("ideas.py:floor", "ideas.py", "as in ideas.py:NAME"),
        ("ideas.py:floor", "idea.py:floor", "There is no file idea.py"),
        ("ideas.py:floor", "broken.py:floor", "broken.py, line 2: NameError"),
        ("forget.jsonl", "forgot.jsonl", "forgot.jsonl"),
        ("grid:", "grids:", "needs a grid"),
    ],
)
def test_a_mistake_in_the_file_is_named_before_any_model_loads(
    old, new, message, monkeypatch, capsys
):
    monkeypatch.setattr(kit, "load", lambda *_, **__: pytest.fail("a model was loaded"))
    Path("broken.py").write_text("a = 1\nb = c\n")
    Path("sweep.yaml").write_text(SWEEP.replace(old, new))
    assert command("sweep sweep.yaml --out out") == 2
    error = capsys.readouterr().err
    assert message in error and "sweep.yaml" in error and not Path("out").exists()


def test_audit_gives_the_functions_table_from_files_or_a_saved_dataset(capsys):
    texts = [f"Report {n}: the tide rose by {n * 7 % 31} cm." for n in range(12)]
    Path("in.jsonl").write_text("\n".join(json.dumps({"text": x}) for x in texts[::2]))
    Path("not.csv").write_text("\n".join(["text", *texts[1::2]]))
    kit.data.mia(texts[::2], texts[1::2], lengths=(2, 20), sample_size=6, out="both")
    scores = {"scores": ["min_k", "reference"], "k": 0.5, "reference": kit.load("clean")}
    expected = kit.audit(kit.load("target"), texts[::2], texts[1::2], **scores).table["auc"][:2]
    shutil.copytree(FIXTURES / "audit_v1", "out")  # which is replaced
    start = "audit --model target --reference clean --k 0.5 --out out"
    for sides in ("--dataset both", "--members in.jsonl --nonmembers not.csv"):
        assert command(f"{start} {sides} --scores min_k reference ideas.py:length") == 0
        assert {score: metrics("out")[f"{score}_auc"] for score in expected.index} == dict(expected)
    stored = json.loads(Path("out/audit.json").read_text())
    assert [row["length"] for row in stored["examples"][:6]] == list(map(len, texts[::2]))
    assert "def length" in Path("out/report.html").read_text("utf-8")
    assert command(f"{start} --members in.jsonl") == 2
    assert "both --members and --nonmembers" in capsys.readouterr().err
