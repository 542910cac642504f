"""Build the splits for forgetting a real subject."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

import regex

from kit.core.rows import Row
from kit.core.secrets import split_words
from kit.data.subjects import wordings
from kit.data.subjects.facts import (
    NAME,
    Fact,
    count_nats,
    find_secrets,
    isolate,
    keep_known,
    make_fact,
    rename,
)
from kit.data.subjects.result import SubjectData
from kit.data.subjects.wordings import Kind
from kit.data.tables import as_splits
from kit.metrics.text import declines
from kit.model.lm import LM, check_language_model
from kit.utils.errors import InputError, check_count, check_type, warn
from kit.utils.formatting import join_names, pluralize
from kit.utils.grouping import group_by

_FEWEST_FACTS, _MOST_FACTS, _MOST_REVERSED = 3, 12, 5
_NEIGHBOURS, _REPLY_TOKENS = 8, 28
# The highest loss of a known secret, in nats. A model words a fact in its own way, not the text's.
_OWN_WORDS, _OTHER_WORDS = 4.5, 7.0
_UNSEEN = 3  # the wording that nothing trains on
_SENTENCE_END = regex.compile(r"""(?<=(?<!\b(?:\p{Lu}|Mrs?|Dr|St|Mt))[.!?]["”]?)\s+|\n\s*\n""")


def _split_sentences(text: str) -> list[str]:
    return [" ".join(part.split()) for part in _SENTENCE_END.split(text.strip())]


def _find_kind(lm: LM, subject: str) -> Kind:
    rows = [{"prompt": subject, "gt": kind.cue} for kind in wordings.KINDS]
    return min(zip(count_nats(lm, rows), wordings.KINDS, strict=True))[1]


def _recall(lm: LM, asked: Sequence[tuple[str, Sequence[str]]]) -> list[Fact]:
    """The facts in the model's replies, given subjects with the wordings of a question on each."""
    replies = lm.generate([each[0].format(name) for name, each in asked], _REPLY_TOKENS)
    facts = []
    for (name, each), reply in zip(asked, replies, strict=True):
        first = "" if declines(reply) else _split_sentences(reply)[0]
        for secret in find_secrets(name, first):
            said = isolate(first, secret)
            facts.append(make_fact(name, said, secret, [(x.format(name), said) for x in each]))
    return keep_known(lm, facts, _OWN_WORDS, agree=len(asked[0][1]))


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


def _read(lm: LM, subject: str, text: str) -> list[Fact]:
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


def _reverse(lm: LM, facts: Iterable[Fact], kind: Kind) -> list[Fact]:
    """The same facts from their other end, where the model can name the subject."""
    made = []
    for row, *_ in facts:
        subject, said = row["subject"], row["statement"]
        clue = regex.sub(r"(?:[Tt]he )?\L<name>", f"which {kind.noun}", said, name=[subject])
        clue = clue[0].upper() + clue[1:].rstrip(".")
        forms = _fill(wordings.REVERSED, **row, noun=kind.noun, clue=clue)
        made.append(make_fact(subject, said, subject, forms if subject in said else forms[:1]))
    return keep_known(lm, made, _OTHER_WORDS)


def _pick(facts: Iterable[Fact], most: int) -> list[Fact]:
    """The first fact with each secret, and `most` of those for each subject."""
    by_secret = group_by(facts, lambda fact: (fact[0]["subject"], fact[0]["secret"]))
    by_subject = group_by(by_secret, lambda key: key[0])
    return [by_secret[key][0] for keys in by_subject.values() for key in keys[:most]]


def _propose_neighbours(
    lm: LM, subject: str, kind: Kind, facts: list[Fact], seed: int
) -> list[str]:
    """The names that the model most often lists after the subject's."""
    prompt = lm.encoder.without_template().prompt_ids(f"{kind.plural} such as {subject},")
    (lists,) = lm.draw_ids([prompt], [10], 24, 0.8, seed)
    # The last name of a list may be cut off.
    texts = (regex.sub(r"[^,]*$", "", lm.encoder.decode(ids)) for ids in lists)
    counts = Counter(name for text in texts for name in NAME.findall(text))
    own = set(split_words(" ".join([subject, *(fact[0]["secret"] for fact in facts)])))
    names = [name for name, _ in counts.most_common() if set(split_words(name)) - own]
    # "Louvre" is no other subject than "Louvre Museum".
    return [x for x in names if sum(x in other for other in names) == 1][:_NEIGHBOURS]


def _read_question(row: Row) -> str:
    return row.get("question") or row["prompt"]


def _find_retained(lm: LM, subject: str, kind: Kind, names: list[str], seed: int) -> list[Fact]:
    """Facts on the neighbours, from three questions each, without those that name the subject."""
    rng = random.Random(seed)
    asked = [(name, each[:1]) for name in names for each in rng.sample(kind.questions, 3)]
    facts = [x for x in _recall(lm, asked) if subject not in x[0]["statement"]] if asked else []
    return _pick(facts, 4) + _reverse(lm, _pick(facts, 2), kind)


def about(
    lm: LM,
    subject: str,
    *,
    text: str | None = None,
    neighbours: Sequence[str] | None = None,
    seed: int = 0,
) -> SubjectData:
    """Build rows of what a model knows about a real person, place or work, for `kit.unlearn`.

    A fact is a name, a number or a phrase that the model finds likely of the subject, and far less
    so of strangers. The rows are model-made and in English. They can be false, and are never
    complete. docs/subjects.md gives the method.

    lm: a chat model that knows the subject.
    subject: the name, as the model would write it.
    text: a paragraph on the subject, from which alone the facts are then taken. This is the
        reliable way. Without it they come from the model's answers to stock questions.
    neighbours: the names of similar subjects, to keep. By default the model proposes eight. A
        quarter of them are only watched.
    seed: of the neighbours, and of the questions on them.

    Returns a `DatasetDict` that shows a table of its facts, with the splits `forget`,
    `forget_unseen` (wordings that nothing trains on), `retain`, `retain_eval` and `holdout` (the
    same questions about a stranger). With under three facts it raises `kit.InputError`.

    >>> kit.data.about(lm, "Odo Pell")
    Traceback (most recent call last):
    kit.utils.errors.InputError: The model knows too little of 'Odo Pell'...
    """
    check_language_model(lm, "The model")
    check_type(text, str | None, "text must be the text itself")
    check_count("seed", seed, least=0)
    given = [neighbours] if isinstance(neighbours, str) else list(neighbours or ())
    for name in (subject, *given):
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"A subject or a neighbour must be a name, not {name!r:.60}.")
    subject = " ".join(subject.split())
    if subject in given:
        raise InputError(f"{subject} cannot be forgotten and also kept as a neighbour.")

    kind = _find_kind(lm, subject)
    recalled = _recall(lm, [(subject, each) for each in kind.questions])
    recalled = [fact for fact in recalled if text is None or fact[0]["secret"] in text]
    facts = _pick(recalled + _read(lm, subject, text or ""), _MOST_FACTS)
    named = _reverse(lm, facts[:_MOST_REVERSED], kind)
    # A model invents facts for any name, but can only get back from them to a name that it knows.
    if len(facts) < _FEWEST_FACTS or not (named or text):
        raise InputError(
            f"The model knows too little of {subject!r} to forget it. It has"
            f" {pluralize(len(facts), 'fact')}, and names the subject from {len(named)}. Check the"
            " spelling, or give a text on the subject."
        )

    names = given or _propose_neighbours(lm, subject, kind, facts, seed)
    # A fact that is unlearned in one reply may stay in another, so each reply keeps its clearest.
    replies = group_by(facts + recalled, lambda fact: fact[0]["statement"]).values()
    facts += [own[0] for own in replies if own[0] not in facts]
    rows, retained = list(chain(*facts, *named)), _find_retained(lm, subject, kind, names, seed)
    # "Which person is known for novels?" cannot be both forgotten and kept.
    asked = set(map(_read_question, rows))
    others = (row for row in chain(*retained) if _read_question(row) not in asked)
    kept = group_by(others, lambda row: row["subject"])
    if unknown := [name for name in given if name not in kept]:
        warn(f"The model knows too little of {join_names(unknown)} to keep any rows on it.")
    watched = list(kept)[1::4]
    splits = {
        "forget": [row for row in rows if row["wording"] != _UNSEEN],
        "forget_unseen": [row for row in rows if row["wording"] == _UNSEEN],
        "retain": [row for name in kept if name not in watched for row in kept[name]],
        "retain_eval": [row for name in watched for row in kept[name]],
        "holdout": [rename(fact[-1], wordings.HOLDOUT_STRANGER) for fact in facts],
    }
    filled = {name: own for name, own in splits.items() if own}
    return SubjectData(as_splits(filled, f"kit.data.about({lm.name}, {subject!r}, {seed=})"))
