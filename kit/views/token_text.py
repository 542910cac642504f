"""Text coloured by token, as HTML with no script."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kit.core.rows import ANSWER
from kit.results.run import Run
from kit.results.token_view import TokenView
from kit.utils.formatting import pluralize, truncate
from kit.utils.grouping import distinct, group_by, sample_steps
from kit.views.markup import (
    MUTED,
    RULE,
    Html,
    block,
    heading,
    join_html,
    keep_end,
    note,
    render,
    reveal_controls,
    tag,
)
from kit.views.palette import Scale

Scales = Mapping[tuple[str, str], Scale]  # by `Token.scale_key`
Rivals = Sequence[tuple[str, float]]  # other tokens in one's place, with their probabilities

# A token costs some 170 bytes, and a notebook may hold several views.
_MOST_TOKENS, MOST_ROWS, _LONGEST_PROMPT = 1200, 12, 300
_LEAST_PER_LINE, MOST_PER_LINE = 40, 400
_LEAST_FALL = 0.1  # of a token's probability, for its row to say where that went
_OUTLINE = "border:1.5px solid;border-radius:3px"
_LEGEND = """
{% for (kind, method), scale in scales.items() %}
  <div style="font-size:12px;margin:7px 0">
    <span style="display:inline-block;margin-right:8px">{{ method }} {{ names[kind] }}</span>
    {% for tick in scale.ticks() %}
      <span style="{{ scale.style(tick) }};padding:2px 9px">{{ "%g" % tick }}</span>
    {% endfor %}
    <span style="{{ MUTED }};margin-left:8px">
      {{ "logarithmic scale; " if scale.logarithmic else "" }}{{ meanings[kind] }}
    </span>
  </div>
{% endfor %}
"""
_NAMES = {"prob": "probability", "loss": "loss", "weight": "weight ∂loss/∂log p"}
_MEANINGS = {
    "prob": "",
    "loss": "not a weight: its gradient bypasses log p",
    "weight": "positive pushes a token down, and negative pulls it up",
}
_NAMED_LINES = """
{% set cell = "text-align:left;vertical-align:baseline;max-width:none;padding:1px 12px 1px 0" %}
<table style="border-collapse:collapse;table-layout:auto;font-size:13px;color:inherit;
    margin:2px 0 0 0">
  <tbody>
    {% for name, text in lines %}
      <tr style="background-color:transparent">
        <td style="{{ cell }};white-space:nowrap;font-weight:600">{{ name }}</td>
        <td style="{{ cell }};font-size:14px">{{ text }}</td>
      </tr>
    {% endfor %}
  </tbody>
</table>
"""


class Token(NamedTuple):
    """A scored token. One that ends inside a character has the text "", and the next has it whole.

    weight, loss: at most one of them, which then gives the colour in place of the probability.
    picked: whether a membership score picked it.
    method: the line that it is on, where a row is shown several times.
    """

    row: int
    token: str
    logp: float
    ref_logp: float | None = None
    weight: float | None = None
    loss: float | None = None
    picked: bool = False
    side: str = ANSWER
    method: str = ""
    step: int | None = None
    rivals: Rivals = ()
    ref_rivals: Rivals = ()

    @property
    def prob(self) -> float:
        return _probability(self.logp)

    @property
    def fall(self) -> float:
        """How much probability it lost against the reference, or 0 if it has no rivals to show."""
        return _probability(self.ref_logp or 0) - self.prob if self.ref_rivals else 0

    @property
    def values(self) -> dict[str, float]:
        """Its "weight" or "loss", if it has one, and then its "prob"."""
        values = {"weight": self.weight, "loss": self.loss, "prob": self.prob}
        return {kind: value for kind, value in values.items() if value is not None}

    @property
    def kind(self) -> str:
        return next(iter(self.values))

    @property
    def scale_key(self) -> tuple[str, str]:
        """Weights share a scale. Each method's loss has units of its own."""
        return self.kind, self.method if self.kind == "loss" and self.step is None else ""

    def hover(self) -> str:
        reference = None if self.ref_logp is None else _probability(self.ref_logp)
        found = {"p": self.prob, "reference p": reference}
        found |= {"weight": self.weight, "loss": self.loss}
        numbers = ", ".join(f"{name} = {x:.3g}" for name, x in found.items() if x is not None)
        return "\n".join([numbers, *self.rival_lines()])

    def rival_lines(self) -> list[str]:
        named = {"rivals before": self.ref_rivals, "rivals now": self.rivals}
        return [
            f"{name}: {', '.join(f'{quote(text)} {p:.2g}' for text, p in own)}"
            for name, own in named.items()
            if own
        ]


def read_tokens(records: Iterable[Mapping[str, Any]]) -> list[Token]:
    return [Token(**{name: x[name] for name in Token._fields if name in x}) for x in records]


def quote(text: str) -> str:
    return f"“{reveal_controls(text)}”".replace("\n", "↵")


def _probability(logp: float) -> float:
    return math.exp(min(logp, 0.0))


def group_by_character(tokens: Iterable[Token]) -> list[list[Token]]:
    """Tokens in groups that end at the end of a character."""
    groups: list[list[Token]] = []
    for token in tokens:
        if groups and groups[-1][-1].token == "":
            groups[-1].append(token)
        else:
            groups.append([token])
    return groups


def group_value(group: Sequence[Token], kind: str) -> float:
    """A character of several tokens has their joint probability, or their mean weight or loss."""
    values = [token.values[kind] for token in group]
    return math.prod(values) if kind == "prob" else sum(values) / len(values)


def _render_character(group: Sequence[Token], scale: Scale) -> Html:
    text = group[-1].token or "\ufffd"
    hover = "\n".join([quote(text), *map(Token.hover, group)])
    edge = _OUTLINE if any(token.picked for token in group) else "margin-right:1px"
    style = f"{scale.style(group_value(group, scale.kind))};{edge};padding:2px 0"
    return tag("span", text.replace("\n", "↵\n"), title=hover, style=style)


def _render_legend(scales: Scales, tokens: Sequence[Token]) -> list[Html]:
    parts = [render(_LEGEND, scales=scales, names=_NAMES, meanings=_MEANINGS)]
    if any(token.picked for token in tokens):
        parts.append(note("Outlined tokens were picked by the score."))
    if any(math.isnan(token.values[token.kind]) for token in tokens):
        parts.append(note("A grey token's value is not a number."))
    return parts


def _render_line(tokens: Sequence[Token], scales: Scales, most: int) -> Html:
    groups = group_by_character(tokens)
    parts = [_render_character(group, scales[group[0].scale_key]) for group in groups[:most]]
    if left := sum(map(len, groups[most:])):
        parts.append(tag("i", f" … {pluralize(left, 'more token')} left out", style=MUTED))
    return tag("div", *parts, dir="auto", style="white-space:pre-wrap;line-height:1.75")


def _line_name(token: Token) -> str:
    """What tells a token's line from the others of its row; nothing for a plain answer."""
    side = "" if token.side == ANSWER else token.side
    return " · ".join(filter(None, [truncate(token.method, 40), side]))


def _note_largest_fall(tokens: Iterable[Token]) -> Html:
    """The rivals of the token whose probability fell most from the reference's."""
    token = max(tokens, key=lambda token: token.fall)
    if not token.fall >= _LEAST_FALL:
        return Html()
    fall = f"{quote(token.token)} fell most, from {token.prob + token.fall:.2g} to {token.prob:.2g}"
    return note("; ".join([fall, *token.rival_lines()]))


def _render_row(prompt: str, lines: Sequence[Sequence[Token]], scales: Scales, most: int) -> Html:
    named = [(_line_name(line[0]), _render_line(line, scales, most)) for line in lines]
    return tag(
        "div",
        tag("span", keep_end(prompt, _LONGEST_PROMPT), style=f"{MUTED};white-space:pre-wrap"),
        render(_NAMED_LINES, lines=named),
        _note_largest_fall(token for line in lines for token in line[:most]),
        style=f"border-top:{RULE};padding:7px 0",
    )


def note_rows_left_out(count: int) -> Html:
    text = f"{pluralize(count, 'more row')} left out. The view's .table has every token."
    return note(text) if count > 0 else Html()


def render_rows(
    tokens: Sequence[Token], prompts: Iterable[Mapping[str, Any]], fixed: Scale | None = None
) -> Html:
    """The legend and the rows. A `fixed` scale is used for the values of its kind."""
    if not tokens:
        return note("There are no scored tokens.")
    scales = {}
    for (kind, method), own in group_by(tokens, lambda token: token.scale_key).items():
        fitted = Scale.over(kind, (token.values[kind] for token in own))
        scales[kind, method] = fixed if fixed and fixed.kind == kind else fitted
    rows = {}
    for row, own in group_by(tokens, lambda token: token.row).items():
        rows[row] = list(group_by(own, lambda token: (token.method, token.side)).values())
    lines = max(map(len, rows.values()))
    shown = list(rows)[: max(1, min(MOST_ROWS, _MOST_TOKENS // (lines * _LEAST_PER_LINE)))]
    most = max(1, min(MOST_PER_LINE, _MOST_TOKENS // (lines * len(shown))))
    texts = {each["row"]: each["prompt"] for each in prompts}
    drawn = (_render_row(texts.get(row, ""), rows[row], scales, most) for row in shown)
    return join_html(
        [*_render_legend(scales, tokens), *drawn, note_rows_left_out(len(rows) - len(shown))]
    )


def render_steps(run: Run) -> Html:
    """A run's recorded rows at a few of its steps, on one scale."""
    tokens = read_tokens(run.records["tokens"])
    chosen = sample_steps(distinct(token.step for token in tokens), 4)
    shown = [each._replace(method=f"step {each.step}") for each in tokens if each.step in chosen]
    hint = note("Hover over a token, or tap it, for its numbers.")
    return join_html([hint, render_rows(shown, run.records.get("prompts", ()))])


def render_view(view: TokenView) -> Html:
    tokens = read_tokens(
        {**each, **view.rivals.get((each["row"], each.get("side"), each.get("position")), {})}
        for each in view.records
    )
    return block(heading(view.title), render_rows(tokens, view.prompts))
