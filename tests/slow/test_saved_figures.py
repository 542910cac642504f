"""Figures saved for a paper, which takes Chromium."""

import re

import pytest

from tests.view_samples import HOSTILE, make_sweep, needs

pytestmark = pytest.mark.slow


def test_a_saved_figure_is_one_column_wide_and_has_no_small_print(tmp_path):
    needs("chromium", "--version")
    figure = make_sweep(HOSTILE).plot().paper()
    figure.save(tmp_path / "new" / "a.pdf")
    box = re.search(rb"/MediaBox \[0 0 ([\d.]+)", (tmp_path / "new" / "a.pdf").read_bytes())
    assert float(box[1]) / 72 == pytest.approx(3.3, abs=0.02)
    figure.save(tmp_path / "a.svg")
    drawn = (tmp_path / "a.svg").read_text("utf-8")
    assert set(re.findall(r"font-size: ?([^;\"]+)", drawn)) == {"10px"}  # 7.5 points
    assert 'width="317"' in drawn and "xerror" in drawn and "<img" not in drawn
