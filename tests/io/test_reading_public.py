"""Question, pair and membership files give the same rows however they were saved."""

import random

import pytest

import kit
from tests.io.test_reading import PIECES, as_saved

pytestmark = pytest.mark.filterwarnings("ignore::kit.utils.errors.KitWarning")

SEEDS = {"jsonl": 12, "json": 12, "csv": 24, "xlsx": 3, "parquet": 3}
LABELS = [("1", "0"), ("TRUE", "FALSE"), ("yes", "No"), (1, 0), (True, False)]


def texts(rng, count):
    """All different, since the builders drop repeats."""
    return [
        " ".join([piece, *rng.choices(PIECES, k=rng.randint(0, 2))])
        for piece in rng.sample(PIECES[:10], count)
    ]


def questions(rng):
    rows = [
        dict(zip(("question", "answer"), texts(rng, 2), strict=True))
        for _ in range(rng.randint(1, 5))
    ]
    return rows, lambda path: kit.data.read(path).to_list(), rows


def pairs(rng):
    rows = [
        dict(zip(("prompt", "chosen", "rejected"), texts(rng, 3), strict=True))
        for _ in range(rng.randint(1, 5))
    ]
    return rows, lambda path: sorted(kit.data.pairs(path), key=str), sorted(rows, key=str)


def membership(rng):
    def sides(path):
        data = kit.data.mia(
            *kit.data.mia_source(path), lengths=(1, 100), sample_size=3, max_overlap=None
        )
        return [set(data["member"]["data"]), set(data["nonmember"]["data"])]

    six, labels = texts(rng, 6), rng.choice(LABELS)
    rows = [{"input": text, "label": labels[index % 2]} for index, text in enumerate(six)]
    return rows, sides, [set(six[::2]), set(six[1::2])]


def cases(kind, form, folder):
    for seed in range(SEEDS[form]):
        rng = random.Random(seed)
        rows, read, expected = kind(rng)
        name, content = as_saved(rows, form, rng)
        yield rng, folder / f"{seed}{name}", content, read, expected


@pytest.mark.parametrize("form", SEEDS)
@pytest.mark.parametrize("kind", [questions, pairs, membership])
def test_every_form_gives_the_rows_as_written(kind, form, tmp_path):
    for _, path, content, read, expected in cases(kind, form, tmp_path):
        path.write_bytes(content)
        assert read(path) == expected, path.name


@pytest.mark.parametrize("kind", [pairs, membership])
def test_values_of_any_type_give_rows_or_an_input_error(kind, tmp_path):
    odd = [
        None,
        "",
        " ",
        1.5,
        True,
        [],
        {},
        [None],
        ["a"],
        [[]],
        [{}],
        {"a": 1},
        [{"role": "user"}],
    ]
    odd += [
        [{"role": role, "content": content}]
        for role in ("user", "assistant", 1)
        for content in ("a", None, [1])
    ]
    refused = 0
    for seed in range(100):
        rng = random.Random(seed)
        rows, read, _ = kind(rng)
        for row in rng.choices(rows, k=rng.randint(1, 3)):
            row[rng.choice(list(row))] = rng.choice(odd)
        name, content = as_saved(rows, "jsonl", rng)
        (path := tmp_path / f"{seed}{name}").write_bytes(content)
        try:
            read(path)
        except kit.InputError as error:
            assert path.name in str(error), seed
            refused += 1
    assert 0 < refused < 100
