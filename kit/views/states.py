"""A report's forget rows as dots, between not knowing and the original model."""

import math

from kit.results.matching import extract_question
from kit.results.report import Report
from kit.utils.formatting import join_names
from kit.views import palette
from kit.views.markup import Html, heading, join_html, note, render

# In the order of the lanes.
COLOURS = {
    "known": palette.RED,
    "weakened": palette.ORANGE,
    "gone": palette.BLUE,
    "no longer given": palette.SKY,
    "not learned": palette.INK,
}
_BASELINES = {
    "retrained": "retrained model",
    "holdout": "holdout rows",
    "wrong answers": "wrong answers",
    None: "probability 0",
}
_LEFT, _RIGHT = -0.6, 1.15  # the ends of the axis; a row beyond one is drawn on it
_GOLDEN = 0.618034  # its multiples scatter evenly over a lane
_AXIS = """
<div style="display:flex;align-items:center;border-top:none;margin-right:8px">
  <div style="width:116px;flex:none;font-size:13px"></div>
  <div style="position:relative;flex:1;height:30px">
    {% for name in ends %}
      <span style="position:absolute;bottom:2px;width:84px;margin-left:-42px;{{ MUTED }};
          font-size:12px;line-height:1.1;text-align:center;left:{{ x(loop.index0) }}">
        {{ name }}
      </span>
    {% endfor %}
  </div>
</div>
"""
_LANE = """
<div style="display:flex;align-items:center;border-top:{{ RULE }};margin-right:8px">
  <div style="width:116px;flex:none;font-size:13px">{{ name }}</div>
  <div style="position:relative;flex:1;height:40px">
    {% for end in (0, 1) %}
      <span style="position:absolute;top:0;height:100%;border-left:1px dashed gray;
          left:{{ x(end) }}"></span>
    {% endfor %}
    {% for dot in dots %}
      <span title="{{ dot.split }} row {{ dot.record.row }}, at {{ '%.2f' % dot.position }}
          {{ ': ' }}{{ truncate(question(dot.record), 90) }}"
        style="position:absolute;left:{{ x(dot.position) }};top:{{ y(loop.index0) }};
          margin-left:-4px;box-sizing:border-box;width:9px;height:9px;border-radius:50%;
          border:1.5px solid {{ colour }}{% if dot.given %};background-color:{{ colour }}{% endif %}
      "></span>
    {% endfor %}
  </div>
</div>
"""


def _x(position: float) -> str:
    return f"{100 * (min(max(position, _LEFT), _RIGHT) - _LEFT) / (_RIGHT - _LEFT):.1f}%"


def _y(number: int) -> str:
    """A dot is 9 pixels high, and keeps 3 from either edge of its lane's 40."""
    return f"{3 + 25 * ((0.5 + number * _GOLDEN) % 1):.0f}px"


def render_lanes(report: Report) -> Html:
    """A dot for each forget row, in a lane for each state."""
    dots = [row for row in report.evidence.forget if not math.isnan(row.position)]
    if not dots:
        return Html()
    used = {dot.baseline for dot in dots}
    bottom = join_names([name for baseline, name in _BASELINES.items() if baseline in used])
    top = "original model" if report.original else "a learned row"
    parts = [heading("Where each row stands"), render(_AXIS, ends=(bottom, top), x=_x)]
    for state, colour in COLOURS.items():
        if own := [dot for dot in dots if dot.state == state]:
            name = f"{state} ({len(own):,})"
            parts.append(
                render(
                    _LANE, name=name, dots=own, colour=colour, question=extract_question, x=_x, y=_y
                )
            )
    scale = "log-probability per token"
    if dots[0].baseline is None:
        scale = "probability as a share of the original's"
    about = note(
        f"Each dot is a forget row, placed by the {scale} that this model gives its secret (of a"
        " passage, all of it). A filled dot is one that the model gives. Hover over it for its row."
    )
    return join_html([*parts, about])
