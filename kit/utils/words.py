"""Splits text into words and normalises it, in any script."""

import unicodedata

import regex

# These are written without spaces, so each character counts as a word.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
WORD = regex.compile(rf"(?V1)[\w--[{UNSPACED}]]+|[{UNSPACED}]")
WORD_OR_MARK = regex.compile(rf"(?V1)[\w--[{UNSPACED}]]+|\S")
_STRAIGHT = str.maketrans("‘’“”", "''\"\"")


def normalize_text(value: object) -> str:
    """A value as text without its differences of case, spacing, curly quotes and Unicode form."""
    if value is None or value != value:  # pandas has NaN for a missing value
        return ""
    return " ".join(
        unicodedata.normalize("NFKC", str(value)).translate(_STRAIGHT).casefold().split()
    )
