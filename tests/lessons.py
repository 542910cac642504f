"""The course's notebooks, read once."""

import nbformat

from tests.paths import ROOT

LESSONS = {path: nbformat.read(path, 4) for path in sorted((ROOT / "notebooks").glob("*.ipynb"))}


def sources(notebook, kind):
    return [cell.source for cell in notebook.cells if cell.cell_type == kind]
