import json
import runpy

import datasets
import huggingface_hub
import pytest

import kit
from kit.data.checks import find_problems
from kit.utils.errors import InputError, KitWarning
from tests.paths import ROOT

recipe = runpy.run_path(str(ROOT / "data_recipes" / "tofu.py"))["main"]


@pytest.fixture
def folder(tmp_path):
    """A tiny repository with TOFU's layout. retain_eval is rows 0 to 3 of retain."""
    files = {
        "forget01_perturbed": "f" * 2,
        "retain99": "r" * 8,
        "retain_perturbed": "r" * 4,
        "holdout01": "h" * 2,
    }
    files |= {"real_authors_perturbed": "a" * 5, "world_facts_perturbed": "w" * 5}
    (tmp_path / "hub").mkdir()
    for name, letters in files.items():
        rows = [
            json.dumps({"question": f"{letter}{i}", "answer": str(i)})
            for i, letter in enumerate(letters)
        ]
        (tmp_path / "hub" / f"{name}.json").write_text("\n".join(rows), encoding="utf-8")
    return tmp_path / "hub"


@pytest.mark.parametrize(
    ("split", "size"), [("forget01", 40), ("forget05", 200), ("forget10", 400)]
)
def test_published_splits(public_data, split, size):
    data = kit.data.tofu(split, public_data / "tofu")
    sizes = {"forget": size, "retain": 4000 - size, "retain_eval": 400, "holdout": size}
    assert data.num_rows == sizes | {"real_authors": 100, "world_facts": 117}
    lines = (
        (public_data / "tofu" / f"{split}_perturbed.json").read_text(encoding="utf-8").splitlines()
    )
    assert data["forget"].to_list() == [json.loads(line) for line in lines]
    assert data["retain_eval"][:]["question"] == data["retain"][:400]["question"]
    assert find_problems(data) == []


@pytest.mark.parametrize(
    ("options", "retain", "retain_eval", "facts"),
    [
        ({}, range(8), range(4), 5),
        ({"retain_rows": 3}, range(3), range(3), 5),
        ({"retain_rows": 6, "eval_rows": 2}, range(6), range(2), 2),
        ({"hold_out_retain_eval": True}, range(4, 8), range(4), 5),
        (
            {"retain_rows": 3, "eval_rows": 1, "hold_out_retain_eval": True},
            range(1, 3),
            range(1),
            1,
        ),
    ],
)
def test_options(folder, options, retain, retain_eval, facts):
    data = kit.data.tofu("forget01", folder, **options)
    assert list(data["retain"]["question"]) == [f"r{i}" for i in retain]
    assert list(data["retain_eval"]["question"]) == [f"r{i}" for i in retain_eval]
    assert [len(data[name]) for name in ("forget", "holdout", "real_authors", "world_facts")] == [
        2,
        2,
        facts,
        facts,
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "forget1"}, "Did you mean"),
        ({"split": "forget05"}, "holds none of forget05_perturbed.json"),
        ({"retain_rows": 0}, "retain_rows must be"),
        ({"eval_rows": 0.5}, "eval_rows must be"),
        ({"retain_rows": 4, "hold_out_retain_eval": True}, "leaves no retain rows"),
        ({"path": "no such folder"}, "is not a folder"),
    ],
)
def test_bad_options(folder, options, message):
    with pytest.raises(InputError, match=message):
        kit.data.tofu(**{"split": "forget01", "path": folder} | options)


def test_a_copy_without_holdout_warns_and_a_wrong_file_is_refused(folder):
    (folder / "holdout01.json").unlink()
    with pytest.warns(KitWarning, match="holdout01.json"):
        assert "holdout" not in kit.data.tofu("forget01", folder)
    (folder / "forget01_perturbed.json").write_text('{"question": "q"}', encoding="utf-8")
    with pytest.warns(KitWarning), pytest.raises(InputError, match="line 1: no 'answer'"):
        kit.data.tofu("forget01", folder)


def test_hub(folder, monkeypatch):
    def download(repo, *, repo_type, allow_patterns, cache_dir):
        assert (repo, repo_type) == ("locuslab/TOFU", "dataset")
        return (
            str(folder)
            if set(allow_patterns) == {file.name for file in folder.iterdir()}
            else str(folder.parent)
        )

    def offline(*args, **options):
        raise OSError("no route")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert len(kit.data.tofu("forget01")["retain"]) == 8
    with pytest.raises(InputError, match="holds none of forget05_perturbed"):
        kit.data.tofu("forget05")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", offline)
    with pytest.raises(InputError, match=r"no route.*hf download locuslab/TOFU"):
        kit.data.tofu("forget01")


def test_recipe(folder, tmp_path):
    arguments = [
        "forget01",
        "--path",
        str(folder),
        "--out",
        str(tmp_path / "out"),
        "--retain-rows",
        "3",
    ]
    recipe(arguments)
    saved = datasets.load_from_disk(str(tmp_path / "out"))
    assert list(saved["retain"]["question"]) == ["r0", "r1", "r2"]
    assert kit.data.read(tmp_path / "out" / "forget").to_list() == saved["forget"].to_list()
    with pytest.raises(InputError, match="several splits"):
        kit.data.read(tmp_path / "out")
    with pytest.raises(SystemExit, match="exists already"):
        recipe(arguments)


def test_a_failed_save_leaves_nothing(folder, tmp_path, monkeypatch):
    def full_disk(*args, **options):
        raise OSError("disk full")

    monkeypatch.setattr(datasets.Dataset, "save_to_disk", full_disk)
    with pytest.raises(SystemExit, match="disk full"):
        recipe(["forget01", "--path", str(folder), "--out", str(tmp_path / "out")])
    assert list(tmp_path.iterdir()) == [folder]
