"""Files of every version still open.

Never write a fixture again: a new version gets a new one beside it.
"""

import csv
import json
import math
import re
import shutil

import pytest
import torch

import kit
from kit.utils.hashing import exact_key
from tests import stored_calls
from tests.paths import FIXTURES, ROOT
from tests.spying import weights
from tests.tiny import ROWS


def assert_has_the_stored_metrics(report, folder):
    stored = json.loads((folder / "metrics.json").read_bytes())
    assert {name: report.metrics[name] for name in stored} == pytest.approx(stored)
    assert report.verdict == "never learned"


def test_a_run_opens():
    run = kit.Run.load(FIXTURES / "run_v1")
    assert (run.name, run.status, run.step) == ("npo_kl", "finished", 2)
    assert run.history.loc[0].to_dict() == pytest.approx(
        {"forget": 4 * math.log(2), "retain": 0}, abs=1e-5
    )
    assert list(run.curves["forget_prob"]) == pytest.approx([0.001773, 0.000562], abs=1e-6)
    assert "".join(run.token_view(0).table["token"]) == " Paris</s>"
    assert_has_the_stored_metrics(run.report, FIXTURES / "run_v1")
    assert "npo_kl on llama" in repr(run) and run.plot().data


def test_a_report_opens():
    report = kit.Report.load(FIXTURES / "report_v1")
    assert_has_the_stored_metrics(report, FIXTURES / "report_v1")
    probabilities = report.table.loc["forget_prob", ["original", "model", "retrained"]]
    assert list(probabilities) == pytest.approx([0.00177, 0.00056, 0.002], abs=1e-5)
    assert list(report.examples["question"]) == [row["question"] for row in ROWS[:4]]


def test_a_report_with_secrets_and_several_retrained_models_opens():
    report = kit.Report.load(FIXTURES / "report_v1_secrets")
    stored = json.loads((FIXTURES / "report_v1_secrets" / "metrics.json").read_bytes())
    assert {name: report.metrics[name] for name in stored} == pytest.approx(stored)
    assert (report.verdict, len(report.references), report.kinds) == (
        "unchanged",
        2,
        {"mine": "forget"},
    )
    assert list(report.examples["state"].dropna()) == ["known", "known"]
    assert list(report.examples.dropna(subset="state")["secret"]) == [["Paris"], ["Lagos"]]


def test_a_sweep_opens():
    table = kit.Sweep.load(FIXTURES / "sweep_v1").table
    with (FIXTURES / "sweep_v1" / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        stored = list(csv.DictReader(file))
    assert list(table["lr"]) == [1e-3, 1e-2] and set(table["status"]) == {"finished"}
    assert list(table["forget_prob"]) == pytest.approx(
        [float(row["forget_prob"]) for row in stored]
    )


def test_a_model_opens():
    lm = stored_calls.model()
    assert (lm.template.prompt, lm.max_length) == ("Q: {prompt}\nA:", 64)
    assert kit.score(lm, ROWS[:1]).table["logp"].sum() == pytest.approx(-26.055, abs=1e-3)


@pytest.fixture
def notices(capsys, monkeypatch):
    monkeypatch.setenv("KIT_QUIET", "0")
    return lambda: capsys.readouterr().err


def no_step(*args, **options):
    pytest.fail("what was stored was not found, so its fingerprint has changed")


def contents(folder):
    return {
        file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()
    }


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_sweep_that_is_repeated_keeps_its_runs(version, tmp_path):
    folder = shutil.copytree(FIXTURES / f"sweep_v{version}", tmp_path / "sweep")
    old, files = kit.Sweep.load(folder).table, contents(folder / "runs")
    new = stored_calls.sweep(folder) if version == 1 else stored_calls.seed_job(folder, 1)
    both = kit.Sweep.load(folder).table.set_index("fingerprint")
    assert contents(folder / "runs").items() > files.items()
    assert list(both.index) == [*old["fingerprint"], *new.runs]
    assert list(both["forget_prob"][:2]) == list(old["forget_prob"])
    assert both["forget_prob"].iloc[-1] == pytest.approx(old["forget_prob"].iloc[-1], rel=1e-4)


def test_runs_that_a_sweep_of_version_1_no_longer_listed_are_found(tmp_path):
    folder = shutil.copytree(FIXTURES / "sweep_v1", tmp_path / "sweep")
    index = json.loads((folder / "sweep.json").read_bytes())
    (folder / "sweep.json").write_text(
        json.dumps(index | {"points": index["points"][:1]}), encoding="utf-8"
    )
    whole = kit.Sweep.load(FIXTURES / "sweep_v1")
    assert kit.Sweep.load(folder).table.equals(whole.table)


def test_a_sweep_of_version_2_opens():
    stored = kit.Sweep.load(FIXTURES / "sweep_v2")
    assert (list(stored.table["seed"]), list(stored.summary()["n"])) == ([0, 1], [2])


@pytest.mark.parametrize("version", [2, 3])
def test_a_checkpoint_resumes_on_its_settings(version, tmp_path, notices):
    folder, made = shutil.copytree(FIXTURES / f"checkpoint_v{version}", tmp_path / "old"), []
    with pytest.raises(kit.InputError, match="These differ: seed"):
        stored_calls.train(folder, seed=1)
    model, _ = stored_calls.train(folder, callbacks=[lambda _, run: made.append(run.step)])
    assert made == [4, 5, 6] and ("cannot be checked" in notices()) == (version == 2)
    torch.testing.assert_close(weights(model), weights(stored_calls.train(None)[0]))


def test_a_checkpoint_of_version_1_is_refused_for_another_objective(tmp_path):
    folder = shutil.copytree(FIXTURES / "checkpoint_v1", tmp_path / "old")
    with pytest.raises(kit.InputError, match=r"differ: the objective or weight of 'forget'\."):
        stored_calls.unlearn(folder, beta=0.3)


def test_an_old_taught_model_stays_and_its_files_open_under_the_new_key(tmp_path):
    cache = shutil.copytree(FIXTURES / "taught_v1", tmp_path / "cache")
    (old,) = (cache / "taught").iterdir()
    expected = stored_calls.retrain(cache)
    (new,) = set((cache / "taught").iterdir()) - {old}
    assert contents(cache).items() > contents(FIXTURES / "taught_v1").items()
    shutil.rmtree(new)
    old.rename(new)
    found = stored_calls.retrain(cache, callbacks=[no_step])
    torch.testing.assert_close(weights(found), weights(expected), atol=1e-4, rtol=0)


def test_the_same_call_resumes_a_checkpoint(tmp_path, notices):
    folder, made = shutil.copytree(FIXTURES / "checkpoint_v1", tmp_path / "old"), []
    model, run = stored_calls.unlearn(folder, callbacks=[lambda _, run: made.append(run.step)])
    whole, expected = stored_calls.unlearn(None)
    assert made == [4, 5, 6] and "cannot be checked" in notices()
    assert list(run.history["forget"]) == pytest.approx(list(expected.history["forget"]), rel=1e-4)
    torch.testing.assert_close(weights(model), weights(whole))


def test_a_fingerprint_ignores_how_the_kit_writes_an_objective(monkeypatch):
    before = exact_key(kit.method("npo", beta=0.2).objective)
    monkeypatch.setattr(kit.objectives.npo, "__code__", kit.objectives.wga.__code__)
    assert (
        exact_key(kit.method("npo", beta=0.2).objective)
        == before
        != exact_key(kit.method("npo").objective)
    )


def test_a_fingerprint_ignores_a_setting_that_transformers_adds(monkeypatch):
    lm = stored_calls.model()
    before, to_dict = lm.fingerprint(), type(lm.model.config).to_dict
    monkeypatch.setattr(
        type(lm.model.config), "to_dict", lambda config: {"new_limit": 7.0} | to_dict(config)
    )
    assert lm.fingerprint() == before
    lm.model.config.new_limit = 8.0
    assert lm.fingerprint() != before


def test_the_kits_own_callbacks_and_rules_are_told_apart_by_their_options():
    values = [
        kit.stop_when("a", at_most=1),
        kit.stop_when("a", at_most=2),
        kit.stop_when("a", at_least=1),
    ]
    values += [
        kit.track_perplexity(ROWS),
        kit.track_perplexity(ROWS[1:]),
        kit.track_perplexity(ROWS, tokens=9),
    ]
    values += [kit.Best(), kit.Best(highest=True), kit.Thresholds(), kit.Thresholds(alpha=0.1)]
    before = [exact_key(value) for value in values]
    values[3](stored_calls.model())
    assert [exact_key(value) for value in values] == before and len(set(before)) == len(values)


@pytest.mark.parametrize("kind", ["Run", "Report", "Sweep"])
def test_a_later_version_is_refused(kind, tmp_path):
    fields = json.loads((FIXTURES / f"{kind.lower()}_v1" / f"{kind.lower()}.json").read_bytes())
    (tmp_path / f"{kind.lower()}.json").write_text(
        json.dumps(fields | {"version": 99}), encoding="utf-8"
    )
    with pytest.raises(kit.InputError, match=r"version 99.*Upgrade"):
        getattr(kit, kind).load(tmp_path)


def test_every_versioned_format_has_a_fixture_and_is_in_the_manual():
    source = "\n".join(file.read_text(encoding="utf-8") for file in (ROOT / "kit").rglob("*.py"))
    written = {f"kit.{kind}" for kind in re.findall(r'write_versioned\(\s*.*?,\s+"(\w+)",', source)}
    stored = [json.loads(file.read_bytes()) for file in FIXTURES.rglob("*.json")]
    assert written == {
        fields["format"] for fields in stored if isinstance(fields, dict) and "format" in fields
    }
    manual = (ROOT / "docs" / "formats.md").read_text(encoding="utf-8")
    assert [name for name in written if f"`{name}`" not in manual] == []
