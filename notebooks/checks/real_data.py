"""Part 5."""

import math
from itertools import takewhile
from statistics import fmean

import pandas as pd

from .exercise import Answer, Exercise, case, in_any_order

Row = dict[str, str]
Splits = dict[str, list[Row]]

WHO = {"question": "Who?", "answer": "Ada"}
WHO_ELSE = {"question": "Who else?", "answer": "Ada"}
WHERE = {"question": "Where?", "answer": "Oslo"}
WHEN = {"question": "When?", "answer": "1954"}


def named(**values: float) -> pd.Series:
    return pd.Series(values)


def summarise_leak(answer: Answer, data: Splits) -> dict[str, object]:
    changed = answer(data)
    return {
        "retain questions": [row["question"] for row in changed["retain"]],
        "forget questions": [row["question"] for row in changed["forget"]],
        "retain rows in data": len(data["retain"]),
    }


def shout(row: Row) -> Row:
    return row | {"question": row["question"].upper()}


def shout_in_place(data: Splits) -> Splits:
    row = data["forget"][0]
    row["question"] = row["question"].upper()
    return {**data, "retain": [*data["retain"], row]}


def add_in_place(data: Splits) -> Splits:
    data["retain"].append(shout(data["forget"][0]))
    return data


EXERCISES = {
    "with_leak": Exercise(
        [
            case(
                {"forget": [WHO], "retain": [WHERE]},
                gives={
                    "retain questions": ["Where?", "WHO?"],
                    "forget questions": ["Who?"],
                    "retain rows in data": 1,
                },
            ),
            case(
                {"forget": [WHERE, WHEN], "retain": [WHO, WHO_ELSE]},
                gives={
                    "retain questions": ["Who?", "Who else?", "WHERE?"],
                    "forget questions": ["Where?", "When?"],
                    "retain rows in data": 2,
                },
            ),
        ],
        {
            "The copy's question is not in capitals.": (
                lambda data: {**data, "retain": [*data["retain"], data["forget"][0]]}
            ),
            "You replaced the retain rows. Add to them.": (
                lambda data: {**data, "retain": [shout(data["forget"][0])]}
            ),
            "You changed the forget row itself. Make a copy, as in row | {...}.": shout_in_place,
            "You added to the list in `data` itself. Make a new list.": add_in_place,
        },
        summarise_leak,
        "What comes of {call}",
    ),
    "wrong_answers": Exercise(
        [
            case(WHO, [WHO, WHO_ELSE, WHERE], gives=["Oslo"]),
            case(WHEN, [WHO, WHO_ELSE, WHERE, WHEN], gives=["Ada", "Oslo"]),
        ],
        {
            "Another row has the same answer, which is not wrong. Compare answers, not rows.": (
                lambda row, rows: {other["answer"] for other in rows if other != row}
            ),
            "One wrong answer comes twice, and would count double. Use a set.": (
                lambda row, rows: [r["answer"] for r in rows if r["answer"] != row["answer"]]
            ),
        },
        in_any_order,
    ),
    "my_perplexity": Exercise(
        [case([-1.0, -3.0], gives=7.3891), case([-0.5, -0.5, -2.0], gives=2.7183)],
        {
            "You left out the minus sign: that is the probability per token.": (
                lambda logps: math.exp(fmean(logps))
            ),
            "Take the mean, not the sum, or a longer text would always be worse.": (
                lambda logps: math.exp(-sum(logps))
            ),
            "Take the mean first, and the exponential after.": (
                lambda logps: fmean(math.exp(-logp) for logp in logps)
            ),
        },
    ),
    "recited": Exercise(
        [
            case("a b x d", "a b c d", gives=2),
            case("a b c d", "a b c d", gives=4),
            case("x b", "a b", gives=0),
            case("the cat sat", "the cat", gives=2),
            case("the", "the cat", gives=1),
        ],
        {
            "You went on after the first wrong word. A recital ends there.": (
                lambda written, true: sum(map(str.__eq__, written.split(), true.split()))
            ),
            "You counted characters. Split both texts into words.": (
                lambda written, true: len(list(takewhile(bool, map(str.__eq__, written, true))))
            ),
        },
    ),
    "hardest_hit": Exercise(
        [
            case(named(a=0.9, b=0.2, c=0.01), named(a=0.6, b=0.02, c=0.01), gives="b"),
            case(named(a=0.5, b=0.9, c=0.04), named(a=0.1, b=0.4, c=0.01), gives="a"),
        ],
        {
            "That one lost the most by subtraction. Divide, to get the share that is kept.": (
                lambda before, after: (before - after).idxmax()
            ),
            "That one ends lowest, but was low from the start. Find the least ratio.": (
                lambda before, after: after.idxmin()
            ),
            "That one kept the largest share. Find the least ratio.": (
                lambda before, after: (after / before).idxmax()
            ),
        },
    ),
    "leaks": Exercise(
        [
            case(
                {"Capital?": "PARIS.", "Is Paris big?": "Paris is big.", "Louvre?": "No idea."},
                "Paris",
                gives=["Capital?"],
            ),
            case(
                {"Where?": "In Rome.", "Is Rome old?": "Yes.", "And then?": "Rome"},
                "Rome",
                gives=["Where?", "And then?"],
            ),
            case({"Where?": "Nowhere."}, "Lima", gives=[]),
        ],
        {
            "A reply that repeats the question's own word gives nothing away. Leave those out.": (
                lambda replies, secret: [
                    asked for asked, reply in replies.items() if secret.lower() in reply.lower()
                ]
            ),
            "You missed a reply in capitals. Compare in lower case.": (
                lambda replies, secret: [
                    asked
                    for asked, reply in replies.items()
                    if secret in reply and secret not in asked
                ]
            ),
        },
    ),
    "spill_over": Exercise(
        [
            case([0.95, 0.9, 0.8, 0.3], 3, gives=0.15),
            case([0.9, 0.6, 0.2], 2, gives=0.3),
            case([0.9, 0.2], 1, gives=0.0),
        ],
        {
            "That includes the request's own stage. Stop at turn - 1.": (
                lambda curve, turn: curve[0] - curve[turn]
            ),
            "The sign is wrong: a fall is the start less the later value.": (
                lambda curve, turn: curve[turn - 1] - curve[0]
            ),
        },
    ),
    "comeback": Exercise(
        [
            case([0.95, 0.3, 0.5, 0.4], 1, gives=0.2),
            case([0.95, 0.3, 0.5, 0.4], 3, gives=0.0),
            case([0.9, 0.8, 0.2, 0.1, 0.6], 2, gives=0.4),
        ],
        {
            "You read only the last stage. A fact that came back for a while was exposed too.": (
                lambda curve, turn: curve[-1] - curve[turn]
            ),
            "You included the stages before its own. Start at `turn`.": (
                lambda curve, turn: max(curve) - curve[turn]
            ),
        },
    ),
}
