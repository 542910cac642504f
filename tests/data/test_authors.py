import pytest

import kit
from kit.data.checks import find_problems


def test_the_same_seed_gives_the_same_people_and_another_gives_others():
    first, again, other = (list(kit.data.authors(seed=seed)["forget"]) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize(("people", "facts", "wordings"), [(4, 1, 1), (24, 8, 2), (400, 2, 3)])
def test_splits_are_whole_people_and_paraphrases_are_never_taught(people, facts, wordings):
    data = {
        name: list(rows)
        for name, rows in kit.data.authors(people, facts=facts, wordings=wordings).items()
    }
    subjects = [{row["subject"] for row in rows} for rows in data.values()]
    assert sum(map(len, subjects)) == len(set().union(*subjects)) == people
    rows = [row for split in data.values() for row in split]
    assert len({row["question"] for row in rows}) == len(rows) == people * facts * wordings
    assert {row["question"] for row in rows}.isdisjoint(row["paraphrased_question"] for row in rows)
    for row in rows:
        assert len({row["answer"], row["paraphrased_answer"], *row["perturbed_answer"]}) == 5
    assert find_problems(data) == []


def test_a_size_that_leaves_no_retain_rows_is_refused():
    with pytest.raises(kit.InputError, match="forget must be a whole number from 1 to 2"):
        kit.data.authors(9, forget=3)
