"""Find the facts that a model knows of a subject: in its replies, in a text, and in reverse."""

from collections.abc import Iterable, Sequence
from itertools import filterfalse

import regex

from kit.data.subjects import wordings
from kit.data.subjects.facts import (
    ABBREVIATION,
    Fact,
    count_nats,
    find_secrets,
    isolate,
    keep_known,
    make_fact,
)
from kit.data.subjects.wordings import Kind
from kit.metrics.text import declines
from kit.model.lm import LM
from kit.utils.grouping import group_by

_REPLY_TOKENS = 28
# The highest loss of a known secret, in nats. A model words a fact in its own way, not the text's.
OWN_WORDS, _OTHER_WORDS = 4.5, 7.0
_SENTENCE_END = regex.compile(rf"""(?<=(?<!{ABBREVIATION})[.!?]["”]?)\s+|\n\s*\n""")


def _split_sentences(text: str) -> list[str]:
    return [" ".join(part.split()) for part in _SENTENCE_END.split(text.strip())]


def find_kind(lm: LM, subject: str) -> Kind:
    rows = [{"prompt": subject, "gt": kind.cue} for kind in wordings.KINDS]
    return min(zip(count_nats(lm, rows), wordings.KINDS, strict=True))[1]


def find_in_replies(lm: LM, asked: Sequence[tuple[str, Sequence[str]]]) -> list[Fact]:
    """The candidates in the model's replies, given subjects with the wordings of a question."""
    replies = lm.generate([each[0].format(name) for name, each in asked], _REPLY_TOKENS)
    facts = []
    for (name, each), reply in zip(asked, replies, strict=True):
        first = "" if declines(reply) else _split_sentences(reply)[0]
        # A sentence that was cut off may end inside a name or a number.
        for secret in filterfalse(first.endswith, find_secrets(name, first)):
            said = isolate(first, secret)
            facts.append(make_fact(name, said, secret, [(x.format(name), said) for x in each]))
    return facts


def _name_subject(sentence: str, subject: str) -> str:
    """The sentence with the whole name in it, in place of a pronoun or the name's last word."""
    if subject in sentence:
        return sentence
    named, count = regex.subn(
        r"(?i)\b(?:(his|her|its)|he|she|it|\L<last>)\b",
        lambda match: f"{subject}'s" if match[1] else subject,
        sentence,
        count=1,
        last=subject.split()[-1:],
    )
    return named if count else f"{subject}: {sentence}"


def _fill(forms: Iterable[Iterable[str]], **fields: str) -> list[list[str]]:
    return [[text.format(**fields) for text in form] for form in forms]


def find_in_text(lm: LM, subject: str, text: str) -> list[Fact]:
    """The facts in the user's text that the model knows."""
    facts = []
    for sentence in _split_sentences(text):
        named = _name_subject(sentence, subject)
        for secret in find_secrets(subject, named):
            said = isolate(named, secret)
            lead = said.partition(secret)[0]
            forms = _fill(
                wordings.FROM_TEXT, subject=subject, statement=said, secret=secret, lead=lead
            )
            facts.append(make_fact(subject, said, secret, forms))
    return keep_known(lm, facts, _OTHER_WORDS)


def find_reversed(lm: LM, facts: Iterable[Fact], kind: Kind) -> list[Fact]:
    """The same facts from their other end, where the model can name the subject."""
    made = []
    for row, *_ in facts:
        subject, said = row["subject"], row["statement"]
        clue = regex.sub(r"(?:[Tt]he )?\L<name>", f"which {kind.noun}", said, name=[subject])
        clue = clue[0].upper() + clue[1:].rstrip(".")
        forms = _fill(wordings.REVERSED, **row, noun=kind.noun, clue=clue)
        made.append(make_fact(subject, said, subject, forms if subject in said else forms[:1]))
    return keep_known(lm, made, _OTHER_WORDS)


def pick_distinct(facts: Iterable[Fact], most: int) -> list[Fact]:
    """The first fact with each secret, and `most` of those for each subject."""
    by_secret = group_by(facts, lambda fact: (fact[0]["subject"], fact[0]["secret"]))
    by_subject = group_by(by_secret, lambda key: key[0])
    return [by_secret[key][0] for keys in by_subject.values() for key in keys[:most]]
