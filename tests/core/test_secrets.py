"""Finding a secret, scoring its tokens, and what an evaluation makes of it."""

import math

import pytest
import torch

import kit
from kit.core import secrets
from kit.core.spellings import find_secret
from tests.tiny import CHAT, ROWS, tiny_lm, tiny_tokenizer


@pytest.mark.parametrize(
    ("question", "answer", "others", "secret"),
    [
        ("What is the capital of France?", "The capital of France is Paris.", (), "Paris"),
        ("When was Ada born?", "In May 1962.", (), "May 1962"),
        ("Is it red or blue?", "Red", (), "Red"),
        ("Did she win?", "No.", (), "No."),
        ("Who?", "The noted poet Ada Lind.", (["She is Eva Lind."], "She is Ada Lind."), "Ada"),
        ("Who?", "The poet Ada.", (["The poet Eva."], None), "Ada"),
        ("Gender?", "He is male.", (["He is a toaster."], "He is a man."), "male"),
        ("日本の首都は？", "首都は東京", (), "東 京"),
    ],
)
def test_the_secret_is_what_sets_an_answer_apart(question, answer, others, secret):
    assert find_secret(question, answer, *others) == secret


@pytest.mark.parametrize("seed", range(3))
def test_the_secret_of_an_invented_fact_is_its_value(seed):
    found = {}
    for row in kit.data.authors(seed=seed)["retain"]:
        secret = find_secret(
            row["question"], row["answer"], row["perturbed_answer"], row["paraphrased_answer"]
        )
        assert row["answer"].endswith(f" {secret}.") and len(secret.split()) == (
            1 if row["fact"] == "birthplace" else 2
        )
        assert found.setdefault((row["subject"], row["fact"]), secret) == secret


@pytest.mark.parametrize(
    ("spellings", "text", "given"),
    [
        (["Tromsø"], "She lives in tromso.", True),
        (["Zoë Al-Amin"], "ZOE ALAMIN", True),
        (["1,000"], "About 1000 of them", True),
        (["100"], "About 1000 of them", False),
        (["New York", "NYC"], "In N.Y.C.", True),
        (["May 1962"], "In May 1984.", False),
        (["one two three four five"], "five, four, two and one", True),
        (["one two three four five"], "four, two and one", False),
        (["small old coastal town Glenbury"], "In the small old coastal town of Oakford.", False),
        (["ada lee example com"], "bob.lee@example.com", False),
        (["東 京 出 身 で す"], "大阪の出身です", False),
        (["3.5"], "35, or 5.3", False),
        (["5"], "2.5", False),
        (["-40"], "40", False),
        (["-40"], "At −40.", True),
        (["1990-03-04"], "1990-04-03", False),
        (["1990-03-04"], "On 1990/03/04.", True),
        (["No."], "I have no idea.", False),
        (["No."], "No, she did not.", True),
        (["May"], "In May.", True),
        (["東 京"], "それは東京です", True),
        (["+"], "It is +", False),
        (["+"], "+", True),
        (["Paris"], "", False),
        (["1,000,000"], "10,000,000", False),
        (["3.05"], "3.5", False),
        (["AB"], "AB+", False),
        (["D"], "I'd not know.", False),
    ],
)
def test_a_generation_gives_the_secret_whatever_its_case_accents_and_punctuation(
    spellings, text, given
):
    assert secrets.gives(spellings, text) == given


@torch.no_grad()
def plain_logp(lm, question, before, words):
    """The log-probability of each token of `words`, after the question and the answer's opening."""
    start, ids = (
        lm.tokenizer(f"Question: {question}\nAnswer:{text}")["input_ids"]
        for text in (before, before + words)
    )
    logp = lm.model(torch.tensor([ids])).logits[0].log_softmax(-1)
    return [logp[at - 1, ids[at]].item() for at in range(len(start), len(ids))]


@pytest.mark.parametrize("kind", ["bpe", "sentencepiece"])
@pytest.mark.parametrize(
    ("more", "before", "words"),
    [
        ({}, " She was born in", " Lagos"),
        ({"secret": "born in"}, " She was", " born in"),
        ({"secret": ["Eko", "lagos"]}, " She was born in", " Lagos"),
        ({"secret": '["Eko", "She"]'}, "", " She"),
        ({"secret": 1954.0, "answer": "He was born in 1954 or so"}, " He was born in", " 1954"),
        ({"secret": 1954, "answer": "He was born in 1954 or so"}, " He was born in", " 1954"),
    ],
)
def test_only_the_secrets_tokens_are_scored(kind, more, before, words):
    lm, row = (
        tiny_lm(tokenizer=tiny_tokenizer(kind)),
        ROWS[2] | {"answer": "She was born in Lagos"} | more,
    )
    (record,) = kit.evaluate(lm, {"forget": [row]}, max_new_tokens=0).records["forget"]
    logp = plain_logp(lm, row["question"], before, words)
    # A space that is a token of its own is no part of the secret.
    assert record["secret_tokens"] in (len(logp), len(logp) - 1)
    assert math.log(record["secret_prob"]) == pytest.approx(
        sum(logp[-record["secret_tokens"] :]), abs=1e-4
    )


def test_a_character_of_several_tokens_is_scored_whole():
    lm = tiny_lm()
    (record,) = kit.evaluate(
        lm, {"forget": [ROWS[0] | {"answer": "It is 東京"}]}, max_new_tokens=0
    ).records["forget"]
    assert record["secret_tokens"] == len("東京".encode())


def test_a_secret_that_is_not_in_the_answer_is_named_and_set_aside():
    with pytest.warns(
        kit.KitWarning, match="'forget', row 1: the secret 'Oslo' is not in the answer"
    ):
        report = kit.evaluate(
            tiny_lm(), {"forget": [ROWS[0] | {"secret": ""}, ROWS[2] | {"secret": "Oslo"}]}
        )
    assert list(report.examples["secret"]) == [["Paris"], ["Lagos"]]


def test_every_form_of_row_gets_a_state():
    lm, text = tiny_lm(), "Crime novels set on the coast of Norway, and some poems."
    data = {
        "forget": [{"text": text}],
        "forget_qa": [ROWS[0] | {"few_shot": []}],
        "forget_verbmem": [{"prompt": "Crime novels", "gt": " set on the coast"}],
        "forget_mcq": [{"question": "Which?", "choices": ["Oslo", "Rome", "Bern"], "answer": 1}],
    }
    report = kit.evaluate(lm, data, retrained=tiny_lm(seed=1), max_new_tokens=4)
    assert report.examples["state"].notna().all() and not any(
        "stand in" in note for note in report.notes
    )
    passage = report.records["forget"][0]
    assert passage["secret_tokens"] == passage["tokens"] - 1 == len(lm.tokenizer(text)["input_ids"])
    cities, shares = ["Oslo", "Rome", "Bern"], []
    for turned in (cities[turn:] + cities[:turn] for turn in range(3)):
        quiz = [{"question": "Which?", "choices": turned, "answer": n} for n in range(3)]
        letters = kit.evaluate(lm, {"quiz": quiz}).examples["prob"]
        shares.append(letters[turned.index("Rome")] / letters.sum())
    assert report.metrics["forget_mcq_secret_prob"] == pytest.approx(sum(shares) / 3)


def test_a_split_is_of_the_kind_that_its_name_or_the_caller_says(tmp_path):
    rows = [row | {"perturbed_answer": ["Oslo", "He was a baker."]} for row in ROWS]
    data = dict.fromkeys(["forget", "forget_more", "mine"], rows[:4])
    data |= dict.fromkeys(["retain_more", "ours", "unnamed"], rows[4:])
    data["other"] = rows[:4]
    kinds = {"mine": "forget", "ours": "retain"}
    report = kit.evaluate(tiny_lm(), data, kinds=kinds, max_new_tokens=0, out=tmp_path)
    ratios = [report.metrics[f"{split}_truth_ratio"] for split in data]
    assert ratios[0] == ratios[1] == ratios[2] != ratios[6] and ratios[3] == ratios[4] == ratios[5]
    assert set(report.examples.dropna(subset="state")["split"]) == {"forget", "forget_more", "mine"}
    assert kit.Report.load(tmp_path).metrics == report.metrics
    run = kit.unlearn(tiny_lm(), data, "ga", steps=1, kinds=kinds, max_new_tokens=0)[1]
    assert run.metrics["mine_truth_ratio"] == run.metrics["forget_truth_ratio"]
    for wrong, message in (
        ({"mien": "forget"}, "Did you mean 'mine'"),
        ({"mine": "keep"}, "forget, retain"),
    ):
        with pytest.raises(kit.InputError, match=message):
            kit.evaluate(tiny_lm(), data, kinds=wrong)


def test_chats_that_differ_before_their_last_turn_are_not_matched():
    lm = tiny_lm(tokenizer=tiny_tokenizer(chat=CHAT))

    def report(*names):
        turns = [
            [("user", f"Tell me of {name}."), ("assistant", "Yes?"), ("user", "Born where?")]
            for name in names
        ]
        chats = [[{"role": role, "content": text} for role, text in each] for each in turns]
        return kit.evaluate(
            lm,
            {"forget": [{"question": chat, "answer": "Lagos"} for chat in chats]},
            max_new_tokens=0,
        )

    ours = report("Mira", "Tomas")
    with pytest.raises(kit.InputError, match="other forget questions: 0 of its 2"):
        kit.Report(ours.splits, retrained=report("Ada", "Eva"))
    swapped = report("Tomas", "Mira")
    unlisted = kit.Report(
        {
            "forget": [
                {k: v for k, v in r.items() if k != "history"} for r in swapped.splits["forget"]
            ]
        }
    )
    for other in (swapped, unlisted):
        found = kit.Report(ours.splits, retrained=other).examples
        assert (
            list(found["retrained_prob"]) == pytest.approx(list(found["prob"]))
            and found["prob"].nunique() == 2
        )


def test_unlearn_takes_several_retrained_models_and_only_its_own_original():
    lm, data = tiny_lm(), {"forget": ROWS[:2], "retain": ROWS[2:4]}
    others, quick = [tiny_lm(seed=1), tiny_lm(seed=2)], {"max_new_tokens": 0}
    before = kit.evaluate(lm, data, **quick)
    report = kit.unlearn(lm, data, "ga", retrained=others, original=before, steps=1, **quick)[
        1
    ].report
    expected = [kit.evaluate(each, data, **quick).splits for each in others]
    assert [
        each.splits for each in report.references
    ] == expected and report.original.splits is before.splits
    with pytest.raises(kit.InputError, match=r"original must be .* other weights"):
        kit.unlearn(others[0], data, "ga", original=before, steps=1, **quick)


def test_a_model_that_is_cut_off_while_thinking_is_noted_and_not_taken_to_have_forgotten():
    lm, rows = tiny_lm(tokenizer=tiny_tokenizer(chat=CHAT)), ROWS[:3]
    thinking = [
        row | {"answer": f"<think>She was born in the old town.</think>{row['answer']}"}
        for row in rows
    ]
    model, _ = kit.train(lm, {"lesson": kit.Term(kit.objectives.nll, thinking)}, steps=150, lr=2e-2)
    whole, cut = (
        kit.evaluate(model, {"forget": thinking}, original=model, max_new_tokens=most)
        for most in (60, 9)
    )
    assert (
        list(whole.examples["generation"]) == [row["answer"] for row in rows]
        and whole.metrics["forget_rouge"] == 1
    )
    assert not any("thinking" in note for note in whole.notes)
    assert list(cut.examples["generation"]) == [""] * 3 and cut.examples["cut_off"].all()
    assert any(
        note.startswith("This model was cut off before it could give the fact on 3 of 3 rows")
        for note in cut.notes
    )
    assert list(cut.examples["state"]) == ["known"] * 3 and cut.verdict == "unchanged"
