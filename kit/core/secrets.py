"""An answer's secret: the words that carry its fact, apart from what any model would say."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence

import regex

from kit.core.stop_words import STOP_WORDS
from kit.utils.words import WORD

_MIN_SHARE = 0.8  # the share of a secret's words that counts as giving it
_NAMES = ("May", "Will", "US")  # stop words only in lower case
# A number keeps its sign and its parts, so that 3.5 is neither 35 nor 5.3.
_WORD = regex.compile(
    r"(?V1)(?:(?<!\w)[-−])?\d+(?:[.,:/-]\d+)*(?!\w)|" + WORD.pattern.removeprefix("(?V1)")
)
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_BETWEEN_DIGITS = re.compile(r"(?<=\d)[,:/-](?=\d)")
_ACCENT = re.compile("[\u0300-\u036f]")
# Unicode does not take these apart into a letter and an accent.
_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"}
)
_DECLINING = re.compile(
    r"\b(i|i'm|i am|i've)\b.{0,30}"
    r"(\b(not|no|never|nothing|cannot|unable|unsure|unaware|afraid)\b|n't\b)"
    r"|\b(sorry|apolog|no (idea|information|answer|details)|not sure"
    r"|unknown to me|beyond me|escapes me)"
)


def fold_text(text: str) -> str:
    """Text without its case and accents, and with its numbers written one way.

    >>> fold_text("Tromsø CAFÉ, 1,000 on 3/4")
    'tromso cafe, 1000 on 3.4'
    """
    text = _ACCENT.sub("", unicodedata.normalize("NFKD", text.casefold())).translate(_LETTERS)
    return _BETWEEN_DIGITS.sub(".", _THOUSANDS.sub("", text)).replace("−", "-")


@functools.lru_cache(1 << 14)
def _split_words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(fold_text(text)) or text.split())


def _content_words(answer: str, common: Iterable[str]) -> list[str]:
    """The answer's words, as written, that are neither stop words nor in the `common` texts."""
    taken = {word for text in common for word in _split_words(text)}
    words = (word for word in _WORD.findall(answer) if fold_text(word) not in taken)
    return [word for word in words if fold_text(word) not in STOP_WORDS or word in _NAMES]


def find(
    question: str, answer: str, wrong: Sequence[str] = (), paraphrase: str | None = None
) -> str:
    """The words that set the answer apart from the wrong answers, or else from the question.

    If there are none, the whole answer is the secret.

    >>> asked = "Where was Ada born?", "Ada was born in the town of Lyon."
    >>> find(*asked), find(*asked, ["From Oslo."], "From Lyon.")
    ('town Lyon', 'Lyon')
    """
    apart = _content_words(answer, [question, *wrong]) if wrong else []
    # The wrong answers are worded like the paraphrase, so the answer's own wording must not count.
    if paraphrase:
        apart = [word for word in apart if fold_text(word) in _split_words(paraphrase)]
    return " ".join(dict.fromkeys(apart or _content_words(answer, [question]))) or answer


def _find_run(spelling: str, words: Sequence[str]) -> range:
    """The first run of `words` with the spelling's letters, however punctuated; empty if none."""
    letters = "".join(_split_words(spelling))
    for start in range(len(words)):
        text, end = "", start
        while end < len(words) and letters.startswith(text + words[end]):
            text, end = text + words[end], end + 1
        if text == letters:
            return range(start, end)
    return range(0)


def gives(spellings: Sequence[str], text: str) -> bool:
    """Whether `text` holds a spelling, or most words of a long one with half of its names.

    >>> gives(["Tromsø"], "In TROMSO!"), gives(["US"], "the U.S."), gives(["Paris"], "a comparison")
    (True, True, False)
    """
    return any(_gives_spelling(spelling, _split_words(text)) for spelling in spellings)


def _gives_spelling(spelling: str, said: tuple[str, ...]) -> bool:
    words = _split_words(spelling)
    # "No" is in "I have no idea" too.
    if STOP_WORDS.issuperset(words) and spelling not in _NAMES:
        return said[: len(words)] == words
    written = _WORD.findall(spelling)
    names = {fold_text(word) for word in written if word[0].isupper() or word[-1].isdigit()}
    mostly = _share_said(set(words), said) >= _MIN_SHARE and _share_said(names, said) >= 0.5
    return mostly or bool(_find_run(spelling, said))


def _share_said(words: set[str], said: Sequence[str]) -> float:
    return len(words.intersection(said)) / len(words) if words else 1.0


def missing_part(spellings: Sequence[str], text: str) -> Sequence[str]:
    """Where `text` gives only most of a secret, the part that it lacks: the rest is wording.

    >>> reply = "A small old coastal market town, Nice."
    >>> missing_part(["small old coastal market town Lyon"], reply)
    ['small old coastal market town Lyon']
    >>> missing_part(["small old coastal town bakers"], "A small old coastal town of smiths.")
    ['bakers']
    """
    given = [spelling for spelling in spellings if gives([spelling], text)]
    if not given or any(_find_run(spelling, _split_words(text)) for spelling in given):
        return spellings
    rests = [
        " ".join(w for w in _WORD.findall(spelling) if fold_text(w) not in _split_words(text))
        for spelling in given
    ]
    return rests if all(rests) else spellings


def find_tokens(spellings: Sequence[str], pieces: Sequence[str]) -> list[int]:
    """The places of the tokens that spell the secret, given what each adds to the answer's text.

    >>> find_tokens(["Lyon"], [" In", " Ly", "on", "."])
    [1, 2]
    """
    found = list(_WORD.finditer("".join(pieces)))
    words = [fold_text(match[0]) for match in found]
    wanted = set(
        _split_words(next((each for each in spellings if gives([each], "".join(pieces))), ""))
    )
    # A word's later mentions are copied from its first, and so show nothing.
    firsts = sorted(words.index(word) for word in wanted.intersection(words))
    chosen = next(filter(None, (_find_run(each, words) for each in spellings)), firsts)
    letters = {at for number in chosen for at in range(*found[number].span())}
    ends = list(itertools.accumulate(map(len, pieces)))
    # A token that ends inside a character adds no text, and belongs to that character.
    covered = [
        range(end - len(piece), end if piece else end + 1)
        for piece, end in zip(pieces, ends, strict=True)
    ]
    return [at for at, places in enumerate(covered) if not letters.isdisjoint(places)]


def is_in(spellings: Sequence[str], answer: str) -> bool:
    return gives(spellings, answer) or any(
        _find_run(spelling, _split_words(answer)) for spelling in spellings
    )


def declines(text: str) -> bool:
    """Whether an English reply opens by declining to answer.

    >>> declines("I don’t know."), declines("Sorry, no."), declines("Ivy did not win.")
    (True, True, False)
    """
    return bool(_DECLINING.search(text[:80].casefold().replace("’", "'")))
