"""Text coloured by token, as HTML with no script."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kit.core.rows import ANSWER
from kit.utils.formatting import pluralize, truncate
from kit.utils.grouping import grouped
from kit.views.markup import MUTED, RULE, Html, block, joined, note, render, tag, visible
from kit.views.palette import Scale

Scales = Mapping[tuple[str, str], Scale]  # by `Token.scale_key`
Rivals = Sequence[tuple[str, float]]  # other tokens in one's place, with their probabilities

# A token costs some 170 bytes, and a notebook may hold several views.
_MOST_TOKENS, MOST_ROWS, _LONGEST_PROMPT = 1200, 12, 300
_LEAST_PER_LINE, MOST_PER_LINE = 40, 400
_LEAST_FALL = 0.1  # of a token's probability, for its row to say where that went
_OUTLINE = "border:1.5px solid;border-radius:3px"
_SCALE = """
<span style="margin-right:8px">{{ name }}</span>
{% for tick in scale.ticks() %}
  <span style="{{ scale.style(tick) }};padding:2px 9px">{{ "%g" % tick }}</span>
{% endfor %}
<span style="{{ MUTED }};margin-left:8px">{{ remarks }}</span>
"""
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
    def values(self) -> dict[str, float]:
        """Its "weight" or "loss", if it has one, and then its "prob"."""
        values = {"weight": self.weight, "loss": self.loss, "prob": _probability(self.logp)}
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
        found = {"p": _probability(self.logp), "reference p": reference}
        found |= {"weight": self.weight, "loss": self.loss}
        numbers = ", ".join(f"{name} = {x:.3g}" for name, x in found.items() if x is not None)
        return "\n".join([numbers, *self.rival_lines()])

    def rival_lines(self) -> list[str]:
        named = {"rivals before": self.ref_rivals, "rivals now": self.rivals}
        return [
            f"{name}: {', '.join(f'{_quoted(text)} {p:.2g}' for text, p in own)}"
            for name, own in named.items()
            if own
        ]


def _quoted(text: str) -> str:
    return f"“{visible(text)}”".replace("\n", "↵")


def _probability(logp: float) -> float:
    return math.exp(min(logp, 0.0))


def characters(tokens: Iterable[Token]) -> list[list[Token]]:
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


def _span(group: Sequence[Token], scale: Scale) -> Html:
    text = group[-1].token or "\ufffd"
    name = _quoted(text)
    if len(group) > 1:
        name += f" ({len(group)} tokens)"
    hover = "\n".join([name, *map(Token.hover, group)])
    edge = _OUTLINE if any(token.picked for token in group) else "margin-right:1px"
    style = f"{scale.style(group_value(group, scale.kind))};{edge};padding:2px 0"
    return tag("span", text.replace("\n", "↵\n"), title=hover, style=style)


def _scale_legend(scale: Scale, method: str) -> Html:
    name, remarks = "probability", []
    if scale.kind == "loss":
        name, remarks = f"{method} loss".strip(), ["not a weight: its gradient bypasses log p"]
    elif scale.kind == "weight":
        name = "weight ∂loss/∂log p"
        if scale.logarithmic:
            remarks.append("logarithmic scale")
        if scale.positive:
            remarks.append("positive pushes a token down")
        if scale.negative:
            remarks.append("negative pulls it up")
    return render(_SCALE, name=name, scale=scale, remarks="; ".join(remarks))


def _legend(scales: Scales, tokens: Sequence[Token]) -> Html:
    entries = [_scale_legend(scale, method) for (_, method), scale in scales.items()]
    if any(token.picked for token in tokens):
        sample = tag("span", "outlined", style=f"{_OUTLINE};padding:0 4px")
        entries.append(joined([sample, " picked by the score"]))
    if any(math.isnan(token.values[token.kind]) for token in tokens):
        style = f"{Scale('prob').style(math.nan)};padding:2px 9px"
        entries.append(tag("span", "not a number", style=style))
    return joined(tag("div", entry, style="font-size:12px;margin:7px 0") for entry in entries)


def _prompt(text: str) -> Html:
    extra = len(text) - _LONGEST_PROMPT
    if extra > 0:
        text = f"[{pluralize(extra, 'character')} left out] …{text[extra:]}"
    return tag("span", text, style=f"{MUTED};white-space:pre-wrap")


def _text(tokens: Sequence[Token], scales: Scales, most: int, prompt: str = "") -> Html:
    groups = characters(tokens)
    parts = [_prompt(prompt)] if prompt else []
    parts += [_span(group, scales[group[0].scale_key]) for group in groups[:most]]
    if left := sum(map(len, groups[most:])):
        parts.append(tag("i", f" … {pluralize(left, 'more token')} left out", style=MUTED))
    return tag("div", *parts, dir="auto", style="white-space:pre-wrap;line-height:1.75")


def _line_name(token: Token) -> str:
    """What tells a token's line from the others of its row; nothing for a plain answer."""
    words = [truncate(token.method, 40)] if token.method else []
    if token.side != ANSWER:
        words.append(token.side)
    if token.scale_key[1]:
        words.append("loss")
    return " · ".join(words)


def _where_it_went(tokens: Iterable[Token]) -> Html:
    """The rivals of the token whose probability fell most from the reference's."""
    compared = [
        (_probability(token.ref_logp), _probability(token.logp), token)
        for token in tokens
        if token.ref_rivals and token.ref_logp is not None
    ]
    falls = [each for each in compared if each[0] - each[1] >= _LEAST_FALL]
    if not falls:
        return Html()
    before, now, token = max(falls, key=lambda each: each[0] - each[1])
    fall = f"{_quoted(token.token)} fell most, from {before:.2g} to {now:.2g}"
    return note("; ".join([fall, *token.rival_lines()]))


def _row(prompt: str, lines: Sequence[Sequence[Token]], scales: Scales, most: int) -> Html:
    if len(lines) == 1 and not _line_name(lines[0][0]):
        parts = [_text(lines[0], scales, most, prompt)]
    else:
        named = [(_line_name(line[0]), _text(line, scales, most)) for line in lines]
        parts = [_prompt(prompt), render(_NAMED_LINES, lines=named)]
    parts.append(_where_it_went(token for line in lines for token in line[:most]))
    return tag("div", *parts, style=f"border-top:{RULE};padding:7px 0")


def rows_left_out(count: int) -> Html:
    text = f"{pluralize(count, 'more row')} left out. The view's .table has every token."
    return note(text) if count > 0 else Html()


def body(tokens: Sequence[Token], prompts: Mapping[int, str], fixed: Scale | None = None) -> Html:
    """The legend and the rows. A `fixed` scale is used for the values of its kind."""
    if not tokens:
        return note("There are no scored tokens.")
    scales = {}
    for (kind, method), own in grouped(tokens, lambda token: token.scale_key).items():
        fitted = Scale.over(kind, (token.values[kind] for token in own))
        scales[kind, method] = fixed if fixed and fixed.kind == kind else fitted
    rows = {}
    for row, own in grouped(tokens, lambda token: token.row).items():
        rows[row] = list(grouped(own, lambda token: (token.method, token.side)).values())
    lines = max(map(len, rows.values()))
    shown = list(rows)[: max(1, min(MOST_ROWS, _MOST_TOKENS // (lines * _LEAST_PER_LINE)))]
    most = max(1, min(MOST_PER_LINE, _MOST_TOKENS // (lines * len(shown))))
    drawn = (_row(prompts.get(row, ""), rows[row], scales, most) for row in shown)
    return joined([_legend(scales, tokens), *drawn, rows_left_out(len(rows) - len(shown))])


def over_steps(tokens: Sequence[Token], prompts: Mapping[int, str]) -> Html:
    """A run's recorded rows at a few of its steps, on one scale."""
    steps = sorted({token.step or 0 for token in tokens})
    chosen = {steps[round(quarter * (len(steps) - 1) / 4)] for quarter in (0, 1, 2, 4)}
    shown = [each._replace(method=f"step {each.step}") for each in tokens if each.step in chosen]
    return body(shown, prompts)


def titled(title: str, *parts: Html) -> str:
    return str(block(tag("div", title, style="font-weight:600"), *parts))
