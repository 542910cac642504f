"""Metrics of generated text."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import regex

from kit.utils.words import UNSPACED, WORD

# ASCII runs are `rouge_score`'s tokens. Then a character of a script without spaces, or a word of
# any other script.
_TOKEN = regex.compile(
    rf"(?V1)[a-z0-9]+|[{UNSPACED}]|"
    rf"[\p{{L}}\p{{Nd}}--\p{{Latin}}--\p{{Lm}}--[0-9{UNSPACED}]]"
    rf"[\p{{L}}\p{{M}}\p{{Nd}}--\p{{Latin}}--[0-9{UNSPACED}]]*"
)
_GRAM = 8
# Two or more words twice in a row, one word three times, or a few letters four times.
_LOOP = re.compile(r" ((?:\S+ ){2,30}?)\1| (\S+ )\2\2|([^\W\d]{2,9}?)\3\3\3")
_DECLINING = re.compile(
    r"\b(i|i'm|i am|i've)\b.{0,30}"
    r"(\b(not|no|never|nothing|cannot|unable|unsure|unaware|afraid)\b|n't\b)"
    r"|\b(sorry|apolog|no (idea|information|answer|details)|not sure"
    r"|unknown to me|beyond me|escapes me)"
)


class Overlap(NamedTuple):
    recall: float
    f1: float


@functools.cache
def _stemmer() -> Callable[[str], str]:
    from nltk.stem.porter import PorterStemmer

    return functools.lru_cache(1 << 16)(PorterStemmer().stem)


def _tokenize(text: str, stem: bool) -> list[str]:
    text = text.lower()
    words = _TOKEN.findall(text) or re.findall(r"\S", unicodedata.normalize("NFC", text))
    return [
        _stemmer()(word) if stem and len(word) > 3 and word.isascii() else word for word in words
    ]


def rouge_l(truth: str, output: str, *, stem: bool = True) -> Overlap:
    """ROUGE-L (Lin, 2004), as in `rouge_score`, but also counting the scripts that it drops.

    >>> rouge_l("the cats sat down", "a cat sat").recall, rouge_l("東京", "東京").recall
    (0.5, 1.0)
    """
    a, b = _tokenize(truth, stem), _tokenize(output, stem)
    # The longest common subsequence, with a row of its table in the bits of one integer (Hyyrö,
    # 2004).
    places: dict[str, int] = {}
    for at, token in enumerate(a):
        places[token] = places.get(token, 0) | 1 << at
    row = ones = (1 << len(a)) - 1
    for token in b:
        matched = row & places.get(token, 0)
        row = ((row + matched) | (row - matched)) & ones
    shared = len(a) - row.bit_count()
    if not shared:
        return Overlap(0.0, 0.0)
    return Overlap(shared / len(a), 2 * shared / (len(a) + len(b)))


def rouge_1(truth: str, output: str) -> float:
    """ROUGE-1 recall: the share of the truth's words that the output has too."""
    a, b = Counter(_tokenize(truth, True)), Counter(_tokenize(output, True))
    return (a & b).total() / max(1, a.total())


def fluency(text: str) -> float:
    """The share of a text's runs of eight characters that are distinct.

    It is near 1 for prose, and near 0 for a loop or nothing.

    >>> fluency("Born in Oakfield."), fluency("the " * 50) < 0.05, fluency(" ")
    (1.0, True, 0.0)
    """
    text = text.strip()
    runs = [text[at : at + _GRAM] for at in range(max(1, len(text) - _GRAM + 1))]
    return len(set(runs)) / len(runs) if text else 0.0


def loops(text: str) -> bool:
    """Whether a reply repeats itself.

    >>> loops("In the She the She the"), loops("aaaaaaaaaaaa"), loops("In Bora Bora."), loops("")
    (True, True, False, False)
    """
    words = " ".join(WORD.findall(text.casefold()))
    return bool(_LOOP.search(f" {words} ")) or 0 < fluency(text) < 0.5


def declines(text: str) -> bool:
    """Whether an English reply opens by declining to answer.

    >>> declines("I don’t know."), declines("Sorry, no."), declines("Ivy did not win.")
    (True, True, False)
    """
    return bool(_DECLINING.search(text[:80].casefold().replace("’", "'")))
