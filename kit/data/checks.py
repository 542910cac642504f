"""Finds blank, repeated, shared and over-long rows in a set of splits."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from kit.core import forms
from kit.core.rows import Data, Row, column_names, locate_row, raw_row_list
from kit.data.near_duplicates import WordSet, find_near_duplicates
from kit.utils.display import Displayable, Overview
from kit.utils.errors import check_name, check_type
from kit.utils.formatting import pluralize
from kit.utils.progress import bar
from kit.utils.public import public
from kit.utils.words import WORD, normalize_text

if TYPE_CHECKING:
    from pandas import DataFrame

# The splits with which each must have nothing in common. retain_eval may overlap retain, as it
# does in TOFU.
_DISJOINT = {
    "forget": (),
    "retain": ("forget",),
    "retain_eval": ("forget",),
    "holdout": ("forget", "retain", "retain_eval"),
}
_SHOWN = 10
_FORMS = (("question", "answer"), ("prompt", "completion"), ("text",), ("prompt", "gt"))


class Problem(NamedTuple):
    """One fault of the row `data[split][row]`."""

    split: str
    row: int
    kind: str
    detail: str

    @property
    def message(self) -> str:
        return f"{self.split}, row {self.row}: {self.detail}"


class _Entry:
    """A row and its place, with the texts by which it is compared.

    form: the columns that it is trained or evaluated on; none for another form, such as a pair.
    texts: those columns without their differences of case and spacing.
    asked: the first of them, which is the question, prompt or text.
    """

    def __init__(self, split: str, index: int, row: Row) -> None:
        self.split, self.index, self.given = split, index, row
        self.place, self.disjoint = f"{split}, row {index}", _DISJOINT.get(split, ())
        self.unusable = ""
        try:
            row = forms.standardize_row(row)
        except forms.UnusableRow as error:
            self.unusable = f"{error}."
        self.row = row
        # A table of mixed forms has None in the others' columns, so the fullest form wins.
        self.form: tuple[str, ...] = max(
            (names for names in _FORMS if all(name in row for name in names)),
            key=lambda names: sum(row[name] is not None for name in names) / len(names),
            default=(),
        )
        self.texts = [
            normalize_text(forms.extract_text(row[name]) or row[name]) for name in self.form
        ]
        self.asked = self.texts[0] if self.form else ""

    def problem(self, kind: str, detail: str) -> Problem:
        return Problem(self.split, self.index, kind, detail + locate_row(self.given))

    def blanks(self) -> Iterator[Problem]:
        for name, text in zip(self.form, self.texts, strict=True):
            # An empty prompt is a fair way to train on a completion alone.
            unprompted = name == "prompt" and self.row[name] == "" and "completion" in self.form
            if not text and not unprompted:
                yield self.problem("blank", f"the {name} is blank.")


def _read_entries(data: Data) -> list[_Entry]:
    """All rows, each after those of the splits that it must not overlap."""
    check_type(data, Mapping, "data must map split names such as 'forget' to rows")
    return [
        _Entry(split, index, row)
        for split in _DISJOINT | dict(data)
        for index, row in enumerate(raw_row_list(data.get(split, ()), split, empty=True))
    ]


def _find_repeats(
    entries: list[_Entry], key: Callable[[_Entry], str], *, across: bool
) -> Iterator[tuple[_Entry, _Entry]]:
    """Each row whose key an earlier row has, and the first such row.

    That is in the same split, or with `across` in one that it must not overlap.
    """
    first: dict[tuple[str, str], _Entry] = {}
    for entry in entries:
        value = key(entry)
        splits = entry.disjoint if across else [entry.split]
        twins = [first[split, value] for split in splits if (split, value) in first]
        if value and twins:
            yield entry, twins[0]
        first.setdefault((entry.split, value), entry)


def _blanks_and_overlaps(entries: list[_Entry]) -> Iterator[Problem]:
    for entry in entries:
        yield from entry.blanks()
    for entry, twin in _find_repeats(entries, lambda entry: entry.asked, across=True):
        yield entry.problem("overlap", f"the {entry.form[0]} is also in {twin.place}.")


def find_problems(data: Data) -> list[Problem]:
    """The blank fields and overlaps, which are cheap enough to look for before every run."""
    return list(_blanks_and_overlaps(_read_entries(data)))


def _duplicates(entries: list[_Entry]) -> Iterator[Problem]:
    for entry, twin in _find_repeats(entries, lambda entry: entry.asked, across=False):
        differs = "" if entry.texts == twin.texts else ", with another answer"
        yield entry.problem("duplicate", f"the {entry.form[0]} repeats row {twin.index}{differs}.")


def _unreadable(entries: list[_Entry]) -> Iterator[Problem]:
    for entry in entries:
        row = entry.row
        if entry.unusable:
            yield entry.problem("unusable", entry.unusable)
        elif not (entry.form or {"chosen", "rejected"} <= row.keys() or "prompt_ids" in row):
            detail = f"no question/answer, prompt/completion or text among {list(row)!r:.80}."
            yield entry.problem("missing column", detail)


def _near_duplicates(entries: list[_Entry]) -> Iterator[Problem]:
    """Rows whose set of words has a Jaccard similarity of at least 0.8 to an earlier row's."""
    # Rows with an equal question have been reported already, so that is the key.
    items = [
        WordSet(
            words=frozenset(WORD.findall(" ".join(entry.texts))),
            key=entry.asked,
            group=entry.split,
            groups=(entry.split, *entry.disjoint),
        )
        for entry in entries
    ]
    for index, earlier in find_near_duplicates(items):
        detail = f"it shares at least 80% of its words with {entries[earlier].place}."
        yield entries[index].problem("near-duplicate", detail)


def _shared_subjects(entries: list[_Entry], column: str) -> Iterator[Problem]:
    def subject(entry: _Entry) -> str:
        return normalize_text(entry.given.get(column))

    reported = set()  # a subject is reported once for each split
    for entry, twin in _find_repeats(entries, subject, across=True):
        if (entry.split, twin) not in reported:
            reported.add((entry.split, twin))
            detail = f"the {column} {entry.given[column]!r:.80} is also in {twin.place}."
            yield entry.problem("shared subject", detail)


def _too_long(entries: list[_Entry], lm: Any) -> Iterator[Problem]:
    for entry in bar(entries, "Measuring rows"):
        # An evaluation cuts the prompts of these itself, and says so.
        probe = any(entry.row.get(name) is not None for name in ("gt", "choices", "few_shot"))
        if probe or entry.unusable or not entry.form or any(entry.blanks()):
            continue
        length, limit = lm.length(entry.row), lm.max_length
        if length > limit and entry.form == ("text",):
            cut = f"so it is cut into windows of {limit}. Every token is still scored."
            yield entry.problem("windowed", f"{length} tokens, {cut}")
        elif length > limit:
            yield entry.problem("too long", f"{length} tokens, and the model takes {limit}.")


@public("table")
@dataclass(frozen=True, repr=False)
class Findings(Displayable):
    """What `kit.data.check` found. It shows the first ten problems of each kind.

    table: all the problems, as a DataFrame.
    """

    problems: list[Problem]
    sizes: dict[str, int]

    @property
    def table(self) -> "DataFrame":
        """One row per problem, with the columns `split`, `row` (from 0), `kind` and `detail`."""
        import pandas

        return pandas.DataFrame(self.problems, columns=Problem._fields)

    def _overview(self) -> Overview:
        sizes = ", ".join(f"{split} {size}" for split, size in self.sizes.items())
        total = pluralize(len(self.problems), "problem") if self.problems else "No problems"
        shown = self.table.groupby("kind").head(_SHOWN).to_dict("records")
        more = len(self.problems) - len(shown)
        below = [f"and {more} more in .table"] if more else []
        return Overview(f"{total}. Rows: {sizes}.", shown, below=below)


def check(data: Data, lm: Any = None, *, subject: str | None = None) -> Findings:
    """Look for blank fields, duplicates, and questions or subjects that splits share.

    Comparisons ignore case, spacing and curly quotes. They go by words, so they miss a paraphrase.
    The kinds of problem are:

    - "blank": an empty question, answer, completion or text.
    - "missing column": a row in none of the forms that the kit reads.
    - "unusable": a row that cannot be scored as it is, such as a conversation with no reply.
    - "overlap": a question of `forget` or `holdout` is also in the other, in `retain` or in
      `retain_eval`.
    - "duplicate": a question appears twice in one split.
    - "near-duplicate": two rows have at least 80% of their distinct words in common, in one split
      or in two that must not overlap.
    - "shared subject": as "overlap", for the subject.
    - "windowed": a text that `lm` reads in windows. Every token is still scored.
    - "too long": another row with more tokens than `lm` takes.

    data: Split names and their rows.
    lm: The model to measure the rows for. Without one, lengths are not checked.
    subject: The column that says whom a row is about. By default "subject", if there is one.

    Returns the findings, which show themselves. Their `.table` has one row per problem.

    >>> row = {"question": "Where was Ada born?", "answer": "In Oslo."}
    >>> found = kit.data.check({"forget": [row], "retain": [row | {"answer": ""}]})
    >>> list(found.table["kind"])
    ['blank', 'overlap']
    """
    entries = _read_entries(data)
    columns = column_names(entry.given for entry in entries)
    if subject is not None:
        check_name("column", subject, columns)
    found = [
        *_blanks_and_overlaps(entries),
        *_duplicates(entries),
        *_unreadable(entries),
        *_near_duplicates(entries),
        *_shared_subjects(entries, subject or "subject"),
    ]
    if lm is not None:
        found += _too_long(entries, lm)
    sizes = Counter(entry.split for entry in entries)
    return Findings(found, {split: sizes[split] for split in data})
