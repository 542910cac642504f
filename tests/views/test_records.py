"""Every view is drawn from literal values, with no result."""

import numpy as np
import pytest
from bs4 import BeautifulSoup

from kit.results import states as judged
from kit.views import audits, curves, explorer, palette, reports, states, sweeps, token_text
from kit.views.generations import Example, Reply
from kit.views.markup import Html, render

RUN = curves.Trajectory("npo", {"forget_prob": {0: 1.0, 5: 0.25}}, {"forget": [2.0, 1.0]}, steps=2)
MORE_METHODS = "sam gru task_vector whp undo repselect ihl jensun circuit_breaker rmu_adaptive"


def parsed(html):
    return BeautifulSoup(html, "html.parser")


def test_a_template_escapes_text_and_keeps_its_white_space():
    template = """
    <p title="{{ text }}"
      class="a">
      {{ text }}{{ markup }}
    </p>
    """
    written = render(template, text='"<i>\n {{ 1 }}\x00', markup=Html("<br>"))
    text = "&quot;&lt;i&gt;\n {{ 1 }}\\x00"
    assert written == f'<p title="{text}" class="a">{text}<br></p>'


def test_curves():
    (trace,) = curves.figure([RUN]).data
    assert (trace.x, trace.y, trace.line.color) == ((0, 5), (1, 0.25), palette.BLUE)
    assert parsed(explorer.chart(RUN, [0, 5], 5)).polyline["points"] == "50.0,10.0 740.0,112.0"


def test_a_page():
    known = Example("forget", "Who?", "Ada", {"original": Reply(), "now": Reply(0.5, None, "Ada")})
    dot = states.Dot("forget row 3", "Who?", "known", 1.15, "retrained", given=True)
    report = reports.ReportView("unchanged", "All is known.", "", known=[known], dots=[dot])
    tokens = [token_text.Token(0, " Ada", 0.0, weight=1.0, step=4)]
    page = parsed(reports.page(reports.Page("Title", {"lr": 0.1}, report, tokens=tokens)))
    assert [cell.text for cell in page.table.select("th, td")] == [
        "question, true answer",
        "now",
        "Who?Ada",
        "Adaanswer 0.500 per token",
    ]
    drawn, token = page.select("span[title]")
    assert drawn["title"] == "forget row 3, at 1.15: Who?" and "left:100.0%" in drawn["style"]
    assert token["title"] == "“ Ada”\np = 1, weight = 1"


def test_a_heat_map_averages_the_seeds_that_did_not_fail():
    metrics = [{"mine": 0.2}, {"mine": 0.4}, {}]
    trials = [sweeps.Trial({"lr": 1, "beta": 2, "seed": n}, each) for n, each in enumerate(metrics)]
    assert sweeps.heat_map(trials, "lr", "beta", {"mine": ""}, {}).data[0].z[0] == pytest.approx(
        [0.3]
    )


def test_an_audit():
    sides = np.array([3.0, 2.0]), np.array([2.0, 1.0])
    figure = audits.overview({"loss": sides}, [audits.Bucket("5", 2, 2, {"loss": 0.875}, 0.1)])
    _, roc, chance, by_length = figure.data
    assert "AUC 0.875" in roc.hovertemplate and by_length.y == (0.875,)
    assert chance.base == pytest.approx([0.5 - 0.196])


def test_every_state_has_a_lane():
    names = judged.KNOWN, judged.WEAKENED, judged.GONE, judged.NOT_GIVEN, judged.NOT_LEARNED
    assert tuple(states.COLOURS) == names


def test_no_two_methods_look_alike():
    assert set(MORE_METHODS.split()) <= palette._METHODS.keys()
    assert len({palette.look(name)[:2] for name in palette._METHODS}) == len(palette._METHODS)
    assert palette.look("kl") == palette.look("ga_kl")
