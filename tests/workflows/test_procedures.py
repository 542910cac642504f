import json
import math

import pytest
import torch

import kit
from kit import objectives as o
from kit.__main__ import main
from tests import by_hand
from tests.by_hand import DATA, FORGET, RETAIN, SGD, assert_moved_alike, descend, flat, put
from tests.spying import same_weights, weights
from tests.tiny import ROWS, tiny_lm, tiny_tokenizer

pytestmark = pytest.mark.integration

QUICK = {"report": False, "max_new_tokens": 0}


def unlearned(lm, name, options=SGD, data=DATA, **settings):
    return kit.unlearn(lm, data, kit.method(name, **settings), **QUICK, **options)


def fine_tuned(**model):
    return descend(tiny_lm(**model), lambda lm: by_hand.nll(lm, FORGET), 2)


@pytest.mark.parametrize("model", [{}, {"lora": 2}], ids=str)
def test_task_vector_is_the_plain_computation(model):
    lm = tiny_lm(**model)
    start, hand = lm.merged(), fine_tuned(**model).merged()
    put(hand, flat(start) - 1.5 * (flat(hand) - flat(start)))
    assert_moved_alike(unlearned(lm, "task_vector", steps=2, alpha=1.5)[0], hand, start)
    assert flat(unlearned(lm, "task_vector", steps=2, alpha=0)[0]).equal(flat(start))


def test_whp_is_the_plain_computation():
    lm = tiny_lm()
    z, tuned = (by_hand.logits(each, FORGET).detach() for each in (lm, fine_tuned()))
    generic = (z - 2 * (tuned - z).clamp(min=0)).softmax(-1)

    def loss(model):
        forget = torch.nn.functional.cross_entropy(by_hand.logits(model, FORGET), generic)
        return forget + 3 * by_hand.kl(model, lm, RETAIN)

    found, _ = unlearned(lm, "whp", steps=2, alpha=2.0, retain_weight=3.0)
    assert_moved_alike(found, descend(tiny_lm(), loss, 2), lm)


def test_undo_distils_from_the_unlearned_model_into_the_student_on_all_retained_rows():
    lm, method = tiny_lm(), kit.method("gd")
    data = {"forget": FORGET, "retain": RETAIN[:2], "retain_eval": RETAIN[1:]}
    teacher, _ = kit.unlearn(lm, data, method, seed=1, **QUICK)
    hand = descend(tiny_lm(seed=5), lambda model: by_hand.kl(model, teacher, RETAIN), 2)
    undo = kit.method("undo", teacher=method, student=tiny_lm(seed=5), steps=2)
    found, run = kit.unlearn(lm, data, undo, seed=1, max_new_tokens=0, **SGD)
    assert_moved_alike(found, hand, tiny_lm(seed=5))
    assert any("3 of the 3 rows" in note and "not held out" in note for note in run.report.notes)
    assert run.settings["models"]["student"]["fingerprint"] == tiny_lm(seed=5).fingerprint()
    used = run.stages["settings"][2]["models"]["reference of 'distil'"]
    assert used["fingerprint"] == teacher.fingerprint()


def test_undos_temperature_sharpens_the_teacher_alone():
    teacher, student = tiny_lm(seed=1), tiny_lm(seed=5)
    sharpened = tiny_lm(seed=1)
    sharpened.model.lm_head.weight.data /= 0.4
    hand = descend(tiny_lm(seed=5), lambda model: by_hand.kl(model, sharpened, RETAIN), 2)
    undo = kit.method("undo", teacher=teacher, student=student, temperature=0.4, steps=2)
    found, _ = kit.unlearn(tiny_lm(), {"forget": FORGET, "retain": RETAIN}, undo, **QUICK, **SGD)
    assert_moved_alike(found, hand, student)
    with pytest.raises(kit.InputError, match="temperature must be above 0"):
        unlearned(tiny_lm(), "undo", {}, temperature=0)


def test_undos_student_is_the_shrunk_teacher_with_xavier_noise_on_its_matrices():
    def student(seed):
        options = {"lr": 0, "steps": 1, "seed": seed}
        return weights(unlearned(tiny_lm(), "undo", options, teacher=teacher, alpha=0.25)[0])

    teacher = tiny_lm(seed=1)
    found = student(0)
    for name, own in weights(teacher).items():
        noise = (found[name] - 0.75 * own) / (0.25 * 0.1)
        bound = math.sqrt(6 / sum(own.shape)) if own.dim() > 1 else 0
        assert noise.abs().max() == pytest.approx(bound, rel=0.05, abs=1e-5)
    assert same_weights(student(0), found) and not same_weights(student(1), found)


def test_repselect_is_the_plain_computation():
    lm, hand = tiny_lm(), tiny_lm()
    matrices = [p for name, p in hand.model.named_parameters() if "mlp" in name]
    directions = []
    for g in torch.autograd.grad(-by_hand.nll(hand, FORGET), matrices):
        u, s, vt = (x[..., :3] for x in torch.svd(g))
        d = torch.eye(3) - torch.diag(s.min() / s)
        left, right = torch.eye(len(u)) - u @ d @ u.T, torch.eye(len(vt)) - vt @ d @ vt.T
        directions.append(left @ g @ right)
    steps = 0
    while by_hand.kl(hand, lm, RETAIN) < 0.02:
        steps += 1
        for matrix, direction in zip(matrices, directions, strict=True):
            matrix.data -= 0.05 * direction
    found, run = unlearned(lm, "repselect", {}, rank=3, budget=0.02)
    assert_moved_alike(found, hand, lm)
    assert (run.status, run.step) == ("finished", steps + 1) and steps > 2
    with pytest.warns(kit.KitWarning, match="still within its budget after 2 steps"):
        unlearned(lm, "repselect", {}, steps=2)


@kit.procedure
def there_and_back(lm, data, share=0.5, **options):
    first, _ = kit.train(lm, kit.method("ga").terms(data), **options)
    second, _ = kit.train(first, {"learn": kit.Term(o.nll, data["retain"])}, **options)
    return lm + share * (second - lm)


def test_a_procedures_run_goes_across_its_stages(tmp_path):
    lm = tiny_lm()
    model, run = kit.unlearn(lm, DATA, there_and_back, steps=2, lr=0.01, max_new_tokens=2)
    assert same_weights(weights(model), weights(there_and_back(lm, DATA, steps=2, lr=0.01)))
    assert model.name.endswith("[there_and_back]")
    assert run.stages[["name", "start", "steps"]].values.tolist() == [
        ["forget", 0, 2],
        ["learn", 2, 2],
    ]
    assert run.history.notna().sum().to_dict() == {"stage1_forget": 2, "stage2_learn": 2}
    assert list(run.curves.index) == [0, 1, 2, 3, 4, 5] == sorted(set(run.tokens["step"]))
    ends = run.curves["forget_prob"].iloc[[0, -1]]
    expected = [run.report.original.metrics["forget_prob"], run.metrics["forget_prob"]]
    assert list(ends) == pytest.approx(expected)
    assert run.seconds > run.stages["seconds"].sum() > 0

    run.save(tmp_path)
    opened = kit.Run.load(tmp_path)
    assert repr(opened) == repr(run) and opened.stages.equals(run.stages)
    other = kit.unlearn(lm, DATA, "ga", steps=1, max_new_tokens=0)[1]
    assert list(kit.compare(opened, other).table.index) == ["there_and_back", "ga"]
    for figure in (opened.plot(), opened.plot_losses(), opened.plot_tokens()):
        assert figure.data
    assert "probability" in kit.explore(opened).static()


def test_a_procedure_that_does_not_train_cannot_touch_the_callers_model_or_rows():
    @kit.procedure
    def halve(lm, data):
        data["forget"].clear()
        with torch.no_grad():
            lm.model.lm_head.weight /= 2
        return lm

    lm = tiny_lm()
    model, run = kit.unlearn(lm, DATA, halve, seed=3, max_new_tokens=0)
    assert same_weights(weights(lm), weights(tiny_lm())) and len(run.report.splits["forget"]) == 4
    assert model.model.lm_head.weight.equal(lm.model.lm_head.weight / 2)
    assert (list(run.curves.index), len(run.stages)) == ([0, 1], 0)


def test_an_interrupt_starts_no_further_stage_and_a_repeat_resumes(tmp_path, monkeypatch):
    options = {"steps": 4, "lr": 0.01, "batch_size": 2, **QUICK}
    whole, expected = kit.unlearn(tiny_lm(), DATA, there_and_back, **options)
    options |= {"checkpoint_dir": tmp_path, "checkpoint_every": 1}
    real, made = kit.training.loop.train_step, []

    def train_step(state, examples):
        made.append(state.run.name)
        if len(made) == 3:
            raise KeyboardInterrupt
        real(state, examples)

    monkeypatch.setattr("kit.training.loop.train_step", train_step)
    with pytest.raises(kit.Interrupted) as stop:
        kit.unlearn(tiny_lm(), DATA, there_and_back, **options)
    run = stop.value.run
    assert (run.status, run.step, list(run.stages["status"])) == ("interrupted", 2, ["interrupted"])
    model, run = kit.unlearn(tiny_lm(), DATA, there_and_back, **options)
    assert same_weights(weights(model), weights(whole)) and run.history.equals(expected.history)
    assert made == ["forget"] * 5 + ["learn"] * 4
    _, again = kit.unlearn(tiny_lm(), DATA, there_and_back, **options)
    assert len(made) == 9 and again.seconds > 0.5 * run.stages["seconds"].sum()


def test_a_sweep_gives_each_procedure_only_what_it_takes_and_reuses_its_runs(tmp_path, monkeypatch):
    grid = {"method": ["ga", "task_vector", "repselect", there_and_back], "alpha": [1.0, 2.0]}
    options = {"epochs": 1, "lr": 0.01, "eta": 1.0, "max_new_tokens": 0, "out": tmp_path}
    table = kit.sweep(tiny_lm(), DATA, grid, **options).table
    assert list(table["method"]) == ["ga", *["task_vector"] * 2, "repselect", "there_and_back"]
    alone = unlearned(tiny_lm(), "task_vector", {"epochs": 1, "lr": 0.01}, alpha=2.0)[1]
    assert table["forget_prob"][2] == pytest.approx(alone.curves["forget_prob"].iloc[-1])
    monkeypatch.setattr("kit.workflows.sweeps.runs.unlearn", lambda *_, **__: pytest.fail("a run"))
    assert kit.sweep(tiny_lm(), DATA, grid, **options).table.equals(table)


def test_a_sweep_tells_students_and_rows_apart(tmp_path):
    from datasets import Dataset

    for seed, rows in ((1, ROWS[4:6]), (2, ROWS[4:6]), (2, ROWS[6:]), (1, ROWS[4:6])):
        settings = {"student": tiny_lm(seed=seed), "rows": Dataset.from_list(rows)}
        method = kit.method("undo", teacher=tiny_lm(), **settings)
        kit.sweep(tiny_lm(), DATA, {"method": [method]}, steps=1, max_new_tokens=0, out=tmp_path)
    assert len(kit.Sweep.load(tmp_path).runs) == 3


@pytest.mark.parametrize(
    "flags",
    ["--method undo --set student=base --set teacher=gd", "--method gd --set rule=gru"],
)
def test_the_command_runs_procedures_and_rules(flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_lm().save("target")
    tiny_lm(seed=1).save("base")
    for name, rows in DATA.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(rows), encoding="utf-8")
    common = "--model target --forget forget.json --retain retain.json --max-new-tokens 2"
    assert main(f"unlearn {common} --steps 2 --out out {flags}".split()) == 0
    settings = (
        {"student": kit.load("base"), "teacher": "gd"} if "undo" in flags else {"rule": "gru"}
    )
    expected, _ = unlearned(kit.load("target"), flags.split()[1], {"steps": 2}, **settings)
    assert same_weights(weights(kit.load("out/model")), weights(expected))


OTHER = tiny_lm(tokenizer=tiny_tokenizer("sentencepiece"))


@pytest.mark.parametrize(
    ("name", "settings", "options", "message"),
    [
        ("undo", {"student": OTHER}, {}, "The student .* different vocabularies"),
        ("undo", {"teacher": OTHER}, {}, "The teacher .* different vocabularies"),
        ("undo", {"teacher": "npoo"}, {}, "Unknown method 'npoo'"),
        ("undo", {"alpha": 2.0}, {}, "alpha must be a share"),
        ("task_vector", {"alfa": 1}, {}, "Did you mean 'alpha'"),
        ("task_vector", {"retain": "kl"}, {}, "Unknown setting of task_vector 'retain'"),
        ("task_vector_kl", {}, {}, "takes no retain term"),
        ("task_vector", {}, {"inplace": True}, "takes no inplace="),
        ("repselect", {}, {"lr": 1e-3}, "takes no lr="),
    ],
)
def test_bad_settings_are_refused_before_any_work(name, settings, options, message, monkeypatch):
    monkeypatch.setattr("kit.workflows.unlearning.evaluate", lambda *_, **__: pytest.fail("long"))
    with pytest.raises(kit.InputError, match=message):
        kit.unlearn(tiny_lm(), DATA, kit.method(name, **settings), **options)


def test_what_is_no_procedure_is_refused():
    with pytest.raises(kit.InputError, match=r"a function of \(lm, data\)"):
        kit.procedure(lambda lm: lm)
    with pytest.raises(kit.InputError, match=r"result of the procedure.*tuple.*kit.train return"):
        kit.unlearn(tiny_lm(), DATA, kit.procedure(lambda lm, data: (lm, None)), **QUICK)
    with pytest.raises(kit.InputError, match="undo is a procedure, and has no terms"):
        kit.token_weights("undo", tiny_lm(), ROWS)


def test_requests_in_turn_are_calls_of_unlearn_that_never_retain_a_requested_row():
    lm, requests = tiny_lm(), [ROWS[:2], ROWS[2:4]]
    options = {"steps": 2, "lr": 0.01, "max_new_tokens": 0}
    result = kit.unlearn_each(lm, {"retain": ROWS[2:]}, requests, "npo_kl", **options)
    first, _ = kit.unlearn(lm, {"forget": ROWS[:2], "retain": ROWS[2:]}, "npo_kl", **options)
    second, _ = kit.unlearn(first, {"forget": ROWS[2:4], "retain": ROWS[4:]}, "npo_kl", **options)
    assert same_weights(weights(result.model), weights(second)) and len(result.runs) == 2

    table = result.table
    assert list(table["requested"]) == [False, False, True, False, True, True]
    expected = [
        kit.evaluate(model, {"forget": rows, "retain": ROWS[4:]}, original=lm, max_new_tokens=0)
        for model in (lm, first, second)
        for rows in requests
    ]
    for metric in ("forget_prob", "retain_prob"):
        assert list(table[metric]) == pytest.approx([each.metrics[metric] for each in expected])
    assert table["verdict"].iloc[-1] == expected[-1].verdict
    lines = {line.name: list(line.y) for line in result.plot().data}
    assert lines["request 2"] == list(table["forget_prob"][1::2])
    assert lines["retain"] == list(table["retain_prob"][::2]) and "2 of 2" in repr(result)


def test_requests_are_all_checked_first_and_an_interrupt_keeps_the_finished_stages(monkeypatch):
    def stop_in_the_second(lm, run):
        if len(lm.lineage) == 2:
            raise KeyboardInterrupt

    requests, data = {"<a>": ROWS[:2], "b": ROWS[2:4]}, {"retain": RETAIN}
    options = {"steps": 1, "max_new_tokens": 0, "retrained": tiny_lm(seed=1)}
    with pytest.raises(kit.Interrupted, match="1 of the 2 requests") as stop:
        kit.unlearn_each(tiny_lm(), data, requests, "ga", callbacks=[stop_in_the_second], **options)
    result = stop.value.run
    assert stop.value.model is result.model
    assert (list(result.table["stage"]), result.model.lineage) == ([0, 0, 1, 1], ("ga",))
    assert result.plot().data[0].name == "&lt;a&gt;" and result.reports[1]["b"].retrained

    monkeypatch.setattr("kit.evaluation.check_rows.encode_general", lambda *_: pytest.fail("long"))
    for bad, message in (([{"question": "Q"}], "'request 2', row 0"), ([], "has no rows")):
        with pytest.raises(kit.InputError, match=message):
            kit.unlearn_each(tiny_lm(), data, [ROWS[:2], bad], "ga")
