"""The n-gram overlap of non-members with members (MIMIR; Duan et al., 2024)."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

FIRST = 200
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def _hash_ngrams(words: Sequence[str], n: int) -> np.ndarray:
    """64 bits for each n-gram.

    They differ between processes, so they are compared and never stored.
    """
    values = np.fromiter(map(hash, words), np.int64, len(words)).view(np.uint64)
    grams = np.zeros(max(len(words) - n + 1, 0), np.uint64)
    for start in range(min(n, len(words))):
        grams += values[start : start + grams.size]
        grams *= _MULTIPLIER
    return grams


def measure_overlap(
    texts: Sequence[str], members: Iterable[str], n: int, batch_size: int
) -> list[float]:
    """For each text, the share of its first 200 word n-grams that occur in a member; 0 if none.

    The texts are indexed and the members are streamed, so memory does not grow with the members.
    """
    import pandas

    count = FIRST + n - 1
    openings = [_hash_ngrams(text.split(None, count)[:count], n) for text in texts]
    wanted = pandas.Index(np.concatenate(openings)).unique()
    found = np.zeros(len(wanted), bool)
    rest = iter(members)
    while batch := list(islice(rest, batch_size)):
        words: list[str] = []
        for text in batch:
            words += text.split()
            words.append("")  # no word is empty, so no match spans two members
        places = wanted.get_indexer(_hash_ngrams(words, n))
        found[places[places >= 0]] = True
    return [found[wanted.get_indexer(grams)].sum() / max(grams.size, 1) for grams in openings]
