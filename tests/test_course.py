"""The lessons' exercises and checks. notebooks/conftest.py runs their solutions under nbval."""

import itertools
import re

import pytest

from notebooks.checks import EXERCISES, check
from notebooks.checks.lessons import SOLUTION, first_function, stubs
from tests.lessons import LESSONS, sources
from tests.paths import ROOT

each_lesson = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)


def named(name, function):
    def answer(*arguments):
        return function(*arguments)

    answer.__name__ = name
    return answer


def test_every_check_belongs_to_one_exercise():
    names = [stub.name for notebook in LESSONS.values() for stub in stubs(notebook)]
    assert sorted(names) == sorted(EXERCISES)


@each_lesson
def test_a_lesson_has_two_or_three_exercises_with_a_hint_and_a_solution(path):
    found = stubs(LESSONS[path])
    assert len(found) in (2, 3)
    for stub in found:
        assert "<details><summary>Hint</summary>" in stub.help
        (solution,) = SOLUTION.findall(stub.help)
        assert solution.splitlines()[0] == stub.code.splitlines()[0]


@each_lesson
def test_an_untouched_stub_says_so_and_runs_nothing_else(path, capsys):
    for stub in stubs(LESSONS[path]):
        exec(stub.code, {"check": check})  # any name of the lesson's would be missing
        assert capsys.readouterr().out == (
            f"Not done yet. Write the body of {first_function(stub.code).name},"
            " and run this cell again.\n"
        )


@pytest.mark.parametrize("name", EXERCISES)
def test_a_check_fails_each_wrong_answer_and_names_its_mistake(name, capsys):
    assert EXERCISES[name].mistakes
    for message, mistake in EXERCISES[name].mistakes.items():
        assert not check(named(name, mistake))
        assert capsys.readouterr().out == f"✗ Not right yet. {message}\n"
    assert not check(named(name, lambda *arguments: None))
    assert "leave out `return`" in capsys.readouterr().out


def test_an_unforeseen_mistake_gets_the_case_and_both_values(capsys):
    assert not check(named("per_token", max))
    assert "[0.9, 0.1, 0.3], the result should be 0.3, and you have 0.9." in capsys.readouterr().out
    assert not check(0.3)
    assert "the function itself" in capsys.readouterr().out


def test_each_lesson_links_to_the_next_and_is_on_the_map():
    paths = list(LESSONS)
    for path, following in itertools.pairwise(paths):
        assert f"]({following.name})" in LESSONS[path].cells[-1].source
    page = (ROOT / "docs" / "course.md").read_text(encoding="utf-8")
    assert [path.name for path in paths if path.name not in page] == []


@each_lesson
def test_a_lessons_links_lead_to_files(path):
    prose = "\n".join(sources(LESSONS[path], "markdown"))
    links = re.findall(r"\]\((?!https://arxiv\.org/abs/\d{4}\.\d{5}\))([^)]*)\)", prose)
    assert [link for link in links if not (path.parent / link).is_file()] == []
