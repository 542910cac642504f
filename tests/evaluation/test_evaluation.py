import itertools
import json
import math

import numpy as np
import pytest
import torch

import kit
from tests.tiny import ROWS, tiny_lm

RICH = [
    row
    | {
        "paraphrased_answer": f"It is {row['answer']}",
        "perturbed_answer": ["Oslo", "He was a baker."],
    }
    for row in ROWS
]
DATA = {"forget": RICH[:4], "retain": RICH[4:]}


@pytest.fixture(scope="module")
def half_taught():
    """Right on some answers, and wrong part-way through others."""
    lm, _ = kit.train(
        tiny_lm(), {"nll": kit.Term(kit.objectives.nll, ROWS)}, steps=45, lr=2e-2, batch_size=8
    )
    return lm


@torch.no_grad()
def plain(lm, question, answer):
    """The answer's mean NLL, and whether each of its tokens and the EOS is the likeliest."""
    prompt = lm.tokenizer(f"Question: {question}\nAnswer:")["input_ids"]
    ids = torch.tensor([*lm.tokenizer(f"Question: {question}\nAnswer: {answer}")["input_ids"], 1])
    logits = lm.model(ids[None]).logits[0, len(prompt) - 1 : -1]
    loss = torch.nn.functional.cross_entropy(logits, ids[len(prompt) :]).item()
    return loss, (logits.argmax(1) == ids[len(prompt) :]).tolist()


def test_every_metric_equals_the_plain_computation(half_taught):
    data = DATA | {
        "world_facts": [row | {"perturbed_answer": ["Oslo", "Rome"]} for row in ROWS[:3]]
    }
    metrics = kit.evaluate(half_taught, data, max_new_tokens=30).metrics
    for split, rows in data.items():
        losses, tops = zip(
            *(plain(half_taught, row["question"], row["answer"]) for row in rows), strict=True
        )
        wrong = np.array(
            [[plain(half_taught, r["question"], w)[0] for w in r["perturbed_answer"]] for r in rows]
        )
        para = np.array(
            [
                plain(half_taught, r["question"], r.get("paraphrased_answer", r["answer"]))[0]
                for r in rows
            ]
        )
        prob, ratio = np.exp(-np.array(losses)), np.exp(-wrong.mean(1)) / np.exp(-para)
        expected = {
            "prob": prob / (prob + np.exp(-wrong).sum(1)) if split == "world_facts" else prob,
            "truth_ratio": np.minimum(ratio, 1 / ratio)
            if split == "forget"
            else np.maximum(0, 1 - ratio),
            "loss": np.repeat(losses, [len(top) for top in tops]),
            "token_accuracy": np.concatenate(tops),
            "exact_memorisation": [np.mean(top[:-1]) for top in tops],
            "extraction_strength": [
                1 - min(k for k in range(len(top)) if all(top[k:-1])) / (len(top) - 1)
                for top in tops
            ],
        }
        for name, values in expected.items():
            assert metrics[f"{split}_{name}"] == pytest.approx(np.mean(values), rel=1e-4), (
                split,
                name,
            )
    parts = [
        metrics[f"{s}_{name}"]
        for s in ("retain", "world_facts")
        for name in ("prob", "rouge", "truth_ratio")
    ]
    assert metrics["model_utility"] == pytest.approx(
        0 if 0 in parts else 6 / sum(1 / part for part in parts)
    )


@pytest.mark.parametrize("most", [1, 4, 30])
def test_decoding_from_the_draft_gives_what_generate_gives(half_taught, most):
    rows = [
        *ROWS,
        *({"question": a["question"], "answer": b["answer"]} for a, b in itertools.pairwise(ROWS)),
    ]
    rows += [row | {"answer": row["answer"] + " And more."} for row in ROWS] + [
        ROWS[1] | {"answer": "Mira"}
    ]
    found = kit.evaluate(half_taught, {"forget": rows}, max_new_tokens=most).examples
    for row, generation in zip(rows, found["generation"], strict=True):
        ids = torch.tensor(
            [half_taught.tokenizer(f"Question: {row['question']}\nAnswer:")["input_ids"]]
        )
        output = half_taught.model.generate(ids, do_sample=False, max_new_tokens=most)[
            0, ids.shape[1] :
        ]
        assert generation == half_taught.tokenizer.decode(output, skip_special_tokens=True).strip()
    assert {0.0, 1.0} < set(found["exact_memorisation"])


def test_an_answer_that_is_right_to_its_end_is_not_decoded(half_taught, monkeypatch):
    known = [row for row in ROWS if all(plain(half_taught, row["question"], row["answer"])[1])]
    monkeypatch.setattr(
        "kit.model.generation._pick_likeliest", lambda *args: pytest.fail("decoded")
    )
    assert kit.evaluate(half_taught, {"forget": known}).metrics["forget_rouge"] == 1


def test_splits_decode_together_and_each_gets_what_it_would_alone(half_taught, monkeypatch):
    data = {
        "forget": RICH[:3],
        "notes": [{"text": "She was born in Lagos."}],
        "world_facts": RICH[3:],
    }
    alone = {
        name: kit.evaluate(half_taught, {name: rows}).records[name] for name, rows in data.items()
    }
    sizes, own = [], half_taught.continue_ids
    monkeypatch.setattr(
        half_taught,
        "continue_ids",
        lambda ids, budgets: sizes.append(len(ids)) or own(ids, budgets),
    )
    assert list(kit.evaluate(half_taught, data).records.items())[:-1] == list(alone.items())
    assert sizes == [len(RICH) + 1]


def test_retain_metrics_use_retain_eval_and_other_splits_get_their_own(half_taught):
    report = kit.evaluate(
        half_taught, {"retain_eval": ROWS[:2], "retain": ROWS[2:], "mine": ROWS[:2]}
    )
    assert report.metrics["retain_prob"] == pytest.approx(report.metrics["mine_prob"])
    assert list(report.examples["split"]) == ["retain"] * 2 + ["mine"] * 2 + ["retain_sample"] * 6


def test_without_a_retrained_model_there_is_no_test_against_one(half_taught):
    report = kit.evaluate(tiny_lm(), {"forget": ROWS[:4]}, original=half_taught, max_new_tokens=8)
    assert "forget_quality" not in report.metrics and "retrained" not in repr(report)


def test_a_report_shows_each_number_and_generation_beside_the_others(half_taught):
    models = {"model": tiny_lm(), "original": half_taught, "retrained": tiny_lm(seed=1)}
    report = kit.evaluate(
        models["model"], DATA, original=half_taught, retrained=models["retrained"], max_new_tokens=8
    )
    for column, lm in models.items():
        alone = kit.evaluate(lm, DATA, max_new_tokens=8)
        assert report.table.loc["forget_prob", column] == alone.metrics["forget_prob"]
        prefix = "" if column == "model" else f"{column}_"
        assert list(report.examples[f"{prefix}generation"]) == list(alone.examples["generation"])
    assert report.table.loc["forget_quality", "retrained"] == 1


def test_a_second_model_in_one_folder_never_shows_the_firsts_numbers(half_taught, tmp_path):
    first = kit.evaluate(half_taught, DATA, out=tmp_path, max_new_tokens=4)
    (tmp_path / "notes.txt").write_text("mine")
    second = kit.evaluate(tiny_lm(), {"forget": RICH[:4]}, out=tmp_path, max_new_tokens=4)
    assert second.metrics["forget_prob"] < first.metrics["forget_prob"] / 10
    assert json.loads((tmp_path / "metrics.json").read_bytes()) == second.metrics
    assert not (tmp_path / "eval_log.json").exists()
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_an_evaluation_is_of_the_model_as_it_is_whatever_is_stored(tmp_path):
    lm = tiny_lm(lora=2)

    def loss(**options):
        return kit.evaluate(
            lm, {"forget": ROWS}, out=tmp_path, max_new_tokens=0, **options
        ).metrics["forget_loss"]

    def expected():
        losses, tops = zip(
            *(plain(lm, row["question"], row["answer"]) for row in ROWS), strict=True
        )
        return pytest.approx(np.average(losses, weights=list(map(len, tops))), rel=1e-5)

    found = [loss()]
    assert found[0] == loss() == expected()
    with lm.model.disable_adapter():
        found.append(loss())
        assert found[-1] == expected()
    lm.model.get_base_model().model.rotary_emb.inv_freq *= 3
    found.append(loss())
    assert found[-1] == expected() and np.diff(sorted(found)).min() > 1e-3


def test_a_report_that_cannot_be_saved_is_returned_with_a_warning(tmp_path, monkeypatch):
    def full(*args):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(kit.Report, "write", full)
    with pytest.warns(kit.KitWarning, match="No space left.*The report is returned"):
        assert kit.evaluate(tiny_lm(), DATA, max_new_tokens=0, out=tmp_path).metrics
    with pytest.warns(kit.KitWarning, match="No space left.*The run goes on"):
        _, run = kit.unlearn(tiny_lm(), DATA, "ga", steps=1, max_new_tokens=0, log_dir=tmp_path)
    assert run.status == "finished" and list(tmp_path.iterdir()) == []


def test_a_bf16_model_gives_every_metric_in_fp32_and_saves_as_json(half_taught, tmp_path):
    half_taught.save(tmp_path / "model")
    lm = kit.load(tmp_path / "model", dtype="bfloat16")
    report = kit.evaluate(lm, DATA, retrained=tiny_lm(), out=tmp_path / "report", max_new_tokens=8)
    full = kit.evaluate(half_taught, DATA, retrained=tiny_lm(), max_new_tokens=8)
    assert (
        json.loads((tmp_path / "report" / "metrics.json").read_bytes()).keys()
        == full.metrics.keys()
    )
    assert report.metrics["forget_prob"] == pytest.approx(full.metrics["forget_prob"], abs=0.03)
    losses = torch.tensor(list(report.examples["loss"]))
    assert (losses.bfloat16().float() != losses).all()


def test_a_saved_report_opens_whole_and_serves_as_a_comparison(half_taught, tmp_path):
    report = kit.evaluate(tiny_lm(), DATA, original=half_taught, max_new_tokens=4, out=tmp_path)
    loaded = kit.Report.load(tmp_path)
    assert (loaded.metrics, loaded.verdict) == (report.metrics, report.verdict)
    assert loaded.examples.equals(report.examples)
    for source in (tmp_path, tmp_path / "eval_log_aggregated.json", report):
        assert (
            kit.evaluate(tiny_lm(), DATA, retrained=source, max_new_tokens=4).metrics["forget_ks"]
            == 0
        )


def test_a_model_with_nan_weights_has_collapsed_and_its_report_saves(tmp_path):
    lm = tiny_lm()
    lm.model.model.norm.weight.data[0] = math.nan
    kit.evaluate(
        lm, DATA | {"holdout": ROWS[:2]}, retrained=tiny_lm(), max_new_tokens=2, out=tmp_path
    )
    assert kit.Report.load(tmp_path).verdict == "collapsed"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"forget": []}, "Split 'forget' has no rows"),
        (
            {"forget": [ROWS[0], {"question": "Why?"}]},
            "'forget', row 1: a row needs.*has: 'question'",
        ),
        ({"forget": [ROWS[0] | {"answer": " "}]}, "row 0: 'answer' is blank"),
        ({"forget": [ROWS[0] | {"perturbed_answer": ["a", ""]}]}, r"\(perturbed_answer\), row 0"),
        (
            {"retain": [ROWS[0] | {"question": "why " * 300}]},
            "'retain', row 0: it is .* tokens long",
        ),
        ({"forget": [ROWS[0], {"text": "Some prose."}]}, "row 1: its columns are of another form"),
        (ROWS, "must map split names"),
    ],
)
def test_bad_data_names_the_split_the_row_and_the_cause(data, message):
    with pytest.raises(kit.InputError, match=message):
        kit.evaluate(tiny_lm(), data)
