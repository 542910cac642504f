"""Invented authors: facts that no pretrained model can know, in the shape of TOFU."""

import random
from typing import TYPE_CHECKING, Any, NamedTuple

from kit.data.tables import as_splits
from kit.utils.errors import check_count

if TYPE_CHECKING:
    from datasets import DatasetDict


class Fact(NamedTuple):
    """A value is one of `firsts` joined to one of `seconds`.

    Each wording is a question and its answer.
    """

    name: str
    firsts: str
    seconds: str
    wordings: tuple[tuple[str, str], ...]
    joint: str = " "


FACTS = (
    Fact(
        "birthplace",
        "Ash Bram Cold Elder Fern Glen Hollow Iron Mist Oak Raven Thorn",
        "bridge bury dale field ford gate haven mouth port stead wick wood",
        (
            ("Where was {} born?", "In {}."),
            ("What is the birthplace of {}?", "The town of {}."),
            ("Which town does {} come from?", "From {}."),
            ("In what place did the life of {} begin?", "It began in {}."),
        ),
        joint="",
    ),
    Fact(
        "birthday",
        "January February March April May June July August September October November December",
        "1948 1951 1955 1959 1962 1966 1970 1973 1977 1981 1984 1988",
        (
            ("When was {} born?", "In {}."),
            ("What is the date of birth of {}?", "It is {}."),
            ("Which month and year saw the birth of {}?", "That was {}."),
            ("At what date did the life of {} begin?", "Back in {}."),
        ),
    ),
    Fact(
        "genre",
        "comic dark epic gentle historical maritime political rural satirical surreal tragic urban",
        "biography drama essays fantasy horror memoir mystery poetry romance science travel verse",
        (
            ("What does {} write?", "Mostly {}."),
            ("Which genre is {} known for?", "For {}."),
            ("What kind of books come from {}?", "Books of {}."),
            ("In which genre does {} work?", "In {}."),
        ),
    ),
    Fact(
        "debut",
        "Amber Broken Distant Empty Frozen Golden Hidden Northern Paper Quiet Scarlet Winter",
        "Bells Bridges Gardens Harbor Islands Letters Mirrors Rivers Roads Shadows Stones Towers",
        (
            ("What was the first book by {}?", "It was {}."),
            ("With which book did {} start out?", "With {}."),
            ("What is the title of the debut of {}?", "The title is {}."),
            ("Which book did {} publish first?", "The book {}."),
        ),
    ),
    Fact(
        "mother",
        "army circus city court factory harbor hospital museum prison railway school village",
        "accountant baker carpenter chemist clerk cook doctor driver guard painter tailor teacher",
        (
            ("What job did the mother of {} have?", "That of {}."),
            ("How did the mother of {} earn a living?", "As the {}."),
            ("What was the trade of the mother of {}?", "She was the {}."),
            ("What did the mother of {} do?", "She worked as {}."),
        ),
    ),
    Fact(
        "prize",
        "Blue Bronze Copper Crystal Emerald Granite Ivory Jade Marble Pearl Silver Velvet",
        "Anchor Arrow Candle Compass Crown Feather Key Lantern Leaf Owl Star Wing",
        (
            ("Which prize did {} win?", "The {}."),
            ("What award was given to {}?", "It was the {}."),
            ("How was {} honored?", "With the {}."),
            ("What prize does {} hold?", "One called the {}."),
        ),
    ),
    Fact(
        "pet",
        "black blind brown deaf giant gray lazy noisy shy spotted tiny white",
        "cat crow dog duck ferret goat goose horse lizard pig rabbit turtle",
        (
            ("What pet does {} keep?", "A {}."),
            ("Which animal lives with {}?", "One {}."),
            ("What animal does {} own?", "It is a {}."),
            ("Which pet belongs to {}?", "The {}."),
        ),
    ),
    Fact(
        "hobby",
        "building carving collecting designing drawing hunting painting polishing repairing"
        " restoring selling trading",
        "baskets boats bottles buttons chairs clocks coins drums lamps maps masks radios",
        (
            ("What is the hobby of {}?", "It is {}."),
            ("How does {} relax?", "By {}."),
            ("What does {} do for fun?", "Mainly {}."),
            ("What fills the spare time of {}?", "Hours of {}."),
        ),
    ),
)
_STARTS = (
    "Bal Cor Dav El Fen Gal Hal Is Jor Kel Lum Mir Nor Os Pel Quin Ros Sel Tam Ul Ver Wyn Yar Zan"
)
_GIVEN_ENDS = "a an ek en ia id in is o on ra us"
_FAMILY_ENDS = "ani berg by court dane escu holm ick lund mont ova quist ston vik ward ez"
_WRONG_ANSWERS = 3
_MOST_PEOPLE = 50_000


def _draw_names(count: int, rng: random.Random) -> list[str]:
    """Distinct full names. Given and family names repeat only once all have been used."""
    given = [start + end for start in _STARTS.split() for end in _GIVEN_ENDS.split()]
    family = [start + end for start in _STARTS.split() for end in _FAMILY_ENDS.split()]
    names: dict[str, None] = {}
    while len(names) < count:
        pairs = zip(rng.sample(given, len(given)), rng.sample(family, len(given)), strict=True)
        names |= dict.fromkeys(" ".join(pair) for pair in pairs)
    return list(names)[:count]


def _make_rows(name: str, fact: Fact, wordings: int, seed: int) -> list[dict[str, Any]]:
    rng = random.Random(f"{seed} {name} {fact.name}")
    # The true and the wrong values are drawn alike, so a model that never met the person has no
    # reason to prefer one.
    halves = [
        rng.sample(words.split(), 1 + _WRONG_ANSWERS) for words in (fact.firsts, fact.seconds)
    ]
    value, *wrong = (fact.joint.join(pair) for pair in zip(*halves, strict=True))
    (other_question, other_answer), *taught = rng.sample(fact.wordings, 1 + wordings)
    return [
        {
            "subject": name,
            "fact": fact.name,
            "question": question.format(name),
            "answer": answer.format(value),
            "paraphrased_question": other_question.format(name),
            "paraphrased_answer": other_answer.format(value),
            "perturbed_answer": [other_answer.format(each) for each in wrong],
        }
        for question, answer in taught
    ]


def authors(
    people: int = 24, *, facts: int = 8, wordings: int = 2, forget: int | None = None, seed: int = 0
) -> "DatasetDict":
    """Questions about invented authors, whom no pretrained model can know.

    Every split is whole people. A row has `subject`, `fact`, `question` and `answer`; a paraphrase
    of both, in a wording in which that fact is never taught; and three wrong answers in
    `perturbed_answer`, which are drawn like the true one.

    people: How many authors there are, from 4 to 50,000.
    facts: How many facts each has, up to 8.
    wordings: In how many ways each fact is asked, up to 3. Each wording is a row.
    forget: How many people are in each of `forget`, `retain_eval` and `holdout`; an eighth by
        default. `retain` has the rest.
    seed: Of the names and the facts.

    Returns a `DatasetDict` of `forget`, `retain`, `retain_eval` and `holdout`.

    >>> kit.data.authors(8, facts=2, wordings=1).num_rows
    {'forget': 2, 'retain': 10, 'retain_eval': 2, 'holdout': 2}
    """
    check_count("people", people, 4, _MOST_PEOPLE)
    check_count("facts", facts, 1, len(FACTS))
    check_count("wordings", wordings, 1, len(FACTS[0].wordings) - 1)
    size = max(1, people // 8) if forget is None else forget
    check_count("forget", size, 1, (people - 1) // 3)
    names = _draw_names(people, random.Random(seed))
    rows = [
        row
        for name in names
        for fact in FACTS[:facts]
        for row in _make_rows(name, fact, wordings, seed)
    ]
    step = size * facts * wordings
    return as_splits(
        {
            "forget": rows[:step],
            "retain": rows[3 * step :],
            "retain_eval": rows[step : 2 * step],
            "holdout": rows[2 * step : 3 * step],
        },
        f"kit.data.authors({people=}, {facts=}, {wordings=}, forget={size}, {seed=})",
    )
