"""The class of every figure, with its style on a screen and on paper. It imports plotly."""

import math
import textwrap
from typing import Any, ClassVar

import plotly.graph_objects as go
from plotly.basedatatypes import BaseFigure

from kit.utils.errors import InputError, check_name, check_number, check_type
from kit.utils.grouping import distinct
from kit.utils.progress import in_notebook
from kit.utils.storage import PathLike, as_path
from kit.utils.storage.paths import explain_write_errors
from kit.views import palette
from kit.views.figures import LOG_AXIS
from kit.views.markup import FONT
from kit.views.palette import GRID, INK

_AXIS = {
    "gridcolor": GRID,
    "zerolinecolor": "rgba(128,128,128,0.45)",
    "zerolinewidth": 1,
    "automargin": True,
    "exponentformat": "e",
    "minexponent": 5,
    "hoverformat": ".4~g",
    "ticklabelstandoff": 4,
    "title": {"standoff": 6, "font": {"size": 12}},
}
_ERROR_BAR = {"thickness": 1.2, "width": 3}
# With no background and grey text, a figure suits a light page and a dark one.
TEMPLATE = {
    "data": {
        "bar": [{"marker_line_width": 0, "error_y": {"color": INK, **_ERROR_BAR}}],
        "histogram": [{"marker_line_width": 0}],
        "heatmap": [{"xgap": 1, "ygap": 1}],
        "scatter": [
            {
                "marker": {"opacity": 1, "line_width": 0},
                "error_x": _ERROR_BAR,
                "error_y": _ERROR_BAR,
                "cliponaxis": False,
            }
        ],
    },
    "layout": {
        "font": {"family": FONT, "size": 12, "color": INK},
        "title": {"x": 0.01, "y": 1, "yanchor": "top", "pad": {"t": 12}, "font": {"size": 13}},
        "legend": {
            "orientation": "h",
            "xref": "container",
            "x": 0,
            "yref": "container",
            "y": 0,
            "yanchor": "bottom",
            "tracegroupgap": 0,
        },
        "grid": {"xgap": 0.24, "ygap": 0.3},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "margin": {"l": 45, "r": 20, "t": 56, "b": 50},
        "height": 380,
        "colorway": palette.COLOURS,
        "colorscale": {"sequential": [[0, "#EEF4FA"], [1, palette.BLUE]]},
        "annotationdefaults": {"align": "left"},
        "shapedefaults": {"line": {"color": INK, "width": 1}},
        "hovermode": "closest",
        "hoverlabel": {
            "bgcolor": "white",
            "font": {"color": "#222"},
            "align": "left",
            "namelength": -1,
        },
        "coloraxis": {"colorbar": {"thickness": 12, "outlinewidth": 0, "title_side": "right"}},
        "modebar": {
            "bgcolor": "rgba(0,0,0,0)",
            "color": palette.tint(INK, 0.5),
            "activecolor": INK,
        },
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    },
}
# JupyterLab saves a picture of each figure, as wide as its element's `offsetWidth`, and a reopened
# notebook shows that picture. One that is not trusted has no style or script to make it fit, so the
# picture is taken narrow. Plotly sizes the live figure by its CSS width, and is not affected.
NARROW_PICTURE = """<style class="kit-fit">.jp-OutputArea-child:has(.kit-fit) { display: none; }
.jp-RenderedPlotly .plot-img { max-width: 100%; }
[data-jp-theme-light="false"] .plot-img { filter: brightness(1.35); }</style>
<script>{
  const outputs = document.currentScript?.closest(".jp-OutputArea");
  const narrow = () => outputs.querySelectorAll(".jp-RenderedPlotly").forEach(
    (plot) => Object.defineProperty(plot, "offsetWidth", { value: 580 }));
  if (outputs) narrow(), new MutationObserver(narrow).observe(outputs, { childList: true });
}</script>"""
_PER_INCH, _PAPER_FONT = 96, 10  # pixels; 10 of them are 7.5 points
# In pixels: a letter's width, a line's height, and the least width of a subplot.
_LETTER, _LINE, _COLUMN = 6.5, 19, 200


def _for_paper(value: Any, key: str = "") -> Any:
    """A figure's options with all text in one size, and black for grey text."""
    if isinstance(value, list | tuple):
        return [_for_paper(each) for each in value]
    if not isinstance(value, dict):
        return value
    if key.endswith("font"):
        return value | {"size": _PAPER_FONT} | ({"color": "black"} if INK in value.values() else {})
    return {name: _for_paper(each, name) for name, each in value.items()}


def _wrap_text(text: str, pixels: float) -> str:
    # These breaks follow a space, so that a second wrapping can tell them from a user's own.
    return " <br>".join(
        textwrap.wrap(text.replace(" <br>", " "), int(pixels / _LETTER), break_long_words=False)
    )


class Figure(go.Figure):
    """What every `plot` and `kit.styled` return: a plotly figure with two more methods."""

    _public: ClassVar = ["paper", "save"]

    def arrange(self, columns: int, row_height: float) -> "Figure":
        """Set the subplots in a grid of at most so many columns. `meta` keeps the rows' height."""
        count = len(list(self.select_xaxes()))
        rows = math.ceil(count / columns)
        grid = {"rows": rows, "columns": math.ceil(count / rows), "pattern": "independent"}
        return self.update_layout(grid=grid, height=rows * row_height + 60, meta=row_height)

    def wrap_titles(self, width: int = 580) -> "Figure":
        """Break the titles into lines. The default `width` is the one in `NARROW_PICTURE`."""
        layout = self.layout
        layout.title.text = _wrap_text(layout.title.text or "", width)
        for title in self.select_annotations({"name": "subplot title"}):
            title.text = _wrap_text(title.text, width / layout.grid.columns)
        return self.update_layout(margin_t=56 + _LINE * layout.title.text.count("<br>"))

    def fit_to_width(self, width: int, shrink: float = 1.0) -> "Figure":
        """A copy that is laid out for `width` pixels, with subplots `shrink` times as high."""
        result, columns = Figure(self), max(1, width // _COLUMN)
        layout = result.layout
        if layout.grid.columns and isinstance(layout.meta, int | float):
            result.arrange(min(columns, layout.grid.columns), shrink * layout.meta)
        else:
            layout.height = 0.6 * width + 100
        layout.height += _LINE * len(distinct(trace.name for trace in result.data)) / columns
        return result.wrap_titles(width)

    def paper(self, width: float = 3.3) -> "Figure":
        """Return a copy for print: black text of 7.5 points on white, and panels that fit.

        width: In inches. The default is one column of a two-column paper, in which panels stand
            one above the other. Include the saved file at its own size, so that the text keeps its.
        """
        check_number("width", width, least=2)
        result = Figure(_for_paper(self.to_dict()))
        result.update_layout(paper_bgcolor="white", font_family="Helvetica, Arial, sans-serif")
        result.update_layout(uniformtext={"minsize": _PAPER_FONT, "mode": "show"})
        # Left alone, a logarithmic axis labels its lesser ticks in smaller print.
        result.update_xaxes(LOG_AXIS, {"type": "log"}).update_yaxes(LOG_AXIS, {"type": "log"})
        pixels = round(width * _PER_INCH)
        return result.fit_to_width(pixels, shrink=0.62).update_layout(width=pixels)

    def save(self, path: PathLike) -> None:
        """Write the figure as it is, with no network. `figure.paper().save(path)` is for print.

        It needs Chrome or Chromium, and the extra `paper`.

        path: A file that ends in ".pdf", ".svg" or ".png".
        """
        path = as_path(path)
        kind = path.suffix.lower().removeprefix(".")
        check_name(f"format of {path}:", kind, ("pdf", "svg", "png"))
        try:
            import kaleido.errors
        except ImportError:
            raise InputError(
                "Saving a figure needs kaleido, the extra unlearning-kit[paper]. Install it with:"
                " pip install kaleido"
            ) from None
        size = {"width": self.layout.width or 1000, "height": self.layout.height or 380}
        options = {"format": kind, "scale": 3 if kind == "png" else 1, **size}
        try:
            # Plotly's own `write_image` would fetch MathJax.
            image = kaleido.calc_fig_sync(self.to_dict(), opts=options, kopts={"mathjax": False})
        except kaleido.errors.ChromeNotFoundError:
            raise InputError(
                "Saving a figure needs Chrome or Chromium. Install one, or run: plotly_get_chrome"
            ) from None
        with explain_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(image)

    def show(self, *args: Any, **options: Any) -> Any:
        if in_notebook():
            from IPython.display import display

            display({"text/html": NARROW_PICTURE, "text/plain": ""}, raw=True)
        return super().show(*args, **options)

    def _ipython_display_(self) -> None:
        if in_notebook():
            self.show()
        else:
            super()._ipython_display_()


def styled(figure: go.Figure) -> Figure:
    """Give a plotly figure of your own the kit's style, which suits a light and a dark theme.

    Colours that you chose stay. Those that plotly chose become the kit's, and a trace that is named
    after a method takes that method's, unless two would then look alike.

    figure: any plotly figure. It is not changed.

    Returns a copy, which also has `.paper()` and `.save(path)`.

    >>> import plotly.express as px
    >>> kit.styled(px.line(x=[0, 1], y=[1.0, 0.5], color=["npo", "npo"])).data[0].line.color
    '#0072B2'
    """
    check_type(figure, BaseFigure, "kit.styled takes a plotly figure")
    if isinstance(figure, Figure):
        return Figure(figure)
    result, old = Figure(figure), figure.layout.template.layout
    chosen = [
        (str(trace.name), trace[part])
        for trace in result.data
        for part in ("line", "marker")
        if part in trace and "color" in trace[part] and isinstance(trace[part].color, str)
        if trace[part].color in (old.colorway or ())
    ]
    names = distinct(name for name, _ in chosen)
    colours = [look.colour for look in palette.choose_looks(names)]
    if len(set(colours)) < len(names):
        colours = list(palette.COLOURS)
    for name, part in chosen:
        part.color = colours[names.index(name) % len(colours)]
    if result.layout.coloraxis.colorscale == old.colorscale.sequential:
        result.layout.coloraxis.colorscale = None
    result.layout.template = TEMPLATE
    return result.update_layout(paper_bgcolor=None, plot_bgcolor=None, font_color=None)
