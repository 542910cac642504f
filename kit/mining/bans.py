"""Find banned phrases and patterns in text."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import regex

from kit.core.rows import as_rows
from kit.core.stop_words import STOP_WORDS
from kit.mining.ban_lists import Banned, read_lists
from kit.utils.errors import InputError, check_type, error_context
from kit.utils.words import WORD_OR_MARK

_REGEX_FLAGS = re.IGNORECASE | re.MULTILINE | re.DOTALL  # as auto-antislop compiles them
_NGRAM_FILE = re.compile(r"(?<![a-z])(n|bi|tri)[-_]?grams?(?![a-z])")
_LIKE_A_PATTERN = re.compile(r"\\b|\\[dswDSW](?![a-z])|\(\?[:=!<i]|\w\.[*+]|\(\w[\w ]*\|")


class Unit(NamedTuple):
    folded: str
    start: int
    end: int


class Hit(NamedTuple):
    start: int
    end: int
    rule: str
    kind: str  # auto-antislop's name for the validator


def split_units(text: str) -> list[Unit]:
    """The words and marks of `text`, free of case, spacing and the shape of apostrophes."""
    found = WORD_OR_MARK.finditer(text.replace("’", "'"))
    return [
        Unit(unicodedata.normalize("NFC", match[0].casefold()), *match.span()) for match in found
    ]


def as_string_list(values: Iterable[str], name: str) -> list[str]:
    """`values` as a list.

    A string would be read as its letters and a table as its headers, so both are refused.
    """
    listed = list(as_rows(values, f"`{name}`"))
    for index, value in enumerate(listed):
        check_type(value, str, f"`{name}`, row {index}: expected a string")
    return listed


def _is_content(unit: Unit) -> bool:
    return unit.folded[0].isalnum() and unit.folded not in STOP_WORDS


class _Phrases:
    """Phrases are looked up by their first word, so thousands cost little more than a few."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.rules: dict[tuple[str, ...], str] = {}
        self._lengths: dict[str, set[int]] = defaultdict(set)

    def add(self, phrase: str) -> None:
        key = tuple(unit.folded for unit in split_units(phrase))
        self.rules.setdefault(key, phrase)
        self._lengths[key[0]].add(len(key))

    def find(self, parts: list[Unit], since: int) -> Iterator[Hit]:
        for index, first in enumerate(parts):
            for length in self._lengths.get(first.folded, ()):
                span = parts[index : index + length]
                rule = self.rules.get(tuple(unit.folded for unit in span))
                if rule is not None and len(span) == length and span[-1].end >= since:
                    yield Hit(first.start, span[-1].end, rule, self.kind)


class Bans:
    """Phrases, n-grams of content words, and patterns."""

    def __init__(self, banned: Banned) -> None:
        self._phrases, self._ngrams = _Phrases("slop_phrase"), _Phrases("ngram")
        self._patterns: list[re.Pattern[str]] = []
        lists = read_lists(banned)
        for source, entries in lists.items():
            for index, entry in enumerate(entries):
                with error_context(f"{source}, entry {index}"):
                    self._add(entry, Path(source).name.lower())
        if not self.rules:
            raise InputError(f"{', '.join(lists)} holds no phrase or pattern.")

    def _add(self, entry: Any, file_name: str) -> None:
        """Only the file's name tells auto-antislop's lists of patterns and n-grams from phrases."""
        match entry:
            case [phrase] | [phrase, int() | float()]:  # alone, or with its count
                entry = phrase
        if isinstance(entry, str) and "regex" in file_name:
            try:
                entry = re.compile(entry, _REGEX_FLAGS)
            except re.error as error:
                raise InputError(f"{entry!r:.60} is no valid pattern ({error}).") from None
        if isinstance(entry, re.Pattern | regex.Pattern) and isinstance(entry.pattern, str):
            if entry.fullmatch(""):
                raise InputError(f"the pattern {entry.pattern!r} matches empty text.")
            self._patterns.append(entry)
        elif not isinstance(entry, str) or not split_units(entry) or _LIKE_A_PATTERN.search(entry):
            raise InputError(
                f"{entry!r:.60} is no plain phrase. Of a table, give one column. Compile a regular"
                " expression with re.compile, or keep it in a file with 'regex' in its name."
            )
        # An n-gram that has a stop word is from a list that kept them, and so is a phrase.
        elif _NGRAM_FILE.search(file_name) and all(map(_is_content, split_units(entry))):
            self._ngrams.add(entry)
        else:
            self._phrases.add(entry)

    @property
    def rules(self) -> list[str]:
        patterns = [pattern.pattern for pattern in self._patterns]
        return [*self._phrases.rules.values(), *self._ngrams.rules.values(), *patterns]

    def find(self, text: str, since: int = 0) -> list[Hit]:
        """Every hit, overlapping ones too: by start, and the longest first.

        Phrases that end before `since` are skipped.
        """
        units = split_units(text)
        hits = [*self._phrases.find(units, since)]
        if self._ngrams.rules:
            hits += self._ngrams.find(list(filter(_is_content, units)), since)
        for pattern in self._patterns:
            hits += [
                Hit(*match.span(), pattern.pattern, "regex")
                for match in pattern.finditer(text)
                if match[0]
            ]
        return sorted(hits, key=lambda hit: (hit.start, -hit.end))

    def count(self, texts: Iterable[str]) -> Counter[str]:
        counts: Counter[str] = Counter()
        for text in texts:
            reached = 0
            for hit in self.find(text):
                if hit.start >= reached:
                    counts[hit.rule] += 1
                    reached = hit.end
        return counts


def count(texts: Iterable[str], banned: Banned) -> Counter[str]:
    """Count how often each banned phrase or pattern occurs.

    A phrase matches whole words, whatever the case and spacing. A pattern matches as written.
    Overlapping hits count once, as the first.

    texts: The strings to search.
    banned: A list of phrases and compiled regular expressions, or a path: a .txt file with one
        phrase per line, a JSON or YAML list of phrases or of `[phrase, count]`, or any other table
        with a column `phrase`. A phrase that looks like a regular expression is refused.
        auto-antislop's lists are told by their names. A file with "regex" in its name holds
        patterns, which ignore case and whose dot matches a line's end. One with "ngrams", "bigrams"
        or "trigrams" holds words between which stop words and marks may stand. A run's folder gives
        all three of its lists.

    Returns a `Counter` of the phrases and patterns that occur.

    >>> import re
    >>> texts = ["A Whisper, a whisper.", "She whispered."]
    >>> kit.mining.count(texts, ["whisper", re.compile("[a-z]+ed")])
    Counter({'whisper': 2, '[a-z]+ed': 1})
    """
    return Bans(banned).count(as_string_list(texts, "texts"))
