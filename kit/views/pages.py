"""Where a view ends up: in a file that needs no network, or in a notebook."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from kit.utils.progress import in_notebook
from kit.views.figures import CONFIG, Figure
from kit.views.markup import FONT, Html, block, escaped

Part: TypeAlias = str | Figure  # of a view: markup, or a figure

_STYLE = f"""
:root {{ color-scheme: light dark; }}
body {{ font-family: {FONT}; max-width: 1000px; \
margin: 36px auto 72px; padding: 0 20px; color: #1c1c1c; }}
h1 {{ font-size: 26px; margin: 0 0 4px; overflow-wrap: anywhere; }}
h2 {{ font-size: 18px; margin: 36px 0 6px; }}
td {{ font-variant-numeric: tabular-nums; overflow-wrap: break-word; }}
@media (prefers-color-scheme: dark) {{ body {{ background: #111; color: #e8e8e8; }} }}
"""
_PHONE = 350  # pixels, less the page's margins
_ON_A_PHONE = """if (innerWidth < 640) {
  const plot = document.getElementById("{plot_id}");
  Plotly.react(plot, plot.data, %s).then(() => { plot.style.height = plot.layout.height + "px"; });
}"""
_OFFLINE = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)


def document(title: str, parts: Iterable[Part]) -> str:
    """A whole page of markup and figures.

    It holds plotly's 5 MB script only if there is a figure.
    """
    body, figures = [], 0
    for part in parts:
        if isinstance(part, str):
            body.append(escaped(part))
        else:
            from plotly.io.json import to_json_plotly

            narrow = to_json_plotly(part.narrowed(_PHONE).layout)
            drawn = part.to_html(
                post_script=_ON_A_PHONE % narrow,
                full_html=False,
                include_plotlyjs=figures == 0,
                config=CONFIG,
                div_id=f"figure-{figures}",
            )
            body.append(Html(drawn))
            figures += 1
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_OFFLINE}">'
        f"<title>{escaped(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body>{block(*body)}</body></html>\n"
    )


def present(plain: str, parts: Callable[[], Iterable[Part]]) -> None:
    """Show markup and figures in a notebook, and the `plain` text anywhere else."""
    if not in_notebook():
        print(plain)
        return
    from IPython.display import display

    for part in parts():
        if isinstance(part, str):
            display({"text/html": str(block(part)), "text/plain": plain}, raw=True)
            plain = ""
        else:
            display(part)
