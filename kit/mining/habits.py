"""Find the phrases that one set of texts uses more than another."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from kit.core.stop_words import STOP_WORDS
from kit.mining.bans import as_string_list, split_units
from kit.utils.errors import InputError, check_count
from kit.utils.progress import bar

if TYPE_CHECKING:
    import pandas as pd


def _find_phrases(text: str, max_words: int) -> Iterator[str]:
    """Runs of words with no mark between them.

    FTPO rejects a phrase's first token, so that is no stop word.
    """
    parts = split_units(text)
    for index, first in enumerate(parts):
        # The "t" of "don't" is a stop word too, so a contraction starts no phrase.
        if first.folded in STOP_WORDS:
            continue
        phrase, end = "", first.start
        for part in parts[index : index + max_words]:
            if not part.folded[0].isalpha():
                break
            phrase += f" {part.folded}" if part.start > end else part.folded
            end = part.end
            if part.folded not in STOP_WORDS:
                yield phrase


def _count_words(texts: list[str], name: str) -> int:
    total = sum(part.folded[0].isalnum() for text in texts for part in split_units(text))
    if not total:
        raise InputError(f"`{name}` holds no word.")
    return total


def overused(
    texts: Iterable[str],
    reference: Iterable[str],
    *,
    max_words: int = 3,
    min_texts: int = 3,
    top: int = 50,
) -> "pd.DataFrame":
    """Find the phrases that one set of texts uses more than another.

        ratio = (count / words in texts) / ((reference_count + 1) / words in reference)

    A phrase has no mark inside it, and neither starts nor ends with a stop word.

    texts: The model's texts, as from `kit.mining.sample`.
    reference: Texts with the usual rates, such as people's.
    max_words: The most words in a phrase.
    min_texts: The fewest texts that a phrase must be in, so that one text's hero is no habit.
    top: The most phrases to return.

    Returns a DataFrame of the phrases whose ratio exceeds 1, the highest first, with `phrase`,
    `count`, `texts`, `reference_count` and `ratio`. `mine` and `count` take its column `phrase`.

    >>> texts = ["A soft glow rose.", "The soft glow faded.", "She saw a Soft Glow."]
    >>> list(kit.mining.overused(texts, ["The soft earth gave way as the men dug on."]).phrase)
    ['glow', 'soft glow', 'soft']
    """
    import pandas as pd

    check_count("max_words", max_words)
    check_count("min_texts", min_texts)
    check_count("top", top)
    texts, reference = as_string_list(texts, "texts"), as_string_list(reference, "reference")
    scale = _count_words(reference, "reference") / _count_words(texts, "texts")
    counts: Counter[str] = Counter()
    spread: Counter[str] = Counter()
    for text in bar(texts, "Counting"):
        found = Counter(_find_phrases(text, max_words))
        counts.update(found)
        spread.update(found.keys())
    usual: Counter[str] = Counter()
    for text in bar(reference, "Counting"):
        usual.update(filter(counts.get, _find_phrases(text, max_words)))
    rows = []
    for phrase, count in counts.items():
        ratio = scale * count / (usual[phrase] + 1)
        if ratio > 1 and spread[phrase] >= min_texts:
            rows.append((phrase, count, spread[phrase], usual[phrase], ratio))
    rows.sort(key=lambda row: (-row[-1], row[0]))
    return pd.DataFrame(
        rows[:top], columns=["phrase", "count", "texts", "reference_count", "ratio"]
    )
