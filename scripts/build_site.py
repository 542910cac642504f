"""Run the lessons, and build them and the manual into a site that needs no network.

A lesson that fails, or is not named, gets a page without outputs. The exit status is 1 if a lesson
failed or Sphinx warned, as it does of a broken link or of a page that is not in the navigation.
"""

import argparse
import itertools
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError
from plotly.offline import get_plotlyjs
from sphinx.cmd.build import build_main

from kit.utils.errors import InputError
from kit.utils.storage import check_replaceable, new_folder, write_text
from kit.views.pages import PHONE_STYLE, embed_figure
from kit.views.plotly_figure import NARROW_PICTURE, Figure

ROOT = Path(__file__).parents[1]
LESSONS = sorted((ROOT / "notebooks").glob("*.ipynb"))
FIGURE, WIDGET = "application/vnd.plotly.v1+json", "application/vnd.jupyter.widget-view+json"
NOT_RUN = "```{note}\nThis lesson was not run when the site was built, so it has no outputs.\n```"
# The kernel's first cell, which is not shown. A public name goes first, to set up torch's threads.
SET_UP = f"""
__import__("kit").explore
__import__("runpy").run_path({str(ROOT / "scripts" / "site_explorer.py")!r})["use"]()
"""


def execute(path: Path) -> Any:
    """Run a notebook in its own folder, and return it with its outputs."""
    notebook = nbformat.read(path, 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(SET_UP))
    client = NotebookClient(notebook, kernel_name="python3", store_widget_state=False)
    client.execute(cwd=path.parent)
    del notebook.cells[0]
    return notebook


def is_shown(output: Any) -> bool:
    """False for what needs JupyterLab, and for a finished progress bar. A widget's still stays."""
    data = output.get("data", {"text/plain": "printed"})
    return WIDGET not in data and any(data.values()) and NARROW_PICTURE not in data.values()


def for_page(notebook: Any) -> Any:
    """Keep the outputs that a page can show, and turn the figures into HTML."""
    numbers = itertools.count()
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = list(filter(is_shown, cell.outputs))
        for output in (each for each in cell.outputs if "text" in each):
            output.text = output.text.replace(f"{Path.home()}/", "~/")  # the site is published
        for output in (each for each in cell.outputs if FIGURE in each.get("data", ())):
            figure = Figure(output.data[FIGURE])
            html = embed_figure(figure, next(numbers), "../_static/plotly.min.js")
            output.data = {"text/html": html}
    return notebook


def write_sources(source: Path, executed: dict[str, Any]) -> None:
    """Lay out Sphinx's sources as the repository is, so that its relative links hold."""
    shutil.copytree(ROOT / "scripts" / "site", source)
    shutil.copytree(ROOT / "docs", source / "docs")
    shutil.copy(ROOT / "CHANGELOG.md", source)
    write_text(source / "_static" / "plotly.min.js", get_plotlyjs())
    write_text(source / "_static" / "phone.css", PHONE_STYLE)
    notebooks = {path.name: nbformat.read(path, 4) for path in LESSONS}
    for notebook in notebooks.values():
        notebook.cells.insert(1, nbformat.v4.new_markdown_cell(NOT_RUN))
    for name, notebook in (notebooks | executed).items():
        write_text(source / "notebooks" / name, nbformat.writes(for_page(notebook)))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="those to run; none by default")
    parser.add_argument("--out", type=Path, default=ROOT / "site", help="the folder for the site")
    options = parser.parse_args(arguments)
    if missing := [str(path) for path in options.notebooks if not path.is_file()]:
        parser.error(f"no such notebook: {', '.join(missing)}")
    if len({path.name for path in options.notebooks}) < len(options.notebooks):
        parser.error("each notebook needs a name of its own")
    try:
        check_replaceable(options.out, "index.html")
    except InputError as error:
        parser.error(str(error))

    executed = {}
    for path in options.notebooks:
        print(f"Running {path}", flush=True)
        try:
            executed[path.name] = execute(path)
        except (CellExecutionError, DeadKernelError, nbformat.reader.NotJSONError) as error:
            print(f"{path} failed: {error}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        source, built = Path(scratch, "source"), Path(scratch, "built")
        write_sources(source, executed)
        flags = ["--quiet", "--fail-on-warning", "--doctree-dir", str(Path(scratch, "doctrees"))]
        if (status := build_main([*flags, str(source), str(built)])) > 1:
            return status  # Sphinx crashed, so the last site stays
        with new_folder(options.out, marker="index.html", divert=True) as folder:
            shutil.copytree(built, folder, dirs_exist_ok=True)
    print(f"Open {options.out / 'index.html'}")
    return status or int(len(executed) < len(options.notebooks))


if __name__ == "__main__":
    sys.exit(main())
