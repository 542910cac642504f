"""Whole HTML pages that need no network, and the HTML of any result's overview."""

import itertools
from collections.abc import Iterable
from typing import TypeAlias

from kit.results.metric_names import spell_metric
from kit.utils.display import Flagged, Overview
from kit.views import palette
from kit.views.figures import CONFIG, Figure
from kit.views.markup import Html, block, escape_html, heading, note, table, tag

PagePart: TypeAlias = str | Figure  # markup, or a figure

_FLAGGED = f"background-color:{palette.tint(palette.ORANGE, 0.35)};padding:1px 4px"
# What the views need on a small screen or a touch screen, where nothing shows a `title`.
PHONE_STYLE = """
@media (max-width: 640px) {
  .kit-view :is(th, td) { padding-inline: 4px !important; }
  .kit-wide tr { display: flex; flex-wrap: wrap; }
  .kit-wide tr > * { flex: 1; min-width: 0; }
  .kit-wide tr > :first-child { flex: 100%; border: none !important; font-weight: 600; }
}
@media (max-width: 640px), (hover: none) { .modebar-container { display: none; } }
@media (hover: none) {
  .kit-view span[title] { cursor: pointer; }
  .kit-view span[title]:hover { outline: 2px solid; }
  .kit-view span[title]:hover::after {
    content: attr(title); position: fixed; inset: auto 0 0; z-index: 100; padding: 12px 20px;
    white-space: pre-wrap; text-align: left; color: #fff; background: #333;
  }
}
"""
_STYLE = f"""
:root {{ color-scheme: light dark; }}
body {{ max-width: 1000px; margin: 36px auto 72px; padding: 0 20px; color: #1c1c1c; }}
h1 {{ font-size: 26px; margin: 0 0 4px; overflow-wrap: anywhere; }}
h2 {{ font-size: 18px; margin: 36px 0 6px; }}
td {{ font-variant-numeric: tabular-nums; overflow-wrap: break-word; }}
@media (prefers-color-scheme: dark) {{ body {{ background: #111; color: #e8e8e8; }} }}
{PHONE_STYLE}"""
_PHONE = 350  # pixels, less the page's margins
# With no drag mode, plotly leaves a swipe to the page.
_ON_A_PHONE = """const plot = document.getElementById("{plot_id}");
if (innerWidth < 640) {
  const layout = %s;
  plot.style.height = plot.parentNode.style.height = layout.height + "px";
  Plotly.react(plot, plot.data, layout);
}
if (matchMedia("(any-pointer: coarse)").matches) Plotly.relayout(plot, { dragmode: false });"""
_OFFLINE = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)


def embed_figure(figure: Figure, number: int, script: bool | str = True) -> Html:
    """A page's figure of this `number`. The first has plotly's `script`, whole or by its path."""
    from plotly.io.json import to_json_plotly

    return Html(
        figure.to_html(
            post_script=_ON_A_PHONE % to_json_plotly(figure.fit_to_width(_PHONE).layout),
            full_html=False,
            include_plotlyjs=number == 0 and script,
            config=CONFIG,
            div_id=f"figure-{number}",
        )
    )


def document(title: str, parts: Iterable[PagePart]) -> str:
    """A whole page of markup and figures.

    It holds plotly's 5 MB script only if there is a figure.
    """
    numbers = itertools.count()
    body = (part if isinstance(part, str) else embed_figure(part, next(numbers)) for part in parts)
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_OFFLINE}">'
        f"<title>{escape_html(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body>{block(*body)}</body></html>\n"
    )


def _highlight(value: object) -> object:
    return tag("span", value, style=_FLAGGED) if isinstance(value, Flagged) else value


def overview_html(overview: Overview, *more: str) -> Html:
    """An overview with its column names in words, followed by the markup in `more`."""
    header, *rows = overview.cells()
    titles = [
        tag("span", spell_metric(name) if overview.spelled else name, title=name) for name in header
    ]
    return block(
        heading(overview.title),
        *(tag("div", _highlight(line), style="margin:6px 0") for line in overview.above),
        table(titles, [list(map(_highlight, row)) for row in rows]),
        *map(note, overview.below),
        *more,
    )
