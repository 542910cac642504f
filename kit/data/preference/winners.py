"""Turn two numbered answers and a label, or their scores, into `chosen` and `rejected`."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from kit.core import forms
from kit.core.forms import UnusableRow
from kit.core.rows import at_row, column_names
from kit.data.preference.selection import DropReport
from kit.io.fields import SourceRow, column_name
from kit.utils.errors import InputError

ColumnPair = tuple[str, str]

_SUFFIXES = (("0", "1"), ("1", "2"), ("a", "b"))
_SIDES = ("chosen", "rejected")
_SCORE = re.compile("score|reward|rating|winner")
_WORD = re.compile(r"[a-z]+|\d+")
_TIE = -1


class _Ranking(NamedTuple):
    """The columns of the two answers, and those that say which is better.

    labels: For each label column, the answer (0 or 1) that each of its values names.
    """

    answers: ColumnPair
    labels: dict[str, dict[str, int]]
    scores: list[ColumnPair]


def _score_columns(names: list[str], suffixes: ColumnPair) -> list[ColumnPair]:
    """Columns such as `score_a` and `score_b`, or `chosen_rating` and `rejected_rating`."""
    first, second = suffixes
    found = []
    for name in filter(_SCORE.search, names):
        other = _WORD.sub(lambda word: second if word[0] == first else word[0], name)
        if other != name and other in names:
            found.append((name, other))
    return found


def _numbered_answers(names: list[str], columns: Mapping[str, str]) -> dict[str, str]:
    """The answers' columns by their number or letter, which `columns` may have renamed away."""
    before = {new: column_name(old) for old, new in columns.items()}
    found = {}
    for name in names:
        if name in forms.SIDE_COLUMNS:
            match = re.search(r"(\d|(?<=_)[ab])$", before.get(name, ""))
        else:
            match = forms.NUMBERED_ANSWER.fullmatch(name)
        if match:
            found[match[1]] = name
    return dict(sorted(found.items()))


def _label_values(rows: list[SourceRow], name: str, suffixes: ColumnPair) -> dict[str, int]:
    values = {"a": 0, "b": 1, suffixes[0]: 0, suffixes[1]: 1}
    # Beside letters, 1 is the first answer only if 2 is the second.
    if "a" in suffixes and any(forms.normalize_winner(row.fields.get(name)) == "2" for row in rows):
        values |= {"1": 0, "2": 1}
    return values | {"tie": _TIE}


def _read_score(fields: Mapping[str, Any], name: str) -> float:
    if not forms.first_filled(fields, name):
        return math.nan
    try:
        return float(fields[name])
    except (TypeError, ValueError):
        raise InputError(f"{name!r} must be a number, not {fields[name]!r:.60}") from None


def _collect_votes(fields: Mapping[str, Any], layout: _Ranking) -> dict[str, int]:
    """The better answer, or a tie, according to each column that says."""
    votes = {}
    for name, values in layout.labels.items():
        if not forms.first_filled(fields, name):
            continue
        label = forms.normalize_winner(fields[name])
        if label not in values:
            first, second = layout.answers
            raise InputError(
                f"{name!r} is {fields[name]!r:.60}, which could be meant in several ways. Write 'a'"
                f" if {first!r} is better, 'b' if {second!r} is, or 'tie'. If the column does not"
                f" rank them, give columns={{{name!r}: 'note'}}"
            )
        votes[name] = values[label]
    for pair in layout.scores:
        first_score, second_score = (_read_score(fields, name) for name in pair)
        if not math.isnan(first_score + second_score):
            votes[pair[0]] = (
                _TIE if first_score == second_score else int(first_score < second_score)
            )
    return votes


def _rank_row(row: SourceRow, layout: _Ranking) -> SourceRow:
    fields = dict(row.fields)
    with at_row(row.where, fields):
        votes = _collect_votes(fields, layout)
        voters = {vote: name for name, vote in votes.items() if vote != _TIE}
        if len(voters) > 1:
            raise InputError(
                f"{voters[0]!r} and {voters[1]!r} name different winners. Rename the one that does"
                f" not count, as in columns={{{voters[1]!r}: 'note'}}"
            )
    if not votes:
        raise UnusableRow("no label or scores")
    if not voters or _TIE in map(votes.get, layout.labels):
        raise UnusableRow("a tie")
    answers = [fields.pop(name, None) for name in layout.answers]
    fields["chosen"], fields["rejected"] = answers if 0 in voters else reversed(answers)
    return SourceRow(row.where, fields)


def _check_sorted(rows: list[SourceRow], names: list[str], report: DropReport) -> list[SourceRow]:
    """Rows that name their own chosen side, less those whose scores contradict it."""
    if scores := [pair for suffixes in _SUFFIXES for pair in _score_columns(names, suffixes)]:
        raise InputError(f"{rows[0].place}: {forms.explain_unclear_winner(scores[0][0])}.")
    layout = _Ranking(_SIDES, {}, _score_columns(names, _SIDES))

    def check(row: SourceRow) -> SourceRow:
        with at_row(row.where, row.fields):
            forms.check_winner(row.fields)
            votes = _collect_votes(row.fields, layout)
        if 1 in votes.values():
            raise UnusableRow("the rejected side has the higher score")
        return row

    return report.keep_usable(rows, check)


def rank_answers(
    rows: list[SourceRow], columns: Mapping[str, str] | None, report: DropReport
) -> list[SourceRow]:
    """The rows with the better answer as `chosen`. Ties are dropped; unclear labels raise."""
    names = column_names(row.fields for row in rows)
    numbered = _numbered_answers(names, columns or {})
    sides = set(names) & forms.SIDE_COLUMNS
    if len(numbered) < 2:
        return _check_sorted(rows, names, report) if sides else rows
    # The source kept the answers as they were, beside the sorted ones.
    if len(sides - set(numbered.values())) > 1:
        return rows
    others = [name for name in names if name not in numbered.values()]
    ranking = list(filter(forms.RANKING.search, others))
    labels = [name for name in others if forms.WINNER.fullmatch(name) or name == "chosen"]
    if not ranking and not labels:
        return rows
    suffixes: Any = tuple(numbered)
    answers: Any = tuple(numbered.values())
    if suffixes not in _SUFFIXES:
        raise InputError(
            f"{rows[0].place}: a pair has two answers, numbered 0 and 1, 1 and 2, or a and b. This"
            f" has {', '.join(answers)}."
        )
    scores = _score_columns(names, suffixes) + _score_columns(names, answers)
    if not labels and not scores:
        raise InputError(
            f"{rows[0].place}: {ranking[0]!r} may rank the answers, and is not read. Rename it with"
            " columns=, to 'label' if it names the better one, and else to 'note'."
        )
    values = {name: _label_values(rows, name, suffixes) for name in labels}
    layout = _Ranking(answers, values, scores)
    return report.keep_usable(rows, lambda row: _rank_row(row, layout))
