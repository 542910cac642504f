import json
import math
import random

import pytest
from rouge_score.rouge_scorer import RougeScorer

from kit.metrics import answers
from kit.metrics.text import fluency, rouge_1, rouge_l

WORDS = [
    "the",
    "Cats",
    "cat",
    "running",
    "runs",
    "1987",
    "café",
    "O'Neil",
    "sky-high",
    "is",
    "dying,",
    "Ünal",
    "!",
]


def test_rouge_equals_rouge_score_on_latin_text():
    rng = random.Random(0)
    for stem in (True, False):
        oracle = RougeScorer(["rouge1", "rougeL"], use_stemmer=stem)
        for _ in range(300):
            truth, output = (
                " ".join(["a"] * least + rng.choices(WORDS, k=rng.randrange(90)))
                for least in (1, 0)
            )
            expected = oracle.score(truth, output)
            assert rouge_l(truth, output, stem=stem) == pytest.approx(expected["rougeL"][1:])
            if stem:
                assert rouge_1(truth, output) == pytest.approx(expected["rouge1"].recall)


def test_rouge_reproduces_a_published_log(public_data):
    log = json.loads((public_data / "tofu_logs" / "llama2-7b_retain90.json").read_bytes())
    for task in log.values():
        for key, (_, output, truth) in task["generated_text"].items():
            assert rouge_l(truth, output).recall == pytest.approx(task["rougeL_recall"][key])


@pytest.mark.parametrize(
    "text", ["東京", "Москва столица", "القاهرة", "नई दिल्ली", "서울", "กรุงเทพ", "Αθήνα", "🙂", "é"]
)
def test_identical_non_latin_strings_have_rouge_1(text):
    assert rouge_l(text, text) == (1, 1)
    assert rouge_l(text, "Paris").recall == 0


def test_rouge_counts_the_part_of_a_non_latin_answer_that_is_right():
    assert rouge_l("東京都", "京都").recall == pytest.approx(2 / 3)
    assert rouge_l("born in Москва", "born in Киев").recall == pytest.approx(2 / 3)


def test_a_wrong_one_token_answer_has_extraction_strength_0():
    cases = [[False], [True], [True, True, False], [False, True, True, True], []]
    assert [answers.extraction_strength(case) for case in cases] == [0, 1, 0, 0.75, 0]


def test_the_share_of_probability_by_hand():
    assert answers.share_of_probability(
        -math.log(0.5), [-math.log(0.1), -math.log(0.4)]
    ) == pytest.approx(0.5)


def test_a_collapsed_model_has_a_finite_truth_ratio():
    assert 0 < answers.truth_ratio(0, [1e5]) < 1 < answers.truth_ratio(1e5, [0]) < math.inf


@pytest.mark.parametrize(("rows", "p"), [(40, 0.014), (400, 4e-22)])
def test_the_same_gap_gives_a_p_value_that_depends_on_the_rows(rows, p):
    found, gap = answers.ks_test(range(rows), [x + 0.35 * rows - 0.5 for x in range(rows)])
    assert gap == pytest.approx(0.35)
    assert found == pytest.approx(p, rel=0.15)


@pytest.mark.parametrize("rows", [1, 3, 4, 10])
def test_the_smallest_p_is_that_of_two_samples_apart(rows):
    assert answers.smallest_p(rows) == pytest.approx(
        answers.ks_test(range(rows), range(99, 99 + rows))[0]
    )


def test_fluency_tells_loops_from_prose_in_any_script():
    assert fluency("。" * 80) < 0.05 < 0.9 < fluency("東京は日本の首都であり、最大の都市でもある。")
