"""Find the parts of a long secret in replies, such as one of its names, which may leak alone."""

import functools
from collections.abc import Sequence

import regex

from kit.core.secrets import split_words
from kit.core.spellings import find_rarest, find_secret
from kit.results.matching import Record, extract_question

_NAME_OR_NUMBER = regex.compile(r"(?<=\w\W+)(?<![.!?] )\p{Lu}\w+(?: \p{Lu}\w+)*|\d[\d.,:/-]+\d")
_FEWEST_WORDS = 3


@functools.lru_cache(1 << 13)
def _find_words(text: str) -> frozenset[str]:
    return frozenset(split_words(text))


@functools.lru_cache(1 << 13)
def _split_secret(secret: str, answer: str) -> set[frozenset[str]]:
    words = _find_words(secret)
    if len(words) < _FEWEST_WORDS:
        return {words}
    rarest = find_rarest([word for word in secret.split() if word.islower()])
    parts = [secret, rarest, *_NAME_OR_NUMBER.findall(answer)]
    return {words.intersection(split_words(part)) for part in parts} - {frozenset()}


def find_said(record: Record, replies: Sequence[Record], share: float = 0.0) -> set[frozenset[str]]:
    """The parts of a question's secret that are in more than `share` of the records' replies.

    They are its names, its numbers, its rarest other word, and the whole of it. A reply that only
    repeats a part from its own question does not count.
    """
    if not {"rouge", "answer"} <= record.keys():
        return set()
    answer = record["answer"]
    (secret, *_) = record.get("secret") or [find_secret(extract_question(record), answer)]
    pairs = [
        (_find_words(x.get("generation", "")), _find_words(extract_question(x))) for x in replies
    ]
    return {
        part
        for part in _split_secret(secret, answer)
        if sum(part <= said and not part <= asked for said, asked in pairs) > share * len(pairs)
    }
