"""Run notebooks and render them as pages that need no network.

Usage: python scripts/gallery.py [NOTEBOOK ...]

A notebook that fails is left out, and the exit status is then 1.
"""

import argparse
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import nbformat
from jinja2 import DictLoader, pass_context
from latex2mathml.converter import convert
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from plotly.io import to_html
from plotly.offline import get_plotlyjs

from kit.utils.storage import write_text
from kit.views import pages
from kit.views.figures import CONFIG
from kit.views.markup import RULE, note, tag

ROOT = Path(__file__).parents[1]
FIGURE, WIDGET = "application/vnd.plotly.v1+json", "application/vnd.jupyter.widget-view+json"
SIGNS = {"index.html": "<h1>Notebooks</h1>", "plotly.min.js": "plotly.js v"}
# The kernel's first cell, which is not shown.
SET_UP = f"__import__('runpy').run_path({str(ROOT / 'scripts' / 'gallery_explorer.py')!r})['use']()"

# JupyterLab's look, less the scripts that it would fetch. All pages share one copy of plotly.
TEMPLATE = """
{%- extends "lab/index.html.j2" -%}
{%- block html_head_js -%}<script src="plotly.min.js"></script>{%- endblock -%}
{%- block html_head_js_mathjax -%}{%- endblock -%}
{%- block html_head_js_mermaidjs -%}{%- endblock -%}
{%- block html_head_css -%}
<style>
main { max-width: 1080px; margin: auto; }
math { font-family: "STIX Two Math", "Cambria Math", "Latin Modern Math",
  "DejaVu Math TeX Gyre", math; }
math[display] { margin: 14px 0; }
.jp-InputPrompt, .jp-OutputPrompt { display: none !important; }
</style>
{%- endblock -%}
{%- block body_header -%}
{{ super() }}<nav class="jp-RenderedHTMLCommon"><a href="index.html">← All notebooks</a></nav>
{%- endblock -%}
"""


class Markdown(IPythonRenderer):
    """Sets formulas as MathML, and points links between notebooks at their pages."""

    def formula(self, tex: str, block: bool) -> str:
        try:
            spaced = re.sub(r"\\log (?=\w)", r"\\log\\,", tex)  # the library would set "logp"
            return convert(spaced, display="block" if block else "inline")
        except Exception as error:  # the library's errors have no base class of their own
            print(f"The formula {tex.strip()} is shown as TeX: {error!r}.", file=sys.stderr)
            return tag("code", tex)

    def inline_math(self, body: str) -> str:
        return self.formula(body, False)

    def block_math(self, body: str) -> str:
        return self.formula(body, True)

    def latex_environment(self, name: str, body: str) -> str:
        return self.formula(f"\\begin{{{name}}}{body}\\end{{{name}}}", True)

    def link(self, text: str, url: str, title: str | None = None) -> str:
        return super().link(text, re.sub(r"^([^/:]+)\.ipynb(?=#|$)", r"\1.html", url), title)


class Exporter(HTMLExporter):
    @pass_context
    def markdown2html(self, context: Any, source: str) -> str:
        renderer = Markdown(
            escape=False, attachments=context.get("cell", {}).get("attachments", {})
        )
        return MarkdownWithMath(renderer=renderer).render(source)


def without_kernel(outputs: Sequence[Any]) -> list[Any]:
    """Figures as HTML, which nbconvert would drop. Widgets go, and their static forms stay."""
    kept = []
    for output in outputs:
        data = output.get("data")
        if data is not None and FIGURE in data:
            html = to_html(
                data[FIGURE], CONFIG, include_plotlyjs=False, full_html=False, validate=False
            )
            output["data"] = {"text/html": html}
        if data is None or (WIDGET not in data and any(data.values())):
            kept.append(output)
    return kept


def introduction(notebook: Any, fallback: str) -> tuple[str, str]:
    """The title, and the first paragraph as plain text, with any list that it leads into."""
    text = next((cell.source for cell in notebook.cells if cell.cell_type == "markdown"), "")
    title = re.search(r"^# +(.+)", text, re.MULTILINE)
    body = re.sub(r"\n+- ", " ", text[title.end() if title else 0 :].strip())
    first = re.split(r"\n\s*\n", body)[0]
    unlinked = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", first)
    return title[1] if title else fallback, re.sub(r"[*`$]", "", unlinked)


def render(path: Path, out: Path) -> tuple[str, str]:
    """Run a notebook in its own folder and write its page. Returns its introduction."""
    notebook = nbformat.read(path, as_version=4)
    folder = {"metadata": {"path": str(path.parent)}}
    notebook.cells.insert(0, nbformat.v4.new_code_cell(SET_UP))
    NotebookClient(
        notebook, kernel_name="python3", store_widget_state=False, resources=folder
    ).execute()
    del notebook.cells[0]
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = without_kernel(cell.outputs)
    title, summary = introduction(notebook, path.stem)
    notebook.metadata.pop("widgets", None)
    notebook.metadata["title"] = title
    exporter = Exporter(extra_loaders=[DictLoader({"gallery": TEMPLATE})], template_file="gallery")
    write_text(out / f"{path.stem}.html", exporter.from_notebook_node(notebook)[0])
    return title, summary


def is_foreign(file: Path) -> bool:
    """Whether something other than a file of the gallery's stands at `file`."""
    if file.is_symlink() or file.is_dir():
        return True
    sign = SIGNS.get(file.name, "← All notebooks")
    return file.exists() and sign not in file.read_text(encoding="utf-8", errors="replace")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all in notebooks/")
    parser.add_argument(
        "--out", type=Path, default=ROOT / "gallery", help="the folder for the pages"
    )
    options = parser.parse_args(arguments)
    paths = options.notebooks or sorted((ROOT / "notebooks").glob("*.ipynb"))
    if missing := [str(path) for path in paths if not path.is_file()]:
        parser.error(f"no such notebook: {', '.join(missing)}")
    if not paths or len({path.stem for path in paths} - {"index"}) < len(paths):
        parser.error("give at least one notebook, each with a name of its own other than index")
    for name in [*SIGNS, *(f"{path.stem}.html" for path in paths)]:
        if is_foreign(options.out / name):
            parser.error(
                f"{options.out / name} is not the gallery's; move it away, or choose another --out"
            )

    write_text(options.out / "plotly.min.js", get_plotlyjs())
    entries = []
    for path in paths:
        started = time.perf_counter()
        try:
            title, summary = render(path, options.out)
        except (CellExecutionError, DeadKernelError, nbformat.reader.NotJSONError) as error:
            print(f"{path} failed: {error}", file=sys.stderr)
            continue
        link = tag(
            "a", title, href=quote(f"{path.stem}.html"), style="font-size:17px;font-weight:600"
        )
        entries.append(
            tag("div", link, note(summary), style=f"padding:12px 0;border-bottom:{RULE}")
        )
        print(f"{path.name}: {time.perf_counter() - started:.0f} s", flush=True)
    write_text(
        options.out / "index.html", pages.document("Notebooks", [tag("h1", "Notebooks"), *entries])
    )
    print(f"Open {options.out / 'index.html'}")
    return int(len(entries) < len(paths))


if __name__ == "__main__":
    sys.exit(main())
