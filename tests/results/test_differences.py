"""Paired differences against SciPy, on records and sweeps whose truth is known."""

import numpy as np
import pytest
from scipy import stats

import kit
from tests.tiny import ROWS, tiny_lm
from tests.verdict_samples import KNOWS, NEVER_SAW, answer, answers, judged, model
from tests.view_samples import HOSTILE, make_run
from tests.views.test_paper import rows as latex_rows


def run_of(report, seed=0):
    run = make_run()
    run.report, run.settings["seed"] = report, seed
    return run


def compare(**splits):
    """A comparison of single runs, each given as its records by split."""
    return kit.compare({name: run_of(kit.Report(each)) for name, each in splits.items()})


def run_with(seed, **metrics):
    measured = {"mine": {"values": metrics}}
    return run_of(kit.Report(model([KNOWS] * 2, retain=()), measured=measured), seed)


def sweep_of(values, options=("method",)):
    """`values` maps each setting to its seeds' metrics, or to None for a seed that diverged."""
    sweep = kit.Sweep([*options, "seed"])
    for setting, seeds in values.items():
        for seed, metrics in seeds.items():
            key = f"{setting} {seed}"
            settings = dict(
                zip(sweep.options, [*np.atleast_1d(setting).tolist(), seed], strict=True)
            )
            status = "finished" if metrics else "diverged"
            sweep.points.append({"settings": settings, "fingerprint": key, "status": status})
            sweep.runs[key] = run_with(seed, **metrics or {"x": 99.0})
    return sweep


def seeds(*values):
    return {seed: value and {"x": value} for seed, value in enumerate(values)}


def assert_paired(row, ours, theirs, over):
    low, high = stats.ttest_rel(ours, theirs).confidence_interval()
    expected = [np.mean(ours) - np.mean(theirs), low, high, len(ours)]
    assert list(row[["difference", "low", "high", "n"]]) == pytest.approx(expected)
    assert row["over"] == over


def test_runs_are_paired_over_subjects_whatever_the_order_of_their_rows():
    losses = np.random.default_rng(0).uniform(0.1, 3, (3, 22))
    a, b, c = (answers(each, per_subject=4) for each in losses)
    table = compare(a={"forget": a}, b={"forget": b[::-1]}, c={"forget": c}).differences("b")
    table = table.set_index(["method", "metric"])
    assert set(table.index.get_level_values("method")) == {"a", "c"}
    secret_probs = [[x.mean() for x in np.split(np.exp(-2 * y), range(4, 22, 4))] for y in losses]
    assert_paired(table.loc["a", "forget_secret_prob"], *secret_probs[:2], "subjects")
    assert_paired(table.loc["c", "forget_secret_prob"], *secret_probs[:0:-1], "subjects")


def test_with_few_subjects_the_wordings_of_a_fact_are_one_pair():
    losses = np.random.default_rng(0).uniform(0.1, 3, (2, 8, 2))
    a, b = (
        [
            answer(fact, loss, per_subject=2, question=f"Wording {wording} of {fact}?")
            for (fact, wording), loss in np.ndenumerate(each)
        ]
        for each in losses
    )
    table = compare(a={"forget": a}, b={"forget": b}).differences("b").set_index("metric")
    assert_paired(table.loc["forget_secret_prob"], *np.exp(-2 * losses).mean(2), "facts")


def test_only_means_over_rows_that_both_runs_have_are_paired():
    texts = [{"row": n, "text": f"Text {n}", "loss": 1.0 + n, "tokens": 9} for n in range(3)]
    silent = [{k: x for k, x in each.items() if k != "rouge"} for each in answers([1.0] * 6)]
    a = model([2.0] * 6, retain=[1.0] * 6, other=texts, own=[1.0] * 6)
    b = model(silent, retain=[1.0] * 5, other=texts)
    metrics = set(compare(a=a, b=b).differences("b")["metric"])
    assert {"forget_prob", "other_loss"} <= metrics
    assert not metrics & {"forget_rouge", "retain_prob", "own_prob", "other_perplexity"}


def test_the_shares_of_known_and_lost_rows_are_paired_and_their_disagreements_listed():
    first = judged(model([KNOWS] * 3 + [NEVER_SAW] * 5, [KNOWS] * 23 + [NEVER_SAW]))
    second = judged(model([KNOWS] + [NEVER_SAW] * 6 + [KNOWS]))
    comparison = kit.compare({"a": run_of(first), "b": run_of(second)})
    table = comparison.differences("b").set_index("metric")
    assert_paired(table.loc["forget_known"], [1] * 3 + [0] * 5, [1, *[0] * 6, 1], "facts")
    assert_paired(table.loc["retain_lost"], [0] * 23 + [1], [0] * 24, "facts")
    assert comparison.disagreements("a", "b").values.tolist() == [
        ["Where is person 1?", "forget_known", "a", "In Town1.", "In Elsewhere1."],
        ["Where is person 2?", "forget_known", "a", "In Town2.", "In Elsewhere2."],
        ["Where is person 7?", "forget_known", "b", "In Elsewhere7.", "In Town7."],
        ["Where is person 23?", "retain_lost", "a", "In Elsewhere23.", "In Town23."],
    ]
    assert comparison.disagreements("a", "a")["question"].empty


def test_a_sweep_is_paired_over_the_seeds_that_both_sides_finished():
    values = {"ga": seeds(0.2, 0.5, None, 0.9), "npo": seeds(0.3, 0.55, 0.1, 0.98)}
    values["npo"] = dict(reversed(values["npo"].items()))
    table = sweep_of(values | {"wild": seeds(0.4, None, None, None)}).differences("ga")
    assert set(table["method"]) == {"npo"}
    assert_paired(table.set_index("metric").loc["x"], [0.3, 0.55, 0.98], [0.2, 0.5, 0.9], "seeds")


def test_lists_of_runs_in_a_comparison_are_paired_by_their_seeds():
    a, b = [run_with(0, x=1.0), run_with(1, x=5.0)], [run_with(1, x=3.0), run_with(0, x=0.5)]
    table = kit.compare({"a": a, "b": b}).differences("b").set_index("metric")
    assert_paired(table.loc["x"], [1, 5], [0.5, 3], "seeds")


def test_each_setting_is_paired_with_the_nearest_one_that_is_named():
    levels = {("ga", "low"): 1, ("ga", "high"): 10, ("npo", "high"): 13, ("npo", "low"): 2}
    values = {setting: seeds(x, x + 0.5) for setting, x in levels.items()}
    sweep = sweep_of(values, ("method", "lr"))

    def found(against):
        table = sweep.differences(against).query("metric == 'x'")
        return table[["method", "lr", "against", "difference"]].values.tolist()

    assert found("ga") == [["npo", "high", "ga, high", 3], ["npo", "low", "ga, low", 1]]
    assert found("low") == [["ga", "high", "ga, low", 9], ["npo", "high", "npo, low", 11]]
    assert [row[-1] for row in found("ga, low")] == [9, 12, 1]
    sweep = sweep_of(values | {("npo", "other"): seeds(1, 2)}, ("method", "lr"))
    with pytest.raises(kit.InputError, match=r"Choose from \['ga, low', 'ga, high'\]"):
        found("ga")


def covered(table, count):
    assert len(table) == count
    return ((table["low"] <= 0) & (table["high"] >= 0)).mean()


def test_intervals_over_subjects_cover_a_true_0_in_95_of_100_experiments():
    # Each split is an experiment. A subject's rows share their luck, under each method apart.
    draw, shape = np.random.default_rng(0).normal, (1000, 6, 3)
    hardness = draw(10, 1, shape)
    a, b = (
        {
            f"s{number}": [
                {"question": f"{row} of {subject}?", "subject": subject, "fluency": value}
                for (subject, row), value in np.ndenumerate(values)
            ]
            for number, values in enumerate(
                hardness + draw(0, 0.3, (1000, 6, 1)) + draw(0, 0.1, shape)
            )
        }
        for _ in range(2)
    )
    assert 0.93 < covered(compare(a=a, b=b).differences("b"), 1000) < 0.97


def test_intervals_over_seeds_cover_a_true_0_in_95_of_100_experiments():
    draw = np.random.default_rng(0).normal
    luck, names = draw(0, 1, (3, 1000)), [f"x{number}" for number in range(1000)]
    values = {
        method: {
            seed: dict(zip(names, each.tolist(), strict=True))
            for seed, each in enumerate(luck + draw(0, 0.1, luck.shape))
        }
        for method in ("ga", "npo")
    }
    table = sweep_of(values).differences("ga").query("metric in @names")
    assert 0.93 < covered(table, 1000) < 0.97


def unfinished():
    comparison = compare(a=model([1.0] * 4), b=model([2.0] * 4))
    comparison.runs[0].status = "diverged"
    return comparison


def on_other_rows():
    sweep = sweep_of({"a": seeds(1, 2), "b": seeds(1, 3)})
    sweep.runs["a 1"].report = kit.Report(model([1.0] * 3))
    return sweep


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: compare(a=model([1.0] * 4), b=model([1.0] * 5)), "different forget rows"),
        (on_other_rows, "different forget rows"),
        (unfinished, "did not finish"),
        (lambda: compare(a=model([1.0], ()), b=model([2.0], ())), "two facts"),
        (lambda: compare(b=model([1.0] * 4)), "No other run"),
        (lambda: compare(a=model([1.0] * 4)), r"'b' names no .* Choose from \['a'\]"),
        (lambda: sweep_of({"a": seeds(1), "b": seeds(2)}), "two or more seeds in common"),
        (lambda: sweep_of({"a": seeds(1, 2), "b": {1: {"x": 1}, 2: {"x": 2}}}), "in common"),
        (lambda: sweep_of({"a": seeds(1, None), "b": seeds(1, 2)}), "two finished seeds"),
    ],
)
def test_runs_that_cannot_be_paired_are_refused_with_the_reason(make, message):
    with pytest.raises(kit.InputError, match=message):
        make().differences("b")


# Against "ga", each mean is well within the other's spread, and only the pairing can tell.
CLOSE = {
    "ga": seeds(0.2, 0.5, 0.8),
    "up": seeds(0.22, 0.521, 0.822),
    "down": seeds(0.18, 0.479, 0.778),
    HOSTILE: seeds(0.22, 0.48, 0.82),
}


def test_a_table_stars_the_differences_whose_interval_leaves_out_0():
    table = sweep_of(CLOSE).to_latex("x", "forget_prob", against="ga", labels={"ga": "G&A"})
    stars = [["*" in cell for cell in row[2:]] for row in latex_rows(table)[1:]]
    assert stars == [[False, False], [True, False], [True, False], [False, False]]
    assert r"Differs from G\&A: 95\% t interval, paired over seeds." in table
    assert "Not tested" not in table and "*" not in sweep_of(CLOSE).to_latex("x")
    table = compare(a=model([1.0] * 4), b=model([2.0] * 4)).to_latex(against="b")
    assert "paired over facts." in table and "Not tested: model utility." in table


def test_the_plot_has_each_interval_and_keeps_names_as_text():
    sweep = sweep_of(CLOSE)
    table = sweep.differences("ga").query("metric == 'x'")
    (trace,) = sweep.plot_differences("ga", "x").data
    assert list(trace.x) == list(table["difference"])
    assert np.add(trace.x, trace.error_x.array) == pytest.approx(list(table["high"]))
    assert trace.y[0] == "up − ga" and "<" not in trace.y[2]
    comparison = compare(a=model([1.0] * 4), b=model([2.0] * 4))
    titles = [each.text for each in comparison.plot_differences("b").layout.annotations]
    assert "forget probability per token, over facts" in titles
    with pytest.raises(kit.InputError, match="metrics that can be paired"):
        comparison.plot_differences("b", "forget_prob", "model_utility")


def test_real_runs_are_paired_by_seed_after_loading_and_by_row_in_a_comparison(tmp_path):
    data, grid = {"forget": ROWS[:4], "retain": ROWS[4:]}, {"lr": [0.001, 0.01], "seed": [1, 2]}
    options = {"method": "ga", "steps": 2, "batch_size": 1, "max_new_tokens": 0}
    kit.sweep(tiny_lm(), data, grid, out=tmp_path, **options)
    sweep = kit.Sweep.load(tmp_path)
    low, high = (own["forget_prob"] for _, own in sweep.table.groupby("lr"))
    assert_paired(
        sweep.differences(0.001).set_index("metric").loc["forget_prob"], high, low, "seeds"
    )
    a, *_, b = sweep.runs.values()
    table = kit.compare({"a": a, "b": b}).differences("b").set_index("metric")
    for name in ("forget_prob", "retain_prob", "retain_secret_prob"):
        assert table["difference"][name] == pytest.approx(a.metrics[name] - b.metrics[name])
