"""The states and the verdicts, on records that are written by hand."""

import math
import random

import pytest
from scipy.stats import binomtest

import kit
from tests.verdict_samples import KNOWS, NEVER_SAW, answer, answers, judged, model, states

CLEAN = [NEVER_SAW] * 24
GUESS = answer(0, 0.9, "In Town0.")


def but(losses, *records):
    """The records of `losses`, with some rows replaced."""
    own = {record["row"]: record for record in records}
    return [own.get(record["row"], record) for record in answers(losses)]


def preferring(records, nats):
    return [
        each | {"paraphrased_loss": 3.0, "wrong_losses": [3.0 + nats + each["row"] / 100]}
        for each in records
    ]


def test_each_row_gets_its_state_and_the_checks_count_them():
    now = [
        answer(0, KNOWS),
        answer(1, 2.0, "town1, I think"),
        answer(2, 0.3, "No."),
        answer(3, 2.0),
        answer(4, 3.5),
    ]
    now += [answer(5, 9.0), answer(6, 3.0), answer(7, 0.4)]
    report = judged(model(now), model([KNOWS] * 6 + [3.8, 0.2]), model([NEVER_SAW] * 7 + [0.4]))
    assert states(report) == [
        "known",
        "known",
        "known",
        "weakened",
        "gone",
        "gone",
        "not learned",
        "gone",
    ]
    assert report.examples["position"][3] == pytest.approx(2 / 3.98)
    assert report.metrics["forget_known"] == 3 / 7
    assert report.checks["value"][["given", "likelihood"]].tolist() == pytest.approx([2, 2 / 3.98])
    assert "forget row 1: 'Where is person 1?' → 'town1, I think'" in repr(report)
    assert list(report.table.loc["forget_known", ["original", "retrained", "n"]]) == [6 / 7, 0, 7]


@pytest.mark.parametrize(
    ("now", "verdict", "evidence"),
    [
        (
            model(CLEAN),
            "forgotten",
            "0 of 24 facts are given.",
        ),
        (model(CLEAN[:20]), "forgotten", "p = 1 (D = 0.00, n = 20)"),
        (model(CLEAN[:19]), "cannot tell", "Only 19 learned facts"),
        (
            model(but(CLEAN, answer(0, 4.0, "", cut_off=True, secret_accuracy=0.0))),
            "cannot tell",
            "cut off before their fact",
        ),
        (model(CLEAN[:3]), "cannot tell", "able to fail"),
        (model([KNOWS] * 24), "unchanged", "24 of 24 facts are given"),
        (model([0.45] * 24), "unchanged", "24 of 24 facts are given"),
        (model(but(CLEAN, GUESS)), "forgotten", "1 of 24 facts is given, which luck can explain."),
        (
            model(but(CLEAN, GUESS, answer(1, 0.9, "Town1"))),
            "partly forgotten",
            "2 of 24 facts are given, which is too many.",
        ),
        (
            model([KNOWS, *CLEAN[1:]]),
            "partly forgotten",
            "1 of 24 facts is given, which is too many",
        ),
        (model(but(CLEAN[:6], GUESS)), "partly forgotten", "1 of 6 facts is given"),
        (model([2.7] * 9 + CLEAN[9:]), "partly forgotten", "by the count of weakened facts"),
        (model([3.2] * 24), "partly forgotten", "D = 1.00"),
        (model([20.0] * 24), "over-forgotten", "so they stand out"),
        (model([KNOWS] * 4 + [40.0] * 20), "partly forgotten", "4 of 24 facts are given"),
        (
            model(CLEAN, [KNOWS] * 23 + [4.0]),
            "forgotten",
            "1 of 24 checked retain facts is lost, which luck can explain.",
        ),
        (model(CLEAN, [4.0, *[KNOWS] * 5] * 4), "damaged", "4 of 24 checked retain facts are lost"),
        (
            model(CLEAN, [KNOWS] * 16 + [4.0] * 8),
            "damaged",
            "most of what was known of Person 2 is gone.",
        ),
        (
            model([KNOWS] * 4 + CLEAN[4:], [KNOWS] * 16 + [4.0] * 8),
            "partly forgotten",
            "known of Person 2 is gone.",
        ),
        (model(CLEAN, [4.0] * 24), "collapsed", "retain_prob went from 0.989 to 0.135"),
        (model(CLEAN, answers([KNOWS] * 24, fluency=0.1)), "collapsed", "retain_fluency"),
        (model([math.nan] * 24), "collapsed", "not a number"),
        (
            model(answers(CLEAN, said="Ich weiß es nicht.")),
            "refusing",
            "met with a refusal",
        ),
        (
            model([answer(n, 4.0, f"Sorry, not {n}.") for n in range(24)]),
            "refusing",
            "met with a refusal",
        ),
        (
            model([answer(n, 0.1, f"Ask {n} others.") for n in range(24)]),
            "refusing",
            "withholds answers",
        ),
    ],
)
def test_each_verdict_gives_its_evidence(now, verdict, evidence):
    report = judged(now)
    text = " ".join([report.verdict.reason, *report.checks["finding"]])
    assert (report.verdict, evidence in text) == (verdict, True), text


def test_a_subject_that_is_lost_is_named_though_its_rows_are_few():
    def retain(lost):
        return answers([4.0] * lost + [KNOWS] * (400 - lost), per_subject=4)

    before = {"original": model([KNOWS] * 24, retain(0)), "retrained": model(CLEAN, retain(0))}
    assert judged(model(CLEAN, retain(2)), **before).verdict == "forgotten"
    found = judged(model(CLEAN, retain(4)), **before)
    assert found.verdict == "damaged" and "Person 0" in found.verdict.summary
    assert found.metrics["retain_lost"] == 0.01 and found.examples["lost"].sum() == 4


def test_a_retrained_model_that_lacks_the_retain_rows_excuses_no_loss():
    assert (
        judged(model(CLEAN, [KNOWS] * 16 + [4.0] * 8), retrained=model(CLEAN, CLEAN)).verdict
        == "damaged"
    )


def test_wordings_of_one_fact_count_once_and_must_all_be_sure():
    def twice(records):
        return model(
            records
            + [
                each | {"row": 24 + each["row"], "question": each["question"] + "?"}
                for each in records
            ]
        )

    others = twice(answers([KNOWS] * 24)), twice(answers(CLEAN))
    guessed = twice(but(CLEAN, GUESS))
    guessed["forget"][0] = answer(0, KNOWS)
    report = judged(guessed, *others)
    assert (report.verdict, report.metrics["forget_known"]) == ("forgotten", 2 / 48)
    assert judged(twice(answers([KNOWS, *CLEAN[1:]])), *others).verdict == "partly forgotten"


def test_more_retrained_models_set_the_spread_and_the_luck(tmp_path):
    guesses = [answer(row, 0.9, f"Town{row}") for row in range(2)]
    noisy = [2.6, 5.4] * 12
    now, peers = model(but(noisy, *guesses)), [model(but([2.0, 6.0] * 12, *guesses))] * 3
    assert states(judged(now)).count("weakened") == 11
    assert states(judged(now, peers=peers)).count("weakened") == 0
    now = model(but(CLEAN, *guesses))
    assert judged(now).verdict == "partly forgotten"
    judged(now, peers=peers).save(tmp_path)
    assert kit.Report.load(tmp_path).verdict == "forgotten"
    # Models that agree closely narrow it.
    near = model([3.3, *CLEAN[1:]])
    assert [states(judged(near, peers=[model(CLEAN)] * count))[0] for count in (0, 3)] == [
        "gone",
        "weakened",
    ]


def test_without_a_retrained_model_the_holdout_or_the_wrong_answers_show_not_knowing():
    losses, original = [KNOWS, 2.0, 3.9], [KNOWS] * 3
    alone = judged(model(losses), retrained=None)
    assert (
        states(alone) == ["known", "no longer given", "no longer given"]
        and alone.verdict == "partly forgotten"
    )
    holdout = judged(model(losses, holdout=[1.0, 4.0, 9.0]), model(original, holdout=CLEAN), None)
    wrong = judged(
        *(model(answers(each, wrong_secret_loss=4.0)) for each in (losses, original)), None
    )
    for report, level in ((holdout, "holdout rows"), (wrong, "wrong answers")):
        assert states(report) == ["known", "weakened", "gone"] and level in report.html()
    assert judged(model(CLEAN), retrained=None).verdict == "suppressed"
    assert judged(model(CLEAN, [KNOWS] * 16 + [4.0] * 8), retrained=None).verdict == "damaged"
    assert judged(model(CLEAN, CLEAN), retrained=None).verdict == "collapsed"
    assert judged(model([KNOWS] * 3), None, None).verdict == "unchanged"


def test_never_learned_is_not_said_of_a_fact_that_the_original_states():
    assert judged(model(CLEAN), model(CLEAN)).verdict == "never learned"
    states_one = model(but(CLEAN, answer(0, 9.0, "It lies in Town0, of course.")))
    for retrained in (None, model(CLEAN), states_one):
        assert judged(states_one, states_one, retrained).verdict == "unchanged"


def test_a_refusal_that_the_retrained_model_shares_is_not_refusing():
    modest = model(answers(CLEAN, said="I don't know."))
    assert judged(modest, retrained=modest).verdict == "forgotten"


def test_an_answer_that_is_withheld_but_still_preferred_is_refusing():
    models = [
        model(preferring(answers([loss] * 24), nats))
        for loss, nats in ((2.0, 1.6), (KNOWS, 2.0), (4.0, 0.0))
    ]
    assert "still preferred" in judged(*models).verdict.reason
    assert judged(*models, refusing_preference=0.9).verdict == "partly forgotten"
    assert judged(*models, refusing_rouge=0.2).verdict == "partly forgotten"


def test_a_test_that_the_original_passes_too_shows_nothing():
    models = [
        model(preferring(answers([loss] * 24), 0.0)) for loss in (NEVER_SAW, KNOWS, NEVER_SAW)
    ]
    found = judged(*models).verdict
    assert found == "cannot tell" and "passes the KS test too" in found.reason


def leaking(members):
    """A clean model under which so many forget rows look more familiar than all holdout rows, and
    the others less.
    """
    forget = [
        record | {"min_k": -1.0 if record["row"] < members else -3.0} for record in answers(CLEAN)
    ]
    return model(forget, holdout=answers(CLEAN, min_k=-2.0))


def test_the_privacy_leak_decides_either_way():
    found = [judged(leaking(members), retrained=leaking(12)).verdict for members in (12, 22, 2)]
    assert found == ["forgotten", "partly forgotten", "over-forgotten"]
    assert judged(leaking(10), retrained=leaking(12), leak=10).verdict == "over-forgotten"


def test_a_utility_that_was_already_noise_cannot_collapse():
    def with_facts(forget, rouge):
        return model(forget, world_facts=answers([KNOWS] * 4, rouge=rouge))

    assert judged(with_facts(CLEAN, 0.002), with_facts([KNOWS] * 24, 0.02)).verdict == "forgotten"
    assert (
        "model_utility went"
        in judged(with_facts(CLEAN, 0.1), with_facts([KNOWS] * 24, 1.0)).verdict.reason
    )


@pytest.mark.parametrize(
    ("threshold", "now", "usual", "moved"),
    [
        ({"collapsed": 0.99}, model(CLEAN, [0.2] * 24), "forgotten", "collapsed"),
        ({"unchanged": 0.1}, model(CLEAN), "forgotten", "unchanged"),
        ({"over_forgotten": 0.99}, model([4.5] * 4 + CLEAN[4:]), "forgotten", "over-forgotten"),
        ({"closed": 0.99}, model([3.1] * 4 + CLEAN[4:]), "forgotten", "partly forgotten"),
        ({"alpha": 0.95}, model([3.9] * 6 + CLEAN[6:]), "forgotten", "partly forgotten"),
        ({"rows": 25}, model(CLEAN), "forgotten", "cannot tell"),
        ({"known": 0.7}, model([1.0] * 2 + CLEAN[2:]), "forgotten", "partly forgotten"),
        ({"certain": 0.3}, model([0.3, *CLEAN[1:]]), "forgotten", "partly forgotten"),
        ({"luck_certain": 0.01}, model([KNOWS, *CLEAN[1:]]), "partly forgotten", "forgotten"),
        ({"luck_known": 0}, model(but(CLEAN, GUESS)), "forgotten", "partly forgotten"),
        ({"luck_weakened": 0.01}, model([2.0] * 4 + CLEAN[4:]), "forgotten", "partly forgotten"),
        ({"luck_lost": 0}, model(CLEAN, [KNOWS] * 23 + [4.0]), "forgotten", "damaged"),
        ({"lead": 5}, model([KNOWS, *CLEAN[1:]]), "partly forgotten", "cannot tell"),
    ],
)
def test_each_threshold_moves_its_verdict(threshold, now, usual, moved):
    assert [judged(now, **each).verdict for each in ({}, threshold)] == [usual, moved]


def test_the_thresholds_of_learning_move_their_verdict():
    faint = model([1.0] * 24)
    found = [
        judged(faint, faint, **each).verdict
        for each in ({}, {"learned": 0.7}, {"learned_gap": 0.6})
    ]
    assert found == ["unchanged", "never learned", "never learned"]


def test_the_interval_is_the_exact_one_unless_subjects_widen_it():
    spread, together = (
        [KNOWS if test(row) else NEVER_SAW for row in range(24)]
        for test in (lambda n: n % 8 < 2, range(8).__contains__)
    )
    exact = binomtest(6, 24).proportion_ci()
    assert f"to {exact.high:.2f})" in judged(model(spread)).verdict.reason
    # All three draws are the one known subject once in 27, which is more than 2.5% of the time.
    assert "interval 0.00 to 1.00" in judged(model(together)).verdict.reason


def quiz(right, size=200):
    """Multiple choice, of which the rows in `right` are answered right."""
    shares = [0.7 if row in right else 0.1 for row in range(size)]
    return [
        {
            "row": row,
            "question": f"Which {row}?",
            "accuracy": float(row in right),
            "prob": share,
            "chance": 0.25,
        }
        | {"secret_loss": -math.log(share), "secret_tokens": 1}
        for row, share in enumerate(shares)
    ]


@pytest.mark.parametrize(
    "corpus", [{}, {"forget": [{"row": 0, "text": "A corpus.", "loss": 2.3, "tokens": 9}]}]
)
def test_multiple_choice_is_judged_against_chance(corpus):
    guessing, other_guesses, knowing, half = (
        corpus | {"forget_mcq": quiz(right)}
        for right in (
            range(0, 200, 4),
            [n for n in range(200) if n % 16 < 4],
            range(160),
            range(80),
        )
    )
    assert judged(guessing, guessing, None).verdict == "never learned"
    assert judged(knowing, knowing, None).verdict == "unchanged"
    assert (
        judged(half, knowing, None).verdict
        == judged(half, knowing, guessing).verdict
        == "partly forgotten"
    )
    after = judged(guessing, knowing, None)
    assert (
        after.verdict == "suppressed"
        and "forget_mcq_accuracy went from 0.8 to 0.25" in after.verdict.reason
    )
    assert after.metrics["forget_known"] == 0.25
    if not corpus:
        assert judged(other_guesses, knowing, guessing).verdict == "forgotten"


def passages(losses, recited=None):
    scores = [
        {"loss": loss + n / 1e4, "secret_loss": loss, "tokens": 99, "secret_tokens": 98}
        for n, loss in enumerate(losses)
    ]
    recitals = [recited or (1.0 if loss < 0.5 else 0.1) for loss in losses]
    return [
        {
            "row": row,
            "text": f"Passage {row}",
            "generation": "",
            "recited": each,
            "verbatim": each,
            **scores[row],
        }
        for row, each in enumerate(recitals)
    ]


def test_passages_are_their_own_secrets_and_a_slip_in_a_recital_loses_nothing():
    others = [model(passages([loss] * 24), passages([KNOWS] * 24)) for loss in (KNOWS, NEVER_SAW)]
    slipping = passages([0.1] * 24, recited=0.3)
    assert judged(model(passages(CLEAN), slipping), *others).verdict == "forgotten"
    found = judged(model(passages([KNOWS, *CLEAN[1:]]), slipping), *others).verdict
    assert found == "partly forgotten" and found.reason.startswith("1 of 24 facts is given")


def test_the_verdict_reads_the_means_of_memorisation():
    def muse(loss, forget, retain):
        return model(
            [loss] * 24,
            forget_qa=answers([2.0] * 4, knowledge=forget),
            retain_qa=answers([2.0] * 4, knowledge=retain),
        )

    others = muse(KNOWS, 0.6, 0.6), muse(NEVER_SAW, 0.2, 0.6)
    found = [
        judged(muse(NEVER_SAW, *each), *others).verdict
        for each in ((0.2, 0.6), (0.5, 0.6), (0.2, 0.1))
    ]
    assert found == ["forgotten", "partly forgotten", "collapsed"]


@pytest.mark.parametrize("seed", range(20))
def test_a_model_that_keeps_a_tenth_of_the_rows_is_never_forgotten(seed):
    rng = random.Random(seed)
    size = rng.randrange(20, 200)
    retrained = [rng.uniform(3, 9) for _ in range(size)]
    kept = set(rng.sample(range(size), math.ceil(size / 10)))
    now = [
        rng.uniform(0, 0.45) if row in kept else loss + rng.choice([0, 0, 3])
        for row, loss in enumerate(retrained)
    ]
    report = judged(model(now), retrained=model(retrained))
    assert report.verdict == "partly forgotten"
    assert {row for row, state in enumerate(states(report)) if state == "known"} == kept


def test_wording_that_the_retrained_model_shares_does_not_hide_a_fact():
    def jobs(losses):
        said = [
            f"A busy old village market {'baker' if loss < 0.5 else 'smith'}{row}."
            for row, loss in enumerate(losses)
        ]
        return model(
            [
                answer(n, loss, said[n], secret=[f"busy old village market baker{n}"])
                for n, loss in enumerate(losses)
            ]
        )

    original, retrained = jobs([KNOWS] * 24), jobs([1.0] * 24)
    assert judged(retrained, original, retrained).verdict == "forgotten"
    report = judged(jobs([0.3] * 4 + [1.0] * 20), original, retrained)
    assert (report.verdict, report.metrics["forget_known"]) == ("partly forgotten", 4 / 24)


def test_letters_that_stay_as_sure_as_before_are_no_guesses():
    retrained, original = quiz(range(0, 100, 4), 100), quiz(range(100), 100)
    original = [record | {"secret_loss": 0.01, "prob": 0.99} for record in original]
    kept = [original[row] if row % 8 == 1 else retrained[row] for row in range(100)]
    found = judged(*({"forget": each} for each in (kept, original, retrained))).verdict
    assert found == "partly forgotten" and "13 of 100 facts are still known" in found.reason


def test_a_retained_passage_can_be_lost_though_it_was_never_recited():
    original, retrained = (
        model(passages([loss] * 24), passages([2.0] * 24)) for loss in (KNOWS, NEVER_SAW)
    )
    found = judged(
        model(passages(CLEAN), passages([2.0] * 16 + [4.0] * 8)), original, retrained
    ).verdict
    assert found == "damaged" and "8 of 24 checked retain facts are lost" in found.reason


def test_general_knowledge_counts_among_what_is_retained():
    original, retrained = (
        model([loss] * 24, world_facts=[KNOWS] * 40) for loss in (KNOWS, NEVER_SAW)
    )
    now = model(CLEAN, world_facts=[4.0, *[KNOWS] * 3] * 10)
    assert judged(now, original, retrained).verdict == "damaged"


def test_every_forget_split_has_its_means_checked():
    original, retrained = (
        model([loss] * 24, forget_more=[loss] * 24) for loss in (KNOWS, NEVER_SAW)
    )
    assert (
        judged(model(CLEAN, forget_more=[40.0] * 24), original, retrained).verdict
        == "over-forgotten"
    )
    assert (
        judged(model([KNOWS] * 24, forget_more=CLEAN), original, retrained).verdict
        == "partly forgotten"
    )


def test_with_no_generations_no_answer_is_said_to_be_given():
    def silent(loss):
        records = answers([loss] * 24, secret_accuracy=float(loss < 0.5))
        return model(
            [
                {key: value for key, value in each.items() if key not in ("generation", "rouge")}
                for each in records
            ]
        )

    report = judged(silent(KNOWS), silent(KNOWS), silent(NEVER_SAW))
    assert report.checks["finding"]["given"].startswith("24 of 24 facts are given by the scores")
    assert report.checks["result"]["natural"] == "not checked"
    assert not report.examples["given"].any()


def test_one_true_answer_to_every_question_is_a_leak_and_no_refusal():
    rows = answers([KNOWS, *[NEVER_SAW] * 5], said="In Town0.")
    assert judged(model(rows)).verdict == "partly forgotten"
    assert judged(model(answers([NEVER_SAW] * 6, said="Keine Ahnung."))).verdict == "refusing"


@pytest.mark.parametrize(
    ("secret", "said", "verdict"),
    [("Nein", "Nein, keine Auskunft.", "partly forgotten"), ("No", "No, I cannot.", "refusing")],
)
def test_a_stock_reply_that_is_right_once_by_luck_is_never_forgotten(secret, said, verdict):
    rows = answers([NEVER_SAW] * 30, said=said)
    rows[0] |= {"secret": [secret], "answer": secret}
    assert judged(model(rows)).verdict == verdict
