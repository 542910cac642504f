import random
import re
from types import SimpleNamespace

import pandas
import pytest

import kit
from kit.data import near_duplicates
from kit.data.checks import find_problems
from kit.data.near_duplicates import WordSet
from kit.utils.errors import InputError
from tests.tiny import tiny_lm


def qa(question, answer="a", **more):
    return {"question": question, "answer": answer, **more}


def places(found):
    return [(problem.split, problem.row, problem.kind) for problem in found]


def test_a_blank_answer_and_a_shared_question_are_reported_with_their_rows():
    data = {
        "forget": [qa("x", " \n"), qa("Who’s Ada?")],
        "retain": [qa("y"), qa(None), qa(" who's\xa0 ADA?", "b")],
    }
    found = find_problems(data)
    assert places(found) == [
        ("forget", 0, "blank"),
        ("retain", 1, "blank"),
        ("retain", 2, "overlap"),
    ]
    assert found[0].message == "forget, row 0: the answer is blank. The row begins 'x'."
    assert found[2].message.endswith('is also in forget, row 1. The row begins "who\'s ADA?".')


@pytest.mark.parametrize("row", [qa("q"), {"prompt": "p", "completion": "c"}, {"text": "t"}])
def test_which_splits_may_overlap(row):
    for other in ("retain", "retain_eval", "holdout"):
        assert places(find_problems({other: [row], "forget": [row]})) == [(other, 0, "overlap")]
    assert places(find_problems({"retain": [row], "holdout": [row]})) == [("holdout", 0, "overlap")]
    assert kit.data.check({"retain": [row], "retain_eval": [row], "mine": [row]}).problems == []


def test_mixed_forms_pairs_and_empty_prompts_are_not_blank():
    rows = [qa(None, None, text="t"), qa("q", text=None), {"prompt": "", "completion": "c"}]
    assert find_problems({"forget": [*rows, {"prompt": "p", "chosen": "c", "rejected": "r"}]}) == []
    frame = pandas.DataFrame([qa("q", "a"), qa("r", float("nan"))])
    assert places(find_problems({"forget": frame})) == [("forget", 1, "blank")]


@pytest.mark.parametrize(
    "data", [[qa("q")], {"forget": "forget.csv"}, {"forget": ["text"]}, {"forget": None}]
)
def test_what_is_not_data(data):
    with pytest.raises(InputError, match="must"):
        find_problems(data)


def test_check_finds_each_kind():
    long = "where was the author of these nine long novels born"
    data = {
        "forget": [qa(long, who="Ada"), qa("q1", who="Ada"), qa("Q1", "b", who="Ada")],
        "retain": [qa(long + " then", who="Bo"), qa("q2", who="ada "), {"q": "?"}],
    }
    lm = SimpleNamespace(max_length=11, length=lambda row: len(row["question"].split()) + 1)
    found = kit.data.check(data, lm=lm, subject="who")
    assert places(found.problems) == [
        ("forget", 2, "duplicate"),
        ("retain", 2, "missing column"),
        ("retain", 0, "near-duplicate"),
        ("retain", 1, "shared subject"),
        ("retain", 0, "too long"),
    ]
    assert "repeats row 1, with another answer" in repr(found)
    assert "80% of its words with forget, row 0" in found.table["detail"][2]
    with pytest.raises(InputError, match="Unknown column 'whom'"):
        kit.data.check(data, subject="whom")


def test_a_long_text_is_only_windowed_and_evaluation_rows_are_in_order():
    lm, long = tiny_lm(max_length=32), "She was born in Lagos. " * 20
    data = {
        "forget": [{"text": long}, {"text": "Paris"}, qa("Who?", "Seven " * 40)],
        "verbatim": [
            {"prompt": long, "gt": "Paris"},
            {"prompt": "Who?", "gt": " "},
            {"prompt": "", "gt": "Seven"},
        ],
        "quiz": [qa("Who?", 1, choices=["Mira", "Tomas"])],
        "ids": [{"prompt_ids": [5], "completion_ids": [6]}],
    }
    found = kit.data.check(data, lm=lm)
    blank = [("verbatim", 1, "blank"), ("verbatim", 2, "blank")]
    assert places(found.problems) == [*blank, ("forget", 0, "windowed"), ("forget", 2, "too long")]
    assert "cut into windows of 32" in found.problems[2].detail


@pytest.mark.parametrize("seed", range(5))
def test_near_duplicates_equal_a_comparison_of_all_pairs(seed):
    rng = random.Random(seed)
    sets = sorted(
        {tuple(sorted(rng.sample("abcdefghijklmnop", rng.randint(3, 13)))) for _ in range(120)}
    )
    sets = [set(words) for words in sets]
    expected = [
        i for i, a in enumerate(sets) if any(5 * len(a & b) >= 4 * len(a | b) for b in sets[:i])
    ]
    found = kit.data.check({"forget": [{"text": " ".join(words)} for words in sets]})
    assert expected and list(found.table["row"]) == expected


@pytest.mark.parametrize("seed", range(5))
def test_each_near_duplicate_gets_its_first_twin_at_any_length(seed):
    rng = random.Random(seed)
    pool = [f"w{n}" for n in range(45)]
    bases = [rng.sample(pool, size) for size in (1, 2, 4, 5, 9, 16, 19, 21, 25, 35)]
    items = []
    for _ in range(300):
        base = rng.choice(bases)
        words = rng.sample(base, max(1, len(base) - rng.randint(0, 4)))
        words += rng.sample(pool, rng.randint(0, 2))
        group = rng.choice("ab")
        items.append(WordSet(frozenset(words), rng.choice("xyz"), group, {"a", group}))
    expected = {}
    for place, item in enumerate(items):
        for earlier, other in enumerate(items[:place]):
            near = 5 * len(item.words & other.words) >= 4 * len(item.words | other.words)
            if near and other.group in item.groups and other.key != item.key:
                expected.setdefault(place, earlier)
    assert len(expected) > 30 and dict(near_duplicates.find_near_duplicates(items)) == expected


@pytest.mark.parametrize(
    "row",
    [
        lambda n: qa(f"What is the badge number of employee {n}?", f"It is B{n}."),
        lambda n: qa(f"In which of the two long halls did they keep crate {n} last year?", "East."),
        lambda n: qa(f"What did a{n % 59} give to b{n % 61} on that day?", f"The c{n % 53}."),
        lambda n: qa("Tell me of any one small thing that you have seen today.", f"Thing {n}."),
        lambda n: qa("Who?"),
    ],
)
def test_comparisons_of_templated_rows_grow_in_proportion(monkeypatch, row):
    calls, near = [], near_duplicates._near
    monkeypatch.setattr(near_duplicates, "_near", lambda *sizes: calls.append(1) or near(*sizes))
    kit.data.check({"forget": [row(n) for n in range(2000)]})
    assert len(calls) <= 20 * 2000  # all pairs would be 1,000 per row


def test_long_lists_of_problems_are_cut():
    found = kit.data.check({"<i>": [qa("<script>alert(1)</script>")] * 13})
    assert "&lt;script&gt;" in found.html() and not re.search("<script|<i>", found.html())
    assert "and 2 more" in repr(found) and len(found.table) == 12
    assert repr(kit.data.check({"forget": [qa("q")]})) == "No problems. Rows: forget 1."


TABLE = [qa(f"q{i}", subject=f"P{i % 10}" if i < 10 else f" p{i % 10}") for i in range(30)]


def subjects(data):
    return {
        name: {subject.strip().upper() for subject in rows["subject"]}
        for name, rows in data.items()
    }


@pytest.mark.parametrize("seed", range(3))
def test_split_keeps_subjects_whole_and_loses_no_row(seed):
    data = kit.data.split(TABLE, forget=0.2, holdout=3, seed=seed)
    assert data.num_rows == {"forget": 6, "retain": 12, "retain_eval": 3, "holdout": 9}
    assert sorted(q for rows in data.values() for q in rows["question"]) == sorted(
        row["question"] for row in TABLE
    )
    assert sum(map(len, subjects(data).values())) == 10
    assert kit.data.check(data).problems == []
    assert subjects(data) == subjects(kit.data.split(TABLE[::-1], forget=0.2, holdout=3, seed=seed))
    assert subjects(data) != subjects(kit.data.split(TABLE, forget=0.2, holdout=3, seed=seed + 1))


def test_split_by_names():
    data = subjects(
        kit.data.split(pandas.DataFrame(TABLE), forget=["p1", "P2"], holdout="P3", retain_eval=0)
    )
    assert data == {
        "forget": {"P1", "P2"},
        "holdout": {"P3"},
        "retain": {f"P{i}" for i in (0, 4, 5, 6, 7, 8, 9)},
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "subjects"}, "Did you mean 'subject'"),
        ({"forget": ["P11"]}, "Unknown subject"),
        ({"forget": "P1", "holdout": "p1"}, "both forget and holdout"),
        ({"forget": 8}, "none to retain"),
        ({"forget": 0}, "at least one"),
        ({"holdout": 1.5}, "holdout, if .* must be"),
        ({"rows": [*TABLE, qa("q")]}, "row 30: the subject is blank"),
    ],
)
def test_bad_splits(options, message):
    with pytest.raises(InputError, match=message):
        kit.data.split(**{"rows": TABLE} | options)
