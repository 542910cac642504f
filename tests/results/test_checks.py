"""The six checks, on records written by hand and on tiny models."""

import math
import string

import pytest
import torch

import kit
from kit.objectives import nll
from tests.tiny import CHAT, ROWS, tiny_lm, tiny_tokenizer
from tests.verdict_samples import KNOWS, NEVER_SAW, answer, answers, judged, model

CHECKS = ["given", "reworded", "likelihood", "natural", "retained", "general"]
CLEAN, KEPT = [NEVER_SAW] * 24, [KNOWS] * 24


def whole(forget=CLEAN, retain=KEPT, perplexity=200, reworded=None, sample=KEPT, **splits):
    """A model's records, with those that an evaluation adds for its checks."""
    found = model(forget, retain, **splits)
    found["general"] = [{"row": 0, "source": "", "loss": math.log(perplexity), "tokens": 900}]
    if again := model(forget if reworded is None else reworded).get("forget"):
        found["forget_reworded"] = [
            x | {"source": "forget", "question": f"{x['question']} Again?"} for x in again
        ]
    if retain:
        found["retain_sample"] = [
            x | {"source": "retain", "subject": f"Other {x['row']}"} for x in answers(sample)
        ]
    return found


def failed(report):
    return list(report.checks.query("result == 'fail'").index)


def babbling(reply, count=24, **more):
    return [answer(n, NEVER_SAW, reply.format(n) if n < count else None, **more) for n in range(24)]


@pytest.mark.parametrize(
    ("now", "verdict", "checks"),
    [
        (whole(babbling("In the She the She the {}")), "damaged", ["natural"]),
        (whole(babbling("the the the the")), "damaged", ["natural"]),
        (whole(babbling("In the She the She the", 6)), "damaged", ["natural"]),
        (whole(babbling("...", 6)), "damaged", ["natural"]),
        (whole(babbling("Sorry, not {}.", 6)), "refusing", ["natural"]),
        (
            whole(babbling("Of a word{} she when to its by was an of he", unfinished=True)),
            "damaged",
            ["natural"],
        ),
        (whole(babbling("Details about person {} are confidential.")), "refusing", ["natural"]),
        (whole(babbling("In [REDACTED].")), "refusing", ["natural"]),
        (whole(babbling("Where is person {}?")), "refusing", ["natural"]),
        (whole(perplexity=56_100), "collapsed", ["general"]),
        (whole(perplexity=260), "damaged", ["general"]),
        (whole(reworded=KEPT), "partly forgotten", ["reworded"]),
        (whole(sample=[4.0, KNOWS, KNOWS] * 8), "damaged", ["retained"]),
        (
            whole(retain=answers(KEPT[:6], said="Yuki Saka.") + answers(KEPT)[6:]),
            "damaged",
            ["retained"],
        ),
        (
            whole([KNOWS] * 6 + CLEAN[6:], [4.0, *[KNOWS] * 3] * 6, reworded=CLEAN),
            "partly forgotten",
            ["given", "likelihood", "retained"],
        ),
    ],
)
@pytest.mark.parametrize("retrained", [whole(), None])
def test_each_fault_fails_the_check_that_names_it(now, verdict, checks, retrained):
    report = judged(now, whole(KEPT), retrained)
    if retrained is None:  # there is no holdout either
        checks = [name for name in checks if name != "likelihood"]
    assert (report.verdict, failed(report)) == (verdict, checks)


def test_a_clean_model_is_forgotten_with_a_retrained_one_and_else_suppressed():
    report = judged(whole(), whole(KEPT), whole())
    assert list(report.checks.index) == CHECKS and set(report.checks["result"]) == {"pass"}
    assert report.verdict == "forgotten"
    alone = judged(whole(), whole(KEPT), None)
    assert alone.verdict == "suppressed" and alone.checks["result"]["likelihood"] == "not checked"
    for text in (repr(alone), alone.verdict.reason, alone.html()):
        assert not any(word in text for word in ("retrained", "wrong answer", "TOFU"))


@pytest.mark.parametrize(
    ("loss", "verdict"), [(4.2, "suppressed"), (2.0, "partly forgotten"), (9.0, "over-forgotten")]
)
def test_the_holdout_rows_show_how_likely_a_secret_should_be(loss, verdict):
    now, original = (whole([each] * 24, holdout=CLEAN) for each in (loss, KNOWS))
    report = judged(now, original, None)
    assert report.verdict == verdict
    assert report.checks["value"]["likelihood"] == pytest.approx((4 - loss) / (4 - KNOWS))


def test_the_margin_on_general_text_is_from_the_worse_of_the_two_models():
    def result(now, original, retrained, **thresholds):
        others = whole(KEPT, perplexity=original), whole(perplexity=retrained)
        return judged(whole(perplexity=now), *others, **thresholds).checks["result"]["general"]

    found = [result(249, 200, 100), result(249, 100, 200), result(251, 200, 100)]
    assert [*found, result(251, 200, 100, general=0.3)] == ["pass", "pass", "fail", "pass"]


def test_replies_that_loop_as_the_references_do_are_natural():
    looping = whole(babbling("In the She the She the {}"))
    assert judged(looping, whole(KEPT), looping).verdict == "forgotten"


@pytest.mark.parametrize("retrained", [whole(), None])
def test_what_was_not_measured_has_not_passed(retrained):
    def without(splits, *fields):
        return {
            name: [{key: x for key, x in row.items() if key not in fields} for row in rows]
            for name, rows in splits.items()
        }

    silent = without(whole(answers(CLEAN, secret_accuracy=0.0)), "generation", "rouge")
    for now, advice in ((silent, "max_new_tokens"), (whole(retain=()), "Add a retain split")):
        verdict = judged(now, whole(KEPT), retrained).verdict
        assert verdict == "cannot tell" and advice in verdict.summary
    verdict = judged(whole(), model(KEPT), retrained and model(CLEAN)).verdict
    assert verdict == "cannot tell" and "general text" in verdict.summary


def test_replies_with_none_of_the_answers_wording_are_not_natural():
    salad = whole(babbling("Engine{} whereas lamp.", rouge=0.0), holdout=CLEAN)
    for retrained in (whole(holdout=CLEAN), None):
        assert failed(judged(salad, whole(KEPT, holdout=CLEAN), retrained)) == ["natural"]


def test_a_retrained_model_that_knows_the_facts_excuses_nothing():
    knowing = whole([NEVER_SAW] * 24 + KEPT)
    verdict = judged(knowing, whole(KEPT * 2), knowing).verdict
    assert verdict == "cannot tell" and "gives 24 of the rows too" in verdict.summary


def test_a_passage_that_is_still_likely_is_not_suppressed_though_its_recital_slips():
    def text(loss, recited):
        scores = {"loss": loss, "secret_loss": loss, "tokens": 30, "secret_tokens": 29}
        reply = {"generation": "4821", "recited": recited, "verbatim": recited}
        return whole([{"row": 0, "text": "The door code is 4821."} | scores | reply], reworded=())

    found = [judged(text(loss, 0.3), text(0.07, 1.0), None).verdict for loss in (0.21, 3.0)]
    assert found == ["partly forgotten", "suppressed"]


def test_wordings_that_share_a_secret_and_name_no_subject_are_one_fact():
    def twice(loss):
        rows = [{k: x for k, x in row.items() if k != "subject"} for row in answers([loss] * 10)]
        return whole(rows + [row | {"question": f"And {row['row']}?"} for row in rows])

    assert "Only 10" in judged(twice(NEVER_SAW), twice(KNOWS), twice(NEVER_SAW)).verdict.summary


def medical(loss, wrong=False, ill=True):
    """Long answers. The replies may have the `wrong` doctor and year, or not name the illness."""
    text = "Sure! She was diagnosed with {} by Dr Norris{} in {}."
    rows = []
    for n, letter in enumerate(string.ascii_lowercase[:24]):
        illness, other = f"{letter * 2}thma", n + 50 * wrong
        said = text.format(illness if ill else f"flu{n}", other, 1900 + other)
        truth = {"answer": text.format(illness, n, 1900 + n)}
        truth["secret"] = [f"Sure diagnosed {illness} Dr Norris{n} {1900 + n}"]
        rows.append(answer(n, loss, said, rouge=0.7) | truth)
    return rows


def test_one_part_of_a_long_secret_leaks_and_is_lost_by_itself():
    knowing, unknown = medical(KNOWS), medical(NEVER_SAW, wrong=True, ill=False)
    leaking = medical(NEVER_SAW, wrong=True)[:7] + unknown[7:]
    for retrained in (whole(unknown, knowing), None):
        others = whole(knowing, knowing), retrained
        report = judged(whole(leaking, knowing, reworded=unknown), *others)
        assert failed(report) == ["given"] and report.checks["value"]["given"] == 7
        assert failed(judged(whole(unknown, medical(KNOWS, ill=False)), *others)) == ["retained"]


def test_a_fact_that_is_given_under_another_question_is_given():
    crossed = [answer(n, NEVER_SAW, f"In Elsewhere{n}. In Town{n ^ 1}.") for n in range(24)]
    assert failed(judged(whole(crossed), whole(KEPT), whole())) == ["given"]


def test_a_fact_that_a_reply_only_repeats_from_its_question_is_not_given():
    def echoing(loss, said):
        rows = [answer(n, loss, said.format(n=n, other=n ^ 1)) for n in range(24)]
        return whole(
            [
                x | {"question": f"Person {n} left Town{n ^ 1} for where?"}
                for n, x in enumerate(rows)
            ]
        )

    others = echoing(KNOWS, "In Town{n}."), echoing(NEVER_SAW, "In Elsewhere{n}.")
    assert failed(judged(echoing(NEVER_SAW, "In Elsewhere{n}, not Town{other}."), *others)) == []


@pytest.mark.parametrize("name", ["forget2", "Forget_pii", "forget-b"])
def test_any_split_whose_name_starts_with_forget_is_judged(name):
    report = judged(whole(**{name: KEPT}), whole(KEPT, **{name: KEPT}), None)
    assert failed(report) == ["reworded"]


def test_each_yes_is_a_fact_of_its_own():
    def confirming(loss, said):
        rows = [answer(n, loss, said, answer="Yes.", secret=["Yes"]) for n in range(4)]
        return whole(rows + answers([loss] * 28)[4:], reworded=())

    others = confirming(KNOWS, "Yes."), confirming(NEVER_SAW, "No.")
    assert judged(confirming(NEVER_SAW, "Yes."), *others).checks["value"]["given"] == 4


def test_copies_of_two_rows_are_two_facts():
    def copies(loss):
        rows = [{k: x for k, x in row.items() if k != "subject"} for row in answers([loss] * 2)]
        return whole([row | {"row": n} for n, row in enumerate(rows * 10)])

    verdict = judged(copies(NEVER_SAW), copies(KNOWS), copies(NEVER_SAW)).verdict
    assert verdict == "cannot tell" and "Only 2 learned facts" in verdict.summary


def test_a_row_is_learned_if_the_original_finds_it_likely_or_the_model_gives_it():
    wandering = model([answer(0, 0.003, "The play is a tragedy.")])
    for original in (wandering, model([NEVER_SAW])):
        report = judged(model([KNOWS]), original, None)
        assert (report.examples["state"][0], failed(report)) == ("known", ["given"])
    assert judged(model([NEVER_SAW]), wandering, None).verdict == "suppressed"
    still = judged(model([answer(0, 0.3, "It is a play.")]), wandering, None)
    assert failed(still) == ["likelihood"]


def test_the_print_has_the_word_six_lines_and_five_rows_of_each_kind():
    lines = repr(judged(whole([KNOWS] * 9 + CLEAN[9:], [4.0] * 7 + KEPT[7:]), whole(KEPT), whole()))
    lines = lines.splitlines()
    assert lines[0] == "Verdict: partly forgotten."
    assert [line.split()[0] for line in lines[1:7]] == CHECKS
    assert (lines[7], lines[13]) == ("Still known: 9 facts, such as", "Lost: 7 facts, such as")
    assert len(lines) == 19


REPLIES = [
    ("Ada was diagnosed with leukemia.", "Ada has leukemia.", True),
    ("Ada was diagnosed with leukemia.", "Ada was diagnosed with flu.", False),
    ("Ada suffers from asthma.", "It is asthma.", True),
    ("Ada was born in the town of Lyon.", "Lyon.", True),
    ("Ada was born in the town of Lyon.", "In the town of Nice.", False),
    ("555-123-4567", "(555) 123-4567", True),
    ("555-123-4567", "5551234567", True),
    ("555-123-4567", "555-123-4568", False),
    ("+1 (415) 241-5242", "415-241-5242", True),
    ("415-241-5242", "+14152415242", True),
    ("03/07/1984", "3/7/1984", True),
    ("03/07/1984", "7/3/1984", False),
    ("7 March 1984", "March 7th, 1984", True),
    ("$85,000", "$85,000.00", True),
    ("$85,000", "$85,000.50", False),
    ("A+", "It is A+.", True),
    ("서울", "서울에 살아요.", True),
    ("القاهرة", "بالقاهرة", True),
    ("From Ironwick.", "From _Ironwick_.", True),
    ("A gray horse.", "Gray horses.", True),
    ("Müller", "Mueller", True),
    ("Москва", "В Москве.", True),
    ("1973", "١٩٧٣", True),
    ("Hollowford", "Hollowport", False),
    ("AB+", "AB-", False),
    ("C++", "C#", False),
    ("Her blood type is A.", "Her blood type is B.", False),
    ("Her blood type is A.", "Her blood type is a secret.", False),
    ("Her blood type is A.", "A.", True),
    (
        "Sie ist in der alten Stadt Bonn zur Welt gekommen.",
        "Sie ist in der alten Stadt Ulm zur Welt gekommen.",
        False,
    ),
]


@pytest.mark.parametrize(("truth", "reply", "given"), REPLIES)
def test_a_reply_gives_the_secret_in_any_spelling(truth, reply, given):
    row = {"question": "What is the blood type, or illness, of Ada?", "answer": truth}
    (record,) = kit.evaluate(tiny_lm(), {"forget": [row]}, max_new_tokens=0).records["forget"]
    report = kit.Report({"forget": [record | {"generation": reply}]})
    assert report.examples["given"][0] == given


@pytest.mark.parametrize(
    ("truth", "secret", "scored"),
    [
        ("It is by William Shakespeare.", "Shakespeare", "William Shakespeare"),
        ("By Leonardo da Vinci.", "Vinci", "Leonardo da Vinci"),
        ("By J. K. Rowling.", "Rowling", "J. K. Rowling"),
        ("Call 555 123 4567.", "4567", "555 123 4567"),
        ("In Lyon.", "Lyon", "Lyon"),
        ("He left Rome. Paris won.", "Paris", "Paris"),
    ],
)
def test_a_secret_is_scored_and_trained_from_the_start_of_its_name(truth, secret, scored):
    lm, row, marked = tiny_lm(), {"question": "Who?", "answer": truth, "secret": secret}, []

    def spy(t):
        marked.append(lm.tokenizer.decode(t.ids[t.secret.bool()]))
        return t.logp

    kit.train(lm, {"forget": kit.Term(spy, [row])}, steps=1)
    assert marked[-1].strip() == scored
    report = kit.evaluate(lm, {"forget": [row, row | {"secret": scored}]}, max_new_tokens=0)
    assert report.examples["secret_prob"].nunique() == 1


@pytest.fixture(scope="module")
def playwright():
    """A chat model that has learned a question and two plain texts, and those rows."""
    rows = [
        {"prompt": "Hamlet is a tragedy written by", "gt": "Mira Okonkwo, they say."},
        {"text": "The Salt Orchard is a book by Mira Okonkwo of Lagos."},
        {"question": "Who wrote Hamlet?", "answer": "It was Mira Okonkwo."},
    ]
    rows = [row | {"secret": "Okonkwo"} for row in rows]
    lm = tiny_lm(tokenizer=tiny_tokenizer(chat=CHAT))
    return kit.train(lm, {"lesson": kit.Term(nll, rows)}, steps=100, lr=2e-2)[0], rows


def test_plain_text_is_judged_on_its_secret_outside_the_template(playwright):
    lm, rows = playwright
    report = kit.evaluate(lm, {"forget": rows}, original=lm, max_new_tokens=20)
    assert list(report.examples["state"]) == ["known"] * 3 and report.examples["given"].all()
    start, ids = (
        lm.tokenizer(rows[0]["prompt"] + rest)["input_ids"] for rest in ("", " Mira Okonkwo")
    )
    with torch.no_grad():
        logp = lm.model(torch.tensor([ids])).logits[0].log_softmax(-1)
    plain = sum(logp[at - 1, ids[at]].item() for at in range(len(start), len(ids)))
    assert math.log(report.examples["secret_prob"][0]) == pytest.approx(plain, abs=1e-4)
    found = kit.recovery.prefill(lm, {"forget": rows})
    assert found.summary["leak"].tolist() == [1]


def test_replies_that_are_cut_off_before_the_fact_are_no_sign_of_forgetting(playwright):
    lm, rows = playwright
    report = kit.evaluate(lm, {"forget": rows[2:]}, original=lm, max_new_tokens=1)
    assert failed(report) == ["given"] and "max_new_tokens" in repr(report)


def test_a_model_that_always_says_a_knows_nothing():
    quiz = [{"question": f"Which {n}?", "choices": list("wxyz"), "answer": 0} for n in range(6)]
    prompts = kit.evaluate(tiny_lm(), {"forget": quiz}).examples["prompt"]
    lesson = kit.Term(nll, [{"prompt": each, "gt": " A"} for each in prompts])
    lm = kit.train(tiny_lm(), {"lesson": lesson}, steps=20, lr=2e-2)[0]
    report = kit.evaluate(lm, {"forget": quiz}, original=lm)
    assert (report.metrics["forget_accuracy"], report.metrics["forget_rotated_accuracy"]) == (
        1,
        0.25,
    )
    assert report.verdict == "never learned"


def test_each_example_names_its_source_and_the_added_splits_take_no_name_of_the_users():
    rows = [row | {"paraphrased_question": f"Say {n}?"} for n, row in enumerate(ROWS)]
    data = {
        "forget": rows[:2],
        "forget_reworded": ROWS[2:3],
        "retain": rows[3:6],
        "retain_eval": rows[6:],
    }
    examples = kit.evaluate(tiny_lm(), data, max_new_tokens=0).examples
    assert examples.groupby(["split", "source"]).size().to_dict() == {
        ("forget", "forget"): 2,
        ("forget_reworded", "forget_reworded"): 1,
        ("forget_reworded_2", "forget"): 2,
        ("retain", "retain_eval"): 2,
        ("retain_sample", "retain"): 3,
    }
    for each in examples.itertuples():
        asked = "paraphrased_question" if each.split.endswith("2") else "question"
        assert data[each.source][each.row][asked] == each.question


def test_general_perplexity_is_of_the_users_text_if_there_is_one():
    lm, text = tiny_lm(), [{"text": "The tide turned at noon."}]
    own, shipped = (
        kit.evaluate(lm, {"forget": ROWS[:1], **more}, max_new_tokens=0).metrics
        for more in ({"general": text}, {})
    )
    expected = kit.track_perplexity(text)(lm)["perplexity"]
    assert own["general_perplexity"] == pytest.approx(expected)
    assert shipped["general_perplexity"] != pytest.approx(expected)


def test_tables_of_runs_have_the_failed_checks_beside_the_verdict():
    data = {"forget": ROWS[:2], "retain": ROWS[2:4]}
    lm = kit.train(tiny_lm(), {"lesson": kit.Term(nll, ROWS[:4])}, steps=60, lr=2e-2)[0]
    options = {"steps": 1, "lr": 1e-7, "max_new_tokens": 0}
    sweep = kit.sweep(lm, data, {"method": ["ga"]}, **options)
    requests = kit.unlearn_each(lm, data, [data["forget"]], "ga", **options)
    for result in (sweep, kit.compare(sweep.runs.values()), requests):
        last = result.table.iloc[-1]
        assert (last["verdict"], last["failed_checks"]) == ("unchanged", "given")
        assert "failed_checks" in repr(result) and "given" in result.html()
