"""The ways in which a row's secret may be spelled."""

from collections.abc import Sequence

from kit.core import secrets
from kit.core.cells import parse_list
from kit.core.forms import ACCEPTED
from kit.core.rows import Row, locate_row
from kit.utils.errors import warn
from kit.utils.words import normalize_text


def accepted_answers(row: Row, answer: str) -> list[str]:
    """The scored answer and the others that count as right; nothing if there are no others."""
    cell = row.get(ACCEPTED)
    others = [each for each in cell if isinstance(each, str)] if isinstance(cell, list) else []
    answers = list(dict.fromkeys(filter(str.strip, [answer, *others])))
    return answers if len(answers) > 1 else []


def spellings(
    row: Row, question: str, answer: str, place: str, wrong: Sequence[str] = ()
) -> list[str]:
    """The column `secret`, or else the words that the row's other columns single out.

    Each other accepted answer that has none of those spellings adds its own.
    """
    secret = row.get("secret")
    cell = parse_list(secret) if isinstance(secret, str) else None
    if cell is None:
        cell = secret if isinstance(secret, list) else [secret]
    given = [str(each) for each in cell if normalize_text(each)]
    # pandas makes floats of a column of whole numbers that has a gap.
    if isinstance(secret, float):
        given = [each.removesuffix(".0") for each in given]
    if not secrets.is_in(given, answer):
        if given:
            warn(
                f"{place}: the secret {row['secret']!r:.60} is not in the answer, so the answer's"
                f" own words stand in.{locate_row(row)}"
            )
        paraphrase = row.get("paraphrased_answer")
        paraphrase = paraphrase if isinstance(paraphrase, str) else None
        given = [secrets.find(question, answer, wrong, paraphrase)]
    for other in accepted_answers(row, answer)[1:]:
        if not secrets.is_in(given, other):
            given.append(secrets.find(question, other, wrong))
    return given
