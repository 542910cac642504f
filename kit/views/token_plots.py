"""Tokens in figures: a heat map along a run, and weight against probability."""

from collections.abc import Sequence

import numpy as np

from kit.results.run import Run
from kit.results.token_view import TokenView
from kit.utils.errors import InputError, check_name
from kit.utils.grouping import group_by, sample_steps
from kit.views import palette
from kit.views.figures import FROM_ZERO, LOG_AXIS, Figure, Subplot, escape_label, line, make_figure
from kit.views.palette import Scale
from kit.views.token_text import Token, group_by_character, group_value, read_tokens

_MOST_TOKENS, _MOST_STEPS, _MOST_POINTS = 60, 30, 2400
_CELLS = {"type": "heatmap", "coloraxis": "coloraxis", "hoverinfo": "y+text"}
_STEPS = {"title": "step", "type": "category", "autorange": "reversed", "showgrid": False}
_PROBABILITY = {"title": "probability", "range": [-0.05, 1.05], "dtick": 0.25}
_DOTS = {"mode": "markers", "marker_opacity": 0.7, "hoverinfo": "text", "name": ""}


def _hover(group: Sequence[Token]) -> str:
    return "<br>".join([f"“{escape_label(group[-1].token)}”", *map(Token.hover, group)])


def _draw_steps(title: str, tokens: Sequence[Token], scale: Scale) -> Subplot:
    """The cells hold shares of the scale, which may be logarithmic."""
    by_step = group_by(tokens, lambda token: token.step)
    steps = sample_steps(list(by_step), _MOST_STEPS)
    grid = [group_by_character(by_step[step])[:_MOST_TOKENS] for step in steps]
    # Positions, not categories, since a text may hold one token twice.
    places = list(range(len(grid[0])))
    cells = {
        "x": places,
        "y": steps,
        "z": [[scale.share(group_value(group, scale.kind)) for group in row] for row in grid],
        "text": [list(map(_hover, row)) for row in grid],
    }
    texts = [escape_label(group[-1].token, 16) for group in grid[0]]
    x = {"tickvals": places, "ticktext": texts, "showgrid": False, "zeroline": False}
    return Subplot(title, [_CELLS | cells], x, _STEPS)


def plot_steps(run: Run, row: int, kind: str | None) -> Figure:
    """A heat map with one row's tokens from left to right, and the steps from top to bottom."""
    tokens = read_tokens(run.select_tokens("row", row))
    kind = kind or tokens[0].kind
    check_name("recorded value", kind, tokens[0].values)
    scale = Scale.over(kind, (token.values[kind] for token in tokens))
    subplots = [
        _draw_steps(f"{run.name}: {side} of row {row}", own, scale)
        for side, own in group_by(tokens, lambda token: token.side).items()
    ]
    remark = f"At most the first {_MOST_TOKENS} tokens, at {_MOST_STEPS} steps. run.tokens has all."
    ticks, low = scale.ticks(), -int(scale.negative)
    bar = {"title_text": kind, "tickvals": list(map(scale.share, ticks)), "ticktext": ticks}
    colours = list(map(scale.at, np.linspace(low, 1, 21).tolist()))
    return make_figure(subplots, remark, columns=1, row_height=400).update_layout(
        coloraxis={"colorscale": colours, "cmin": low, "cmax": 1, "colorbar": bar}
    )


def plot(view: TokenView) -> Figure:
    """A subplot per method and a dot per token. Weights share one axis; a loss has its own."""
    tokens = [token for token in read_tokens(view.records) if token.kind != "prob"]
    if not tokens:
        raise InputError(
            "This view has no weights to plot against its probabilities. kit.token_weights gives"
            " them."
        )
    methods = group_by(tokens, lambda token: token.method or view.method or view.title)
    scale = Scale.over("weight", (token.weight or 0 for token in tokens))
    shared = LOG_AXIS if scale.logarithmic and not scale.negative else FROM_ZERO
    subplots: list[Subplot] = []
    for (name, own), look in zip(methods.items(), palette.choose_looks(methods), strict=True):
        kind = own[0].kind
        shown = sample_steps(own, _MOST_POINTS // len(methods))
        points = ((token.prob, token.values[kind], _hover([token])) for token in shown)
        x, y, text = zip(*points, strict=True)
        dots = line(name, look, x, y, text=text) | _DOTS
        axis = shared if kind == "weight" else FROM_ZERO
        subplots.append(Subplot(name, [dots], _PROBABILITY, axis | {"title": kind}))
        if kind == "weight":  # later axes follow this one
            shared = shared | {"matches": f"y{len(subplots)}"}
    remark = f"An even sample of the {len(tokens):,} tokens. The view's .table has them all."
    return make_figure(subplots, remark if len(tokens) > _MOST_POINTS else "")
