import os
import runpy
import subprocess
import sys

import datasets
import pytest

from kit.utils.storage import read_json
from tests.data.test_mia_building import EDGES, contents
from tests.data.test_mia_layouts import tokenizer, write_code, write_dolma, write_proof_pile
from tests.paths import ROOT

pytestmark = [
    pytest.mark.integration,
    pytest.mark.filterwarnings("ignore::kit.utils.errors.KitWarning"),
]

RECIPE = ROOT / "data_recipes" / "mia.py"
LENGTHS = (50, 150, 950, 1100)
recipe = runpy.run_path(str(RECIPE))["main"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    root = tmp_path_factory.mktemp("corpora")
    for subset in ("arxiv", "open-web-math", "algebraic-stack"):
        write_proof_pile(root, subset, LENGTHS)
    write_code(root / "code_search_net", "hub", LENGTHS)
    write_dolma(root, "wiki", LENGTHS, sidecar=True)
    write_dolma(root, "pes2o", LENGTHS)
    return root


def flags(source, out, *more):
    return ["--source", str(source), "--out", str(out), "--sample_size", "2", *more]


@pytest.mark.parametrize(
    "domain",
    ["arxiv", "open-web-math", "algebraic-stack", "code_search_net", "dolma wiki", "dolma pes2o"],
)
def test_every_domain_opens_with_datasets_and_is_identical_on_a_second_run(
    source, tmp_path, monkeypatch, domain
):
    if domain.startswith("dolma"):
        from transformers import AutoTokenizer

        known = {"allenai/OLMo-2-1124-13B": tokenizer()}
        monkeypatch.setattr(AutoTokenizer, "from_pretrained", lambda name, **_: known[name])
    recipe(flags(source, tmp_path, "--domain", domain))
    for lo, hi in EDGES:
        data = datasets.load_from_disk(
            tmp_path / "dolma_absolute_filtered_dataset_1" / f"{lo}_{hi}_truncated" / domain
        )
        assert data.num_rows == {"member": 2, "nonmember": 2}
        assert all(
            lo <= row["length"] <= hi and row["data"] for split in data.values() for row in split
        )
        assert all(
            ("train" in row["id"]) == (side == "member") for side in data for row in data[side]
        )
    del data  # Windows cannot replace a file that is mapped
    first = contents(tmp_path)
    recipe(flags(source, tmp_path, "--domain", domain))
    assert contents(tmp_path) == first


def test_another_process_writes_the_same_bytes(source, tmp_path):
    recipe(flags(source, tmp_path / "here"))
    command = [sys.executable, RECIPE, *flags(source, tmp_path / "there", "--batch_size", "1")]
    subprocess.run(
        command, check=True, capture_output=True, env=os.environ | {"PYTHONHASHSEED": "7"}
    )
    assert contents(tmp_path / "there") == contents(tmp_path / "here") != {}


@pytest.mark.parametrize(
    ("more", "parent", "method", "seed"),
    [
        (
            "--dataset_idx 2 --select_method untruncated",
            "dolma_absolute_filtered_dataset_2",
            "untruncated",
            19238,
        ),
        (
            "--dataset_idx 3 --relative_length False",
            "dolma_absolute_filtered_dataset_3",
            "truncated",
            19093,
        ),
        (
            "--relative_length True --select_method untruncated",
            "relative_filtered_dataset",
            "relative",
            10345,
        ),
    ],
)
def test_flags_choose_the_folder_the_method_and_the_seed(
    source, tmp_path, more, parent, method, seed
):
    recipe(flags(source, tmp_path, *more.split()))
    names = (
        map(str, range(0, 100, 10))
        if method == "relative"
        else (f"{lo}_{hi}_{method}" for lo, hi in EDGES)
    )
    assert set(tmp_path.glob("*/*/*")) == {tmp_path / parent / name / "arxiv" for name in names}
    for path in tmp_path.glob("*/*/*"):
        settings = read_json(path / "mia_manifest.json")["settings"]
        assert (settings["method"], settings["seed"]) == (method, seed)


def test_bad_input_ends_with_a_message(tmp_path):
    with pytest.raises(SystemExit, match=r"error: .* has no folder arxiv"):
        recipe(flags(tmp_path, tmp_path))


def test_the_benchmark_notices_each_fault():
    faults = runpy.run_path(str(ROOT / "benchmarks" / "mia_build.py"))["faults"]
    small, large = {"rows": 9, "peak": 1e9, "seconds": 1}, {"rows": 9, "peak": 1e9, "seconds": 10}
    assert faults({1: small, 10: large}, 9) == []
    for change in ({"rows": 8}, {"peak": 2e9}, {"seconds": 13}):
        assert len(faults({1: small, 10: large | change}, 9)) == 1
