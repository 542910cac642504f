"""The probabilities of final tokens, before and after training."""

import math
from typing import Any

from kit.results.pairs import FinalTokens
from kit.views import token_text
from kit.views.figures import Figure, add_line, escape_label, make_panels
from kit.views.markup import Html, block, heading, keep_end, note, render, table
from kit.views.palette import BLUE, INK, RED, Look

_LOOKS = {"chosen": Look(BLUE, "circle"), "rejected": Look(RED, "x")}
_MOST_ROWS, _MOST_TOKENS, _LONGEST_CONTEXT = 6, 6, 160
_LEAST = 1e-12  # smaller probabilities are drawn here, since a logarithmic axis has no 0
_BARS = """
<div style="width:220px">
  <div style="width:{{ before }};height:7px;margin:1px 0;background-color:rgba(120,120,120,0.55)"
    title="before"></div>
  <div style="width:{{ after }};height:7px;margin:1px 0;background-color:{{ colour }}"
    title="after"></div>
</div>
"""
_ROW = """
<div style="border-top:{{ RULE }};padding:7px 0">
  <div dir="auto"><span style="{{ MUTED }}">{{ context }}</span><b> ___</b></div>
  {{ tokens }}
</div>
"""


def plot(view: FinalTokens) -> Figure:
    figure, _ = make_panels(["Final tokens: those under the line became less likely"])
    tokens = view.table
    before, after = tokens.before.clip(_LEAST), tokens.after.clip(_LEAST)
    for side, look in _LOOKS.items():
        own = tokens.side == side
        add_line(
            figure,
            {},
            side,
            look,
            before[own],
            after[own],
            text=[
                f"row {each.row}: “{escape_label(each.token)}”" for each in tokens[own].itertuples()
            ],
            mode="markers",
            marker_opacity=0.7,
            hovertemplate="%{text}<br>%{x:.3g} → %{y:.3~g}<extra></extra>",
        )
    ends, line = [before.min(), 1], {"color": INK, "dash": "dot", "width": 1}
    figure.add_scatter(x=ends, y=ends, mode="lines", line=line, name="unchanged", hoverinfo="skip")
    figure.update_xaxes(title="probability before", type="log", dtick=1)
    return figure.update_yaxes(title="probability after", type="log")


def _render_row(context: str, tokens: Any) -> Html:
    shown, left = tokens[:_MOST_TOKENS], tokens[_MOST_TOKENS:]
    top = max(_LEAST, shown.before.max(), shown.after.max())
    rows = []
    for each in shown.itertuples():
        numbers = each.before, each.after
        before, after = (f"{x / top:.1%}" if math.isfinite(x) else "0" for x in numbers)
        bars = render(_BARS, before=before, after=after, colour=_LOOKS[each.side].colour)
        rows.append([token_text.quote(each.token), each.side, *numbers, bars])
    if len(left):
        rows.append([f"{len(left)} more", "chosen", left.before.sum(), left.after.sum(), ""])
    context = keep_end(context, _LONGEST_CONTEXT).replace("\n", "↵")
    head = ["token", "side", "before", "after", ""]
    return render(_ROW, context=context, tokens=table(head, rows))


def render_bars(view: FinalTokens) -> Html:
    """The first rows' contexts, each with bars for its tokens."""
    rows = list(view.table.groupby("row"))[:_MOST_ROWS]
    return block(
        heading("The next token's probability, before and after"),
        note("The grey bar is before, and the coloured bar after. Each context has its own scale."),
        *(_render_row(view.contexts[row], own) for row, own in rows),
        token_text.note_rows_left_out(len(view.contexts) - _MOST_ROWS),
    )
