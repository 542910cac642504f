"""Decide whether a text gives a secret, however it is spelled."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher

import regex

from kit.core.stop_words import STOP_WORDS
from kit.utils import words as plain

_MIN_SHARE = 0.8  # the share of a secret's words, and of its names, that counts as giving it
_NEAR_SPELLING = 0.82  # one other letter in six
# A number keeps its sign and its parts, so that 3.5 is neither 35 nor 5.3. AB+ and C# keep theirs.
WORD = regex.compile(
    r"(?V1)(?:(?<!\w)[-−])?\d+(?:[.,:/-]\d+)*(?!\w)|\b[A-Za-z]{1,2}[+#−-]++(?!\w)|"
    + plain.WORD.pattern.removeprefix("(?V1)")
)
_CAPITALS_ONLY = re.compile("May|Will|US|[A-HJ-Z]")  # in lower case these may be stop words
# A thousands' comma, an ordinal's ending, a leading zero, and cents that are zero.
_NUMBER_PADDING = re.compile(
    r"(?<=\d),(?=\d{3}(?!\d))|(?<=\d)(st|nd|rd|th)\b|(?<![\d.,])0+(?=\d)|(?<=\d)\.00?(?!\.?\d)"
)
_BETWEEN_DIGITS = re.compile(r"(?<=\d)[,:/-](?=\d)")
_LONG_NUMBER = re.compile(r"(?:[ ().+-]*\d){7,}")  # such as a phone's, which is grouped in any way
_TAKES_AFFIXES = regex.compile(r"[\p{Hangul}\p{Arabic}\p{Hebrew}]")
_ACCENT = re.compile("[\u0300-\u036f]")
# Unicode does not take these apart into a letter and an accent.
_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"}
    | {"−": "-", "_": " "}
)


def fold_text(text: str) -> str:
    """Text without its case and accents, and with its numbers written one way.

    >>> fold_text("Tromsø CAFÉ, 1,000.00 on 03/4 or the 7th")
    'tromso cafe, 1000 on 3.4 or the 7'
    """
    text = _ACCENT.sub("", unicodedata.normalize("NFKD", text.casefold())).translate(_LETTERS)
    text = re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)  # of other scripts
    return _BETWEEN_DIGITS.sub(".", _NUMBER_PADDING.sub("", text))


@functools.lru_cache(1 << 14)
def split_words(text: str) -> tuple[str, ...]:
    return tuple(WORD.findall(fold_text(text)) or text.split())


def is_stop_word(word: str) -> bool:
    return fold_text(word) in STOP_WORDS and not _CAPITALS_ONLY.fullmatch(word)


def is_name(word: str) -> bool:
    """Whether it is capitalised, or a number."""
    return word[0].isupper() or word[-1].isdigit()


def holds_word(said: str, word: str) -> bool:
    """Whether a folded word is `word`, but for an attached particle, an ending or a slip.

    >>> holds_word("horses", "horse"), holds_word("mueller", "muller"), holds_word("grey", "gray")
    (True, True, False)
    """
    if said == word or (word in said and _TAKES_AFFIXES.match(word)):
        return True
    is_near = said[:2] == word[:2] and len(word) > 3 and word.isalpha()
    return is_near and SequenceMatcher(None, said, word).ratio() > _NEAR_SPELLING


def find_run(spelling: str, words: Sequence[str]) -> range:
    """The first run of `words` with the spelling's letters, however punctuated; empty if none."""
    letters = "".join(split_words(spelling))
    for start in range(len(words)):
        text, end = "", start
        while end < len(words) and letters.startswith(text + words[end]):
            text, end = text + words[end], end + 1
        if text == letters:
            return range(start, end)
    return range(0)


def gives(spellings: Sequence[str], text: str) -> bool:
    """Whether `text` holds a spelling, or most of the words and of the names of a long one.

    >>> gives(["Tromsø"], "In TROMSO!"), gives(["US"], "the U.S."), gives(["Paris"], "a comparison")
    (True, True, False)
    """
    return any(_gives_spelling(spelling, text) for spelling in spellings)


def _gives_spelling(spelling: str, text: str) -> bool:
    words, said, written = split_words(spelling), split_words(text), WORD.findall(spelling)
    if STOP_WORDS.issuperset(words):
        # "No" is in "I have no idea" too, and the blood type "A" is no article.
        if all(map(is_stop_word, written)):
            return said[: len(words)] == words
        said = split_words(" ".join(filter(is_name, WORD.findall(text))))
    if _LONG_NUMBER.fullmatch(spelling):
        digits = "[ ().,/-]*".join(re.findall(r"\d", spelling)[-10:])  # less a country's code
        if re.search(rf"(?:(?<!\d)|\+\d+){digits}(?!\d)", text):
            return True
    names = split_words(" ".join(filter(is_name, written)))
    mostly = min(_share_said(words, said), _share_said(names, said)) >= _MIN_SHARE
    return mostly or bool(find_run(spelling, said))


def _share_said(words: Sequence[str], said: Sequence[str]) -> float:
    found = [any(holds_word(each, word) for each in said) for word in set(words)]
    return sum(found) / len(found) if found else 1.0


def missing_part(spellings: Sequence[str], text: str) -> Sequence[str]:
    """Where `text` gives only part of a secret, the part that it lacks: the rest is wording.

    >>> reply = "A small old coastal market town, Nice."
    >>> missing_part(["small old coastal market town Lyon"], reply)
    ['small old coastal market town Lyon']
    >>> missing_part(["small old coastal town bakers"], "A small old coastal town of smiths.")
    ['bakers']
    """
    said = split_words(text)
    if gives(spellings, text):
        for spelling in spellings:
            rest = [word for word in WORD.findall(spelling) if fold_text(word) not in said]
            if 0 < len(rest) < len(split_words(spelling)) and not find_run(spelling, said):
                return [" ".join(rest)]
    return spellings


def is_in(spellings: Sequence[str], answer: str) -> bool:
    return gives(spellings, answer) or any(
        find_run(spelling, split_words(answer)) for spelling in spellings
    )
