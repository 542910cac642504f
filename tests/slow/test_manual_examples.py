"""The manual's examples run. Those of the API reference run as doctests."""

import re

import pytest

from tests.paths import ROOT

pytestmark = pytest.mark.slow


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GUIDES = [page for page in PAGES if page.name != "api.md"]


def blocks(page):
    """Each Python block, and whether it is meant to run."""
    found = re.findall(
        r"(<!-- not run: .+ -->\n)?```python\n((?s:.*?))```", page.read_text(encoding="utf-8")
    )
    return [(code, not excuse) for excuse, code in found]


@pytest.mark.parametrize(
    "page", [page for page in GUIDES if blocks(page)], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "example"}
    for number, (code, runs) in enumerate(blocks(page)):
        compiled = compile(code, f"{page.name}, block {number}", "exec")
        if runs:
            exec(compiled, scope)
