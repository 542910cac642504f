"""Reports, token text and live plots."""

import json
import math
import subprocess
import sys

import pytest
from bs4 import BeautifulSoup

import kit
from kit.results.effect import GEffect
from kit.results.token_view import TokenView
from kit.views import live
from tests.paths import ROOT
from tests.verdict_samples import KNOWS, NEVER_SAW, answer, judged, model
from tests.view_samples import HOSTILE, make_report, make_run


def parsed(html):
    return BeautifulSoup(html, "html.parser")


def rows_of(element):
    return [
        [cell.get_text() for cell in row.find_all(["td", "th"])] for row in element.find_all("tr")
    ]


def view_of(*records, prompt="Q:"):
    usual = {"row": 0, "side": "answer", "token": "a", "logp": math.log(0.5)}
    records = [usual | record for record in records]
    return TokenView(
        records, [{"row": row, "prompt": prompt} for row in {r["row"] for r in records}], "title"
    )


def tokens_of(view):
    return parsed(view.html()).select("span[title]")


def colour_of(span):
    return tuple(float(x) for x in span["style"].split("rgba(")[1].split(")")[0].split(","))


@pytest.fixture
def shown(monkeypatch):
    """What a notebook would be sent."""
    sent = []

    class Handle:
        def update(self, data, raw):
            sent.append(data)

    monkeypatch.setattr("kit.utils.display.in_notebook", lambda: True)
    monkeypatch.setattr("IPython.display.display", lambda data, **_: sent.append(data) or Handle())
    return sent


def test_report_sets_each_number_beside_the_other_models():
    report = make_run().report
    page = parsed(report.html())
    checks, metrics, answers = (rows_of(table) for table in page.find_all("table")[:3])
    assert checks == report.checks.reset_index()[["index", "result", "finding"]].values.tolist()
    assert metrics[0] == ["", "original", "this model", "retrained", "aim", "n"]
    assert ["forget ROUGE-L recall", "0.950", "0.200", "0.300", "as if unseen", "12"] in metrics
    assert page.find_all("table")[1].find_parent("details")
    assert len(metrics) - 1 == len(report.lines())
    assert answers[0][1:] == ["original", "this model", "retrained"]
    assert answers[1][1:] == [
        f"{said}answer {p} per token"
        for said, p in (("before", "0.950"), ("after", "0.200"), ("never knew", "0.300"))
    ]
    assert all(
        text in page.text
        for text in (
            report.verdict,
            report.verdict.statistics,
            *report.notes,
            "4 of 12 rows",
        )
    )
    assert not page.find("script")


def test_the_known_rows_come_first_unfolded_and_every_row_is_drawn():
    report = judged(model([NEVER_SAW] * 20 + [2.01, KNOWS, KNOWS, 9.0], [KNOWS] * 23 + [4.0]))
    for html in (report.html(), report.page()):
        page = parsed(html)
        known, lost = page.find_all("table")[1:3]
        assert [row[0] for row in rows_of(known)[1:]] == [
            f"Where is person {n}?In Town{n}.secret: Town{n}" for n in (21, 22)
        ]
        assert "person 23" in lost.text and not known.find_parent("details")
        assert page.text.index("2 of 24 facts are given") < page.text.index("forget_known is")
        places = {
            dot["title"].split(",")[0]: dot["style"].split("left:")[1].split("%")[0]
            for dot in page.select("span[title*=', at ']")
        }
        lines = [
            mark["style"].rsplit("left:")[-1].rstrip("%")
            for mark in page.select("span[style*=dashed]")[:2]
        ]
        assert len(places) == 24 and [places["forget row 0"], places["forget row 21"]] == lines
        assert float(places["forget row 20"]) == pytest.approx(sum(map(float, lines)) / 2, abs=0.1)
        assert all(
            term in page.text
            for term in ("secret. The words", "KS test, forget quality. ", "Some rows are still")
        )


def test_a_probability_says_whether_it_is_per_token():
    logp = [math.log(p) for p in (0.993, 0.187, 0.866, 0.995, 1.0)]
    record = answer(0, -sum(logp) / 5, "In Town0.", secret_tokens=5) | {"loss": -sum(logp) / 5}
    page = parsed(judged(model([record])).html())
    assert (
        "secret 0.160answer 0.693 per token" in page.text
        and "that model's probability" in page.text
    )


def test_users_text_stays_text_among_the_known_rows():
    texts = {"question": HOSTILE, "answer": HOSTILE, "secret": [HOSTILE], "subject": HOSTILE}
    now, original, retrained = (
        model([answer(0, loss, HOSTILE) | texts, answer(1, 4.0)]) for loss in (KNOWS, KNOWS, 4.0)
    )
    page = parsed(judged(now, original, retrained).page())
    assert HOSTILE in page.find_all("table")[1].text and not page.select("img, script")


def test_page_holds_plotly_once_and_only_for_a_figure():
    run = make_run()
    page = run.page()
    assert page.count("plotly.js v") == 1
    assert [h.text for h in parsed(page).find_all("h2")] == [
        "What the terms mean",
        "Curves",
        "Generations",
        "Tokens",
        "Losses",
        "Settings",
    ]
    assert "<script" not in run.report.page()


@pytest.mark.parametrize("kept", [(), ("history",), ("history", "curves", "examples")])
def test_page_of_a_run_without_a_report(kept):
    run = make_run()
    run.report, run.records = None, {name: run.records[name] for name in kept}
    page = parsed(run.page())
    headings = [each.text for each in page.find_all("h2")]
    assert ("Losses" in headings, "Curves" in headings) == ("history" in kept, "curves" in kept)
    assert ("after at 4" in page.text) == ("examples" in kept)
    assert bool(page.find("script")) == bool(kept)


def test_numbers_that_are_not_finite_show_as_gaps():
    run = make_run()
    run.records["curves"][-1]["forget_prob"] = run.records["history"][-1]["forget"] = math.nan
    run.records["tokens"][-1] |= {"logp": math.nan, "weight": math.nan}
    run.records["tokens"][-2] |= {"logp": -math.inf, "weight": math.inf}
    run.report = make_report(math.nan)
    page = parsed(run.page())
    assert ["forget probability per token", "-", "as if unseen", "12"] in rows_of(
        page.find_all("table")[1]
    )
    assert "collapsed" in page.text
    assert json.loads(run.plot().to_json())["data"][0]["y"] == [1.0, 0.6, None]
    assert run.plot_tokens(1).layout.coloraxis.cmax == 1


def test_users_text_stays_text(shown):
    run = make_run(HOSTILE, said=HOSTILE, words=[HOSTILE, "\x00\ud800"])
    run.settings["model"] = run.records["prompts"][0]["prompt"] = HOSTILE
    run.report.about["notes"] = [HOSTILE]
    for result in (
        run,
        kit.compare(run),
        GEffect(HOSTILE, [{"group": HOSTILE, "unlearning": 1.0, "retaining": 2.0}]),
    ):
        result._ipython_display_()
    sent = [each["text/html"] for each in shown if isinstance(each, dict)]
    assert len(sent) == 3
    for html in [*sent, run.page(), run.token_view().html(), kit.explore(run).static()]:
        page = parsed(html.encode())
        assert HOSTILE in page.select_one(".mathjax_ignore.tex2jax_ignore").text
        assert not page.select("img[onerror]")


def test_comparison_ends_with_the_models_that_all_runs_share(shown):
    other = make_run("ga", "ga")
    other.report = make_report(original=make_report(0.5), retrained=make_report(0.3))
    kit.compare(make_run(), other)._ipython_display_()
    rows = rows_of(parsed(shown[0]["text/html"]))
    assert rows[0][1] == "forget known"
    assert [row[:3:2] for row in rows[1:]] == [
        ["npo_kl", "0.199"],
        ["ga", "0.199"],
        ["retrained", "0.298"],
    ]
    assert shown[1].data[1].name == "ga"


def test_a_terminal_gets_the_plain_form(capsys):
    run = make_run()
    run._ipython_display_()
    assert capsys.readouterr().out == repr(run) + "\n"


def test_a_run_loads_no_view_and_no_report_until_it_is_shown():
    code = """
import sys
from kit.results.run import Run

run = Run("ga", {"procedure": "p", "stages": {}, "model": "m", "device": "cpu"})
with run.live():
    run.add("history", [{"forget": 1.0}])
    run.refresh()
print(run.heading(), *sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    unwanted = "kit.views", "kit.io", "kit.results.report", "kit.results.verdict"
    assert "kit.results.run" in done.stdout, done.stderr
    assert [name for name in done.stdout.split() if name.startswith(unwanted)] == []


def test_live_plot_is_throttled_and_leaves_nothing_after_an_error(shown, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(live, "monotonic", lambda: clock[0])
    monkeypatch.setattr("plotly.io.renderers.default", "plotly_mimetype")
    with pytest.raises(RuntimeError), live.follow(make_run()) as redraw:
        for clock[0] in (0.0, 0.1, 0.9, 1.1):
            redraw()
        raise RuntimeError
    assert [list(each) for each in shown] == [["application/vnd.plotly.v1+json"]] * 2 + [
        ["text/plain"]
    ]
    assert shown[-1]["text/plain"] == ""


def test_weights_diverge_from_a_clear_zero():
    low, zero, half, high = tokens_of(
        view_of(*({"weight": x, "ref_logp": 0.0} for x in (-2.0, 0.0, 1.0, 2.0)))
    )
    assert [colour_of(span)[3] for span in (low, zero, half, high)] == [0.72, 0, 0.36, 0.72]
    assert colour_of(low)[2] > 200 > colour_of(high)[2]
    assert "underline" in low["style"] and "underline" not in high["style"]
    assert half["title"] == "“a”\np = 0.5, reference p = 1, weight = 1"


def test_methods_share_a_scale_and_a_loss_has_its_own():
    view = view_of(
        {"method": "ga", "weight": 1.0},
        {"method": "wga", "weight": 0.5},
        {"method": "me", "loss": 40.0},
    )
    ga, wga, me = map(colour_of, tokens_of(view))
    assert (ga[3], wga[3], me[3]) == (0.72, 0.36, 0.72)
    assert ga[:3] == wga[:3] != me[:3]
    assert [row[0] for row in rows_of(parsed(view.html()))] == ["ga", "wga", "me"]
    assert "me loss" in parsed(view.html()).text


def test_one_huge_weight_leaves_the_others_visible():
    view = view_of({"weight": 1e4}, {"weight": 9.0})
    assert colour_of(tokens_of(view)[1])[3] == 0.18
    assert "logarithmic" in view.html()


def test_a_character_of_two_tokens_is_whole_and_has_their_joint_probability():
    view = view_of(
        {"token": "", "picked": True}, {"token": "語", "picked": False}, {"picked": False}
    )
    whole, plain = tokens_of(view)
    assert (whole.text, colour_of(whole)[3], colour_of(plain)[3]) == ("語", 0.18, 0.36)
    assert "border" in whole["style"] and "border" not in plain["style"]
    assert "picked" in view.html() and "picked" not in view_of({}).html()


def test_both_sides_of_a_pair_are_named():
    view = view_of({"side": "chosen", "token": "yes"}, {"side": "rejected", "token": "no"})
    assert rows_of(parsed(view.html())) == [["chosen", "yes"], ["rejected", "no"]]


def test_a_long_view_stays_small_and_counts_what_it_leaves_out():
    view = view_of(
        *({"row": row, "weight": 0.5} for row in range(20) for _ in range(500)), prompt="x" * 1300
    )
    html = view.html()
    assert len(html.encode()) < 200_000
    assert html.count("title=") == 12 * 100
    assert all(text in html for text in ("400 more tokens", "8 more rows", "…" + "x" * 300 + "<"))
