"""One step of training loads only the core, and needs few libraries."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from tests.paths import ROOT

pytestmark = pytest.mark.slow
ONE_STEP = """
import sys
absent = ["datasets", "pandas", "plotly", "ipywidgets", "nltk", "sklearn", "IPython"]
sys.modules.update(dict.fromkeys(absent))
import kit
from tests.tiny import ROWS, tiny_lm

lm = tiny_lm()
terms = {"forget": kit.Term(kit.objectives.npo, ROWS), "retain": kit.Term(kit.objectives.kl, ROWS)}
assert kit.train(lm, terms, steps=1)[1].status == "finished"
for name, module in sys.modules.items():
    if name.startswith("kit."):
        print(module.__file__)
terms = kit.method("npo_kl").terms({"forget": ROWS[:4], "retain": ROWS[4:]})
assert kit.train(lm, terms, steps=2)[1].status == "finished"
"""


def test_one_step_loads_a_small_core_and_no_library_that_a_bare_gpu_machine_lacks():
    done = subprocess.run(
        [sys.executable, "-c", ONE_STEP], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    files = list(map(Path, done.stdout.splitlines()))
    assert {file.parent.name for file in files}.isdisjoint({"io", "views", "evaluation", "data"})
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    size = sum(isinstance(node, ast.stmt | ast.expr) for node in nodes)
    print(f"{len(files)} files, {size} statements and expressions")
    assert 10_000 < size <= 45_000
