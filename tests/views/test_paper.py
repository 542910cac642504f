"""Sweeps' and comparisons' tables and figures, on a screen and on paper."""

import math
import string
import subprocess
import sys

import pytest
from bs4 import BeautifulSoup

import kit
from kit.views import latex
from tests.view_samples import HOSTILE, make_report, make_run, make_sweep, needs, run_with


def rows(table):
    return [line.removesuffix(r" \\").split(" & ") for line in table.splitlines() if " & " in line]


def test_a_sweeps_table_by_hand():
    table = make_sweep().to_latex("forget_prob", "retain_prob", labels={"ga": "GA", 0.2: "high"})
    head, *body = rows(table)
    # The standard deviation is 0.1, and 4.303 × 0.1 / √3 is 0.248.
    assert body == [
        [r"\textit{original}", "", "", "$1.000$", "$1.000$"],
        [r"\textit{retrained}", "", "", "$0.300$", "$0.950$"],
        ["GA", "0.1", "3", r"$0.200 \pm 0.248$", r"$0.900 \pm 0.000$"],
        ["GA", "high", "1 of 3", "$0.500$", "$0.900$"],
        ["npo", "0.1", "0 of 3", "--", "--"],
    ]
    assert r"\rightarrow" in head[3] and r"\uparrow" in head[4]
    assert r"95\% t interval" in table and "Left out: 1 diverged, 4 not run." in table
    table = make_sweep().to_latex("forget_prob", spread="sd")
    assert r"$0.200 \pm 0.100$" in table and "standard deviation" in table


def test_a_metric_of_the_users_has_only_the_arrow_that_they_give_and_its_own_n():
    sweep = make_sweep()
    del sweep.runs["ga0.10"].metrics["mine"]
    assert "arrow" not in sweep.to_latex("mine")
    head, _, _, first, *_ = rows(sweep.to_latex("mine", aims={"mine": "lower"}))
    assert r"\downarrow" in head[3]
    assert first[3] == r"$2.0{\times}10^{-7} \pm 0.000$ ($n = 2$)"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": {"npoo": "NPO"}}, "Did you mean 'npo'"),
        ({"aims": {"mien": "lower"}}, "Did you mean 'mine'"),
        ({"aims": {"mine": "low"}}, "Did you mean 'lower'"),
        ({"spread": "std"}, "Did you mean 'sd'"),
    ],
)
def test_a_slip_in_a_tables_options_is_named(options, message):
    with pytest.raises(kit.InputError, match=message):
        make_sweep().to_latex(**options)


def test_a_comparison_averages_only_the_runs_that_are_given_as_one_list():
    stopped = run_with(0.9)
    stopped.status, stopped.report = "interrupted", None
    seeds = [run_with(0.1), run_with(0.3), stopped]
    table = kit.compare({"mine": seeds}, seeds[:2]).to_latex("forget_prob", spread="sd")
    assert [row[0] for row in rows(table)[1:3]] == [r"\textit{original}", r"\textit{retrained}"]
    assert rows(table)[3:] == [
        ["mine", "2 of 3", r"$0.200 \pm 0.141$"],
        [r"npo\_kl", "1", "$0.100$"],
        [r"npo\_kl (2)", "1", "$0.300$"],
    ]
    seeds[1].report = make_report(original=make_report(0.5))
    assert "original" not in kit.compare(seeds[:2]).to_latex()


@pytest.mark.filterwarnings("ignore::kit.KitWarning")
def test_tables_with_hostile_text_compile(tmp_path):
    needs("kpsewhich", "booktabs.sty")
    every = "".join(map(chr, [*range(0x500), *range(0x2000, 0x2300), 0xD800, 0x1F600]))
    names = [HOSTILE, "[1pt] a", "* a", r"\input{x} ^^M", "a\n\nb", "$$", "β 語", "", "a " * 9000]
    names += [*string.punctuation, *(every[at : at + 15] for at in range(0, len(every), 15))]
    tables = [kit.compare({name: make_run() for name in names}).to_latex()]
    for name in names[:9]:
        labels = {"mine": f"a long heading {name}", "original": name, "method": name}
        tables.append(make_sweep(name).to_latex("mine", labels=labels))
    tables.append(kit.compare([run_with(x) for x in (math.inf, math.nan, -1e9)]).to_latex())
    runs = {HOSTILE: make_run(), "b": make_run()}
    runs["b"].report = make_report(0.5)
    tables.append(kit.compare(runs).to_latex(against=HOSTILE, labels={"model_utility": HOSTILE}))
    assert "*}" in tables[-1] and "Not tested" in tables[-1]
    opening = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "a.tex").write_text("\n\n".join([opening, *tables, r"\end{document}"]), "ascii")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "a"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    log = (tmp_path / "a.log").read_text("latin-1")
    assert done.returncode == 0 and "Missing character" not in log, log[-2000:]


def test_text_stays_what_it_was_and_a_missing_character_is_told():
    assert latex.escape("a<b|c--d \\x") == r"a$<$b$\vert$c-{}-d $\backslash$x"
    with pytest.warns(kit.KitWarning, match="cannot set '語'"):
        assert latex.escape("語") == "{[}U+8A9E]"


def test_runs_that_never_began_are_not_failures_and_the_sweep_says_how_to_go_on():
    sweep = make_sweep()
    counts = sweep.summary()[["n", "failed", "not_run"]].values.tolist()
    assert counts == [[3, 0, 0], [1, 1, 1], [0, 0, 3]]
    shown = BeautifulSoup(sweep.html(), "html.parser")
    for text in (repr(sweep), shown.text):
        assert "Not run: 4 of 9. To go on, make the same call again." in text
    cells = [[cell.text for cell in row] for row in shown.tbody]
    assert cells[2][:4] == ["npo", "0.1", "0", "not run"] and cells[4][0] == "retrained"
    sweep.runs.clear()
    for point in sweep.points:
        point["status"] = "not run"
    assert "9 of 9" in repr(sweep) and "0 of 3" in sweep.to_latex()
    assert sweep.plot().data and sweep.heat_map("lr", "method").data


def test_the_trade_off_has_labels_intervals_and_verdicts():
    sweep = make_sweep()
    means = next(sweep.plot().paper().select_traces({"name": "ga"}))
    assert means.text == ("0.1", "0.2")
    assert means.error_x.array == pytest.approx([0.2484, math.nan], abs=1e-4, nan_ok=True)
    assert means.hovertext[1].endswith(
        f"1 {sweep.runs['ga0.20'].verdict}<br>1 diverged<br>1 not run"
    )


def test_in_every_heat_map_the_strongest_colour_is_at_the_metrics_aim():
    figure = make_sweep().heat_map("lr", "method", "forget_prob", "retain_prob", "mine")
    forget, retain, mine = figure.data
    assert [x.zmid for x in (forget, retain)] == pytest.approx([0.3, 0.95])
    assert forget.colorscale == retain.colorscale
    assert len({colour for _, colour in mine.colorscale}) == 1
    assert forget.text[0][0].startswith("0.200 ±0.248<br>") and "not run" in forget.text[1][0]
    assert (forget.y[-1], forget.z[-1]) == ("retrained", [0.3, 0.3])


def test_on_paper_the_panels_fit_the_width_and_the_figure_itself_stays():
    figure = make_run().plot()
    before, column, page = figure.to_json(), figure.paper().layout, figure.paper(7).layout
    assert (column.grid.rows, column.grid.columns) == (3, 1)
    assert (page.grid.rows, page.grid.columns, page.width) == (1, 3, 672)
    assert figure.to_json() == before
    long = make_run("a name that is far too long for one column").plot_tokens()
    assert "<br>" in long.paper().layout.annotations[0].text


def test_saving_names_a_wrong_format_and_a_missing_extra(tmp_path, monkeypatch):
    with pytest.raises(kit.InputError, match="Known: pdf, svg, png"):
        make_run().plot().save(tmp_path / "a.eps")
    monkeypatch.setenv("BROWSER_PATH", str(tmp_path / "no browser"))
    with pytest.raises(kit.InputError, match="needs Chrome or Chromium"):
        make_run().plot().save(tmp_path / "a.pdf")
    monkeypatch.setitem(sys.modules, "kaleido", None)
    with pytest.raises(kit.InputError, match="pip install kaleido"):
        make_run().plot().save(tmp_path / "a.pdf")


def test_an_interval_of_a_share_ends_at_0_and_1_and_no_spread_is_shown_as_none():
    sweep = make_sweep()
    del sweep.points[2:]
    for key, x in (("ga0.10", 0.1), ("ga0.11", 0.3)):
        sweep.runs[key].metrics.update(a_prob=x, b=x, c=25 + x / 10)
    sweep.marks = {"retrained": {"a_prob": 0.1, "b": 0.1}}
    sweep.noise = {"a_prob": 0.3, "b": 0.3}
    _, drawn, _, star = sweep.plot("a_prob", "b").data
    assert [*drawn.error_x.arrayminus, *drawn.error_x.array] == pytest.approx([0.2, 0.8])
    assert [*drawn.error_y.arrayminus, *drawn.error_y.array] == pytest.approx([1.2706] * 2, 1e-4)
    assert [*star.error_x.arrayminus, *star.error_x.array] == pytest.approx([0.1, 0.3])
    assert star.error_y.arrayminus == pytest.approx([0.3])
    assert r"$25.0 \pm 0.01$" in sweep.to_latex("c", spread="sd")


def test_a_heat_map_averages_the_seeds_that_did_not_fail():
    cells = make_sweep().heat_map("lr", "method", "forget_prob").data[0]
    assert cells.z[0] == pytest.approx([0.2, 0.5])
