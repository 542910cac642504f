"""The lessons' exercises and checks. notebooks/conftest.py runs their solutions under nbval."""

import ast
import itertools
import math
import re

import numpy as np
import pandas as pd
import pytest

import kit
from notebooks.checks import EXERCISES, check, expect
from notebooks.checks.claims import STRICT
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
    assert "per_token([0.9, 0.1, 0.3]) should be 0.3, and you have 0.9." in capsys.readouterr().out
    assert not check(0.3)
    assert "the function itself" in capsys.readouterr().out


@pytest.mark.parametrize("name", EXERCISES)
def test_a_check_of_a_function_with_arguments_has_cases_with_different_results(name):
    cases = EXERCISES[name].cases
    assert not cases[0].arguments or len({repr(each.right) for each in cases}) > 1


@pytest.mark.parametrize(
    ("name", "answer", "said"),
    [
        ("per_token", lambda ps: (ps[0] * math.prod(ps[1:])) ** (1 / 3), "cube root"),
        ("per_token", lambda ps: ps[-1], "per_token([0.25, 1.0]) should be 0.5, and you have 1.0."),
        (
            "depth_of",
            lambda full, own: np.average(np.minimum(np.divide(own, full), 1), weights=full),
            "Clip at 0",
        ),
        # In the first case, each of these two gives the result of another mistake.
        ("nearest", lambda table, goal: abs(table - goal).sum(axis=1).idxmax(), "the farthest"),
        ("wga_weight", lambda logp, beta: abs(logp) / 2, "should be 0.3679, and you have 0.25."),
    ],
)
def test_an_answer_is_judged_on_every_case(name, answer, said, capsys):
    assert not check(named(name, answer))
    assert said in capsys.readouterr().out


def test_an_error_in_an_answer_shows_its_own_line_and_no_other(capsys):
    def per_token(probabilities):
        table = pd.DataFrame({"p": probabilities})
        return table["q"].prod()

    assert not check(per_token)
    assert capsys.readouterr() == (
        "✗ Not right yet. per_token([0.9, 0.1, 0.3]) fails in this line:\n"
        '    return table["q"].prod()\n'
        "KeyError: 'q'\n",
        "",
    )


def test_a_result_that_the_check_cannot_use_is_no_traceback(capsys):
    assert not check(named("looser", lambda: "npo_kl"))
    assert capsys.readouterr().out == (
        "✗ Not right yet. Check what your function takes and returns. The check of looser()"
        " failed:\nAttributeError: 'str' object has no attribute 'terms'\n"
    )


def test_a_claim_that_fails_is_printed_for_a_reader_and_raised_in_ci(monkeypatch, capsys):
    found = {"p": np.float32(0.12345), "by_row": pd.Series({"a": 1 / 3}), "verdict": "damaged"}
    message = (
        "With its own settings, the lesson expects that it forgets. This run differs:"
        " p = 0.123, by_row = (a: 0.333), verdict = damaged."
    )
    monkeypatch.delenv(STRICT, raising=False)
    expect(np.False_, "it forgets", **found)
    assert capsys.readouterr().out == f"{message}\n"

    monkeypatch.setenv(STRICT, "1")
    expect(np.True_, "it forgets", **found)
    with pytest.raises(AssertionError, match=re.escape(message)):
        expect(np.False_, "it forgets", **found)
    assert capsys.readouterr().out == ""


def lines_of_calls(tree, *names):
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [call.lineno for call in calls if ast.unparse(call.func) in names]


@each_lesson
def test_a_lesson_makes_its_claims_through_expect_and_after_their_cells_result(path):
    cells = list(map(ast.parse, sources(LESSONS[path], "code")))
    assert any(lines_of_calls(cell, "expect") for cell in cells)
    for cell in cells:
        assert not any(isinstance(node, ast.Assert) for node in ast.walk(cell)), ast.unparse(cell)
        claims, shown = lines_of_calls(cell, "expect"), lines_of_calls(cell, "print", "display")
        if isinstance(last := cell.body[-1], ast.Expr) and last.lineno not in claims:
            shown.append(last.lineno)
        assert max(shown, default=0) < min(claims, default=math.inf), ast.unparse(cell)


@pytest.mark.parametrize(
    ("lesson", "header", "columns"),
    [
        ("your_data", "Person,Q,A", {"Person": "subject", "Q": "question", "A": "answer"}),
        ("pair_datasets", "Q,Yes,No", {"Q": "prompt", "Yes": "chosen", "No": "rejected"}),
    ],
)
def test_a_file_with_other_headers_is_told_of_the_lessons_columns(
    lesson, header, columns, tmp_path, monkeypatch
):
    (notebook,) = (each for path, each in LESSONS.items() if path.stem.endswith(lesson))
    settings, *cells = sources(notebook, "code")
    reading = next(cell for cell in cells if "COLUMNS" in cell)
    (tmp_path / "mine.csv").write_text(f"{header}\nAda,Where was Ada born?,In Oslo.\n")
    monkeypatch.syspath_prepend(ROOT / "notebooks")  # where a kernel would start
    scope = {}
    exec(settings, scope)
    scope["FILE"] = tmp_path / "mine.csv"
    with pytest.raises(kit.InputError, match="COLUMNS"):
        exec(reading, scope)
    exec(reading, scope := scope | {"COLUMNS": columns})
    assert set(columns.values()) <= set(scope.get("mine", scope.get("rows")).column_names)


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
