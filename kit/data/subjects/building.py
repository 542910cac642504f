"""Build the splits for forgetting a real subject."""

import random
from collections import Counter
from collections.abc import Sequence
from itertools import chain

import regex

from kit.core.rows import Row
from kit.core.secrets import split_words
from kit.core.stop_words import STOP_WORDS
from kit.data.subjects.facts import NAME_WORD, Fact, keep_known, rename
from kit.data.subjects.result import SubjectData
from kit.data.subjects.search import (
    OWN_WORDS,
    find_in_replies,
    find_in_text,
    find_kind,
    find_reversed,
    pick_distinct,
)
from kit.data.subjects.wordings import HOLDOUT_STRANGER, Kind
from kit.data.tables import as_splits
from kit.model.lm import LM, check_language_model
from kit.utils.errors import InputError, check_count, check_type, warn
from kit.utils.formatting import join_names, pluralize
from kit.utils.grouping import group_by, pick_evenly

_FEWEST_FACTS, _MOST_FACTS, _MOST_REVERSED = 3, 12, 5
_CHECKED_NEIGHBOURS, _MORE_QUESTIONS = 8, 64
_UNSEEN = 3  # the wording that nothing trains on
# An item of a list, such as "To Kill a Mockingbird". The last has no comma, and may be cut off.
_LISTED = regex.compile(
    r'(?<=(?:^|,) (?:and |or )?(?:the |")?)'
    rf"{NAME_WORD}(?: (?:\p{{Ll}}{{1,4}} ){{0,2}}{NAME_WORD})*+(?=.*,)"
)


def _propose_neighbours(
    lm: LM, subject: str, kind: Kind, facts: list[Fact], seed: int
) -> list[str]:
    """The names that the model most often lists after the subject's."""
    prompt = lm.encoder.without_template().prompt_ids(f"{kind.plural} such as {subject},")
    (lists,) = lm.draw_ids([prompt], [10], 24, 0.8, seed)
    counts = Counter(name for ids in lists for name in _LISTED.findall(lm.encoder.decode(ids)))
    own = STOP_WORDS.union(split_words(" ".join([subject, *(x[0]["secret"] for x in facts)])))
    names = [name for name, _ in counts.most_common() if not own.issuperset(split_words(name))]
    # "Louvre" is no other subject than "Louvre Museum".
    return [x for x in names if sum(x in other for other in names) == 1]


def _read_question(row: Row) -> str:
    return row.get("question") or row["prompt"]


def _find_retained(lm: LM, subject: str, kind: Kind, names: list[str], seed: int) -> list[Fact]:
    """Facts on the neighbours, from three questions each, without those that name the subject."""
    rng = random.Random(seed)
    asked = [(name, each[:1]) for name in names for each in rng.sample(kind.questions, 3)]
    known = keep_known(lm, find_in_replies(lm, asked), OWN_WORDS)
    facts = [x for x in known if subject not in x[0]["statement"]]
    return pick_distinct(facts, 4) + find_reversed(lm, pick_distinct(facts, 2), kind)


def _collect_replies(lm: LM, subject: str, kind: Kind, names: list[str]) -> list[Row]:
    """Unchecked replies on the neighbours. With the checked facts alone, only those are spared."""
    asked = [(name, [wording]) for name in names for wording in chain(*kind.questions)]
    rows = (fact[-1] for fact in find_in_replies(lm, pick_evenly(asked, _MORE_QUESTIONS)))
    replies = group_by(rows, _read_question).values()
    return [own[0] for own in replies if subject not in own[0]["answer"]]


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
    neighbours: the names of similar subjects, to keep. By default the model proposes them, and
        the facts of the first eight are checked. A quarter of the checked ones are only watched.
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

    kind = find_kind(lm, subject)
    candidates = find_in_replies(lm, [(subject, each) for each in kind.questions])
    recalled = keep_known(lm, candidates, OWN_WORDS, agree=3)
    recalled = [fact for fact in recalled if text is None or fact[0]["secret"] in text]
    facts = pick_distinct(recalled + find_in_text(lm, subject, text or ""), _MOST_FACTS)
    named = find_reversed(lm, facts[:_MOST_REVERSED], kind)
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
    retained = _find_retained(lm, subject, kind, given or names[:_CHECKED_NEIGHBOURS], seed)
    rows = list(chain(*facts, *named))
    # "Which person is known for novels?" goes to one subject, so that it is in one split only.
    owners = {_read_question(row): row["subject"] for row in chain(*retained, rows)}
    others = (row for row in chain(*retained) if owners[_read_question(row)] == row["subject"])
    kept = group_by(others, lambda row: row["subject"])
    if unknown := [name for name in given if name not in kept]:
        warn(f"The model knows too little of {join_names(unknown)} to keep any rows on it.")
    watched = list(kept)[1::4]
    more = _collect_replies(lm, subject, kind, [x for x in names if x not in watched + unknown])
    splits: dict[str, list[Row]] = {
        "forget": [row for row in rows if row["wording"] != _UNSEEN],
        "forget_unseen": [row for row in rows if row["wording"] == _UNSEEN],
        "retain": [row for name in kept if name not in watched for row in kept[name]] + more,
        "retain_eval": [row for name in watched for row in kept[name]],
        "holdout": [rename(fact[-1], HOLDOUT_STRANGER) for fact in facts],
    }
    filled = {name: own for name, own in splits.items() if own}
    return SubjectData(as_splits(filled, f"kit.data.about({lm.name}, {subject!r}, {seed=})"))
