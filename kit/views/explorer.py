"""What the explorer draws: a run's curves with one step marked, its headings, and its static copy.

A plotly figure that reports clicks would put 5 MB into the notebook. The curves are SVG, and the
explorer lays a clear button over each step.
"""

import base64
import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from kit.results.metric_names import find_main_metrics, spell_metric
from kit.results.run import Run
from kit.views import curves, palette
from kit.views.markup import FONT, MUTED, Html, block, heading, join_html, note, render, table, tag
from kit.views.token_text import Token, group_by_character, group_value

WIDTH = 760
ABOUT_RUN = "“run” is the training whose stored scores are shown, and “step” a point along it."
ABOUT_METHOD = (
    "“method” is the formula that weighs those same scores: how hard it would push each token at"
    " this step. Nothing is trained again. “as trained” is what the run itself recorded."
)
_MOST_NUMBERS = 40
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 740, 10, 146
_SIZE = f"display:block;width:100%;max-width:{WIDTH}px"
_CAPTION = """
<div style="font-size:13px;margin:10px 0 2px 0">
  <b>Step {{ step }}</b>
  {% for line in lines %}
    <span style="margin-left:18px">
      <span style="color:{{ line.colour }}">{{ line.sign }}</span>
      {{ " " }}{{ line.title }} {{ number(line.points.get(step, "-")) }}
    </span>
  {% endfor %}
</div>
"""
_CHART = """
<svg role="img" aria-label="curves" style="{{ size }}" xmlns="http://www.w3.org/2000/svg"
    viewBox="0 0 760 170" font-family="{{ font }}">
  <rect x="{{ x(step) - 9 }}" y="0" width="18" height="152" rx="5" fill="{{ grid }}"></rect>
  {% for level in levels %}
    <line x1="50" x2="740" y1="{{ y(level) }}" y2="{{ y(level) }}" stroke="{{ grid }}"></line>
    <text fill="{{ ink }}" font-size="11" x="38" y="{{ y(level) + 4 }}" text-anchor="end">
      {{ "%.3g" % level }}
    </text>
  {% endfor %}
  {% for tick in ticks %}
    <text fill="{{ ink }}" font-size="11" x="{{ x(tick) }}" y="165" text-anchor="middle">
      {{ tick }}
    </text>
  {% endfor %}
  {% for line in lines %}
    <polyline points="
        {% for at in line.points %}{{ x(at) }},{{ y(line.points[at]) }}{{ ' ' if not loop.last }}
        {% endfor %}"
      fill="none" stroke="{{ line.colour }}" stroke-width="2" stroke-dasharray="{{ line.dashes }}">
    </polyline>
    {% for at in line.points if line.points | length <= 40 or at == step %}
      <circle cx="{{ x(at) }}" cy="{{ y(line.points[at]) }}" r="{{ 5.5 if at == step else 3 }}"
        fill="{{ line.colour }}"></circle>
    {% endfor %}
  {% endfor %}
</svg>
"""
_PANEL_STYLE = """
.kit-explorer .widget-html-content { line-height: normal; min-width: 0; }
.kit-explorer .widget-html { color: var(--jp-content-font-color1, inherit); }
.kit-explorer .kit-point { background: none; box-shadow: none !important; \
outline: none !important; padding: 0; }
.kit-explorer .kit-point:hover, .kit-explorer .kit-point:focus-visible { \
background: rgba(128, 128, 128, 0.1); }
"""


def _choose_lines(run: Run) -> list[dict[str, Any]]:
    """The forget and the utility metric, or else the first one. `sign` goes in the legend."""
    ((_, own),) = curves.with_looks([run])
    looks = [
        {"colour": own.colour, "dashes": "none", "sign": "━"},
        {"colour": palette.INK, "dashes": "5 3", "sign": "┅"},
    ]
    lines = []
    names = find_main_metrics(run.curves) or run.curves.columns[:1]
    for name, look in zip(names, looks, strict=False):
        finite = {step: value for step, value in run.curves[name].items() if math.isfinite(value)}
        lines.append({"title": spell_metric(name), "points": finite, **look})
    return lines


def _x(steps: Sequence[int], step: int) -> float:
    return round(_LEFT + (_RIGHT - _LEFT) * (step - steps[0]) / max(1, steps[-1] - steps[0]), 1)


def widths(steps: Sequence[int]) -> list[float]:
    """The percentage of the chart's width that is nearest to each step."""
    edges = [0, *((_x(steps, a) + _x(steps, b)) / 2 for a, b in pairwise(steps)), WIDTH]
    return [100 * (right - left) / WIDTH for left, right in pairwise(edges)]


def caption(run: Run, step: int) -> Html:
    """The legend, with each curve's value at `step`."""
    return render(_CAPTION, lines=_choose_lines(run), step=step)


def chart(run: Run, steps: Sequence[int], step: int) -> Html:
    """The curves over `steps`, with a band at `step`."""
    lines = _choose_lines(run)
    values = [0.0, 1.0, *(value for line in lines for value in line["points"].values())]
    low, high = min(values), max(values)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - low) / (high - low), 1)

    return render(
        _CHART,
        lines=lines,
        step=step,
        ticks=steps[:: math.ceil(len(steps) / 12)],
        levels=(low, (low + high) / 2, high),
        x=partial(_x, steps),
        y=y,
        size=_SIZE,
        font=FONT,
        ink=palette.INK,
        grid=palette.GRID,
    )


def as_image(svg: Html) -> Html:
    """JupyterLab strips SVG from a notebook that it does not trust, and keeps images."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return Html(f'<img src="{source}" alt="curves" style="{_SIZE}">')


def weights_heading(method: str, values: Mapping[str, float], formula: str) -> Html:
    """The method, its hyperparameters by their signs, and its loss, in which l is log p."""
    settings = "".join(f", {sign} = {value:g}" for sign, value in values.items())
    loss = re.sub(r"(?<![a-z])l(?![a-z])", "log p", formula)
    aside = tag(
        "span", f"loss = {loss}" if loss else "", style=f"{MUTED};font-weight:400;margin-left:14px"
    )
    return heading(f"Token weights of {method}{settings}", aside)


def numbers(lines: Mapping[str, Sequence[Token]]) -> Html:
    """A row of each line's values, by token, after their mean."""
    rows = []
    for name, tokens in lines.items():
        groups = group_by_character(tokens)
        values = [group_value(group, group[0].kind) for group in groups]
        cells = [sum(values) / len(values), *values[:_MOST_NUMBERS]]
        rows.append([tag("span", name, style="white-space:nowrap"), *cells])
    texts = [group[-1].token.replace("\n", "↵") for group in groups[:_MOST_NUMBERS]]
    shown = table(["", "mean", *texts], rows, bold=1)
    more = f"The first {_MOST_NUMBERS} tokens. The mean is of all {len(groups):,}."
    return join_html([shown, note(more)]) if len(groups) > _MOST_NUMBERS else shown


def alert(message: str) -> Html:
    style = f"background-color:{palette.tint(palette.RED, 0.25)};padding:6px 10px"
    return block(tag("div", message, role="alert", style=style))


def style_sheet(panel: str) -> str:
    """The style sheet of the live panel with this id. It hides that panel's static copy."""
    return f"<style>{_PANEL_STYLE} .kit-still-{panel} {{ display: none; }}</style>"


def still(panel: str, content: Html) -> str:
    """What a notebook with no kernel shows in place of the panel that has this id.

    JupyterLab shows an error, not the next best form, for a widget whose kernel is gone. So the
    static copy is a separate output. A live panel hides it, and it hides a dead panel's error.
    """
    output, name = ".jp-OutputArea-child", f"kit-still-{panel}"
    dead = f"{output}:has(+ {output} .{name}):not(:has(.kit-live-{panel}))"
    rule = tag("style", Html(f"{dead} {{ display: none; }}"))
    hint = note("This is a still of a live panel. Run the cell to use it.")
    return str(tag("div", rule, content, block(hint), class_=name))
