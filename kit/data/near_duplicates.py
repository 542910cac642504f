"""Finds sets of words that are nearly the same, without comparing all pairs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from kit.utils.progress import bar

_SHORT = 20  # words; a short set has few enough pairs of rare words to be indexed by them


class WordSet(NamedTuple):
    """It is compared with earlier items that are in one of `groups` and have another `key`."""

    words: frozenset[str]
    key: str
    group: str
    groups: Collection[str]


def _near(shared: int, size: int, other_size: int) -> bool:
    """Whether the Jaccard similarity is at least 0.8."""
    return 5 * shared >= 4 * (size + other_size - shared)


def _signatures(words: list[str], length: int) -> Iterator[tuple[tuple[str, ...], int]]:
    """Index keys for a set, each with an upper bound on the words shared with a match.

    A key is `length` words. `words` has the rarest first, and a near duplicate lacks at most a
    fifth of them, so the rarest words that the two share are among these keys.
    """
    prefix = range(min(len(words) // 5 + length, len(words)))
    for places in combinations(prefix, length):
        yield tuple(words[place] for place in places), len(words) - places[-1] + length - 1


def _signature_length(size: int) -> int:
    return 2 if 1 < size <= _SHORT else 1


def find_near_duplicates(items: Sequence[WordSet]) -> Iterator[tuple[int, int]]:
    """The index of each item that is near an earlier one, and the first such one's index.

    This is a similarity join with prefix and position filters. Rows from one template share its
    words, but those are common and so come late in each row's order. That bounds the words that
    two such rows can share, and rules out a whole list of them at once.
    """
    frequency = Counter(word for item in items for word in item.words)
    # By signature; then by group, size and the bound on shared words; then by key.
    index: dict[tuple[str, ...], dict[tuple[str, int, int], dict[str, list[int]]]]
    index = defaultdict(dict)
    indexed = set()
    for place, item in enumerate(bar(items, "Comparing rows")):
        words = sorted(item.words, key=lambda word: (frequency[word], word))
        size, first = len(words), place
        # A near set has from 4/5 to 5/4 as many words, so either length of signature.
        for length in {_signature_length(size - size // 5), _signature_length(size + size // 4)}:
            for signature, bound in _signatures(words, length):
                for (group, other_size, other_bound), by_key in index.get(signature, {}).items():
                    if group in item.groups and _near(min(bound, other_bound), size, other_size):
                        first = _first_near(item, by_key, items, first)
        if first < place:
            yield place, first
        if item[:3] not in indexed:  # a copy could never be the first twin
            indexed.add(item[:3])
            for signature, bound in _signatures(words, _signature_length(size)):
                if frequency[signature[0]] > 1:
                    by_key = index[signature].setdefault((item.group, size, bound), {})
                    by_key.setdefault(item.key, []).append(place)


def _first_near(
    item: WordSet, by_key: dict[str, list[int]], items: Sequence[WordSet], first: int
) -> int:
    """The lowest of these places whose item is near `item`, or `first` if that is lower."""
    for key, places in by_key.items():
        if places[0] >= first:
            break
        for place in places if key != item.key else ():
            if place >= first:
                break
            other = items[place].words
            if _near(len(item.words & other), len(item.words), len(other)):
                first = place
    return first
