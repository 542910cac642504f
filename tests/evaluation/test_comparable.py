"""No row is on two sides, and a stored report stands in only for the model that it measured."""

import pytest

import kit
from tests.spying import passes
from tests.tiny import ROWS, tiny_lm

pytestmark = pytest.mark.integration

FORGET, RETAIN = ROWS[:2], ROWS[2:5]
CLEAN = {"forget": FORGET, "retain": RETAIN}
QUICK = {"steps": 1, "max_new_tokens": 0}
RETYPED = {
    "the same": lambda row: row,
    "a space": lambda row: row | {"answer": row["answer"] + " "},
    "case": lambda row: row | {"question": row["question"].upper()},
    "a full stop": lambda row: row | {"answer": row["answer"].rstrip(".") + "."},
    "other columns": lambda row: {"prompt": row["question"], "completion": row["answer"], "id": 1},
    "messages": lambda row: {
        "messages": [
            {"role": "user", "content": row["question"]},
            {"role": "assistant", "content": row["answer"]},
        ]
    },
}


@pytest.mark.parametrize("retype", RETYPED.values(), ids=RETYPED)
def test_forget_rows_leave_the_retain_side_with_a_count(retype):
    whole_file = {"forget": FORGET, "retain": [*map(retype, FORGET), *RETAIN]}
    calls = [
        lambda data: kit.retrain(tiny_lm(), data, steps=1, replay=0).fingerprint(),
        lambda data: kit.unlearn(tiny_lm(), data, "ga_nll", **QUICK)[1].metrics,
        lambda data: list(kit.method("ga_nll").terms(data)["retain"].rows),
        lambda data: kit.g_effect("ga", tiny_lm(), data).total,
    ]
    for call in calls:
        with pytest.warns(kit.KitWarning, match="'retain' has 2 rows of forget.*leaves 3"):
            assert call(whole_file) == call(CLEAN)

    requests = [[retype(row)] for row in FORGET]
    result = kit.unlearn_each(tiny_lm(), {"retain": ROWS[:5]}, requests, "ga_nll", **QUICK)
    assert [run.settings["terms"]["retain"]["rows"] for run in result.runs] == [4, 3]


def test_a_corrected_answer_stays_in_retain():
    corrected = FORGET[0] | {"answer": "Lyon"}
    terms = kit.method("ga_nll").terms({"forget": FORGET, "retain": [corrected]})
    assert terms["retain"].rows == [corrected]


def test_learned_rows_leave_the_holdout_and_forget_rows_retain_eval():
    data = CLEAN | {"retain_eval": ROWS[1:4], "holdout": ROWS}
    with pytest.warns(kit.KitWarning, match="which it loses"):
        records = kit.evaluate(tiny_lm(), data, max_new_tokens=0).records
    questions = {x: [each["question"] for each in records[x]] for x in ("retain", "holdout")}
    assert questions["retain"] == [row["question"] for row in ROWS[2:4]]
    assert questions["holdout"] == [row["question"] for row in ROWS[5:]]


def hook(model):
    model.model.norm.register_forward_hook(lambda module, inputs, output: output * 30)


@pytest.mark.parametrize(
    "edit",
    [
        hook,
        lambda model: model.model.rotary_emb.inv_freq.mul_(5),
        lambda model: setattr(model.model.norm, "variance_epsilon", 5.0),
    ],
)
def test_the_original_is_measured_again_after_a_change_that_its_weights_do_not_show(edit):
    lm = tiny_lm()
    stale = kit.evaluate(lm, CLEAN, max_new_tokens=0)
    edit(lm.model)
    truth = kit.evaluate(lm, CLEAN, max_new_tokens=0).metrics["forget_prob"]
    _, run = kit.unlearn(lm, CLEAN, "ga", original=stale, **QUICK)
    assert run.report.original.metrics["forget_prob"] == truth != stale.metrics["forget_prob"]


def test_a_current_report_is_used_as_it_is(tmp_path):
    kit.evaluate(tiny_lm(), CLEAN, max_new_tokens=0, out=tmp_path)
    report = kit.Report.load(tmp_path)
    _, run = kit.unlearn(tiny_lm(), CLEAN, "ga", original=report, **QUICK)
    assert run.report.original.splits is report.splits


@pytest.mark.parametrize(
    "template", [kit.Template("Q: {prompt}\n", "{answer}"), kit.Template(system="Be brief.")]
)
def test_an_original_under_another_template_is_refused(template):
    report, lm = kit.evaluate(tiny_lm(), CLEAN, max_new_tokens=0), tiny_lm(template=template)
    seen = passes(lm)
    with pytest.raises(kit.InputError, match="another template"):
        kit.unlearn(lm, CLEAN, "ga", original=report, **QUICK)
    with pytest.raises(kit.InputError, match="another template"):
        kit.evaluate(lm, CLEAN, original=report, max_new_tokens=0)
    assert seen == []


def test_a_procedure_may_change_the_template():
    @kit.procedure
    def instructed(lm, data):
        return kit.LM(lm.model, lm.tokenizer, template=kit.Template(system="Do not tell."))

    _, run = kit.unlearn(tiny_lm(), CLEAN, instructed, max_new_tokens=0)
    assert run.metrics["forget_prob"] != run.report.original.metrics["forget_prob"]
