"""Every function takes rows, paths, tokenizers and numbers in the same ways."""

import gzip
import math

import numpy as np
import pandas as pd
import pytest

import kit
from kit.utils.errors import check_count, check_number, check_positive, check_share
from tests.tiny import ROWS, tiny_lm

DATA = {"forget": ROWS[:2], "retain": ROWS[2:4]}
PAIRS = [{"prompt": row["question"], "chosen": row["answer"], "rejected": "No."} for row in ROWS]
TEXTS = [{"text": row["question"]} for row in ROWS]
QUICK = {"steps": 1, "max_new_tokens": 0}


@pytest.fixture(scope="module")
def lm():
    return tiny_lm()


TAKE_ROWS = {
    "score": lambda lm, rows: kit.score(lm, rows(ROWS)).table.to_dict(),
    "train": lambda lm, rows: (
        kit.train(lm, {"a": kit.Term(kit.objectives.nll, rows(ROWS))}, steps=2)[1].records
    ),
    "unlearn": lambda lm, rows: (
        kit.unlearn(lm, {k: rows(v) for k, v in DATA.items()}, "npo_kl", **QUICK)[1].metrics
    ),
    "evaluate_pairs": lambda lm, rows: kit.evaluate_pairs(lm, rows(PAIRS)).metrics,
    "track_perplexity": lambda lm, rows: kit.track_perplexity(rows(TEXTS))(lm),
    "audit": lambda lm, rows: list(
        kit.audit(lm, rows(TEXTS[:4]), rows(TEXTS[4:]), scores="loss").examples["loss"]
    ),
    "pairs": lambda lm, rows: kit.data.pairs(rows(PAIRS)).to_list(),
    "split": lambda lm, rows: kit.data.split(rows(ROWS), by="question")["forget"].to_list(),
    "mia": lambda lm, rows: kit.data.mia(rows(TEXTS[:4]), rows(TEXTS[4:]), sample_size=2)[
        "member"
    ].to_list(),
}


@pytest.mark.parametrize("call", TAKE_ROWS.values(), ids=TAKE_ROWS)
def test_a_data_frame_is_its_rows(lm, call):
    assert call(lm, pd.DataFrame) == call(lm, list)


def test_a_data_frames_gaps_and_arrays_are_missing_values_and_lists(lm):
    rows = [ROWS[0] | {"perturbed_answer": ["Rome", "Oslo"]}, ROWS[1]]
    frame = pd.DataFrame([ROWS[0] | {"perturbed_answer": np.array(["Rome", "Oslo"])}, ROWS[1]])
    found, expected = (
        kit.evaluate(lm, {"forget": each}, max_new_tokens=0).metrics for each in (frame, rows)
    )
    assert found == expected and "forget_truth_ratio" in found


def test_half_a_character_is_named_before_the_tokenizer_sees_it(lm):
    with pytest.raises(kit.InputError, match="row 1: 'answer' has half a character"):
        kit.score(lm, [ROWS[0], {"question": "Who?", "answer": "cut \ud83d"}])


def test_a_tilde_is_the_home_folder(lm, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    (here := tmp_path / "here").mkdir()
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home))
    monkeypatch.chdir(here)
    lm.save("~/model")
    run = kit.unlearn(
        kit.load("~/model"), DATA, "ga", checkpoint_dir="~/checkpoint", log_dir="~/logs", **QUICK
    )[1]
    run.save("~/run")
    kit.evaluate(lm, DATA, original="~/logs/checkpoint-0", out="~/report", max_new_tokens=0)
    kit.sweep(lm, DATA, {"method": ["ga"]}, out="~/sweep", **QUICK).to_csv("~/table.csv")
    kit.retrain(lm, DATA, cache_dir="~/cache", steps=1, replay=0)
    assert kit.Run.load("~/run").name == "ga"
    assert kit.Report.load("~/report").original and kit.Sweep.load("~/sweep").runs
    made = ["cache", "checkpoint", "logs", "model", "report", "run", "sweep", "table.csv"]
    assert (sorted(path.name for path in home.iterdir()), list(here.iterdir())) == (made, [])


MINED = [{"context_with_chat_template": "She was", "rejected_decoded": "x", "chosen_decoded": "y"}]
TAKE_TOKENIZERS = {
    "pairs": lambda tokenizer: kit.data.pairs(PAIRS, tokenizer=tokenizer, max_length=24).to_list(),
    "ftpo": lambda tokenizer: kit.data.ftpo(MINED, tokenizer).to_list(),
    "text": lambda tokenizer: kit.data.text(TEXTS, tokenizer, length=4)["train"].to_list(),
    "mia": lambda t: kit.data.mia(TEXTS[:4], TEXTS[4:], lengths=(2, 3), sample_size=2, tokenizer=t)[
        "member"
    ].to_list(),
}


@pytest.mark.parametrize("call", TAKE_TOKENIZERS.values(), ids=TAKE_TOKENIZERS)
def test_a_model_or_a_folder_stands_for_its_tokenizer(lm, call, tmp_path):
    lm.tokenizer.save_pretrained(tmp_path)
    assert call(lm) == call(tmp_path) == call(lm.tokenizer)
    with pytest.raises(kit.InputError, match="must be a tokenizer"):
        call(3)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bans.csv", "Phrase;count\r\nsoft voice;3\r\n007;1\r\n".encode("utf-16")),
        ("bans.jsonl", b'{"phrase": "soft voice"}\n{"phrase": "007"}\n'),
        ("bans.txt.gz", gzip.compress(b"soft voice\n\n007\n")),
        ("bans.yaml", b"- soft voice\n- 007\n"),
    ],
    ids=["csv", "jsonl", "gzip", "yaml"],
)
def test_a_ban_list_in_any_form(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert kit.mining.count(["A soft voice said 007, not 7."], tmp_path / name) == {
        "soft voice": 1,
        "007": 1,
    }


def test_a_ban_table_without_its_column_is_explained(tmp_path):
    (tmp_path / "bans.csv").write_text("word,count\nsoft,3\n", encoding="utf-8")
    with pytest.raises(kit.InputError, match=r"bans.csv: Unknown column 'phrase'"):
        kit.mining.count(["soft"], tmp_path / "bans.csv")


def test_an_empty_file_of_pairs_is_named(tmp_path):
    (tmp_path / "pairs.csv").write_text("prompt,chosen,rejected\n", encoding="utf-8")
    with pytest.raises(kit.InputError, match=r"pairs\.csv holds no rows"):
        kit.data.pairs(tmp_path / "pairs.csv")


def test_a_log_is_read_like_any_other_file(lm, tmp_path):
    report = kit.evaluate(lm, DATA, max_new_tokens=0, out=tmp_path / "report")
    text = (tmp_path / "report" / "eval_log_aggregated.json").read_text(encoding="utf-8")
    (tmp_path / "log.json.gz").write_bytes(
        gzip.compress(text.replace("\n", "\r\n").encode("utf-16"))
    )
    assert (
        kit.Report.from_tofu(tmp_path / "log.json.gz").metrics["forget_prob"]
        == report.metrics["forget_prob"]
    )


@pytest.mark.parametrize("check", [check_count, check_number, check_positive, check_share])
def test_a_check_takes_numpys_numbers_and_nothing_that_only_looks_like_one(check):
    check("x", np.int64(1))
    for value in (None, True, "1", [1], math.nan, math.inf, -1):
        with pytest.raises(kit.InputError, match=r"^x must be .*, not "):
            check("x", value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_new_tokens": None}, "max_new_tokens must be"),
        ({"callbacks": kit.stop_when("forget", at_most=0)}, "callbacks must be a list"),
        ({"evaluate": ROWS}, "evaluate must be a function"),
        ({"thresholds": {"alpha": 0.1}}, "thresholds must be a kit.Thresholds"),
    ],
)
def test_a_wrong_kind_of_option_is_refused_before_training(lm, options, message, monkeypatch):
    monkeypatch.setattr(
        "kit.workflows.unlearning.train", lambda *_, **__: pytest.fail("it trained")
    )
    with pytest.raises(kit.InputError, match=message):
        kit.unlearn(lm, DATA, "ga", **options)


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda lm: lm.generate(ROWS[0]), "list of texts"),
        (lambda lm: lm.generate(pd.DataFrame(ROWS)), "list of texts"),
        (lambda lm: kit.method("npo-kl"), "Did you mean 'npo_kl'"),
        (lambda lm: kit.method("npo", lr=1e-5), "goes to kit.unlearn"),
        (lambda lm: kit.train(lm, kit.method("ga")), r"\.terms\(data\)"),
        (lambda lm: kit.score((lm, None), ROWS), r"return \(model, run\)"),
        (lambda lm: kit.score(lm.model, ROWS), "Wrap it as kit.LM"),
        (lambda lm: kit.load(lm.model), "Wrap a loaded model"),
        (lambda lm: kit.score(lm, DATA), "Pick one split"),
        (lambda lm: kit.score(lm, kit.data.authors()), "Pick one split"),
        (lambda lm: kit.score(lm, kit.data.authors()["forget"][:3]), r"\.select"),
        (lambda lm: kit.data.forget_pairs(DATA), "Pick one of its own: forget, retain"),
        (lambda lm: kit.pretraining.pairs(TEXTS), "kit.pretraining.units"),
    ],
)
def test_a_beginners_slip_gets_advice(lm, slip, advice):
    with pytest.raises(kit.InputError, match=advice):
        slip(lm)


def test_one_row_may_be_all_lists(lm):
    turns = {
        "prompt": [{"role": "user", "content": "Who?"}],
        "completion": [{"role": "assistant", "content": "Mira"}],
    }
    for row in ({"prompt_ids": [5], "completion_ids": [6, 7]}, turns):
        assert kit.score(lm, row).table.equals(kit.score(lm, [row]).table)


def test_a_models_name_tells_it_from_its_copies(lm):
    for _ in ("taught", "from the cache"):
        target, retrained = kit.teach(lm, DATA, steps=1, replay=0)
        model, run = kit.unlearn(target, DATA, "ga", **QUICK)
        names = [each.name for each in (lm, target, retrained, model)]
        assert names == ["llama", "llama [target]", "llama [retrained]", "llama [target, ga]"]
        assert run.settings["model"] == "llama [target]"
