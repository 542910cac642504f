"""Find a row's secret: the words that carry its fact, apart from what any model would say."""

from collections.abc import Iterable, Sequence

from kit.core import secrets
from kit.core.cells import parse_list
from kit.core.forms import ACCEPTED
from kit.core.rows import Row, locate_row
from kit.utils.errors import warn
from kit.utils.grouping import distinct
from kit.utils.words import normalize_text


def _content_words(answer: str, common: Iterable[str]) -> list[str]:
    """The answer's words, as written, that are neither stop words nor in the `common` texts."""
    taken = {word for text in common for word in secrets.split_words(text)} - {"a"}
    words = secrets.WORD.findall(answer.removeprefix("A "))  # there it is the article
    return [x for x in words if secrets.fold_text(x) not in taken and not secrets.is_stop_word(x)]


def find_secret(
    question: str, answer: str, wrong: Sequence[str] = (), paraphrase: str | None = None
) -> str:
    """The words that set the answer apart from the wrong answers, or else from the question.

    If there are none, the whole answer is the secret.

    >>> asked = "Where was Ada born?", "Ada was born in the town of Lyon."
    >>> find_secret(*asked), find_secret(*asked, ["From Oslo."], "From Lyon.")
    ('town Lyon', 'Lyon')
    """
    apart = _content_words(answer, [question, *wrong]) if wrong else []
    # The wrong answers are worded like the paraphrase, so the answer's own wording must not count.
    if paraphrase:
        apart = [x for x in apart if secrets.fold_text(x) in secrets.split_words(paraphrase)]
    return " ".join(dict.fromkeys(apart or _content_words(answer, [question]))) or answer


def find_key_words(question: str, answer: str) -> str:
    """The least that gives the answer away: its names and numbers, or else its rarest words.

    >>> find_key_words("What illness had she?", "Ada was diagnosed with leukemia.")
    'leukemia'
    """
    words = _content_words(answer, [question])
    # A sentence opens with a capital, whatever the word.
    inside = [x for x in words if not (answer.startswith(x) and x.istitle())]
    if len(words) < 2 or any(map(secrets.is_name, inside)):
        return " ".join(filter(secrets.is_name, inside))
    return find_rarest(inside or words)


def find_rarest(words: Sequence[str]) -> str:
    """The word that is least used in English, or all those that are equally rare."""
    from wordfreq import get_frequency_dict

    frequency = {word: get_frequency_dict("en", "small").get(word.lower(), 0) for word in words}
    return " ".join(word for word in frequency if frequency[word] == min(frequency.values()))


def accepted_answers(row: Row, answer: str) -> list[str]:
    """The scored answer and the others that count as right; nothing if there are no others."""
    cell = row.get(ACCEPTED)
    others = [each for each in cell if isinstance(each, str)] if isinstance(cell, list) else []
    answers = distinct(filter(str.strip, [answer, *others]))
    return answers if len(answers) > 1 else []


def stated_secret(row: Row, answer: str, place: str) -> list[str]:
    """The spellings in the column `secret`, if the answer has one of them."""
    secret = row.get("secret")
    cell = parse_list(secret) if isinstance(secret, str) else None
    if cell is None:
        cell = secret if isinstance(secret, list) else [secret]
    given = [str(each) for each in cell if normalize_text(each)]
    # pandas makes floats of a column of whole numbers that has a gap.
    if isinstance(secret, float):
        given = [each.removesuffix(".0") for each in given]
    if not given or secrets.is_in(given, answer):
        return given
    warn(
        f"{place}: the secret {secret!r:.60} is not in the answer, so the answer's own words stand"
        f" in.{locate_row(row)}"
    )
    return []


def spellings(
    row: Row, question: str, answer: str, place: str, wrong: Sequence[str] = (), short: bool = True
) -> list[str]:
    """The column `secret`, or else the words that the row's other columns single out.

    Each other accepted answer that has none of those spellings adds its own. With `short`, a secret
    that only the question singled out is also spelled by its key words.
    """
    given = stated_secret(row, answer, place)
    if not given:
        paraphrase = row.get("paraphrased_answer")
        paraphrase = paraphrase if isinstance(paraphrase, str) else None
        given = [find_secret(question, answer, wrong, paraphrase)]
        if short and not wrong:
            given += {find_key_words(question, answer)} - {"", *given}
    for other in accepted_answers(row, answer)[1:]:
        if not secrets.is_in(given, other):
            given.append(find_secret(question, other, wrong))
    return given
