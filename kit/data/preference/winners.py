"""Turn two numbered answers and a label, or their scores, into `chosen` and `rejected`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from kit.core import forms
from kit.core.forms import UnusableRow
from kit.core.rows import at_row, column_names
from kit.data.preference.selection import DropReport
from kit.io.fields import SourceRow, column_name
from kit.utils.errors import InputError

ColumnPair = tuple[str, str]

_SUFFIXES = (("0", "1"), ("1", "2"), ("a", "b"))
_SCORE = re.compile("score|reward|rating|winner")
_WORD = re.compile(r"[a-z]+|\d+")
_FIRST, _TIE, _SECOND = 1, 0, -1  # what a label or a pair of scores says


def _score_columns(names: list[str], *suffixes: Sequence[str]) -> list[ColumnPair]:
    """Columns such as `score_a` and `score_b`, or `chosen_rating` and `rejected_rating`."""
    found = []
    for name, (first, second) in product(filter(_SCORE.search, names), suffixes):
        other = _WORD.sub(lambda word: second if word[0] == first else word[0], name)  # noqa: B023
        if other != name and other in names:
            found.append((name, other))
    return found


def _numbered_answers(names: list[str], columns: Mapping[str, str]) -> dict[str, str]:
    """The answers' columns by their number or letter, which `columns` may have renamed away."""
    before = {new: column_name(old) for old, new in columns.items() if new in forms.SIDE_COLUMNS}
    found = {}
    for name in names:
        if name in before:
            match = re.search(r"(\d|(?<=_)[ab])$", before[name])
        else:
            match = forms.NUMBERED_ANSWER.fullmatch(name)
        if match:
            found[match[1]] = name
    return dict(sorted(found.items()))


def _compare_scores(fields: Mapping[str, Any], scores: list[ColumnPair]) -> Iterator[int]:
    for pair in scores:
        if all(forms.first_filled(fields, name) for name in pair):
            try:
                first, second = (float(fields[name]) for name in pair)
            except (TypeError, ValueError):
                raise InputError(f"the scores {pair} must be numbers") from None
            yield (first > second) - (first < second)


def _read_labels(
    fields: Mapping[str, Any], labels: list[str], meanings: Mapping[str, int]
) -> Iterator[int]:
    for name in labels:
        if forms.first_filled(fields, name):
            label = forms.normalize_winner(fields[name])
            if label not in meanings:
                raise InputError(
                    f"{name!r} is {fields[name]!r:.60}, which could be meant in several ways. Write"
                    " 'a' if the first answer is better, 'b' if the second is, or 'tie'. If the"
                    " column does not rank them, rename it to 'note' with columns="
                )
            yield meanings[label]


def _check_sorted(rows: list[SourceRow], names: list[str], report: DropReport) -> list[SourceRow]:
    """Rows that name their own chosen side, less those whose scores contradict it."""
    if scores := _score_columns(names, *_SUFFIXES):
        raise InputError(f"{rows[0].place}: {forms.explain_unclear_winner(scores[0][0])}.")
    scores = _score_columns(names, ("chosen", "rejected"))

    def check(row: SourceRow) -> SourceRow:
        with at_row(row.where, row.fields):
            forms.check_winner(row.fields)
            votes = set(_compare_scores(row.fields, scores))
        if _SECOND in votes:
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
    suffixes: Any = tuple(numbered)
    answers = list(numbered.values())
    others = [name for name in names if name not in answers]
    labels = [name for name in others if forms.WINNER.fullmatch(name) or name == "chosen"]
    ranking = [name for name in others if name in labels or forms.RANKING.search(name)]
    # A source may keep the answers as they were, beside the sorted ones.
    if not ranking or len(sides.difference(answers)) > 1:
        return rows
    scores = _score_columns(names, suffixes[:2], answers[:2])
    if suffixes not in _SUFFIXES or not (labels or scores):
        raise InputError(
            f"{rows[0].place}: {ranking} may rank {answers}, and cannot be read. A pair has two"
            " answers, numbered 0 and 1, 1 and 2, or a and b. With columns=, rename the column that"
            " names the better one to 'label', and any other to 'note'."
        )
    first, second = suffixes
    # Beside letters, 1 is the first answer only if 2 is the second.
    given = (forms.normalize_winner(row.fields.get(name)) for row in rows for name in labels)
    if first == "a" and "2" in given:
        first, second = "1", "2"
    meanings = {"a": _FIRST, "b": _SECOND, first: _FIRST, second: _SECOND, "tie": _TIE}

    def rank(row: SourceRow) -> SourceRow:
        fields = dict(row.fields)
        with at_row(row.where, fields):
            named = set(_read_labels(fields, labels, meanings))
            votes = named.union(_compare_scores(fields, scores))
            if {_FIRST, _SECOND} <= votes:
                raise InputError(
                    f"{ranking} name different winners. With columns=, rename any that does not"
                    " count to 'note'"
                )
        if _TIE in named or not any(votes):
            raise UnusableRow("a tie" if votes else "no label or scores")
        texts = [fields.pop(name, None) for name in answers]
        fields["chosen"], fields["rejected"] = texts if _FIRST in votes else reversed(texts)
        return SourceRow(row.where, fields)

    return report.keep_usable(rows, rank)
