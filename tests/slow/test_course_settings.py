"""A lesson runs to its end, exercises included, for a reader who has changed its settings."""

import copy
import os

import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

from notebooks.checks.claims import STRICT
from notebooks.checks.lessons import stubs
from tests.lessons import LESSONS
from tests.paths import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("lesson", "changes", "said"),
    [
        (
            "token_weighting",
            {"TRAINED": '["tnpo"]', "LR": "1e-7"},
            "expects that tnpo forgets, and keeps. This run differs: forget = ",
        ),
        (
            "is_it_really_gone",
            {
                "METHODS": '{"wga": kit.method("wga", small=True)}',
                "TRAINING": '{"wga": {"steps": 2}}',
                "SIZES": '{"n": 2, "steps": 1}',
            },
            "wga: recoverable, by ",
        ),
        (
            "an_ablation",
            {"GRID": '{"method": ["npo"], "beta": [0.1, 1.0], "epochs": [1]}'},
            "These runs cannot tell. Give the grid at least two settings and two seeds.",
        ),
    ],
    ids=["05", "14", "15"],
)
def test_a_lesson_runs_with_other_settings(lesson, changes, said, tmp_path, monkeypatch):
    (notebook,) = (copy.deepcopy(x) for path, x in LESSONS.items() if path.stem.endswith(lesson))
    settings = next(cell for cell in notebook.cells if cell.cell_type == "code")
    for name, value in changes.items():
        assert f"\n{name} = " in settings.source
        settings.source += f"\n{name} = {value}"
    notebook.cells += [new_code_cell(stub.solved()) for stub in stubs(notebook)]

    monkeypatch.delenv(STRICT, raising=False)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [ROOT, ROOT / "notebooks"])))
    folder = {"metadata": {"path": str(tmp_path)}}
    NotebookClient(
        notebook, kernel_name="python3", resources=folder
    ).execute()  # raises with a cell
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    assert said in "".join(output.get("text", "") for output in outputs)
