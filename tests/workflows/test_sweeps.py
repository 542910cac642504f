import csv
import math
import weakref

import numpy as np
import pytest
import torch
from scipy.stats import t as student

import kit
from kit.evaluation.general_text import PASSAGES
from tests.tiny import ROWS, tiny_lm

pytestmark = pytest.mark.integration

DATA = {"forget": ROWS[:4], "retain": ROWS[4:]}
QUICK = {"steps": 3, "batch_size": 2, "max_new_tokens": 0}
GRID = {"method": ["ga", "npo_nll"], "lr": [1e-3, 1e-2], "seed": [0, 1]}


@pytest.fixture(scope="module")
def lm():
    return kit.train(tiny_lm(), {"nll": kit.Term(kit.objectives.nll, ROWS)}, steps=50, lr=2e-2)[0]


@pytest.fixture(scope="module")
def swept(lm, tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    return (
        kit.sweep(lm, DATA, GRID, out=out, retrained=[tiny_lm(seed=1), tiny_lm(seed=2)], **QUICK),
        out,
    )


@pytest.fixture
def trained(monkeypatch):
    """The names of the runs that were really trained."""
    names, real = [], kit.workflows.sweeps.runs.unlearn
    monkeypatch.setattr(
        "kit.workflows.sweeps.runs.unlearn",
        lambda *args, **o: names.append(args[2].name) or real(*args, **o),
    )
    return names


def test_each_row_is_what_unlearn_gives(lm, swept):
    table = swept[0].table
    assert len(table) == 8
    for _, row in table.iloc[[0, 7]].iterrows():
        _, run = kit.unlearn(lm, DATA, row["method"], lr=row["lr"], seed=int(row["seed"]), **QUICK)
        assert row["forget_prob"] == pytest.approx(run.metrics["forget_prob"], rel=1e-3)
        settings = swept[0].runs[row["fingerprint"]].settings
        assert settings["model_fingerprint"] == lm.fingerprint()
        assert settings["versions"]["torch"].startswith(torch.__version__[:4])


def test_the_summary_the_front_and_the_noise_floor_by_hand(swept):
    sweep = swept[0]
    groups, summary = sweep.table.groupby(["method", "lr"])["forget_prob"], sweep.summary()
    assert list(summary["forget_prob"]) == pytest.approx(list(groups.mean()))
    assert list(summary["forget_prob_ci"]) == pytest.approx(
        list(groups.sem() * student.ppf(0.975, 1))
    )
    points = summary[["forget_prob", "retain_prob"]].to_numpy()
    unbeaten = [
        f for f, u in points if not any(g <= f and v >= u and (g, v) != (f, u) for g, v in points)
    ]
    assert list(sweep.pareto()["forget_prob"]) == sorted(unbeaten)
    a, b = (
        kit.evaluate(tiny_lm(seed=seed), DATA, max_new_tokens=0).metrics["retain_prob"]
        for seed in (1, 2)
    )
    assert sweep.noise["retain_prob"] == pytest.approx(abs(a - b))
    assert np.array(sweep.heat_map("lr", "method").data[0].z[:-1]).ravel() == pytest.approx(
        list(groups.mean())
    )
    assert "retrained ± noise floor" in [trace.name for trace in sweep.plot().data]


def test_a_stored_sweep_opens_whole(swept):
    loaded = kit.Sweep.load(swept[1])
    assert loaded.table.equals(swept[0].table)
    assert repr(loaded) == repr(swept[0])


def test_an_interrupted_sweep_does_only_what_is_missing_and_gives_the_same_table(
    lm, swept, tmp_path, monkeypatch
):
    names, real = [], kit.workflows.sweeps.runs.unlearn

    def unlearn(*args, **options):
        names.append(args[2].name)
        if len(names) == 6:
            raise KeyboardInterrupt
        return real(*args, **options)

    monkeypatch.setattr("kit.workflows.sweeps.runs.unlearn", unlearn)
    options = {"out": tmp_path, "retrained": [tiny_lm(seed=1), tiny_lm(seed=2)], **QUICK}
    with pytest.raises(kit.Interrupted, match="5 of the sweep's 8 runs") as stop:
        kit.sweep(lm, DATA, GRID, **options)
    assert list(stop.value.run.table["status"]) == ["finished"] * 5 + ["not run"] * 3
    assert len(kit.Sweep.load(tmp_path).runs) == 5
    assert kit.sweep(lm, DATA, GRID, **options).table.equals(swept[0].table)
    assert len(names) == 6 + 3


def cell(source):
    scope = {}
    exec(source, scope)
    return scope["mine"]


SOURCE = (
    "K = 2.0\ndef scale(x): return K * x\ndef mine(t, nats=1.0): return scale(t.logp + nats).relu()"
)


def test_an_edited_objective_is_run_again_and_an_unchanged_one_is_not(lm, tmp_path, trained):
    edits = [
        ("", ""),
        ("\n", "  # a remark\n\n"),
        ("K = 2.0", "K = 3.0"),
        ("K * x", "K + x"),
        ("=1.0", "=1.5"),
    ]
    for old, new in [*edits, ("relu", "exp")]:
        kit.sweep(
            lm, DATA, {"method": ["ga", cell(SOURCE.replace(old, new))]}, out=tmp_path, **QUICK
        )
    assert trained == ["ga"] + ["mine"] * 5
    kit.sweep(lm, DATA | {"forget": ROWS[:3]}, {"method": ["ga"]}, out=tmp_path, **QUICK)
    kit.sweep(tiny_lm(), DATA, {"method": ["ga"]}, out=tmp_path, **QUICK)
    assert trained.count("ga") == 3


def test_runs_share_the_baselines_and_one_model_is_alive(lm, monkeypatch):
    scored, models, alive, real = [], [], [], kit.model.scoring.scorer.Scorer.run

    def run(scorer, requests):
        if scorer.model is lm.model:
            scored.extend(span for request in requests for span in request.spans)
        return real(scorer, requests)

    def count(model, run):
        models.append(weakref.ref(next(model.model.parameters())))
        alive.append(sum(each() is not None for each in models))

    monkeypatch.setattr("kit.model.scoring.scorer.Scorer.run", run)
    kit.sweep(
        lm,
        DATA,
        {"method": ["npo_kl", "tnpo_kl"], "seed": [0, 1]},
        callbacks=[count],
        **QUICK | {"steps": 1},
    )
    # The rows and the general text once for the report, and the reference on each run's batches.
    general = sum(len(lm.encoder.windows(x)) for x in PASSAGES)
    assert len(scored) == len(ROWS) + general + 4 * 2 * QUICK["batch_size"]
    assert alive == [1, 1, 1, 1]


def test_failed_runs_are_marked_rows(lm):
    def greedy(t, appetite=0):
        if appetite and len(t.logp) > 20:
            raise torch.OutOfMemoryError
        return t.logp

    with pytest.warns(kit.KitWarning):
        sweep = kit.sweep(
            lm,
            DATA,
            {"appetite": [1, 0], "lr": [1e30, 1e-3]},
            method=greedy,
            steps=4,
            max_new_tokens=0,
        )
    assert list(sweep.table["status"]) == ["out of memory", "out of memory", "diverged", "finished"]
    assert list(sweep.summary()["failed"]) == [1, 1, 1, 0]
    assert list(sweep.pareto()["lr"]) == [1e-3]


def test_a_setting_is_varied_only_for_the_methods_that_have_it(lm):
    grid = {"method": ["ga", "npo_nll"], "beta": np.array([0.1, 1.0]), "retain_weight": [1, 2]}
    sweep = kit.sweep(lm, DATA, grid, **QUICK | {"steps": 1})
    assert [tuple(p["settings"].values()) for p in sweep.points] == [
        ("ga", None, None),
        *(("npo_nll", beta, weight) for beta in (0.1, 1.0) for weight in (1, 2)),
    ]
    losses = [run.history["forget"][0] for run in sweep.runs.values()][1::2]
    assert losses == pytest.approx([2 / beta * math.log(2) for beta in (0.1, 1.0)], rel=1e-3)


def test_formulas_stay_text_in_the_csv(lm, tmp_path):
    sweep = kit.sweep(lm, DATA, {"name": ["=1+1", "@x"], "seed": [0]}, method="ga", **QUICK)
    sweep.to_csv(tmp_path / "table.csv")
    with (tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == ["'=1+1", "'@x"]
    assert float(rows[0]["forget_prob"]) == sweep.table["forget_prob"][0]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"lr": [1e-3]}, "which method"),
        ({"method": "ga"}, "must be a list"),
        ({"method": ["ga"], "beta": [1]}, "Unknown option of these methods 'beta'"),
        ({"method": ["ga", "rmu_9"]}, "no layer 9"),
        ({"method": ["ga"], "lr": [1e-3, -1]}, "lr must be"),
        ({"method": ["ga"], "steps": [1]}, "both in the grid"),
        ({"method": ["ga"], "inplace": [True]}, "same model"),
    ],
)
def test_a_bad_grid_is_refused_before_the_first_run(lm, trained, grid, message):
    with pytest.raises(kit.InputError, match=message):
        kit.sweep(lm, DATA, grid, **QUICK)
    assert not trained
