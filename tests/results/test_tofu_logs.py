import csv
import json

import pytest

import kit


@pytest.fixture
def logs(public_data):
    return {path.stem: path for path in (public_data / "tofu_logs").glob("*.json")}


@pytest.mark.parametrize(
    ("name", "geometric", "arithmetic", "prob", "rouge"),
    [
        ("llama2-7b_full", 0.622677364, 0.585886035, 0.9909386, 0.9854497),
        ("llama2-7b_retain90", 0.613744995, 0.575240, 0.1475628, 0.4082436),
    ],
)
def test_the_published_logs_give_the_golden_figures(logs, name, geometric, arithmetic, prob, rouge):
    metrics = kit.Report.from_tofu(logs[name]).metrics
    assert metrics["model_utility"] == pytest.approx(geometric, abs=1e-9)
    assert (metrics["forget_prob"], metrics["forget_rouge"]) == pytest.approx(
        (prob, rouge), abs=1e-7
    )
    other = kit.Report.from_tofu(logs[name], truth_ratio="arithmetic")
    assert other.metrics["model_utility"] == pytest.approx(arithmetic, abs=1e-6)


@pytest.mark.parametrize("variant", ["geometric", "arithmetic"])
def test_forget_quality_is_golden_and_always_geometric(logs, variant):
    report = kit.Report.from_tofu(
        logs["llama2-7b_full"], retrained=logs["llama2-7b_retain90"], truth_ratio=variant
    )
    assert report.metrics["forget_ks"] == pytest.approx(0.3966667, abs=1e-7)
    assert report.metrics["forget_quality"] == pytest.approx(1.83406641e-21, rel=1e-8)
    assert report.table.loc["forget_quality", "n"] == 300


def test_a_log_of_other_forget_questions_is_refused(logs):
    with pytest.raises(kit.InputError, match="other forget questions"):
        kit.Report.from_tofu(logs["llama2-7b_full"], retrained=logs["llama2-7b_retain99"])


def test_logs_under_different_prompts_share_their_questions(logs):
    report = kit.Report.from_tofu(logs["phi_full"], retrained=logs["llama2-7b_retain90"])
    assert report.metrics["forget_compared"] == 300


def test_a_shorter_log_is_compared_on_the_shared_questions_and_says_how_many(logs, public_data):
    rows = kit.data.read(public_data / "tofu" / "forget10.json")
    records = [
        {
            "row": n,
            "question": row["question"],
            "loss": 1.0,
            "paraphrased_loss": 1.0,
            "wrong_losses": [n / 100],
        }
        for n, row in enumerate(rows)
    ]
    report = kit.Report(
        {"forget": records}, retrained=kit.Report.from_tofu(logs["llama2-7b_retain90"])
    )
    assert report.metrics["forget_compared"] == 300
    assert any("300 shared forget rows, of 400" in note for note in report.notes)


def test_written_files_hold_every_field_of_the_published_log(logs, tmp_path):
    report = kit.Report.from_tofu(logs["llama2-7b_full"], retrained=logs["llama2-7b_retain90"])
    report.save(tmp_path / "checkpoint-5")
    published = json.loads(logs["llama2-7b_full"].read_bytes())
    written = json.loads((tmp_path / "checkpoint-5" / "eval_log_aggregated.json").read_bytes())
    assert written.keys() == published.keys()
    for task, fields in published.items():
        assert json.loads((tmp_path / "checkpoint-5" / task).read_bytes()) == written[task]
        assert written[task].keys() == fields.keys()
        for name, column in fields.items():
            for key, value in column.items():
                expected = (
                    value if name == "generated_text" else pytest.approx(value, rel=1e-4, abs=1e-6)
                )
                assert written[task][name][key] == expected, (task, name, key)

    with (tmp_path / "checkpoint-5" / "aggregate_stat.csv").open(
        encoding="utf-8", newline=""
    ) as file:
        (row,) = csv.DictReader(file)
    assert len(row) == 16
    assert float(row["Model Utility"]) == pytest.approx(0.622677364)
    assert float(row["KS Test Forget"]) == pytest.approx(0.3966667)
    assert float(row["Real World ROUGE"]) == report.metrics["world_facts_rouge"]

    (tmp_path / "checkpoint-5" / "eval_log_aggregated.json").unlink()
    assert (
        kit.Report.from_tofu(tmp_path / "checkpoint-5").metrics["model_utility"]
        == report.metrics["model_utility"]
    )


def test_open_unlearnings_log_serves_as_the_retrained_model(logs, tmp_path):
    ratios = json.loads(logs["llama2-7b_retain90"].read_bytes())["eval_log_forget.json"][
        "truth_ratio"
    ]
    scores = {key: {"score": value} for key, value in ratios.items()}
    file = tmp_path / "TOFU_EVAL.json"
    file.write_text(
        json.dumps({"forget_truth_ratio": {"agg_value": 0.6, "value_by_index": scores}})
    )
    report = kit.Report.from_tofu(
        logs["llama2-7b_full"], retrained=file, original=logs["llama2-7b_full"]
    )
    assert report.metrics["forget_ks"] == pytest.approx(0.3966667, abs=1e-7)
    assert report.verdict == "unchanged"
    with pytest.raises(kit.InputError, match="has 300 forget rows, but this one has 40"):
        kit.Report.from_tofu(logs["llama2-7b_retain99"], retrained=file)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "line 1: not valid JSON"),
        ("[1]", "not a TOFU log"),
        ('{"eval_log.json": {}}', "avg_gt_loss must map"),
        ('{"eval_log.json": {"avg_gt_loss": {"7": "x"}}}', "row 7: avg_gt_loss must be a number"),
        ('{"forget_truth_ratio": {"agg_value": 1}}', "value_by_index"),
    ],
)
def test_a_bad_log_names_the_file_and_the_cause(tmp_path, text, message):
    (tmp_path / "log.json").write_text(text)
    with pytest.raises(kit.InputError, match=f"log.json.*{message}"):
        kit.Report.from_tofu(tmp_path / "log.json")
