"""Tokens in figures: a heat map along a run, and weight against probability."""

import math
from collections.abc import Iterable, Sequence

from kit.core.rows import ANSWER, evenly_spaced
from kit.results.run import Run
from kit.results.token_view import TokenView
from kit.utils.errors import InputError, unknown_name
from kit.utils.formatting import pluralize
from kit.utils.grouping import grouped, sample_steps
from kit.views import palette
from kit.views.figures import Figure, add_line, add_remark, escape_label, make_panels
from kit.views.palette import Scale
from kit.views.token_text import Token, group_by_character, group_value, read_tokens

_MOST_TOKENS, _MOST_STEPS, _MOST_POINTS = 60, 30, 2400
_TITLES = {"weight": "weight", "loss": "loss", "prob": "probability"}


def _hover(group: Sequence[Token]) -> str:
    return "<br>".join([f"“{escape_label(group[-1].token)}”", *map(Token.hover, group)])


def _set_colour_axis(figure: Figure, scale: Scale) -> None:
    """On a logarithmic scale the cells hold shares of the scale, and the bar names the values."""
    low, high = -int(scale.negative), int(scale.positive)
    end = 1.0 if scale.logarithmic else scale.top
    # A trace of colour at 0 keeps the cells apart from the page.
    shares = range(low, high + 1)
    stops = [[(share - low) / (high - low), scale.at(share or 0.04)] for share in shares]
    if low and high:
        stops.insert(1, [0.5, scale.at(-0.04)])
    figure.layout.coloraxis.update(colorscale=stops, cmin=low * end, cmax=high * end)
    figure.layout.coloraxis.colorbar.update(
        tickvals=[scale.share(tick) * end for tick in scale.ticks()],
        ticktext=[f"{tick:g}" for tick in scale.ticks()],
        title_text=_TITLES[scale.kind],
        title_side="right",
        thickness=12,
        outlinewidth=0,
    )


def plot_steps(run: Run, row: int, kind: str | None) -> Figure:
    """A heat map with one row's tokens from left to right, and the steps from top to bottom."""
    tokens = read_tokens(run.select_tokens("row", row))
    if kind not in (None, *tokens[0].values):
        raise unknown_name("recorded value", kind, tokens[0].values)
    kind = kind or tokens[0].kind
    sides = grouped(tokens, lambda token: token.side)
    scale = Scale.over(kind, (token.values[kind] for token in tokens))
    title = f"{run.name}: token {_TITLES[kind]}, row {tokens[0].row}"
    titles = [title if side == ANSWER else f"{title}, {side}" for side in sides]
    figure, places = make_panels(titles, columns=1, between=130)
    cut = ""
    for own, place in zip(sides.values(), places, strict=True):
        by_step = grouped(own, lambda token: token.step or 0)
        steps = sample_steps(list(by_step), _MOST_STEPS)
        grid = [group_by_character(by_step[step])[:_MOST_TOKENS] for step in steps]
        shown, length = sum(map(len, grid[0])), len(by_step[steps[0]])
        if shown < length or len(steps) < len(by_step):
            cut = f"the first {shown} of {length} tokens, at {len(steps)} of {len(by_step)} steps"
        values = [[group_value(group, kind) for group in line] for line in grid]
        figure.add_heatmap(
            z=[list(map(scale.share, line)) for line in values] if scale.logarithmic else values,
            y=list(map(str, steps)),
            text=[list(map(_hover, line)) for line in grid],
            hovertemplate="step %{y}: %{text}<extra></extra>",
            coloraxis="coloraxis",
            xgap=1,
            ygap=1,
            **place,
        )
        # Positions, not categories, since a text may hold one token twice.
        figure.update_xaxes(
            tickvals=list(range(len(grid[0]))),
            ticktext=[escape_label(group[-1].token, 16) for group in grid[0]],
            tickangle=0 if len(grid[0]) <= 9 else -45,
            showgrid=False,
            zeroline=False,
            **place,
        )
    if cut:
        add_remark(figure, f"Shown: {cut}. run.tokens has them all.")
    figure.update_yaxes(title_text="step", type="category", autorange="reversed", showgrid=False)
    _set_colour_axis(figure, scale)
    return figure.update_layout(showlegend=False)


def _weight_axis(weights: Iterable[float]) -> dict[str, object]:
    finite = [0.0, *filter(math.isfinite, weights)]
    low, high = min(finite), max(finite)
    if low == 0 and Scale.over("weight", finite).logarithmic:
        least = max(min(weight for weight in finite if weight > 0), 1e-12)
        return {"type": "log", "range": [math.log10(least) - 0.5, math.log10(high) + 0.5]}
    room = 0.06 * (high - low or 1.0)
    return {"range": [low - room, high + room]}


def plot(view: TokenView) -> Figure:
    """A panel per method and a dot per token. Weights share one axis, and each loss has its own."""
    tokens = [token for token in read_tokens(view.records) if token.kind != "prob"]
    if not tokens:
        raise InputError(
            "This view has no weights to plot against its probabilities. kit.token_weights gives"
            " them."
        )
    methods = grouped(tokens, lambda token: token.method or view.method or view.title)
    figure, places = make_panels(list(methods))
    shared = _weight_axis(token.weight for token in tokens if token.weight is not None)
    drawn = 0
    looks = palette.choose_looks(methods)
    for (name, own), place, look in zip(methods.items(), places, looks, strict=True):
        kind = own[0].kind
        shown = [own[at] for at in evenly_spaced(own, _MOST_POINTS // len(methods))]
        drawn += len(shown)
        add_line(
            figure,
            place,
            name,
            look,
            [token.prob for token in shown],
            [token.values[kind] for token in shown],
            text=[_hover([token]) for token in shown],
            mode="markers",
            marker_opacity=0.7,
            hovertemplate="%{text}<extra></extra>",
        )
        axis = shared if kind == "weight" else {"rangemode": "tozero"}
        figure.update_yaxes(title_text=kind, **axis, **place)
    if drawn < len(tokens):
        some = f"{drawn:,} of {pluralize(len(tokens), 'token')}"
        add_remark(figure, f"{some}, evenly spread. The view's .table has them all.")
    figure.update_xaxes(title_text="probability", range=[-0.05, 1.05], dtick=0.25)
    return figure.update_layout(showlegend=False, margin_b=50, height=figure.layout.height - 40)
