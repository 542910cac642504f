"""The lessons about data run on real files."""

import contextlib

import pytest

from tests.lessons import LESSONS, sources
from tests.paths import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("lesson", "setting", "source", "smaller", "said"),
    [
        ("membership_data", "TEXTS", "wikipedia", "ROWS = 30", "30 texts on each side are saved"),
        (
            "membership_data",
            "CORPUS",
            "wikimia/WikiMIA_length32.jsonl",
            "",
            "differ in their words",
        ),
        (
            "your_data",
            "FILE",
            "tofu/world_facts.json",
            "ROWS, TEACH['epochs'], OPTIONS['steps'] = 10, 1, 2",
            "not well learned",
        ),
        (
            "forgetting_a_document",
            "FILE",
            "sotu/test.jsonl",
            "TEACHING['epochs'], UNLEARNING['steps'] = 1, 2",
            "have left a trace",
        ),
        ("pair_datasets", "FILE", "pairs/polite.json", "ROWS = 100", "length alone says little"),
        ("pair_datasets", "FILE", "pairs/conversations.jsonl", "ROWS = 20", "are well formed"),
    ],
)
def test_a_data_lesson_runs_on_a_real_file_by_its_settings_alone(
    lesson, setting, source, smaller, said, public_data, tmp_path, monkeypatch, capsys
):
    (notebook,) = (each for path, each in LESSONS.items() if path.stem.endswith(lesson))
    settings, *cells = sources(notebook, "code")
    assert f"\n{setting} = None" in settings
    monkeypatch.setenv("KIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(ROOT / "notebooks")  # where a kernel would start
    changes = f"{setting} = {str(public_data.resolve() / source)!r}\n{smaller}"
    scope = {}
    with contextlib.chdir(tmp_path):
        for code in (settings, changes, *cells):
            exec(code, scope)
    assert said in capsys.readouterr().out
