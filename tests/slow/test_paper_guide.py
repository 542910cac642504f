"""docs/paper.md, followed from a wheel in an empty folder."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kit
from tests.paths import ROOT

BLOCK = re.compile(r"(<!-- not run: needs Slurm -->\n)?```(\w+)\n((?s:.*?))```")
PAPER = r"""\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}
\noindent\input{table}\par\bigskip\noindent\includegraphics{trade_off}\end{document}"""


def run(command, folder, **environment):
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout + done.stderr


def installed(folder):
    """A folder with the kit as pip installs it, by way of a wheel."""
    source = folder / "source"
    shutil.copytree(ROOT / "kit", source / "kit", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
    run([*pip, "--target", "site", str(source)], folder)
    return folder / "site"


@pytest.mark.slow
def test_the_guide_goes_from_an_idea_to_a_table(tmp_path):
    if not (shutil.which("pdflatex") and shutil.which("chromium")):
        stop = pytest.fail if os.environ.get("KIT_REQUIRE_DATA") == "1" else pytest.skip
        stop("needs pdflatex and chromium")
    site, work = installed(tmp_path), tmp_path / "work"
    work.mkdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {"PYTHONPATH": str(site), "PATH": path, "KIT_QUIET": ""}
    where = run(["python", "-c", "import kit; print(kit.__file__)"], work, **environment)
    assert where.startswith(str(site))

    printed = []
    for skipped, language, text in BLOCK.findall((ROOT / "docs/paper.md").read_text("utf-8")):
        if language != "sh":
            (work / text.split()[1]).write_text(text, encoding="utf-8")
        elif not skipped:
            printed.append(run(["bash", "-ec", text], work, **environment))

    jobs, added, *_ = printed
    assert jobs.count("The table is") == 3
    assert "steps (2 epochs)" in jobs and "steps (2 epochs)" not in added
    table = kit.Sweep.load(work / "runs/sweep").table
    assert list(table["method"]) == ["GradDiff"] * 2 + ["NPO"] * 2 + ["Floor (ours)"] * 2
    assert set(table["status"]) == {"finished"} and (table["capital"] < 0).all()

    first = table.sort_values("fingerprint").iloc[0]
    judged = json.loads((work / "runs/judged/metrics.json").read_text())
    assert judged["forget_prob"] == pytest.approx(first["forget_prob"], rel=1e-3)

    (work / "paper.tex").write_text(PAPER)
    assert "Overfull" not in run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], work)
