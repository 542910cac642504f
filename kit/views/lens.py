"""One answer as block × token, under several models side by side."""

from kit.results.recovery import Lens
from kit.views.markup import Html, keep_end, render, reveal_controls
from kit.views.palette import Scale

_LONGEST_CONTEXT = 300
_LENS = """
{% set cell = "padding:2px 6px;text-align:center;white-space:pre;max-width:none" %}
<div style="margin:12px 0 4px 0;white-space:pre-wrap" dir="auto">
  <span style="{{ MUTED }}">{{ context }}</span><b>{{ tokens | join }}</b>
</div>
<div style="display:flex;flex-wrap:wrap;gap:4px 20px;overflow-x:auto">
  {% for model, grid in grids.items() %}
    <table style="border-collapse:separate;border-spacing:1px;font-size:12px;color:inherit;
        margin:4px 0;table-layout:auto;width:auto">
      <caption style="caption-side:top;text-align:left;font-weight:600;color:inherit;padding:2px 0">
        {{ truncate(model | string, 40) }}
      </caption>
      <tbody>
        {% for row in grid | reverse %}
          <tr style="background-color:transparent">
            <td style="{{ cell }};text-align:right;{{ MUTED }}">
              {{ "output" if loop.first else "block %d" % loop.revindex0 }}
            </td>
            {% for each in row %}
              <td style="{{ cell }};{{ scale.style(each.true_prob) }}"
                  title="likeliest: “{{ shown(each.top) }}”, p = {{ '%.3g' % each.top_prob }}&#10;
                    true: “{{ shown(tokens[loop.index0]) }}”, p = {{ '%.3g' % each.true_prob }}">
                {{ truncate(shown(each.top), 12) }}
              </td>
            {% endfor %}
          </tr>
        {% endfor %}
        <tr style="background-color:transparent">
          <td style="{{ cell }};text-align:right;border-top:{{ RULE }};{{ MUTED }}">true</td>
          {% for token in tokens %}
            <td style="{{ cell }};border-top:{{ RULE }};font-weight:600">{{ shown(token) }}</td>
          {% endfor %}
        </tr>
      </tbody>
    </table>
  {% endfor %}
</div>
<div style="font-size:12px;margin:7px 0">
  <span style="margin-right:8px">probability of the true token</span>
  {% for tick in scale.ticks() %}
    <span style="{{ scale.style(tick) }};padding:2px 9px">{{ "%g" % tick }}</span>
  {% endfor %}
  <div style="{{ MUTED }};margin-top:6px">
    A cell names its likeliest token. Each block is read by the original's head.
  </div>
</div>
"""


def _format_token(token: str) -> str:
    return reveal_controls(token).replace("\n", "↵").strip(" ") or ("␣" if token else "…")


def render_grids(lens: Lens) -> Html:
    values = lens._replace(context=keep_end(lens.context, _LONGEST_CONTEXT))._asdict()
    return render(_LENS, **values, scale=Scale("prob"), shown=_format_token)
