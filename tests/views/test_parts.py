"""The parts that views are made of: templates, the explorer's chart, lanes and looks."""

import numpy as np
import pytest
from bs4 import BeautifulSoup

import kit
from kit.results import states as judged
from kit.results.audit import Audit
from kit.views import palette, states
from kit.views.markup import Html, render
from tests.view_samples import make_run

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


def test_the_explorers_chart_spans_the_steps_and_the_range_of_a_probability():
    chart = parsed(kit.explore(make_run())._panes["curves"].value)
    assert chart.polyline["points"].split() == ["158,34", "399,88", "640,143"]


def test_an_audit_draws_its_auc_and_the_band_of_chance():
    records = [{"side": side, "words": 5} for side in ["member"] * 20 + ["nonmember"] * 20]
    losses = np.repeat([3.0, 2.0, 2.0, 1.0], 10)
    _, roc, chance, by_length = Audit("m", records, {"loss": losses}, [], [], 0).plot().data
    # A rate of 0 is drawn at half a row.
    assert (list(roc.x), list(roc.y)) == ([0.025, 0.025, 0.5, 1], [0.025, 0.5, 1, 1])
    assert by_length.y == (0.875,)
    assert chance.base == pytest.approx(0.5 - 1.96 * (41 / 4800) ** 0.5)


def test_every_state_has_a_lane():
    names = judged.KNOWN, judged.WEAKENED, judged.GONE, judged.NOT_GIVEN, judged.NOT_LEARNED
    assert tuple(states.COLOURS) == names


def test_no_two_methods_look_alike():
    names = " ".join(palette._METHODS.values()).split()
    assert set(MORE_METHODS.split()) <= set(names)
    assert len({palette.choose_looks([name])[0] for name in names}) == len(names)
    assert palette.choose_looks(["kl"]) == palette.choose_looks(["ga_kl"])
