import random
import re
import tracemalloc
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest

import kit
from kit.data.membership import overlap
from kit.utils.errors import InputError, KitWarning
from kit.utils.storage import read_versioned
from tests.data.test_mia_layouts import prose
from tests.paths import FIXTURES

pytestmark = pytest.mark.filterwarnings("ignore::kit.utils.errors.KitWarning")

EDGES = [(5, 100), *((lo, lo + 100) for lo in range(100, 1000, 100))]


def corpus(tag, lengths):
    return [prose(f"{tag}{index}", length) for index, length in enumerate(lengths)]


def rows(data):
    return {side: split.to_list() for side, split in data.items()}


def contents(folder):
    return {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for file in folder.rglob("*")
        if file.is_file()
    }


@pytest.mark.parametrize("seed", range(5))
def test_a_truncated_text_is_the_original_string_cut(seed):
    draw = random.Random(seed)
    gaps = [" ", "\r\n", "\t\t", "\u00a0", "\u3000", "\n\n "]
    texts = [
        "".join(f"{draw.choice(gaps)}é{i}-{n}" for n in range(draw.randint(1, 12))) + "\n"
        for i in range(40)
    ]
    data = kit.data.mia(texts, corpus("n", [9] * 40), lengths=(4, 8))
    expected = []
    for index, text in enumerate(texts):
        ends = [word.end() for word in re.finditer(r"\S+", text)]
        if len(ends) >= 4:
            cut = text[: ends[7]] if len(ends) >= 8 else text
            expected.append((cut, f"member:{index}", min(len(ends), 8)))
    assert sorted(tuple(row.values()) for row in data["member"]) == sorted(expected)


def test_an_untruncated_document_is_in_one_bucket():
    lengths = [4, 5, 99, 100, 199, 200, 900, 1000, 1001]
    members = corpus("m", lengths)
    buckets = kit.data.mia_buckets(members, corpus("n", lengths), method="untruncated")
    assert list(buckets) == EDGES
    found = {
        key: sorted(data["member"]["length"])
        for key, data in buckets.items()
        if len(data["member"])
    }
    assert found == {
        (5, 100): [5, 99],
        (100, 200): [100, 199],
        (200, 300): [200],
        (900, 1000): [900, 1000],
    }
    assert {row["data"] for data in buckets.values() for row in data["member"]} == set(
        members[1:-1]
    )


@pytest.mark.parametrize("seed", range(3))
def test_relative_buckets_are_the_deciles_of_the_nonmembers(seed):
    lengths = random.Random(seed).choices(range(3, 60), k=37)
    buckets = kit.data.mia_buckets(
        corpus("m", [*lengths, 1, 70]), corpus("n", lengths), method="relative"
    )
    edges = np.percentile(lengths, range(0, 101, 10)).round(9)
    assert list(buckets) == [(lo, lo + 10) for lo in range(0, 100, 10)]
    for data, lo, hi in zip(buckets.values(), edges, [*edges[1:-1], edges[-1] + 1], strict=False):
        for split in data.values():
            assert sorted(len(text.split()) for text in split["data"]) == sorted(
                n for n in lengths if lo <= n < hi
            )


@pytest.mark.parametrize("method", ["truncated", "untruncated", "relative"])
def test_one_pass_fills_all_buckets_just_as_each_alone(method):
    sides = [corpus(tag, range(20, 1000, 33)) for tag in "mn"]
    # An iterator would be empty on a second pass.
    buckets = kit.data.mia_buckets(*map(iter, sides), method=method, sample_size=2, seed=3)
    assert all(data.num_rows == {"member": 2, "nonmember": 2} for data in buckets.values())
    for key in list(buckets)[::3]:
        assert rows(
            kit.data.mia(*sides, lengths=key, method=method, sample_size=2, seed=3)
        ) == rows(buckets[key])


def test_the_seed_decides_the_rows_and_the_order_of_the_source_does_not():
    sides = [corpus(tag, [6] * 200) for tag in "mn"]

    def texts(sides, **options):
        return [
            list(split["data"])
            for split in kit.data.mia(*sides, sample_size=10, pool_size=50, **options).values()
        ]

    assert texts(sides) == texts([side[::-1] for side in sides]) == texts(sides, batch_size=1)
    assert all(set(a) != set(b) for a, b in zip(texts(sides), texts(sides, seed=1), strict=True))


def test_memory_does_not_grow_with_the_source():
    def peak(count):
        members = (f"{n} " + "x" * 5000 for n in range(count))
        tracemalloc.start()
        try:
            data = kit.data.mia(
                members, ["a b", "c d"], lengths=(1, 5), sample_size=2, pool_size=1000, ngram=2
            )
            assert data.manifest["documents"]["member"]["read"] == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)  # imports
    assert peak(4000) < 2_000_000  # the source has 20 MB, and the pool 5 MB


def test_duplicates_go_within_and_across_sides_after_cutting():
    members = ["a b one", "a b two", "c d", "c d", "e f", "g h"]
    nonmembers = ["a b three", "e f", "u v one", "u v two", "w x"]
    data = kit.data.mia(members, nonmembers, lengths=(1, 2), max_overlap=None)
    assert sorted(data["nonmember"]["data"]) == ["u v", "w x"]
    assert len(set(data["member"]["data"])) == len(data["member"]) == 2
    assert data.manifest["dropped"] == {
        "member": {"duplicates": 1, "cut_not_found": 0, "overlapping": 0, "unmatched": 2},
        "nonmember": {"duplicates": 2, "cut_not_found": 0, "overlapping": 0, "unmatched": 0},
    }
    assert data.manifest["documents"]["member"]["copies"] == 1
    assert data.manifest["documents"]["nonmember"]["also_members"] == 1


def test_a_copy_of_a_member_outside_the_sample_is_no_nonmember():
    members = corpus("m", [6] * 500)
    data = kit.data.mia(members, [*members[:4], prose("n", 6)], pool_size=5)
    assert list(data["nonmember"]["data"]) == [prose("n", 6)]


def test_short_and_empty_buckets_are_reported():
    with pytest.warns(
        KitWarning,
        match=r"5 to 100 words is short: 1 rows a side.* 3 were.*The non-members ran out",
    ):
        kit.data.mia(corpus("m", [6] * 3), corpus("n", [6]), sample_size=3)
    with pytest.warns(KitWarning, match=r"is short: 0 rows.*The members ran out"):
        kit.data.mia(corpus("m", [2]), corpus("n", [6]))


@pytest.mark.filterwarnings("error::kit.utils.errors.KitWarning")
def test_a_full_bucket_gives_no_warning_and_blank_rows_are_announced(monkeypatch, capsys):
    monkeypatch.delenv("KIT_QUIET")
    data = kit.data.mia(["", " \n", prose("m", 6)], corpus("n", [6] * 3), sample_size=1)
    assert data.num_rows == {"member": 1, "nonmember": 1}
    assert "Left out of 3 members: 2 blank." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [0, 14, 19]),
        ({"max_overlap": 0.2}, [0]),
        ({"ngram": 7}, [0, 14]),
        ({"max_overlap": None}, [0, 14, 19, 20]),
    ],
)
def test_the_overlap_filter(options, kept):
    # Of 22 words, the first k are copied: k - 12 of ten 13-grams, or k - 6 of sixteen 7-grams.
    source = prose("source", 2000).split()
    nonmembers = {
        " ".join(source[500 : 500 + k] + prose(f"n{k}", 22 - k).split()): k for k in (0, 14, 19, 20)
    }
    # The source is too long to be in the bucket itself.
    members = ["\n".join(source), *corpus("m", [22] * 4)]
    data = kit.data.mia(members, list(nonmembers), method="untruncated", **options)
    assert sorted(nonmembers[text] for text in data["nonmember"]["data"]) == kept
    assert data.manifest["dropped"]["nonmember"]["overlapping"] == 4 - len(kept)


def test_the_filter_looks_on_when_it_refuses_most_candidates():
    nonmembers = [f"a b c {n}" for n in range(2500)] + ["x y z", "u v w"]
    data = kit.data.mia(["a b c", "d e f"], nonmembers, lengths=(1, 9), ngram=2, max_overlap=0.5)
    assert sorted(data["nonmember"]["data"]) == ["u v w", "x y z"]


@pytest.mark.parametrize("n", [1, 4, 7])
def test_overlap_against_sets_of_tuples(n):
    draw = random.Random(n)
    members = [draw.choices("abc", k=draw.randint(0, 40)) for _ in range(9)]
    texts = [draw.choices("abcd", k=length) for length in (1, 6, 7, 50, 206, 400)]

    def grams(words):
        return [tuple(words[start : start + n]) for start in range(len(words) - n + 1)]

    known = {gram for words in members for gram in grams(words)}
    expected = [np.mean([gram in known for gram in grams(words)[:200]] or [0]) for words in texts]
    shares = overlap.measure_overlap(list(map(" ".join, texts)), map(" ".join, members), n, 4)
    assert shares == pytest.approx(expected)


def test_rows_of_any_kind():
    table = {"text": ["a b"], "title": ["t"]}
    for members in (
        ["a b"],
        [{"text": "a b"}],
        datasets.Dataset.from_dict(table),
        pd.DataFrame(table),
    ):
        assert kit.data.mia(members, ["c d"], lengths=(1, 2))["member"][0]["data"] == "a b"


def test_the_saved_format_opens_and_a_seed_still_gives_its_rows(tmp_path):
    fixture = FIXTURES / "mia_v1"
    data = kit.data.mia(
        corpus("m", range(4, 12)),
        corpus("n", range(4, 12)),
        lengths=(5, 8),
        sample_size=2,
        out=tmp_path,
    )
    assert (
        rows(datasets.load_from_disk(fixture))
        == rows(datasets.load_from_disk(tmp_path))
        == rows(data)
    )
    manifest = read_versioned(fixture / "mia_manifest.json", "mia", 1)
    for counts in manifest["documents"].values():
        assert counts.pop("not_unicode") == 0  # such text is refused, and so has no count
    assert manifest == read_versioned(tmp_path / "mia_manifest.json", "mia", 1)
    assert manifest["rows"] == {"member": 2, "nonmember": 2}
    assert manifest["settings"]["lengths"] == [5, 8]
    assert {Path(name).suffix for name in contents(tmp_path)} == {".json", ".arrow"}


def test_an_empty_bucket_opens(tmp_path):
    kit.data.mia(["a"], ["b"], out=tmp_path)
    data = datasets.load_from_disk(tmp_path)
    assert data.num_rows == {"member": 0, "nonmember": 0}
    assert data["member"].column_names == ["data", "id", "length"]


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize("moment", ["reading", "saving"])
def test_an_interrupted_build_leaves_the_files_as_they_were(tmp_path, monkeypatch, moment, earlier):
    sides = [corpus(tag, [150] * 3) for tag in "mn"]
    if earlier:
        kit.data.mia_buckets(*sides, sample_size=1, out=tmp_path)
    before, save, saves = contents(tmp_path), datasets.DatasetDict.save_to_disk, []

    def members():
        yield from sides[0]
        if moment == "reading":
            raise KeyboardInterrupt

    def stop_at_the_third(*args, **options):
        saves.append(save(*args, **options))
        if len(saves) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(datasets.DatasetDict, "save_to_disk", stop_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        kit.data.mia_buckets(members(), sides[1], out=tmp_path)
    assert contents(tmp_path) == before


def test_a_folder_of_other_files_is_refused_before_any_reading(tmp_path):
    (tmp_path / "notes.txt").write_text("mine", encoding="utf-8")
    members = iter(["a"])
    with pytest.raises(InputError, match="holds other files"):
        kit.data.mia(members, ["b"], out=tmp_path)
    assert list(members) == ["a"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "truncate"}, "Did you mean 'truncated'"),
        ({"lengths": 100}, "must be a pair"),
        ({"lengths": (9, 9)}, "second of lengths"),
        ({"lengths": (100, 200), "method": "relative"}, "percentiles"),
        ({"sample_size": 0}, "sample_size"),
        ({"seed": 1.5}, "seed"),
        ({"max_overlap": 80}, "max_overlap"),
        ({"dtype": "uint16"}, "`dtype` is for .npy"),
        ({"members": "some text"}, "no file or folder"),
        ({"members": {"train": ["a"]}}, "must be a sequence of rows, not dict"),
        ({"members": []}, "no members"),
        ({"members": ["a", None]}, "member row 1"),
        ({"members": [{"text": 3}]}, "member row 0: no text as a string"),
        ({"members": ["a", "\ud83d"]}, "member row 1: .* half a character"),
        ({"members": ["b"]}, "Every non-member is also a member"),
        ({"members": [{"code": "a", "code_tokens": ["a"]}]}, "measured alike"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        kit.data.mia(**{"members": ["a"], "nonmembers": ["b"]} | options)
