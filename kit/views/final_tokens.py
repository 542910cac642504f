"""The probabilities of final tokens, before and after training."""

from typing import Any

from kit.results.pairs import FinalTokens
from kit.views import token_text
from kit.views.figures import LOG_AXIS, Figure, Subplot, escape_label, line, make_figure
from kit.views.markup import Html, block, heading, join_html, keep_end, note, render, table
from kit.views.palette import BLUE, INK, RED, Look

_LOOKS = {"chosen": Look(BLUE, "circle"), "rejected": Look(RED, "x")}
_MOST_ROWS, _LONGEST_CONTEXT = 6, 160
_LEAST = 1e-12  # smaller probabilities are drawn here, since a logarithmic axis has no 0
_BARS = """
<div style="width:220px">
  <div style="width:{{ before }};height:7px;margin:1px 0;background-color:rgba(120,120,120,0.55)"
    title="before"></div>
  <div style="width:{{ after }};height:7px;margin:1px 0;background-color:{{ colour }}"
    title="after"></div>
</div>
"""


def plot(view: FinalTokens) -> Figure:
    traces = []
    for side, own in view.table.groupby("side"):
        x, y, text = own.before.clip(_LEAST), own.after.clip(_LEAST), own.token.map(escape_label)
        traces.append(line(side, _LOOKS[side], x, y, text=text, mode="markers"))
    ends = [max(_LEAST, view.table.before.min()), 1]
    traces.append(line("unchanged", Look(INK, dash="dot"), ends, ends, mode="lines"))
    axes = (LOG_AXIS | {"title": f"probability {when}"} for when in ("before", "after"))
    return make_figure([Subplot("Tokens under the line became less likely", traces, *axes)])


def _render_row(context: str, tokens: Any) -> Html:
    top = max(_LEAST, *tokens.before, *tokens.after)
    rows = []
    for each in tokens.itertuples():
        numbers = each.before, each.after
        before, after = (f"{max(0, x / top):.1%}" for x in numbers)
        bars = render(_BARS, before=before, after=after, colour=_LOOKS[each.side].colour)
        rows.append([token_text.quote(each.token), each.side, *numbers, bars])
    opening = heading(token_text.quote(keep_end(context, _LONGEST_CONTEXT)))
    return join_html([opening, table(["token", "side", "before", "after", ""], rows)])


def render_bars(view: FinalTokens) -> Html:
    """The first rows' contexts, each with bars for its tokens."""
    rows = list(view.table.groupby("row"))[:_MOST_ROWS]
    return block(
        heading("The next token's probability, before and after"),
        note("The grey bar is before, and the coloured bar after. Each context has its own scale."),
        *(_render_row(view.contexts[row], own) for row, own in rows),
        token_text.note_rows_left_out(len(view.contexts) - _MOST_ROWS),
    )
