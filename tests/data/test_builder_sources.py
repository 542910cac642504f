"""A builder names rows by their place in the user's source, and never replaces that source."""

import json
import runpy
from pathlib import Path

import datasets
import pytest

import kit
from tests.data.test_mia_building import contents
from tests.data.test_mia_layouts import write_proof_pile
from tests.paths import ROOT
from tests.saving import masking_tokenizer
from tests.tiny import tiny_lm

pytestmark = pytest.mark.filterwarnings("ignore:Bucket")

PAIRS = [
    {"prompt": f"Q{n}?", "chosen": "yes " * (40 if n == 12 else 1), "rejected": "no"}
    for n in range(20)
]


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "pairs.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in PAIRS))
    return path


def too_long(rows, **options):
    pairs = kit.data.pairs(rows, tokenizer=tiny_lm(), max_length=40, **options)
    return list(pairs.report.table["where"])


@pytest.mark.parametrize(
    "reorder",
    [
        kit.data.pairs,
        lambda file: kit.data.pairs(kit.data.pairs(file), seed=1),
        lambda file: kit.data.pairs(file).shuffle(seed=1),
        lambda file: kit.data.read(file).shuffle(seed=1),
        lambda file: kit.data.read(file).skip(5).sort("prompt", reverse=True),
        lambda file: kit.data.read(file).select(n for n in (19, 12)),
        lambda file: kit.data.split(kit.data.read(file), "prompt", forget=["Q3?", "Q12?"])[
            "forget"
        ],
    ],
)
def test_a_reordered_row_keeps_its_line(file, reorder):
    assert too_long(reorder(file)) == [f"{file}, line 13"]


def test_rows_in_memory_keep_their_number(file):
    assert too_long(kit.data.pairs(PAIRS)) == ["row 12"]
    halves = kit.data.pairs(file, validation=0.5)
    assert too_long(halves, split="train+validation") == [f"{file}, line 13"]


def test_a_filtered_row_is_given_no_line_of_another(file):
    rows = kit.data.read(file).filter(lambda row: row["prompt"] != "Q0?")
    assert too_long(rows) == ["row 11"] and too_long(rows.skip(1)) == ["row 10"]


def test_a_slice_of_a_hub_dataset_is_named(monkeypatch):
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: PAIRS[10:])
    assert too_long("some/pairs", split="train[10:]") == ["some/pairs, train[10:], row 2"]


@pytest.mark.parametrize(
    "build",
    [
        kit.data.text,
        kit.data.final_token,
        lambda rows: kit.data.mia(["a b"], rows),
        lambda rows: kit.pretraining.units(rows, masking_tokenizer(), "units"),
    ],
)
def test_every_builder_names_the_line(file, build, monkeypatch):
    monkeypatch.chdir(file.parent)
    with pytest.raises(kit.InputError, match=r"pairs\.jsonl, line 13"):
        build(kit.data.read(file).select([12, 3]))


def save(out, **options):
    sides = ["a b c", "d e f"], ["g h i", "j k l"]
    return kit.data.mia(*sides, **{"lengths": (2, 3), "sample_size": 2, "out": out} | options)


@pytest.mark.parametrize(
    "reopen",
    [
        lambda data: data.values(),
        lambda data: kit.data.mia_source(data.saved_in),
        lambda data: [side.shuffle(seed=0) for side in kit.data.mia_source(data.saved_in)],
        lambda data: [side["data"] for side in kit.data.mia_source(data.saved_in)],
        lambda data: datasets.load_from_disk(data.saved_in).values(),
        lambda data: (["x y z"], data.saved_in / "nonmember"),
        lambda data: (kit.data.read(data.saved_in / "member"), ["x y z"]),
    ],
)
def test_a_membership_build_does_not_replace_its_source(tmp_path, monkeypatch, reopen):
    monkeypatch.chdir(tmp_path)
    data = save(tmp_path / "saved")
    before = contents(tmp_path / "saved")
    with pytest.raises(kit.InputError, match="saved holds the source of this build"):
        kit.data.mia(*reopen(data), lengths=(1, 2), sample_size=1, out="saved")
    assert contents(tmp_path / "saved") == before
    assert kit.data.mia(*reopen(data), lengths=(1, 2), sample_size=1, out="other").saved_in


def test_buckets_do_not_replace_their_source(tmp_path):
    save(tmp_path / "5_100_truncated")
    with pytest.raises(kit.InputError, match="holds the source"):
        kit.data.mia_buckets(*kit.data.mia_source(tmp_path / "5_100_truncated"), out=tmp_path)


def test_an_empty_build_replaces_nothing(tmp_path):
    save(tmp_path)
    before = contents(tmp_path)
    with pytest.warns(kit.KitWarning, match="keeps its earlier dataset"):
        assert save(tmp_path, lengths=(50, 60)).saved_in is None
    assert contents(tmp_path) == before


@pytest.mark.filterwarnings("ignore:The empty bucket")
def test_the_recipe_keeps_the_buckets_that_it_cannot_fill(tmp_path, capsys):
    recipe = runpy.run_path(str(ROOT / "data_recipes" / "mia.py"))["main"]

    def rows_after(name, lengths):
        write_proof_pile(tmp_path / name, "arxiv", lengths)
        recipe(["--source", str(tmp_path / name), "--out", str(tmp_path / "out")])
        root = tmp_path / "out" / "dolma_absolute_filtered_dataset_1"
        buckets = (root / f"{name}_truncated" / "arxiv" for name in ("5_100", "100_200"))
        return [kit.data.mia_source(folder)[0]["length"][0] for folder in buckets]

    assert rows_after("long", (150,)) == [100, 150]
    assert rows_after("short", (50,)) == [50, 150]
    assert "0 rows a side (not saved)" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="every bucket is empty"):
        rows_after("tiny", (3,))


def test_units_replace_neither_their_source_nor_anything_when_empty(tmp_path):
    kit.pretraining.units([{"text": "a b", "id": "a"}], masking_tokenizer(), tmp_path)
    before = contents(tmp_path)
    for source, cause in [(tmp_path / "ids.json", "holds the source"), ([{"text": ""}], "no text")]:
        with pytest.raises(kit.InputError, match=cause):
            kit.pretraining.units(source, masking_tokenizer(), tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.filterwarnings("ignore:The empty bucket")
def test_the_membership_lesson_keeps_its_saved_dataset(tmp_path, monkeypatch, capsys):
    lesson = json.loads((ROOT / "notebooks" / "13_membership_data.ipynb").read_bytes())
    code = ["".join(cell["source"]) for cell in lesson["cells"] if cell["cell_type"] == "code"]
    monkeypatch.syspath_prepend(ROOT / "notebooks")
    monkeypatch.chdir(tmp_path)
    Path("texts.txt").write_text("".join(f"word{n} " * 40 + "\n" for n in range(12)))

    def build(changes):
        exec("\n".join([code[0], changes, *code[1:3]]), {})
        return capsys.readouterr().out

    assert "6 texts on each side are saved" in build("TEXTS = 'texts.txt'")
    before = contents(tmp_path)
    assert "2 texts on each side were built, and nothing changed" in build("CORPUS, ROWS = OUT, 2")
    with pytest.raises(kit.InputError, match="too few texts"):
        build("TEXTS, LENGTHS = 'texts.txt', (500, 600)")
    assert contents(tmp_path) == before
