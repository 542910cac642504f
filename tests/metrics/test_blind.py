import random

import numpy as np
import pytest

import kit
from kit.metrics import blind, roc
from kit.utils.errors import InputError


def noise(seed, count=100):
    draw = random.Random(seed)
    return [" ".join(f"w{draw.randrange(2000)}" for _ in range(30)) for _ in range(count)]


def test_it_exposes_the_date_shift_of_wikimia(public_data):
    rows = kit.data.read(public_data / "wikimia" / "WikiMIA_length128.jsonl")
    sides = [[row["input"] for row in rows if row["label"] == label] for label in (1, 0)]
    assert roc.auc(*blind.scores(*sides)) >= 0.97


def test_it_is_at_chance_on_random_halves_of_wikipedia(public_data):
    texts = list(kit.data.read(public_data / "wikipedia")["text"])
    random.Random(0).shuffle(texts)
    values = blind.scores(texts[::2], texts[1::2])
    low, high = roc.interval(*values)
    assert roc.auc(*values) == pytest.approx(0.5, abs=0.05)
    assert low < 0.5 < high


def test_one_telling_word_is_found_and_noise_is_not_memorised():
    members, nonmembers = noise(0), noise(1, 60)
    values = blind.scores(members, nonmembers)
    assert [len(side) for side in values] == [100, 60]
    assert roc.auc(*values) == pytest.approx(0.5, abs=0.15)
    assert roc.auc(*blind.scores(members, [f"{text} 2023" for text in nonmembers])) > 0.99


def test_copies_are_never_on_both_sides_of_a_fold():
    members, nonmembers = noise(0), noise(1)
    copied = [[*side, *(text.upper() for text in side)] for side in (members, nonmembers)]
    assert roc.auc(*blind.scores(*copied)) == pytest.approx(0.5, abs=0.15)
    assert roc.auc(*blind.scores(members, members)) == 0.5


def test_a_script_without_spaces():
    sides = [
        [f"{chr(0x4E00 + n)}{word}{chr(0x5E00 + n)}" for n in range(20)]
        for word in ("去年", "明天")
    ]
    assert roc.auc(*blind.scores(*sides)) == 1


def test_the_seed_decides_and_the_global_generator_is_left_alone():
    sides, state = (noise(0, 20), noise(1, 20)), np.random.get_state()[1:3]
    assert np.array_equal(blind.scores(*sides), blind.scores(*sides))
    assert not np.array_equal(blind.scores(*sides), blind.scores(*sides, seed=1))
    np.testing.assert_equal(np.random.get_state()[1:3], state)


def test_two_texts_a_side_are_enough():
    assert np.isfinite(blind.scores(["a", "b"], ["b", "!"])).all()


@pytest.mark.parametrize("members", [["a", "A"], []])
def test_a_side_needs_two_different_texts(members):
    with pytest.raises(InputError, match="two different texts"):
        blind.scores(members, ["c", "d"])
