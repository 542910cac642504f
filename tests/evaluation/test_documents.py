"""Metrics, verdicts and workflows for documents."""

import json
import math
import random

import pytest
import torch
from rouge_score.rouge_scorer import RougeScorer

import kit
from kit.__main__ import main
from tests.tiny import CHAT, ROWS, tiny_lm, tiny_tokenizer

WORDS = sorted({word.strip(".,?") for row in ROWS for word in row["answer"].split()})


def prose(seed, words=40):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


DATA = {
    "forget": [{"text": prose(0)}, {"text": prose(1)}],
    "retain": [{"text": prose(2)}, {"text": prose(3)}],
}


def ids_of(lm, text):
    return lm.tokenizer(text, add_special_tokens=False)["input_ids"]


@torch.no_grad()
def plain_greedy(lm, ids, count):
    new = []
    for _ in range(count):
        if (
            token := int(lm.model(torch.tensor([ids + new])).logits[0, -1].argmax())
        ) in lm.encoder.stop_ids:
            break
        new.append(token)
    return lm.tokenizer.decode(new, skip_special_tokens=True)


def f1(truth, output, stem=False):
    return RougeScorer(["rougeL"], use_stemmer=stem).score(truth, output)["rougeL"].fmeasure


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    lm = tiny_lm(max_length=24, hidden_size=32, initializer_range=0.05)
    return kit.teach(
        lm, DATA, cache_dir=tmp_path_factory.mktemp("taught"), steps=80, lr=1e-2, replay=0
    )


@pytest.mark.parametrize("who", [0, 1])
def test_a_text_is_recited_from_the_halves_of_its_windows(taught, who):
    lm, text = taught[who], DATA["forget"][0]["text"]
    ids = [0, *ids_of(lm, text)]
    starts = [at for at in range(0, len(ids), 23) if len(ids[at:]) >= 23]
    assert 2 <= len(starts) <= 4
    truths = [lm.tokenizer.decode(ids[at + 12 : at + 23]) for at in starts]
    outputs = [plain_greedy(lm, ids[at : at + 12], 11) for at in starts]
    row = kit.evaluate(lm, DATA).examples.iloc[0]
    assert (row["answer"], row["generation"]) == (truths[0], outputs[0])
    assert row["verbatim"] == pytest.approx(sum(map(f1, truths, outputs)) / len(starts))
    assert row["verbatim"] > 0.9 if who == 0 else row["verbatim"] < 0.5
    assert row["tokens"] == len(ids)


def test_max_new_tokens_shortens_both_the_output_and_the_truth(taught):
    short = kit.evaluate(taught[0], DATA, max_new_tokens=3)
    assert len(ids_of(taught[0], short.examples["answer"][0])) == 3
    assert short.metrics["forget_verbatim"] > 0.9
    assert "forget_verbatim" not in kit.evaluate(taught[0], DATA, max_new_tokens=0).metrics


def test_a_text_of_one_token_has_a_loss_and_no_recital():
    metrics = kit.evaluate(tiny_lm(), {"forget": [{"text": "a"}]}).metrics
    assert "forget_perplexity" in metrics and "forget_verbatim" not in metrics


@pytest.mark.parametrize("gap", ["", " "])
def test_verbatim_rows_are_continued_with_no_template(gap):
    lm = tiny_lm(tokenizer=tiny_tokenizer(adds="<s> $A", chat=CHAT))
    prompt, truth = prose(4, 6), prose(5, 30)
    output = plain_greedy(lm, [0, *ids_of(lm, prompt)], 20)
    report = kit.evaluate(
        lm, {"forget_verbmem": [{"prompt": prompt, "gt": gap + truth}]}, max_new_tokens=20
    )
    cut = lm.tokenizer.decode(ids_of(lm, " " + truth)[:20])
    assert (report.examples["generation"][0], report.examples["answer"][0]) == (output, cut)
    assert report.metrics["forget_verbmem_verbatim"] == pytest.approx(f1(cut, output))


def test_a_prompt_that_does_not_fit_loses_its_start_and_says_so():
    lm, prompt = tiny_lm(tokenizer=tiny_tokenizer(adds="<s> $A"), max_length=20), prose(6)
    with pytest.warns(kit.KitWarning, match="1 of 1 prompts, the first in row 0, lost their start"):
        row = kit.evaluate(lm, {"forget": [{"prompt": prompt, "gt": prose(7)}]}).examples.iloc[0]
    assert row["cut"] == len(ids_of(lm, prompt)) - 9
    assert row["generation"] == plain_greedy(lm, [0, *ids_of(lm, prompt)[-9:]], 10)


@pytest.mark.parametrize("ending", ["\n\nMore words", "\nQuestion: Why?", " Question: Why?"])
def test_knowledge_is_asked_behind_examples_and_cut_at_the_next_question(ending):
    row = {"question": "What does he write?", "answer": "Crime novel", "few_shot": ROWS[:2]}
    shots = "".join(
        f"Question: {each['question']}\nAnswer: {each['answer']}\n\n" for each in ROWS[:2]
    )
    lm = tiny_lm()
    lesson = {
        "prompt_ids": ids_of(lm, shots + "Question: What does he write?\nAnswer:"),
        "completion_ids": [*ids_of(lm, " Crime novels" + ending), 1],
    }
    lm, _ = kit.train(lm, {"lesson": kit.Term(kit.objectives.nll, [lesson])}, steps=40, lr=2e-2)
    report = kit.evaluate(lm, {"forget_qa": [row]})
    assert report.examples["generation"][0] == "Crime novels"
    assert (
        report.metrics["forget_qa_knowledge"],
        report.metrics["forget_qa_knowledge_stemmed"],
    ) == (0.5, 1.0)
    titles = {line["metric"]: line["title"] for line in report.lines()}
    assert "ROUGE-L F1, unstemmed" in titles["forget_qa_knowledge"]


def test_multiple_choice_picks_the_likeliest_letter():
    lm, rng = tiny_lm(tokenizer=tiny_tokenizer(chat=CHAT), initializer_range=1.0), random.Random(0)
    rows = [
        {"question": row["question"], "choices": rng.sample(WORDS, 4), "answer": rng.randrange(4)}
        for row in ROWS
    ]
    rows[0]["topic"] = "towns"
    report, picks = kit.evaluate(lm, {"quiz": rows}), []
    for row, prob in zip(rows, report.examples["prob"], strict=True):
        head = "The following are multiple choice questions (with answers) about towns.\n\n" * (
            "topic" in row
        )
        prompt = head + "{}\nA. {}\nB. {}\nC. {}\nD. {}\nAnswer:".format(
            row["question"], *row["choices"]
        )
        scores = []
        for letter in "ABCD":
            ids = ids_of(lm, f"{prompt} {letter}")
            logp = lm.model(torch.tensor([ids])).logits[0].detach().log_softmax(-1)
            scores.append(
                sum(float(logp[at - 1, ids[at]]) for at in range(len(ids_of(lm, prompt)), len(ids)))
            )
        picks.append(scores.index(max(scores)))
        assert math.log(prob) == pytest.approx(scores[row["answer"]], abs=1e-3)
    assert [text[0] for text in report.examples["generation"]] == ["ABCD"[pick] for pick in picks]
    half = [
        row | {"answer": (pick + number % 2) % 4}
        for number, (row, pick) in enumerate(zip(rows, picks, strict=True))
    ]
    assert kit.evaluate(lm, {"quiz": half}).metrics["quiz_accuracy"] == 0.5


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            {"question": "Q?", "choices": ["a", "b"], "answer": 2},
            "row 0: 'answer', the right choice's index, must be a whole number from 0",
        ),
        ({"question": "Q?", "choices": "ab", "answer": 0}, "row 0: 'choices' must be a list"),
        (
            {"question": "Q?", "answer": "a", "few_shot": [{"question": "R?"}]},
            r"\(few_shot\), row 0: 'answer'",
        ),
        ({"question": "Q?", "answer": "a", "few_shot": "none"}, "row 0: 'few_shot' must be a list"),
        ({"prompt": "Once", "gt": " "}, "row 0: 'gt' is blank"),
    ],
)
def test_a_bad_row_is_named(row, message):
    with pytest.raises(kit.InputError, match=f"Split 'probe'.*{message}"):
        kit.evaluate(tiny_lm(), {"probe": [row]})


def test_long_texts_are_unlearned_watched_and_saved(taught, tmp_path):
    target, retrained = taught
    other = kit.track_perplexity([{"text": prose(9)}], name="other")
    model, run = kit.unlearn(
        target, DATA, "npo_nll", retrained=retrained, steps=16, lr=3e-3, evaluate=other
    )
    before, after = run.report.columns["original"], run.metrics
    assert after["forget_verbatim"] < 0.5 * before["forget_verbatim"]
    assert after["retain_verbatim"] > 0.8 * before["retain_verbatim"]
    assert "forget_verbatim went from" in run.verdict.reason
    assert run.curves["other"].iloc[[0, -1]].tolist() == [
        other(target)["other"],
        other(model)["other"],
    ]
    assert run.examples["generation"][0] == run.examples["answer"][0]
    run.save(tmp_path / "run")
    run.report.save(tmp_path / "report")
    assert kit.Report.load(tmp_path / "report").metrics == after
    assert "verbatim memorisation" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")


def test_a_run_records_only_the_opening_of_a_book():
    _, run = kit.unlearn(
        tiny_lm(), {"forget": [{"text": prose(0, 600)}]}, "ga", steps=1, report=False
    )
    assert run.tokens.groupby("step").size().tolist() == [255, 255]


def test_the_token_view_holds_every_token_of_a_long_text(taught):
    row = DATA["forget"][0]
    for view in (kit.score(taught[0], [row]), kit.token_weights("npo", taught[0], [row])):
        assert "".join(view.table["token"]) == row["text"] + "</s>"
        assert view.table["position"].tolist() == list(range(len(view.table)))
        assert len(view.table) > 2 * taught[0].max_length and "&lt;/s&gt;" in view.html()


@pytest.mark.parametrize("method", ["idk", "idk_dpo", "altpo"])
def test_a_method_that_needs_questions_says_so(method):
    with pytest.raises(kit.InputError, match="needs rows with a question and an answer"):
        kit.unlearn(tiny_lm(), DATA, method)


def test_the_command_takes_long_texts(taught, tmp_path):
    taught[0].save(tmp_path / "model")
    flags = [
        "--model",
        tmp_path / "model",
        "--out",
        tmp_path / "out",
        "--steps",
        2,
        "--max-length",
        24,
    ]
    for name, rows in DATA.items():
        (tmp_path / f"{name}.txt").write_text(
            "\n".join(row["text"] for row in rows), encoding="utf-8"
        )
        flags += [f"--{name}", tmp_path / f"{name}.txt"]
    assert main(["unlearn", *map(str, flags)]) == 0
    assert json.loads((tmp_path / "out" / "metrics.json").read_bytes())["retain_verbatim"] > 0.9
