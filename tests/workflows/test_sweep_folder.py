"""A sweep's folder is the union of its runs, and only runs that differ in their seed alone are
averaged.
"""

import csv
import itertools

import numpy as np
import pytest

import kit
from kit.evaluation import check_rows
from kit.utils import storage
from kit.workflows import sweeps
from tests.tiny import ROWS, tiny_lm

pytestmark = pytest.mark.integration

DATA = {"forget": ROWS[:2], "retain": ROWS[2:4]}
QUICK = {"steps": 1, "batch_size": 1, "max_new_tokens": 0}


def sweep(out, grid=None, lm=None, data=DATA, **options):
    return kit.sweep(lm or tiny_lm(), data, grid or {"method": ["ga"]}, out=out, **QUICK | options)


def stored(out):
    """The sweep, once its table is seen to be in table.csv too."""
    loaded = kit.Sweep.load(out)
    with (out / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == list(loaded.table)
    assert [(row["fingerprint"], row["status"]) for row in rows] == [
        (point["fingerprint"], point["status"]) for point in loaded.points
    ]
    return loaded


def test_a_second_grid_and_one_seed_a_call_add_up(tmp_path):
    first = sweep(tmp_path, {"lr": [0.1, 0.2]}, method="ga")
    second = sweep(tmp_path, {"method": ["ga", "npo"]}, lr=0.1, seed=1)
    assert len(second.table) == 2
    loaded = stored(tmp_path)
    assert loaded.table[["method", "lr", "seed"]].values.tolist() == [
        ["ga", 0.1, 0],
        ["ga", 0.2, 0],
        ["ga", 0.1, 1],
        ["npo", 0.1, 1],
    ]
    summary = loaded.summary()
    assert list(summary["n"]) == [2, 1, 1]
    assert summary["forget_prob"][0] == pytest.approx(
        (first.table.forget_prob[0] + second.table.forget_prob[0]) / 2
    )
    assert loaded.marks == first.marks


@pytest.mark.parametrize(
    ("other", "column"),
    [
        ({"steps": 2}, "steps"),
        ({"clip": 0.5}, "clip"),
        ({"lm": tiny_lm(seed=1)}, "model"),
        ({"data": DATA | {"forget": ROWS[4:6]}}, "data"),
        ({"retrained": tiny_lm(seed=1)}, "retrained"),
    ],
)
def test_runs_that_differ_in_more_than_the_seed_are_kept_apart(other, column, tmp_path):
    sweep(tmp_path, seed=0), sweep(tmp_path, seed=1, **other)
    loaded = stored(tmp_path)
    assert list(loaded.summary()["n"]) == [1, 1] and loaded.varied == ["method", column]
    assert ("original" in loaded.marks) == (column not in ("model", "data"))


def test_a_heat_map_averages_over_seeds_alone():
    result = sweep(None, {"method": ["ga"], "lr": [0.1], "clip": [1e-9, 1.0], "seed": [0, 1]})
    cells = result.heat_map("lr", "method").data[0]
    assert list(cells.y) == ["ga, clip = 1e-09", "ga, clip = 1"]
    assert np.ravel(cells.z) == pytest.approx(
        list(result.table.groupby("clip")["forget_prob"].mean())
    )


def test_a_value_that_a_grid_has_twice_is_one_run():
    assert list(sweep(None, {"method": ["ga"], "seed": [0, 0, 1]}).summary()["n"]) == [2]


def test_a_call_takes_the_runs_that_another_made_meanwhile(tmp_path, monkeypatch):
    seeds, real = [], sweeps.runs.unlearn

    def unlearn(*args, **options):
        seeds.append(options["seed"])
        if seeds == [0]:
            sweep(tmp_path, {"method": ["ga"], "seed": [1, 2]})
        return real(*args, **options)

    monkeypatch.setattr("kit.workflows.sweeps.runs.unlearn", unlearn)
    assert len(sweep(tmp_path, {"method": ["ga"], "seed": [0, 1]}).runs) == 2
    assert seeds == [0, 1, 2] and list(stored(tmp_path).summary()["n"]) == [3]


def test_a_folder_of_other_files_is_refused_and_files_put_into_a_sweeps_stay(tmp_path):
    for name in ("table.csv", "sweep.json"):
        (folder := tmp_path / name).mkdir()
        (folder / name).write_text("{}")
        with pytest.raises(kit.InputError, match=r"no sweep|not a saved sweep"):
            sweep(folder)
        assert [(file.name, file.read_text()) for file in folder.iterdir()] == [(name, "{}")]
    sweep(tmp_path / "out")
    (notes := tmp_path / "out" / "runs" / "notes.json").write_text("{}")
    sweep(tmp_path / "out", seed=1)
    assert len(stored(tmp_path / "out").runs) == 2 and notes.read_text() == "{}"


def test_a_damaged_run_is_made_again(tmp_path):
    (key,) = sweep(tmp_path).runs
    (tmp_path / "runs" / f"{key}.json").write_text("{")
    with pytest.warns(kit.KitWarning, match="counts as not run"):
        sweep(tmp_path)
    assert list(stored(tmp_path).runs) == [key]


def full(*args, **options):
    raise OSError(28, "No space left on device")


def test_a_folder_that_cannot_be_written_is_refused_first_unless_it_has_every_run(
    tmp_path, monkeypatch
):
    sweep(tmp_path)
    monkeypatch.setattr("kit.results.sweep_folder.write_versioned", full)
    monkeypatch.setattr(
        "kit.workflows.sweeps.runs.unlearn", lambda *args, **options: pytest.fail("a run")
    )
    assert len(sweep(tmp_path).runs) == 1
    with pytest.raises(kit.InputError, match=r"cannot write the sweep here.*No space left"):
        sweep(tmp_path, seed=1)


def test_runs_are_returned_while_the_disk_is_full_and_stored_once_it_is_not(tmp_path, monkeypatch):
    real, write = sweeps.runs.unlearn, storage.write_versioned

    def unlearn(*args, **options):
        monkeypatch.setattr(
            "kit.results.sweep_folder.write_versioned", write if options["seed"] == 1 else full
        )
        return real(*args, **options)

    monkeypatch.setattr("kit.workflows.sweeps.runs.unlearn", unlearn)
    with pytest.warns(kit.KitWarning, match="could not be stored.*No space left"):
        assert len(sweep(tmp_path, {"method": ["ga"], "seed": [0, 1, 2]}).runs) == 3
    loaded = stored(tmp_path)
    assert list(loaded.table["status"]) == ["finished", "finished", "not run"]
    assert loaded.summary()[["n", "failed"]].values.tolist() == [[2, 0]]


def test_each_model_is_evaluated_once_and_every_run_gets_all_the_retrained_ones(monkeypatch):
    lm, retrained, measured = tiny_lm(), [tiny_lm(seed=seed) for seed in (1, 2, 3)], []
    probabilities = [
        kit.evaluate(each, DATA, max_new_tokens=0).metrics["forget_prob"] for each in retrained
    ]
    real = check_rows.encode_general
    monkeypatch.setattr(
        "kit.evaluation.check_rows.encode_general",
        lambda *args: measured.append(args[0]) or real(*args),
    )
    result = sweep(None, {"method": ["ga"], "seed": [0, 1]}, lm, retrained=retrained)
    assert measured[:4] == [lm, *retrained] and len(measured) == 4 + 2
    for run in result.runs.values():
        assert [each.metrics["forget_prob"] for each in run.report.references] == probabilities
    largest = max(abs(a - b) for a, b in itertools.combinations(probabilities, 2))
    assert result.noise["forget_prob"] == pytest.approx(largest)


def test_the_share_still_known_comes_first_and_is_averaged_over_the_runs_that_have_it():
    result = sweep(None, {"method": ["ga"], "seed": [0, 1, 2]})
    for run, share in zip(result.runs.values(), (0.25, None, 0.75), strict=True):
        run.metrics.pop("forget_known", None)
        run.metrics.update({} if share is None else {"forget_known": share})
    assert list(result.summary().iloc[0].items())[3] == ("forget_known", 0.5)
    assert repr(result).splitlines()[1].split()[4] == "forget_known"
    assert len(result.heat_map("seed", "method").data) == 2
    cells = result.heat_map("seed", "method", "forget_known").data[0].z[0]
    assert cells == pytest.approx([0.25, np.nan, 0.75], nan_ok=True)
    assert result.plot("forget_known").data


def test_an_edited_table_is_kept_and_the_new_one_goes_beside_it(tmp_path):
    def tables():
        return {file.name: file.read_bytes() for file in tmp_path.glob("*.csv")}

    sweep(tmp_path)
    sweep(tmp_path, seed=1)
    assert list(tables()) == ["table.csv"]
    edited = tables()["table.csv"] + "Notizen für später\n".encode("cp1252")
    (tmp_path / "table.csv").write_bytes(edited)
    for seed in (2, 3):
        sweep(tmp_path, seed=seed)
    kit.Sweep.load(tmp_path).to_csv(tmp_path / "expected.csv")
    expected = tables()["expected.csv"]
    assert tables() == {"table.csv": edited, "table-2.csv": expected, "expected.csv": expected}
