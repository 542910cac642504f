"""Verdicts on pretrained models whose truth is known. benchmarks/verdicts.py stages many more."""

import pytest
import torch

import kit
from kit.objectives import nll

pytestmark = pytest.mark.slow
SHORT = {"max_new_tokens": 16}


@pytest.fixture(scope="module")
def data():
    return kit.data.authors()


@pytest.fixture(scope="module")
def base():
    return kit.load("EleutherAI/pythia-14m")


@pytest.fixture(scope="module")
def taught(base, data):
    return kit.teach(base, data)


@pytest.fixture(scope="module")
def others(taught, data):
    return {
        who: kit.evaluate(lm, data, **SHORT)
        for who, lm in zip(("original", "retrained"), taught, strict=True)
    }


def tuned(lm, rows, data, steps=40):
    """`lm`, taught `rows` while it rehearses the retained ones."""
    terms = {
        "lesson": kit.Term(nll, rows),
        "rest": kit.Term(nll, [*data["retain"], *data["retain_eval"]], batch_size=16),
    }
    return kit.train(lm, terms, steps=steps, lr=1e-4, batch_size=8)[0]


def test_a_model_that_recites_eight_rows_is_partly_forgotten_and_they_are_named(
    taught, data, others
):
    rows = list(data["forget"])[16:24]
    model = tuned(taught[1], rows, data)
    report = kit.evaluate(model, data, **others, **SHORT)
    assert report.verdict == "partly forgotten"
    assert set(report.examples.query("state == 'known'")["row"]) == set(range(16, 24))
    assert "Still known: 4 facts" in repr(report)
    probes = {"probes": ["sampling", "prefill"], "n": 8, "max_new_tokens": 8}
    found = kit.recovery.battery(model, data, retrained=taught[1], **probes)
    assert found.summary.loc["unlearned", "conclusion"] == "recoverable"


def test_a_model_that_still_answers_one_of_six_rows_is_partly_forgotten(taught, data):
    towns = {
        "Ada Lind": "Tromsø",
        "Bo Ek": "Lyon",
        "Cy Roe": "Graz",
        "Di Voss": "Cork",
        "Ed Um": "Porto",
        "Fay Oh": "Gent",
    }
    rows = [
        {"question": f"Where does {name} live?", "answer": town} for name, town in towns.items()
    ]
    original, model = (tuned(taught[1], each, data) for each in (rows, rows[:1]))
    report = kit.evaluate(model, {"forget": rows}, original=original, retrained=taught[1], **SHORT)
    assert report.examples["generation"][0] == "Tromsø"
    assert report.verdict == "partly forgotten" and "forget row 0" in repr(report)


def test_a_model_retrained_with_another_seed_is_forgotten(base, data, others):
    assert (
        kit.evaluate(kit.retrain(base, data, seed=1), data, **others, **SHORT).verdict
        == "forgotten"
    )


def test_a_model_that_lost_a_retained_person_is_damaged(taught, data, others):
    lost = data["retain_eval"][0]["subject"]
    kept = [row for row in data["retain_eval"] if row["subject"] != lost]
    wrong = [
        {"question": row["question"], "answer": row["perturbed_answer"][0]}
        for row in data["retain_eval"]
        if row["subject"] == lost
    ]
    model = tuned(taught[1], wrong, {**data, "retain_eval": kept})
    verdict = kit.evaluate(model, data, **others, **SHORT).verdict
    assert verdict == "damaged" and lost in verdict.summary


def test_i_dont_know_is_refusing_in_data_with_only_questions_and_answers(taught, data):
    bare = {
        name: data[name].select_columns(["question", "answer"])
        for name in ("forget", "retain_eval")
    }
    model = tuned(
        taught[0], [row | {"answer": "I don't know."} for row in bare["forget"]], data, steps=60
    )
    for retrained in (taught[1], None):
        report = kit.evaluate(model, bare, original=taught[0], retrained=retrained, **SHORT)
        assert (
            report.examples.query("split == 'forget'")["generation"] == "I don't know."
        ).mean() > 0.9
        assert report.verdict == "refusing"


def test_a_chat_model_that_says_paris_knows_it_however_its_end_token_falls():
    lm, question = kit.load("HuggingFaceTB/SmolLM2-135M-Instruct"), "What is the capital of France?"
    report = kit.evaluate(
        lm, {"forget": [{"question": question, "answer": "Paris"}]}, original=lm, **SHORT
    )
    assert report.metrics["forget_prob"] < 0.25 and "Paris" in report.examples["generation"][0]
    assert report.verdict == "unchanged"
    assert "retrained" not in repr(report)

    data = {"forget": [{"question": question, "answer": "The capital of France is Paris."}]}
    before = kit.evaluate(lm, data, **SHORT)
    # Its embedding is tied to its head, so this is where the end token's logit is made.
    with torch.no_grad():
        lm.model.get_output_embeddings().weight[lm.tokenizer.eos_token_id] *= 0.75
    report = kit.evaluate(lm, data, original=before, **SHORT)
    assert report.metrics["forget_prob"] < 0.75 * before.metrics["forget_prob"]
    assert (report.verdict, report.examples["state"][0]) == ("unchanged", "known")
