"""What an editor learns of the kit without running it: completion and parameters."""

import jedi
import pytest

from tests.paths import ROOT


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
