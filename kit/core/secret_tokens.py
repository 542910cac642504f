"""Find which tokens of an encoded answer spell its secret."""

import functools
import itertools
from collections.abc import Sequence

import regex

from kit.core import secrets
from kit.core.chat import strip_thought
from kit.core.encoding import Encoder
from kit.core.rows import Example, last_text
from kit.core.spellings import spellings

# The part of a name or of a number that comes before the text's last character.
_EARLIER_PART = regex.compile(
    r"(?r)(?|\b(?!A )(\p{Lu}\w*)"
    r"(?:[ '’-]|(?<=\b\w)\. ?| (?:d[aeiu]|del|v[ao]n(?: de[nr])?|l[ae]|bin) )"
    r"\p{Lu}|\b(\d+)\)?[ -]\d)"
)

# Every epoch asks again, and decoding token by token is slow.
_decode_pieces = functools.lru_cache(1 << 14)(Encoder.pieces)


def _find_start(text: str, at: int) -> int:
    """Where the name or number starts that goes on at `at`.

    "Shakespeare" is certain after "William", so alone its probability would say nothing.

    >>> _find_start("By Leonardo da Vinci", 15), _find_start("In Lyon", 3)
    (3, 3)
    """
    while (part := _EARLIER_PART.match(text, 0, at + 1)) and not secrets.is_stop_word(part[1]):
        at = part.start()
    return at


def find_tokens(spelled: Sequence[str], pieces: Sequence[str]) -> list[int]:
    """The places of the tokens that spell the secret, given what each adds to the answer's text.

    >>> find_tokens(["Lyon"], [" In", " Ly", "on", "."])
    [1, 2]
    """
    text = "".join(pieces).replace("_", " ")
    found = list(secrets.WORD.finditer(text))
    words = [secrets.fold_text(match[0]) for match in found]
    spelling = next((each for each in spelled if secrets.is_in([each], text)), "")
    # A word's later mentions are copied from its first, and so show nothing.
    mentions = (
        [number for number, said in enumerate(words) if secrets.holds_word(said, word)][:1]
        for word in secrets.split_words(spelling)
    )
    chosen = secrets.find_run(spelling, words) or itertools.chain(*mentions)
    spans = [found[number].span() for number in chosen]
    letters = {at for start, end in spans for at in range(_find_start(text, start), end)}
    ends = list(itertools.accumulate(map(len, pieces)))
    # A token that ends inside a character adds no text, and belongs to that character.
    covered = [
        range(end - len(piece), end if piece else end + 1)
        for piece, end in zip(pieces, ends, strict=True)
    ]
    return [at for at, places in enumerate(covered) if not letters.isdisjoint(places)]


def mark_secret(encoder: Encoder, example: Example, side: str) -> list[bool]:
    """For each token, whether it is in the secret that a report would judge."""
    row, span = example.columns, example.spans[side]
    _, pieces = _decode_pieces(encoder, span)
    if len(pieces) > 1 and span.targets[-1] in encoder.stop_ids:
        pieces = pieces[:-1]
    question = row.get("question") or (row.get("gt") is None and row.get("prompt"))
    places: Sequence[int] = ()
    if question or row.get("secret") is not None:
        wrong = row.get("perturbed_answer") or []
        wrong = [wrong] if isinstance(wrong, str) else list(map(last_text, wrong))
        answer, where = strip_thought("".join(pieces)).strip(), f"Row {example.row}"
        spelled = spellings(row, last_text(question or ""), answer, where, wrong, short=False)
        places = find_tokens(spelled, pieces)
    chosen = set(places or range(len(pieces)))
    return [place in chosen for place in range(len(span.targets))]
