"""`metrics=` in evaluations, runs and sweeps; labels; and lm-evaluation-harness."""

import json
import math

import pytest
import torch

import kit
from kit.workflows.sweeps import runs
from tests.tiny import ROWS, tiny_lm

pytestmark = pytest.mark.integration

DATA = {"forget": ROWS[:3], "retain": ROWS[3:6]}
QUICK = {"steps": 1, "lr": 1e-2, "max_new_tokens": 0}
GRID = {"method": ["ga", "npo"], "seed": [0, 1]}


def mass(lm):
    return sum(each.detach().abs().sum() for each in lm.model.parameters())


def paris(lm):
    return kit.score(lm, ROWS[:1]).table["logp"].sum()


def both(lm):
    return {"one": 1, "drawn": torch.rand(1)}


@pytest.fixture
def trainings(monkeypatch):
    calls, unlearn = [], runs.unlearn
    monkeypatch.setattr(runs, "unlearn", lambda *a, **k: calls.append(1) or unlearn(*a, **k))
    return calls


def test_each_model_is_measured_and_the_report_keeps_it(tmp_path):
    models = {who: tiny_lm(seed=n) for n, who in enumerate(["original", "model", "retrained"])}
    others = {who: models[who] for who in ("original", "retrained")}
    metrics = {"mass": mass, "pair": both}
    made = kit.evaluate(
        models["model"], DATA, max_new_tokens=0, metrics=metrics, out=tmp_path, **others
    )
    drawn = torch.rand(1, generator=torch.Generator().manual_seed(0)).item()
    for report in (made, kit.Report.load(tmp_path)):
        assert (report.metrics["pair_one"], report.metrics["pair_drawn"]) == (1, drawn)
        for who, lm in models.items():
            assert report.table.loc["mass", who] == mass(lm).item()
        assert "pair_drawn" in repr(report) and "pair_drawn" in report.page()
    assert json.loads((tmp_path / "metrics.json").read_text())["pair_one"] == 1


def test_a_comparison_that_lacks_the_metric_does_not_borrow_the_models():
    other = kit.evaluate(tiny_lm(seed=1), DATA, max_new_tokens=0)
    report = kit.evaluate(tiny_lm(), DATA, max_new_tokens=0, retrained=other, metrics={"m": mass})
    assert math.isnan(report.table.loc["m", "retrained"])


def test_in_place_the_original_is_measured_before_it_changes():
    lm = tiny_lm()
    before = mass(lm).item()
    model, run = kit.unlearn(lm, DATA, "ga", metrics={"mass": mass}, inplace=True, **QUICK)
    assert run.report.original.metrics["mass"] == before != run.metrics["mass"] == mass(model)
    assert kit.compare(run).table.loc["ga", "mass"] == run.metrics["mass"]


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ([mass], "must map names to functions"),
        ({"m": 3}, "must map names to functions"),
        ({"m": lambda lm: "0.5"}, "'m' must return a number"),
        ({"m": lambda lm: {}}, "'m' must return a number"),
        ({"m": lambda lm: torch.ones(2)}, "'m' must return a number"),
        ({"forget_prob": mass}, "'forget_prob' is taken"),
        ({"forget_known": mass}, "'forget_known' is taken"),
        ({"status": mass}, "'status' is taken"),
        ({"a_one": mass, "a": both}, "'a_one' is taken"),
    ],
)
def test_a_bad_metric_is_refused_before_any_training(metrics, message):
    steps = []
    with pytest.raises(kit.InputError, match=message):
        kit.unlearn(tiny_lm(), DATA, "ga", metrics=metrics, callbacks=[lambda *_: steps.append(1)])
    assert not steps


def test_a_metric_that_fails_after_training_costs_no_run():
    def fragile(lm):
        return {"x": 1 / ("[" not in lm.name)}

    with pytest.warns(kit.KitWarning, match="'f' failed.*ZeroDivisionError"):
        _, run = kit.unlearn(tiny_lm(), DATA, "ga", metrics={"f": fragile}, **QUICK)
    assert run.status == "finished" and math.isnan(run.metrics["f_x"])


@pytest.mark.parametrize("lora", [None, 2])
@pytest.mark.parametrize("kept", [True, False])
def test_a_metric_is_added_to_a_stored_sweep(kept, lora, tmp_path, trainings):
    tiny_lm().save(tmp_path / "base")
    lm, out = kit.load(tmp_path / "base", lora=lora), tmp_path / "sweep"
    options = {"retrained": tiny_lm(seed=1), **QUICK}
    expected = kit.sweep(lm, DATA, GRID, metrics={"m": paris}, **options)
    kit.sweep(lm, DATA, GRID, out=out, keep_models=kept, **options)
    trainings.clear()
    for _ in range(2):
        found = kit.sweep(lm, DATA, GRID, out=out, metrics={"m": paris}, **options)
    assert len(trainings) == (0 if kept else 4)
    assert len(list(out.glob("models/*/adapter_config.json"))) == (4 if kept and lora else 0)

    later = kit.sweep(lm, DATA, GRID, out=out, **options)  # a call without it loses nothing
    for result in (found, later, kit.Sweep.load(out)):
        assert list(result.table["m"]) == pytest.approx(list(expected.table["m"]), rel=1e-5)
        assert result.marks["original"]["m"] == paris(lm)
        assert result.to_latex() == expected.to_latex()
    assert "m" in (out / "table.csv").read_text().splitlines()[0].split(",")
    assert found.plot("m", "retain_prob").layout.xaxis.title.text.startswith("m")
    assert all("def paris" in run.provenance["functions"]["paris"] for run in found.runs.values())


def test_an_edited_metric_is_measured_again(tmp_path, trainings):
    options = {"out": tmp_path, "keep_models": True, **QUICK}
    kit.sweep(tiny_lm(), DATA, GRID, metrics={"m": lambda lm: 1, "other": lambda lm: 5}, **options)
    kit.sweep(tiny_lm(), DATA, GRID, metrics={"m": lambda lm: 2}, **options)
    stored = kit.Sweep.load(tmp_path)
    assert (set(stored.table["m"]), set(stored.table["other"]), len(trainings)) == ({2}, {5}, 4)
    assert stored.marks["original"]["m"] == 2


def test_a_job_sees_what_another_adds_meanwhile(tmp_path):
    options = {"out": tmp_path, "keep_models": True, **QUICK}
    kit.sweep(tiny_lm(), DATA, GRID, **options)
    waiting = [1]

    def size(lm):
        if "models" in lm.name and waiting:
            kit.sweep(tiny_lm(), DATA, GRID, job=(waiting.pop(), 2), metrics={"m": mass}, **options)
        return 7

    kit.sweep(tiny_lm(), DATA, GRID, job=(0, 2), metrics={"m": size}, **options)
    head, *rows = (line.split(",") for line in (tmp_path / "table.csv").read_text().splitlines())
    assert all(row[head.index("m")] for row in rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"job": (0, 2)}, "needs out="),
        ({"keep_models": True}, "needs out="),
        ({"metrics": {"steps": mass}, **QUICK}, "'steps' is a setting's too"),
        ({"job": (2, 2), "out": "."}, "from 0 to 1"),
        ({"job": "1/2", "out": "."}, "must be a pair"),
    ],
)
def test_a_sweep_that_cannot_be_done_is_refused(options, message):
    with pytest.raises(kit.InputError, match=message):
        kit.sweep(tiny_lm(), DATA, GRID, **options)


def test_a_new_label_repeats_no_run(tmp_path, trainings):
    for label in (None, "NPO", "NPO (ours)"):
        grid = {"method": [kit.method("npo", label=label)]}
        result = kit.sweep(tiny_lm(), DATA, grid, out=tmp_path, **QUICK)
    assert len(trainings) == 1
    assert list(result.table["method"]) == list(kit.Sweep.load(tmp_path).table["method"]) == [label]
    assert kit.unlearn(tiny_lm(), DATA, grid["method"][0], **QUICK)[1].name == label


TASK = """\
task: capitals
dataset_path: json
dataset_kwargs: {{data_files: {{test: {0}/rows.jsonl}}, cache_dir: {0}/cache}}
test_split: test
output_type: multiple_choice
doc_to_text: "Question: {{{{question}}}}\\nAnswer:"
doc_to_choice: choices
doc_to_target: label
metric_list: [{{metric: acc, aggregation: mean, higher_is_better: true}}]
"""


def test_a_local_task_of_the_harness_agrees_with_a_plain_computation(tmp_path):
    lm, choices = tiny_lm(), ["Paris", "Lagos", "Seven"]

    def logp(question, choice):
        prompt = f"Question: {question}\nAnswer:"
        ids, start = lm.tokenizer.encode(f"{prompt} {choice}"), len(lm.tokenizer.encode(prompt))
        scores = lm.model(torch.tensor([ids])).logits[0].log_softmax(-1)
        return sum(scores[at - 1, ids[at]].item() for at in range(start, len(ids)))

    rows = []
    for number, row in enumerate(ROWS):  # the model's choice is right in three rows of eight
        best = max(range(3), key=lambda at: logp(row["question"], choices[at]))
        rows.append({**row, "choices": choices, "label": (best + (number >= 3)) % 3})
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "capitals.yaml").write_text(TASK.format(tmp_path.as_posix()))

    before = lm.fingerprint()
    metrics = {"harness": kit.lm_eval("capitals", include_path=tmp_path)}
    report = kit.evaluate(lm, DATA, max_new_tokens=0, metrics=metrics)
    assert report.custom == {"harness_capitals_acc": 3 / 8} and lm.fingerprint() == before
    with pytest.raises(kit.InputError, match="Did you mean 'capitals'"):
        kit.lm_eval("capital", include_path=tmp_path)(lm)


def test_a_harness_metric_is_stale_after_an_edit_to_its_tasks_files(tmp_path):
    pytest.importorskip("lm_eval")
    metric = kit.lm_eval("capitals", include_path=tmp_path)
    keys = []
    for text in ("a", "a", "b"):
        (tmp_path / "rows.jsonl").write_text(text)
        keys.append(metric.key_parts())
    assert keys[0] == keys[1] != keys[2]
