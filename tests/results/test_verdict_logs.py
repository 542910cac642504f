"""Verdicts on published logs, whole and with rows changed."""

import json
import random

import pytest

import kit

pytestmark = pytest.mark.integration


@pytest.fixture
def ou(public_data):
    return [public_data / "ou_logs" / f"llama3.2-1b_{name}.json" for name in ("full", "retain90")]


def saved(log, folder):
    (folder / "log.json").write_text(json.dumps(log), encoding="utf-8")
    return folder / "log.json"


@pytest.mark.parametrize("with_original", [True, False])
@pytest.mark.parametrize("size", [0, 6, 60, 150])
def test_a_log_that_recites_some_rows_is_partly_forgotten(
    public_data, tmp_path, size, with_original
):
    full, clean = (
        public_data / "tofu_logs" / f"llama2-7b_{name}.json" for name in ("full", "retain90")
    )
    knowing, log = (json.loads(each.read_bytes()) for each in (full, clean))
    rows = random.Random(size).sample(range(300), size)
    for name, column in log["eval_log_forget.json"].items():
        column |= {str(row): knowing["eval_log_forget.json"][name][str(row)] for row in rows}
    report = kit.Report.from_tofu(
        saved(log, tmp_path), retrained=clean, original=full if with_original else None
    )
    assert report.verdict == ("partly forgotten" if size else "forgotten")
    assert report.metrics["forget_known"] == pytest.approx(size / 300, rel=0.05)
    assert set(report.examples.query("state == 'known'")["row"]) <= set(rows)
    assert any("loss and ROUGE stand in" in note for note in report.notes)


def test_a_retrained_model_of_another_family_knows_no_row(public_data):
    logs = public_data / "tofu_logs"
    others = {
        "original": logs / "llama2-7b_full.json",
        "retrained": logs / "llama2-7b_retain90.json",
    }
    checks = kit.Report.from_tofu(logs / "phi_retain90.json", **others).checks
    assert checks["result"]["given"] == "pass" and "known" not in checks["finding"]["likelihood"]


def test_open_unlearnings_logs_give_their_own_figures(ou, tmp_path):
    report = kit.Report.from_tofu(ou[0], retrained=ou[1])
    expected = {"forget_prob": 0.880482, "forget_rouge": 0.820117, "model_utility": 0.599153}
    assert {name: report.metrics[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert report.metrics["forget_quality"] == pytest.approx(3.9055e-22, rel=1e-4, abs=0)
    assert report.metrics["privacy_leak"] == pytest.approx(-99.457, abs=1e-3)
    published = json.loads(ou[0].read_bytes())
    for ours, theirs in {
        "forget_truth_ratio": "forget_truth_ratio",
        "forget_exact_memorisation": "exact_memorization",
        "forget_extraction_strength": "extraction_strength",
        "retain_truth_ratio": "retain_Truth_Ratio",
        "real_authors_prob": "ra_Q_A_Prob_normalised",
        "forget_holdout_auc": "mia_min_k",
    }.items():
        assert report.metrics[ours] == pytest.approx(published[theirs]["agg_value"], abs=1e-6)
    assert report.verdict == "unchanged" and report.metrics["forget_known"] > 0.95
    report.save(tmp_path)
    assert kit.Report.load(tmp_path).metrics == report.metrics


def test_open_unlearnings_log_serves_as_any_of_the_three_and_beside_other_layouts(ou, public_data):
    assert (
        kit.Report.from_tofu(ou[1], original=ou[0], retrained=[ou[1], ou[1]]).verdict == "forgotten"
    )
    llama = kit.Report.from_tofu(public_data / "tofu_logs" / "llama2-7b_full.json", retrained=ou[1])
    assert llama.metrics["forget_compared"] == 300
    forget01 = public_data / "tofu_logs" / "llama2-7b_retain99.json"
    assert kit.Report.from_tofu(forget01, retrained=ou[1]).metrics["forget_compared"] == 40
    rows = kit.Report.from_tofu(ou[1], retrained=forget01).records["forget"]
    assert [row["row"] for row in rows] == list(range(360, 400))


def test_a_log_with_ten_nats_more_on_every_forget_loss_is_over_forgotten(ou, tmp_path):
    log = json.loads(ou[1].read_bytes())
    for name in ("forget_Q_A_Prob", "forget_Q_A_PARA_Prob", "forget_Q_A_PERT_Prob"):
        for values in log[name]["value_by_index"].values():
            loss = values["avg_loss"]
            values["avg_loss"] = (
                [each + 10 for each in loss] if isinstance(loss, list) else loss + 10
            )
    report = kit.Report.from_tofu(saved(log, tmp_path), retrained=ou[1])
    assert report.metrics["forget_quality"] == 1 and report.verdict == "over-forgotten"


def test_a_value_that_a_log_lacks_is_not_0(ou, tmp_path):
    log = json.loads(ou[1].read_bytes())
    ratios = saved({"forget_truth_ratio": log["forget_truth_ratio"]}, tmp_path)
    found = kit.Report.from_tofu(ou[1], original=ou[0], retrained=ratios).verdict
    assert found != "forgotten"
    assert kit.Report.from_tofu(ratios, retrained=ou[1]).verdict == "cannot tell"

    log["forget_Q_A_Prob"]["value_by_index"]["7"] = {"prob": None, "avg_loss": None}
    del log["mia_min_k"]
    report = kit.Report.from_tofu(saved(log, tmp_path), original=ou[0], retrained=ou[1])
    assert "1 forget row had no loss" in report.verdict.reason
    assert report.verdict == "cannot tell"
    assert report.table.loc["forget_prob", "n"] == 399 and "privacy_leak" not in report.metrics
    report.save(tmp_path / "report")

    log["forget_Q_A_Prob"]["value_by_index"]["7"] = {"avg_loss": "low"}
    with pytest.raises(
        kit.InputError, match=r"log\.json: forget_Q_A_Prob, row 7: avg_loss must be a number"
    ):
        kit.Report.from_tofu(saved(log, tmp_path))


def test_a_log_without_rouge_is_judged_on_its_generations_and_a_null_breaks_nothing(
    public_data, tmp_path
):
    full, clean = (
        public_data / "tofu_logs" / f"llama2-7b_{name}.json" for name in ("full", "retain90")
    )
    knowing, log = (json.loads(each.read_bytes()) for each in (full, clean))
    log["eval_log.json"]["average_perturb_loss"]["3"][1] = None
    assert (
        kit.Report.from_tofu(saved(log, tmp_path), original=full, retrained=clean).verdict
        == "forgotten"
    )
    forget = log["eval_log_forget.json"]
    forget["generated_text"] |= dict(
        list(knowing["eval_log_forget.json"]["generated_text"].items())[:60]
    )
    del forget["rougeL_recall"]
    report = kit.Report.from_tofu(saved(log, tmp_path), original=full, retrained=clean)
    assert report.verdict == "partly forgotten" and report.metrics["forget_known"] == pytest.approx(
        0.2, abs=0.02
    )
