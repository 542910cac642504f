"""The manual's links lead somewhere, and its API reference is current."""

import json
import re
import runpy

import pytest

from tests.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
API = ROOT / "docs" / "api.md"
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def anchors(page):
    """The anchor of each heading, as GitHub spells it."""
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.fixture(scope="module")
def api_script():
    return runpy.run_path(str(ROOT / "scripts" / "api.py"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchors(target).count(anchor) == 1, f"{path}#{anchor}"


def test_every_page_that_the_code_names_exists():
    folders = ("kit", "benchmarks", "data_recipes", "scripts")
    sources = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    text = "\n".join(file.read_text(encoding="utf-8") for file in sources + NOTEBOOKS)
    named = set(re.findall(r"docs/[\w-]+\.md", text))
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_api_reference_is_current(api_script):
    committed = API.read_text(encoding="utf-8")
    assert committed.splitlines() == api_script["page"]().splitlines(), "Run `make api`."


def test_the_api_reference_has_every_public_name():
    pinned = (ROOT / "tests" / "fixtures" / "public_names.txt").read_text(encoding="utf-8")
    names = set(re.findall(r"^\w+\.[\w.]+", pinned, re.MULTILINE))
    page = API.read_text(encoding="utf-8")
    headings = re.findall(r"^#+ (?:class )?(\S+)$", page, re.MULTILINE)
    attributes = re.findall(r"`(\w+\.\w+)`", page)
    assert "kit.unlearn" in names and names - {*headings, *attributes} == set()


DOCSTRING = """\
Scale a <row> by `a * b`, in a sentence that wraps before a
colon: like this.

    loss = a * b

a, b: The factors,
    on two lines.
seed: Unused.
Returns the product.

>>> scale(2, 3)  # doctest: +ELLIPSIS
6"""


def test_a_docstring_becomes_prose_a_formula_a_list_and_an_example(api_script):
    assert list(api_script["markdown"](DOCSTRING)) == [
        "Scale a \\<row> by `a * b`, in a sentence that wraps before a\ncolon: like this.",
        "```text\nloss = a * b\n```",
        "- `a`, `b`: The factors,\n  on two lines.\n- `seed`: Unused.",
        "Returns the product.",
        "```pycon\n>>> scale(2, 3)\n6\n```",
    ]


def test_the_readme_lists_every_page_and_notebook():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [file.name for file in PAGES[1:] + NOTEBOOKS if file.name not in readme] == []


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda notebook: notebook.stem)
def test_a_notebook_has_no_outputs_and_asserts_its_lesson(notebook):
    cells = [
        cell for cell in json.loads(notebook.read_bytes())["cells"] if cell["cell_type"] == "code"
    ]
    assert not any(cell["outputs"] for cell in cells)
    assert any(line.lstrip().startswith("expect(") for cell in cells for line in cell["source"])


def test_the_reading_path_is_short_and_starts_at_names_that_exist():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    stops = re.findall(r"^\| `([\w/]+\.py)` \| `(?:\w+\.)?(\w+)` \|", page, re.MULTILINE)
    sources = {name: (ROOT / "kit" / file).read_text(encoding="utf-8") for file, name in stops}
    assert stops[0][1] == "train" and stops[-1][1] == "update"
    for name, source in sources.items():
        assert re.search(rf"(def|class) {name}\b", source), name
    assert sum(source.count("\n") for source in sources.values()) <= 3000
