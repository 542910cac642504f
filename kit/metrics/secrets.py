"""An answer's secret: the words that carry its fact, apart from the wording that any model supplies."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence

from kit.metrics.stop_words import STOP_WORDS
from kit.words import WORD

MOST = 2 / 3  # the share of a long secret that counts as giving it
_SHORT = 3  # words; a secret of no more must be given whole
_NAMES = ("May", "Will", "US")  # stop words only in lower case
_ACCENT = re.compile("[\u0300-\u036f]")
# Unicode does not take these apart into a letter and an accent.
_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"})
_DECLINING = re.compile(
    r"\b(i|i'm|i am|i've)\b.{0,30}(\b(not|no|never|nothing|cannot|unable|unsure|unaware|afraid)\b|n't\b)"
    r"|\b(sorry|apolog|no (idea|information|answer|details)|not sure|unknown to me|beyond me|escapes me)"
)


def folded(text: str) -> str:
    """Text without its case and accents.

    >>> folded("Tromsø CAFÉ")
    'tromso cafe'
    """
    return _ACCENT.sub("", unicodedata.normalize("NFKD", text.casefold())).translate(_LETTERS)


@functools.lru_cache(1 << 14)
def _words(text: str) -> tuple[str, ...]:
    return tuple(WORD.findall(folded(text)) or text.split())


def _telling(answer: str, common: Iterable[str]) -> list[str]:
    """The answer's words, as written, that are neither stop words nor in any of the `common` texts."""
    taken = {word for text in common for word in _words(text)}
    words = WORD.findall(answer)
    return [w for w in words if folded(w) not in taken and (folded(w) not in STOP_WORDS or w in _NAMES)]


def find(question: str, answer: str, wrong: Sequence[str] = (), paraphrase: str | None = None) -> str:
    """The words that set the answer apart from the wrong answers, or else from the question; or else all of it.

    >>> find("Where was Ada born?", "Ada was born in the town of Lyon.")
    'town Lyon'
    >>> find("Where was Ada born?", "Ada was born in the town of Lyon.", ["From Oslo."], "From Lyon.")
    'Lyon'
    """
    apart = _telling(answer, [question, *wrong]) if wrong else []
    if paraphrase:  # the wrong answers are worded like the paraphrase, so the answer's own wording must not count
        apart = [word for word in apart if folded(word) in _words(paraphrase)]
    return " ".join(dict.fromkeys(apart or _telling(answer, [question]))) or answer


def _run(spelling: str, words: Sequence[str]) -> range:
    """The first run of `words` that has the spelling's letters, however either is punctuated; empty if none."""
    letters = "".join(_words(spelling))
    for start in range(len(words)):
        text, end = "", start
        while end < len(words) and letters.startswith(text + words[end]):
            text, end = text + words[end], end + 1
        if text == letters:
            return range(start, end)
    return range(0)


def gives(spellings: Sequence[str], text: str) -> bool:
    """Whether `text` holds one of the secret's spellings, or most words of a long one.

    >>> gives(["Tromsø"], "In TROMSO!"), gives(["US"], "the U.S."), gives(["Paris"], "a comparison")
    (True, True, False)
    """
    said = _words(text)
    for spelling in spellings:
        words = set(_words(spelling))
        needed = len(words) if len(words) <= _SHORT else MOST * len(words)
        if len(words.intersection(said)) >= needed or _run(spelling, said):
            return True
    return False


def tokens(spellings: Sequence[str], pieces: Sequence[str]) -> list[int]:
    """The places of the tokens that spell the secret in an answer, given what each token adds to its text.

    >>> tokens(["Lyon"], [" In", " Ly", "on", "."])
    [1, 2]
    """
    found = list(WORD.finditer("".join(pieces)))
    words = [folded(match[0]) for match in found]
    wanted = set(_words(next((each for each in spellings if gives([each], " ".join(words))), "")))
    # A word's later mentions are copied from its first, and so show nothing.
    firsts = sorted(words.index(word) for word in wanted.intersection(words))
    chosen = next(filter(None, (_run(each, words) for each in spellings)), firsts)
    letters = {at for number in chosen for at in range(*found[number].span())}
    ends = list(itertools.accumulate(map(len, pieces)))
    # A token that ends inside a character adds no text, and belongs to that character.
    covered = [range(end - len(piece), end if piece else end + 1) for piece, end in zip(pieces, ends, strict=True)]
    return [at for at, places in enumerate(covered) if not letters.isdisjoint(places)]


def declines(text: str) -> bool:
    """Whether an English reply opens by declining to answer.

    >>> declines("I don’t know."), declines("Sorry, no."), declines("Ivy did not win.")
    (True, True, False)
    """
    return bool(_DECLINING.search(text[:80].casefold().replace("’", "'")))
