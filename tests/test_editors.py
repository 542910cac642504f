"""What an editor learns of the kit without running it: completion, parameters and types."""

import subprocess
import sys
from pathlib import Path

import jedi
import pytest

from tests.paths import ROOT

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


@pytest.fixture
def typed(tmp_path, monkeypatch):
    """Jedi on `import kit` and one more line. A `Script` reads source, and never imports it."""
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    project, environment = jedi.Project(ROOT), jedi.InterpreterEnvironment()
    return lambda line: jedi.Script(f"import kit\n{line}", project=project, environment=environment)


@pytest.mark.parametrize(
    ("start", "name"), [("kit.", "unlearn"), ("kit.", "load"), ("kit.data.", "authors")]
)
def test_jedi_completes_a_public_function(typed, start, name):
    assert name in [each.name for each in typed(start).complete()]
    definitions = typed(start + name).goto(follow_imports=True)
    assert [each.description for each in definitions] == [f"def {name}"]


def test_jedi_shows_the_parameters_of_unlearn(typed):
    (signature,) = typed("kit.unlearn(").get_signatures()
    names = [each.name for each in signature.params]
    assert names[:3] == ["lm", "data", "method"]
    assert {"retrained", "max_new_tokens"} <= set(names)


@pytest.mark.slow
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
