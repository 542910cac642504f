"""The site's build, without Sphinx. tests/slow/test_browser.py builds and opens the real one."""

import json
import re
import runpy
from pathlib import Path

import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from kit.views.plotly_figure import NARROW_PICTURE
from tests.paths import ROOT
from tests.saving import contents, put
from tests.view_samples import make_run, make_sweep

LESSON = str(ROOT / "notebooks" / "01_why_forget.ipynb")


@pytest.fixture
def statuses():
    """What Sphinx's next builds exit with, before they go back to 0."""
    return []


@pytest.fixture
def script(monkeypatch, statuses):
    """The script with no kernel, and a Sphinx that copies the first lesson to the front page."""

    def build(arguments):
        source, built = map(Path, arguments[-2:])
        put(built, {"index.html": (source / "notebooks" / Path(LESSON).name).read_bytes()})
        return statuses.pop() if statuses else 0

    monkeypatch.setattr("sphinx.cmd.build.build_main", build)
    monkeypatch.setattr("nbclient.NotebookClient.execute", lambda self, cwd: None)
    return runpy.run_path(str(ROOT / "scripts" / "build_site.py"))


def test_the_navigation_has_every_page_of_the_manual():
    index = (ROOT / "scripts" / "site" / "index.md").read_text(encoding="utf-8")
    listed = re.findall(r"docs/([\w-]+)>?$", index, re.MULTILINE)
    pages = [page.stem for page in (ROOT / "docs").glob("*.md")]
    assert sorted(listed) == sorted(pages), "List each page once in scripts/site/index.md."


def test_a_page_keeps_stills_and_printed_text_and_draws_figures(script):
    figures = make_run().plot_tokens(), make_sweep().plot()
    bundles = [
        {script["WIDGET"]: {}, "text/plain": "VBox"},
        {"text/plain": ""},
        {},
        {"text/html": NARROW_PICTURE, "text/plain": ""},
        {"text/html": "still"},
        *({script["FIGURE"]: json.loads(figure.to_json())} for figure in figures),
    ]
    outputs = [new_output("stream", text="said"), *(new_output("display_data", x) for x in bundles)]
    notebook = script["for_page"](new_notebook(cells=[new_code_cell(outputs=outputs)]))
    printed, still, first, second = notebook.cells[0].outputs
    assert (printed.text, still.data) == ("said", {"text/html": "still"})
    assert [x.data["text/html"].count("plotly.min.js") for x in (first, second)] == [1, 0]
    assert '"type":"heatmap"' in first.data["text/html"]


def test_a_page_does_not_name_its_builders_home(script):
    printed = new_output("stream", text=f"Cached in {Path.home()}/.cache/unlearning-kit.")
    notebook = script["for_page"](new_notebook(cells=[new_code_cell(outputs=[printed])]))
    assert notebook.cells[0].outputs[0].text == "Cached in ~/.cache/unlearning-kit."


def test_the_site_replaces_its_own_pages_only(script, tmp_path, capsys):
    arguments = [LESSON, "--out", str(tmp_path)]
    assert script["main"](arguments) == script["main"](arguments) == 0
    put(tmp_path, {"index.html": b"<h1>My site</h1>"})
    before = contents(tmp_path)
    with pytest.raises(SystemExit):
        script["main"](arguments)
    assert "index.html is in the way" in capsys.readouterr().err and contents(tmp_path) == before


def test_a_failed_lesson_or_a_warning_fails_a_build_that_is_still_written(
    script, statuses, tmp_path, capsys
):
    broken, out = tmp_path / Path(LESSON).name, tmp_path / "out"
    broken.write_text("no JSON", encoding="utf-8")
    assert script["main"]([str(broken), "--out", str(out)]) == 1
    assert f"{broken} failed" in capsys.readouterr().err
    assert b"was not run" in (out / "index.html").read_bytes()

    statuses += [1, 2]  # a crash, and then a warning
    before = contents(out)
    assert script["main"]([LESSON, "--out", str(out)]) == 2 and contents(out) == before
    assert script["main"]([LESSON, "--out", str(out)]) == 1
    assert b"was not run" not in (out / "index.html").read_bytes()
