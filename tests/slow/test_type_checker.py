"""What mypy says of a user's calls."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.paths import ROOT

pytestmark = pytest.mark.slow


RIGHT = """\
import kit

lm = kit.load("EleutherAI/pythia-14m")
model, run = kit.unlearn(lm, kit.data.authors(), "npo_kl", max_new_tokens=8, steps=2)
model.save("unlearned")
"""
WRONG = """\
import kit

lm, data = kit.load("EleutherAI/pythia-14m"), kit.data.authors()
kit.unlearn("EleutherAI/pythia-14m", data, "npo_kl")
kit.unlearn(lm, data, "npo_kl", max_new_tokens="8")
kit.unlearn(lm, data)
kit.unlearn(lm, data, "npo_kl")[0].saev("unlearned")
"""


def test_mypy_accepts_a_right_call_and_rejects_wrong_ones(tmp_path):
    for name, code in {"right.py": RIGHT, "wrong.py": WRONG}.items():
        (tmp_path / name).write_text(code, encoding="utf-8")
    # From the root, mypy finds the kit and the cache that `make lint` left, which saves minutes.
    result = subprocess.run(
        [sys.executable, "-m", "mypy", tmp_path / "right.py", tmp_path / "wrong.py"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    errors = [
        (Path(line.split(": error:")[0]).name, line.split()[-1])
        for line in result.stdout.splitlines()
        if ": error:" in line and Path(line.split(": error:")[0]).parent.name == tmp_path.name
    ]
    assert errors == [
        ("wrong.py:4", "[arg-type]"),
        ("wrong.py:5", "[arg-type]"),
        ("wrong.py:6", "[call-arg]"),
        ("wrong.py:7", "[attr-defined]"),
    ], result.stdout + result.stderr
