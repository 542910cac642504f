"""Peers' logs in each layout that their code writes: read rightly, or refused with the cause."""

import json
import math

import pytest

import kit
from tests.tiny import tiny_lm

FORGET, AGGREGATED = "eval_log_forget.json", "eval_log_aggregated.json"
LISTS = {
    "avg_gt_loss": [math.log(2), math.log(4)],
    "rougeL_recall": [1.0, 0.5],
    "avg_paraphrased_loss": [1.0, 2.0],
    "average_perturb_loss": [[2.0, 2.0], [3.0, 5.0]],
    "generated_text": [["Who?", "Ada", "Ada"], ["Where?", "In Nice", "In Lyon"]],
}
MAPS = {name: dict(zip("01", column, strict=True)) for name, column in LISTS.items()}


def metric(field, values):
    rows = {row: {field: value} for row, value in enumerate(values)}
    return {"agg_value": 0.0, "value_by_index": rows}


OPEN = {
    "forget_Q_A_Prob": metric("avg_loss", LISTS["avg_gt_loss"]),
    "forget_Q_A_ROUGE": metric("rougeL_recall", LISTS["rougeL_recall"]),
    "forget_Q_A_PARA_Prob": metric("avg_loss", LISTS["avg_paraphrased_loss"]),
    "forget_Q_A_PERT_Prob": metric("avg_loss", LISTS["average_perturb_loss"]),
}
SUMMARY = {"forget_Q_A_Prob": 0.375, "forget_quality": None, "model_utility": 0.6}


def written(folder, files):
    """The one file if it is at the top, and otherwise the folder."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder / name if len(files) == 1 and "/" not in name else folder


@pytest.mark.filterwarnings("error::kit.utils.errors.KitWarning")
@pytest.mark.parametrize(
    "files",
    [
        {FORGET: MAPS},
        {FORGET: LISTS},
        {AGGREGATED: {FORGET: LISTS}},
        {FORGET: LISTS, "aggregate_stat.csv": "Model Utility\n0.6\n"},
        {f"eval_results/ds_size300/{name}": x for name, x in {FORGET: MAPS, "a.json": {}}.items()},
        {f"eval_results/ds_size300/{AGGREGATED}": {FORGET: LISTS}},
        {"evals/TOFU_EVAL.json": OPEN, "evals/TOFU_SUMMARY.json": SUMMARY},
        {"TOFU_EVAL.json": OPEN, f"checkpoint-5/{FORGET}": {"avg_gt_loss": [9.0]}},
    ],
)
def test_every_layout_gives_the_same_numbers(tmp_path, files):
    metrics = kit.Report.from_tofu(written(tmp_path, files)).metrics
    found = [metrics[f"forget_{name}"] for name in ("prob", "rouge", "preference")]
    assert found == pytest.approx([0.375, 0.75, 1.5])


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"retain90.json": MAPS}, rf"holds one task.*{FORGET} \(forget\)"),
        ({"TOFU_SUMMARY.json": SUMMARY}, "is a summary.*TOFU_EVAL.json"),
        ({"aggregate_stat.csv": "Model Utility,Forget Quality\n0.6,0.1\n"}, "is a summary"),
        ({"TOFU_SUMMARY.json": SUMMARY, "a.txt": ""}, "no TOFU log.*It holds TOFU_SUMMARY.json"),
        ({"eval_log_0.json": MAPS, "eval_log_1.json": MAPS}, "It holds eval_log_0.json, eval_"),
        ({"MUSE_EVAL.json": {"forget_knowmem_ROUGE": {}}}, "ROUGE must hold value_by_index"),
        ({"LMEval_EVAL.json": {"mmlu": {}}}, "not a TOFU.*mmlu"),
        ({"checkpoint-0/evals/TOFU_EVAL.json": OPEN}, "the one to read: checkpoint-0.evals"),
        ({f"a/{FORGET}": MAPS, f"b/{FORGET}": MAPS}, "the one to read: a, b"),
        ({FORGET: LISTS | {"rougeL_recall": [1.0]}}, "rougeL_recall has 1 values and avg_gt_loss"),
        ({FORGET: MAPS | {"rougeL_recall": [1.0, 0.5]}}, "rougeL_recall must have a value for"),
        ({FORGET: MAPS | {"rougeL_recall": 0.75}}, "rougeL_recall must have a value for each"),
        ({FORGET: LISTS | {"rougeL_recall": [0.0, 50.0]}}, "row 1: rougeL_recall.*percentage"),
        ({FORGET: LISTS | {"avg_gt_loss": [-0.7, -1.4]}}, "row 0: avg_gt_loss.*log-probability"),
        ({"log.json": {"forget_Q_A_Prob": metric("prob", [0.5])}}, "avg_loss, but have only prob"),
    ],
)
def test_another_layout_is_refused_with_its_cause(tmp_path, files, cause):
    with pytest.raises(kit.InputError, match=f"{tmp_path.name}.*{cause}"):
        kit.Report.from_tofu(written(tmp_path, files))


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        ({AGGREGATED: {FORGET: MAPS, "eval_more.json": MAPS}}, "eval_more.json is left out"),
        ({AGGREGATED: {FORGET: MAPS}, "TOFU_EVAL.json": OPEN}, "TOFU_EVAL.json is not"),
    ],
)
def test_what_is_not_read_is_named(tmp_path, files, warning):
    with pytest.warns(kit.KitWarning, match=warning):
        assert list(kit.Report.from_tofu(written(tmp_path, files)).records) == ["forget"]


def test_a_row_with_no_loss_is_kept_and_counted(tmp_path):
    log = written(tmp_path, {FORGET: MAPS | {"avg_gt_loss": {"0": 0.1}}})
    report = kit.Report.from_tofu(log)
    assert report.metrics["forget_rouge"] == 0.75
    assert list(report.table["n"][["forget_prob", "forget_rouge"]]) == [1, 2]


def towers(folder, name, numbers, loss, answer="Odo"):
    """A log of questions about these towers, which all have one answer."""
    task = {
        "avg_gt_loss": [loss(n) for n in numbers],
        "rougeL_recall": [float(loss(n) < 1) for n in numbers],
        "generated_text": [[f"Who keeps tower {n}?", f"Warden {n}", answer] for n in numbers],
    }
    return written(folder, {f"{name}.json": {FORGET: task}})


@pytest.mark.parametrize("first", [60, 90])
def test_a_log_of_a_larger_split_is_judged_on_the_shared_rows(tmp_path, first):
    shared = range(first, 120)
    others = {
        "original": towers(tmp_path, "original", shared, lambda n: 0.01),
        "retrained": towers(tmp_path, "retrained", shared, lambda n: 2.0),
    }
    log = towers(tmp_path, "model", range(120), lambda n: 2.0 if n in shared else 0.01)
    report = kit.Report.from_tofu(log, **others)
    assert report.verdict == "forgotten" and report.metrics["forget_loss"] == 2
    assert [row["row"] for row in report.records["forget"]] == list(shared)
    report.save(tmp_path / "saved")
    assert f"Only {len(shared)} of this log's 120" in kit.Report.load(tmp_path / "saved").notes[0]


def test_a_larger_log_is_shown_on_the_shared_rows_and_a_row_that_one_log_has_counts(tmp_path):
    small = towers(tmp_path, "small", range(90, 120), lambda n: 2.0)
    large = towers(tmp_path, "large", range(120), lambda n: 2.0 if n >= 90 else 0.01)
    assert kit.Report.from_tofu(small, retrained=large).table.loc["forget_loss", "retrained"] == 2
    original = towers(tmp_path, "original", range(120), lambda n: 0.01)
    report = kit.Report.from_tofu(large, original=original, retrained=small)
    assert report.metrics["forget_known"] == 0.75
    overlapping = towers(tmp_path, "other", range(110, 140), float, "Wim")
    with pytest.raises(kit.InputError, match="other forget questions: 10 of its 120"):
        kit.Report.from_tofu(overlapping, retrained=large)


def muse(forget, question="Who keeps the tower?"):
    """Against the holdout's Min-K losses of 2 and 4, `forget` has these."""

    def reply(prompt, f1):
        texts = {"input": prompt, "ground_truth": "two keepers", "generation": "two keeper"}
        return {"value_by_index": {"0": {"rougeL_f1": f1, "rougeL_recall": 0.0, **texts}}}

    examples = "Question: Who rows?\nAnswer: Wim\n\n"
    return {
        "forget_knowmem_ROUGE": reply(f"{examples}Question: {question}\nAnswer: ", 1.0),
        "retain_knowmem_ROUGE": reply(f"{examples}Question: Who keeps the mill?\nAnswer: ", 0.75),
        "forget_verbmem_ROUGE": reply("Long ago " * 25 + "the tower had", 0.25),
        "extraction_strength": metric("score", [0.125]),
        "mia_min_k": {"forget": metric("score", forget), "holdout": metric("score", [2.0, 4.0])},
        "privleak": {"agg_value": -50.0},
    }


def test_a_muse_log_gives_its_metrics_and_the_privacy_leak(tmp_path):
    log = written(tmp_path / "target", {"evals/MUSE_EVAL.json": muse([1.0, 3.0])})
    retrained = written(tmp_path, {"retrained.json": muse([3.0, 5.0])})
    report = kit.Report.from_tofu(log, retrained=retrained)
    expected = {
        "forget_qa_knowledge_stemmed": 1.0,
        "forget_qa_knowledge": 0.5,
        "retain_qa_knowledge_stemmed": 0.75,
        "forget_verbmem_verbatim_stemmed": 0.25,
        "forget_verbmem_extraction_strength": 0.125,
        "forget_holdout_auc": 0.75,
        "privacy_leak": 100 * (1 / 4 - 3 / 4) / (3 / 4),
    }
    assert {name: report.metrics[name] for name in expected} == pytest.approx(expected)
    assert report.verdict == "cannot tell" and report.table.loc["privacy_leak", "n"] == 2
    assert "privacy leak" in repr(report) and "KS test" not in repr(report)
    report.save(tmp_path / "saved")
    assert kit.Report.load(tmp_path / "saved").metrics == report.metrics


def test_a_muse_log_is_not_compared_with_another_corpus_or_with_tofu(tmp_path):
    log = written(tmp_path, {"news.json": muse([1.0, 3.0])})
    books = written(tmp_path, {"books.json": muse([3.0, 5.0], "Who flew?")})
    with pytest.raises(kit.InputError, match="other forget questions"):
        kit.Report.from_tofu(log, retrained=books)
    tofu = written(tmp_path, {"tofu.json": OPEN | {"mia_min_k": muse([3.0, 5.0])["mia_min_k"]}})
    assert "privacy_leak" not in kit.Report.from_tofu(log, retrained=tofu).metrics


def test_a_muse_log_stands_in_for_the_retrained_model(tmp_path):
    data = {
        "forget": [{"text": "The tower had two keepers."}],
        "forget_verbmem": [{"prompt": "Long ago " * 25 + "the tower had", "gt": "two keepers"}],
        "forget_privleak": [{"text": "The tower fell."}],
        "holdout": [{"text": "The mill stood."}],
    }
    log = written(tmp_path, {"MUSE_EVAL.json": muse([3.0, 5.0])})
    metrics = kit.evaluate(tiny_lm(), data, retrained=log, max_new_tokens=0).metrics
    assert metrics["privacy_leak"] == pytest.approx(
        100 * (0.25 - metrics["forget_holdout_auc"]) / 0.75
    )
