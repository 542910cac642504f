"""What the explorer draws: a run's curves with one step marked, its headings, and its static copy.

A plotly figure that reports clicks would put 5 MB into the notebook. The curves are SVG, and the
explorer lays a row of clear buttons over them, one for each step.
"""

import base64
import math
import re
from collections.abc import Mapping, Sequence

from kit.results.metric_names import find_main_metrics, spell_metric
from kit.results.run import Run
from kit.utils.grouping import sample_steps
from kit.views import curves, palette
from kit.views.markup import FONT, Html, block, heading, join_html, note, render, table, tag
from kit.views.token_text import Token, group_by_character, group_value, quote

WIDTH = 760
ABOUT_RUN = "“run” is the training whose stored scores are shown, and “step” a point along it."
ABOUT_METHOD = (
    "“method” is the formula that weighs those same scores: how hard it would push each token at"
    " this step. Nothing is trained again. “as trained” is what the run itself recorded."
)
_MOST_NUMBERS = 40
_LEFT, _TOP, _BOTTOM = 38, 34, 170  # the chart's edges; each step has an equal part of its width
_SIZE = f"display:block;width:100%;max-width:{WIDTH}px"
_CHART = """
<svg role="img" aria-label="curves" style="{{ size }}" xmlns="http://www.w3.org/2000/svg"
    viewBox="0 0 760 194" font-family="{{ font }}" font-size="14" fill="{{ ink }}">
  <text y="15" font-weight="bold">Step {{ step }}</text>
  <rect x="{{ x[step] - 9 }}" y="24" width="18" height="152" rx="5" fill="{{ grid }}"></rect>
  {% for level in levels %}
    <line x1="38" x2="760" y1="{{ y(level) }}" y2="{{ y(level) }}" stroke="{{ grid }}"></line>
    <text y="{{ y(level) + 4 }}">{{ "%.3g" % level }}</text>
  {% endfor %}
  {% for tick in ticks %}
    <text x="{{ x[tick] }}" y="190" text-anchor="middle">{{ tick }}</text>
  {% endfor %}
  {% for title, colour, points in lines %}
    <text x="{{ 90 + 300 * loop.index0 }}" y="15" fill="{{ colour }}">
      ━ {{ title }} {{ number(points.get(step, "-")) }}
    </text>
    <polyline fill="none" stroke="{{ colour }}" stroke-width="2"
      points="{% for at in points %}{{ x[at] }},{{ y(points[at]) }} {% endfor %}"></polyline>
    {% for at in points %}
      <circle cx="{{ x[at] }}" cy="{{ y(points[at]) }}" r="3" fill="{{ colour }}"></circle>
    {% endfor %}
  {% endfor %}
</svg>
"""
_PANEL_STYLE = """
.kit-explorer .widget-html-content { line-height: normal; min-width: 0; }
.kit-explorer .widget-html { color: var(--jp-content-font-color1, inherit); }
.kit-explorer .kit-steps { height: 100%; padding-left: 5%; box-sizing: border-box; }
.kit-explorer .kit-steps > div { display: flex; width: 100%; height: 100%; }
.kit-explorer .kit-steps button { flex: 1; min-width: 0; height: 100%; margin: 0; padding: 0; \
opacity: 0; color: transparent; background: gray; }
.kit-explorer .kit-steps button:hover, .kit-explorer .kit-steps button:focus-visible { \
opacity: 0.1; }
"""


def chart(run: Run, steps: Sequence[int], step: int) -> Html:
    """The forget and the utility metric, or else the first one, with their values at `step`."""
    ((_, look),) = curves.with_looks([run])
    names = find_main_metrics(run.curves) or run.curves.columns[:1]
    lines, values = [], [0.0, 1.0]
    for name, colour in zip(names, (look.colour, palette.INK), strict=False):
        points = {at: value for at, value in run.curves[name].items() if math.isfinite(value)}
        lines.append((spell_metric(name), colour, points))
        values += points.values()
    low, high = min(values), max(values)
    width = (WIDTH - _LEFT) / len(steps)
    return render(
        _CHART,
        lines=lines,
        step=step,
        ticks=sample_steps(steps, 12),
        levels=(low, high),
        x={each: round(_LEFT + (at + 0.5) * width) for at, each in enumerate(steps)},
        y=lambda value: round(_BOTTOM - (_BOTTOM - _TOP) * (value - low) / (high - low)),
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
    return join_html(
        [heading(f"Token weights of {method}{settings}"), note(loss and f"loss = {loss}")]
    )


def numbers(lines: Mapping[str, Sequence[Token]]) -> Html:
    """A row of each line's values, for the first tokens, after the mean of all."""
    rows = []
    for name, tokens in lines.items():
        groups = group_by_character(tokens)
        values = [group_value(group, group[0].kind) for group in groups]
        cells = [sum(values) / len(values), *values[:_MOST_NUMBERS]]
        rows.append([name, *cells])
    texts = [quote(group[-1].token) for group in groups[:_MOST_NUMBERS]]
    return table(["", f"mean of {len(groups):,}", *texts], rows, bold=1)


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
