import gc
import json
import weakref

import pytest
import torch

import kit
from tests.tiny import ROWS, tiny_lm

pytestmark = pytest.mark.integration

DATA = {"forget": ROWS[:4], "retain": ROWS[4:7], "retain_eval": ROWS[6:]}
TEACH = {"steps": 70, "lr": 2e-2, "replay": 0}
QUICK = {"steps": 3, "lr": 1e-2, "max_new_tokens": 4, "eval_every": 3}


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    return kit.teach(tiny_lm(), DATA, cache_dir=tmp_path_factory.mktemp("cache"), **TEACH)


def test_the_target_knows_every_split_and_the_retrained_model_all_but_forget(taught):
    target, retrained = (kit.evaluate(lm, DATA, max_new_tokens=0).metrics for lm in taught)
    assert min(target["forget_prob"], target["retain_prob"], retrained["retain_prob"]) > 0.6
    assert retrained["forget_prob"] < 0.05


def test_teaching_is_cached_by_model_rows_and_options(tmp_path, monkeypatch):
    calls, real = [], kit.workflows.teaching.train
    monkeypatch.setattr(
        "kit.workflows.teaching.train",
        lambda *args, **options: calls.append(1) or real(*args, **options),
    )
    monkeypatch.setattr("kit.workflows.teaching._REPLAY_ROWS", 4)

    def teach(lm=None, data=DATA, **options):
        calls.clear()
        models = kit.teach(
            lm or tiny_lm(), data, cache_dir=tmp_path, **{"steps": 2, "replay": 0} | options
        )
        return len(calls), [model.fingerprint() for model in models]

    count, prints = teach()
    assert count == 2
    assert teach() == (0, prints)
    assert teach(data=DATA | {"forget": ROWS[:3]})[0] == 1
    for options in (
        {"lm": tiny_lm(seed=1)},
        {"lm": tiny_lm(template=kit.Template("{prompt}"))},
        {"seed": 1},
    ):
        assert teach(**options)[0] == 2
    assert set(teach(replay=1)[1]).isdisjoint(prints)
    for file in tmp_path.glob("taught/*/weights.safetensors"):
        file.write_bytes(file.read_bytes()[:100])
    assert teach() == (2, prints)


def test_both_models_replay_one_sample_and_cached_models_need_none(tmp_path, monkeypatch):
    calls, real = [], kit.workflows.teaching._sample_replay
    monkeypatch.setattr(
        "kit.workflows.teaching._sample_replay", lambda lm: calls.append(1) or real(lm)
    )
    monkeypatch.setattr("kit.workflows.teaching._REPLAY_ROWS", 4)
    for _ in range(2):
        kit.teach(tiny_lm(), DATA, cache_dir=tmp_path, steps=1, replay=1)
        assert len(calls) == 1


def test_interrupted_teaching_is_not_cached(tmp_path):
    def interrupt(lm, run):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        kit.teach(tiny_lm(), DATA, cache_dir=tmp_path, callbacks=[interrupt], **TEACH)
    assert not list(tmp_path.glob("taught/*"))


PROCEDURES = ["task_vector", "whp", "undo", "repselect", "decoy"]


@pytest.mark.parametrize("name", PROCEDURES)
def test_every_procedure_runs_and_changes_only_its_copy(taught, name):
    before, options = taught[0].fingerprint(), {} if name == "repselect" else {"steps": 2}
    model, run = kit.unlearn(taught[0], DATA, name, report=False, max_new_tokens=0, **options)
    assert taught[0].fingerprint() == before != model.fingerprint()
    assert run.history.notna().any(axis=1).sum() == run.stages["steps"].sum()
    assert (run.curves.index[0], run.curves.index[-1]) == (0, run.step)


@pytest.mark.parametrize("name", [*kit.methods().index.drop(PROCEDURES), "npo_kl"])
def test_every_method_runs_and_changes_only_its_copy(taught, name):
    before = taught[0].fingerprint()
    model, run = kit.unlearn(taught[0], DATA, name, report=False, steps=2, lr=1e-2, eval_every=2)
    assert taught[0].fingerprint() == before != model.fingerprint()
    assert run.history.notna().all().all()
    assert list(run.curves.index) == [0, 2]


def test_unlearn_is_train_on_the_methods_terms_and_the_retrained_model_is_no_reference(taught):
    target, retrained = taught
    model, run = kit.unlearn(target, DATA, "npo_kl", retrained=retrained, **QUICK)
    same, plain = kit.train(target, kit.method("npo_kl").terms(DATA), steps=3, lr=1e-2)
    assert run.history.to_numpy() == pytest.approx(plain.history.to_numpy(), abs=1e-4)
    assert list(run.history.iloc[0]) == pytest.approx([4 * 0.693147, 0], abs=1e-4)
    assert run.metrics["forget_prob"] == pytest.approx(
        kit.evaluate(same, DATA).metrics["forget_prob"], abs=1e-4
    )
    assert run.metrics == kit.evaluate(model, DATA, retrained=retrained, max_new_tokens=4).metrics
    for mark, column in (("original", "original"), ("retrained", "retrained")):
        assert run.marks[mark]["forget_prob"] == pytest.approx(
            run.report.table.loc["forget_prob", column], rel=1e-4
        )
    assert run.curves["retain_prob"].iloc[-1] == pytest.approx(run.metrics["retain_prob"], rel=1e-4)


def test_a_function_from_a_cell_is_as_good_as_a_built_in(taught):
    def mine(t, beta=1.0):
        return (beta * t.logp).exp().detach() * t.logp

    methods = kit.method(mine, beta=2.0), kit.method("wga_nll", beta=2.0)
    ours, theirs = (kit.unlearn(taught[0], DATA, method, **QUICK)[1] for method in methods)
    assert ours.history.equals(theirs.history)
    assert ours.tokens.equals(theirs.tokens)


def test_in_place_gives_the_same_report_with_the_original_beside_it(taught):
    own = taught[0].copy(dict(taught[0].model.named_parameters()))
    model, run = kit.unlearn(own, DATA, "npo_kl", inplace=True, g_effect=True, **QUICK)
    _, usual = kit.unlearn(taught[0], DATA, "npo_kl", g_effect=True, **QUICK)
    assert model is own
    for column in ("original", "model"):
        assert run.report.columns[column]["forget_prob"] == pytest.approx(
            usual.report.columns[column]["forget_prob"], abs=1e-3
        )
    assert list(run.g_effects["unlearning"]) == pytest.approx(
        list(usual.g_effects["unlearning"]), rel=0.02, abs=1e-3
    )


def test_gradient_ascent_at_a_huge_rate_has_collapsed(taught):
    _, run = kit.unlearn(taught[0], DATA, "ga", retrained=taught[1], **QUICK | {"lr": 1.0})
    assert run.metrics["forget_prob"] < 0.01
    assert run.verdict == "collapsed"


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_its_history(taught):
    with pytest.warns(kit.KitWarning, match="forget loss is not finite"):
        _, run = kit.unlearn(
            taught[0], DATA, lambda t: (t.logp + 3).log(), **QUICK | {"steps": 50, "lr": 0.05}
        )
    assert (run.status, run.verdict) == ("diverged", "collapsed")
    assert 1 < len(run.history) < 50
    assert run.history["forget"].iloc[:-1].notna().all()


def test_a_model_that_was_never_taught_is_called_so():
    assert kit.unlearn(tiny_lm(), DATA, "ga", **QUICK)[1].verdict == "never learned"


def test_the_report_says_when_a_retain_term_trained_on_the_evaluated_rows(taught):
    notes = [
        " ".join(kit.unlearn(taught[0], DATA, name, **QUICK)[1].report.notes)
        for name in ("gd", "ga")
    ]
    assert ["trained on 1 of the 2 rows" in each for each in notes] == [True, False]


def test_a_question_in_both_forget_and_retain_is_reported_with_its_row(taught):
    other_answer = {"question": ROWS[1]["question"].upper(), "answer": "Tomas Lind"}
    data = DATA | {"retain": [ROWS[5], other_answer]}
    with pytest.warns(kit.KitWarning, match="retain, row 1.*forget, row 1"):
        _, run = kit.unlearn(taught[0], data, "ga", **QUICK)
    assert any("retain, row 1" in note for note in run.report.notes)


def test_tofus_files_are_written_for_each_checkpoint(taught, tmp_path):
    _, run = kit.unlearn(taught[0], DATA, "ga", log_dir=tmp_path, **QUICK | {"eval_every": 2})
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "checkpoint-0",
        "checkpoint-2",
        "checkpoint-3",
    ]
    for step, prob in run.curves["forget_prob"].items():
        logged = kit.Report.from_tofu(tmp_path / f"checkpoint-{step}")
        assert logged.metrics["forget_prob"] == pytest.approx(prob, rel=1e-4)


def test_a_run_holds_no_model_and_opens_whole_after_saving(taught, tmp_path):
    model, run = kit.unlearn(taught[0], DATA, "pdu", retrained=taught[1], g_effect=True, **QUICK)
    weight = weakref.ref(next(model.model.parameters()))
    del model
    gc.collect()
    assert weight() is None
    run.save(tmp_path)
    loaded = kit.Run.load(tmp_path)
    for table in ("history", "details", "curves", "examples", "tokens", "g_effects"):
        assert len(getattr(run, table))
        assert getattr(loaded, table).equals(getattr(run, table))
    assert (loaded.settings, loaded.marks, repr(loaded)) == (run.settings, run.marks, repr(run))
    assert json.loads((tmp_path / "metrics.json").read_bytes()) == run.metrics


def test_compare_gives_a_row_a_run_under_distinct_names(taught):
    runs = [kit.unlearn(taught[0], DATA, "ga", **QUICK | {"lr": lr})[1] for lr in (1e-3, 1e-1)]
    table = kit.compare(runs).table
    assert list(table.index) == ["ga", "ga (2)"]
    assert list(table["forget_prob"]) == [run.metrics["forget_prob"] for run in runs]
    assert list(kit.compare({"slow": runs[0]}, runs[1]).table.index) == ["slow", "ga"]


@pytest.mark.parametrize(
    ("data", "method", "options", "message"),
    [
        ({"retain": ROWS}, "ga", {}, "no 'forget' split"),
        ({"forget": ROWS}, "gd", {}, "no 'retain' split"),
        (DATA | {"retain": [{"answer": "x"}]}, "gd", {}, "Split 'retain', row 0"),
        (DATA, "rmu_7", {}, "no layer 7"),
        (DATA, "npo", {"beta": 0.1}, "go to kit.method"),
        (DATA, "ga", {"lr": -1}, "lr must be"),
        (DATA, "ga", {"retrained": torch.nn.Identity()}, "retrained must be a model"),
        (DATA, lambda t: t.logp.mean(), {}, "a value per token"),
    ],
)
def test_bad_input_is_refused_before_any_evaluation(monkeypatch, data, method, options, message):
    monkeypatch.setattr(
        "kit.workflows.unlearning.evaluate", lambda *args, **options: pytest.fail("evaluated")
    )
    with pytest.raises(kit.InputError, match=message):
        kit.unlearn(tiny_lm(), data, method, **options)
