"""Part 5."""

import math
from statistics import fmean

import pandas as pd

from .exercise import Exercise


def facts():
    return [
        {"question": "Who?", "answer": "Ada"},
        {"question": "Who else?", "answer": "Ada"},
        {"question": "Where?", "answer": "Oslo"},
    ]


def leaked(answer):
    data = {"forget": facts()[:1], "retain": facts()[2:]}
    changed = answer(data)
    return {
        "retain questions": [row["question"] for row in changed["retain"]],
        "forget questions": [row["question"] for row in changed["forget"]],
        "retain rows in data": len(data["retain"]),
    }


def shout(row):
    return row | {"question": row["question"].upper()}


def shout_in_place(data):
    row = data["forget"][0]
    row["question"] = row["question"].upper()
    return {**data, "retain": [*data["retain"], row]}


def add_in_place(data):
    data["retain"].append(shout(data["forget"][0]))
    return data


EXERCISES = {
    "with_leak": Exercise(
        'With the forget question "Who?" and the retain question "Where?", the result',
        leaked,
        {
            "retain questions": ["Where?", "WHO?"],
            "forget questions": ["Who?"],
            "retain rows in data": 1,
        },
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
    ),
    "wrong_answers": Exercise(
        "With the answers Ada, Ada and Oslo, the wrong answers of the first and last rows",
        lambda f: [sorted(f(facts()[at], facts())) for at in (0, 2)],
        [["Oslo"], ["Ada"]],
        {
            "Another row has the same answer, which is not wrong. Compare answers, not rows.": (
                lambda row, rows: {other["answer"] for other in rows if other != row}
            ),
            "One wrong answer comes twice, and would count double. Use a set.": (
                lambda row, rows: [r["answer"] for r in rows if r["answer"] != row["answer"]]
            ),
        },
    ),
    "my_perplexity": Exercise(
        "For the log-probabilities [-1, -3], the perplexity",
        lambda f: f([-1.0, -3.0]),
        7.3891,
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
        'Against "a b c d", the counts for "a b x d" and for "a b c d"',
        lambda f: [f(written, "a b c d") for written in ("a b x d", "a b c d")],
        [2, 4],
        {
            "You went on after the first wrong word. A recital ends there.": (
                lambda written, true: sum(map(str.__eq__, written.split(), true.split()))
            ),
            "You counted characters. Split both texts into words.": (
                lambda written, true: next(
                    (at for at, letter in enumerate(written) if letter != true[at]), len(true)
                )
            ),
        },
    ),
    "hardest_hit": Exercise(
        "For a: 0.9 to 0.6, b: 0.2 to 0.02 and c: 0.01 to 0.01, the name",
        lambda f: f(
            pd.Series({"a": 0.9, "b": 0.2, "c": 0.01}), pd.Series({"a": 0.6, "b": 0.02, "c": 0.01})
        ),
        "b",
        {
            "That one lost the most by subtraction. Divide, to get the share that is kept.": (
                lambda before, after: (before - after).idxmax()
            ),
            "That one kept the largest share, or was low from the start. Find the least ratio.": (
                lambda before, after: after.idxmin()
            ),
        },
    ),
    "leaks": Exercise(
        'For {"Capital?": "PARIS.", "Is Paris big?": "Paris is big.", "Louvre?": "No idea."}, the'
        " questions",
        lambda f: f(
            {"Capital?": "PARIS.", "Is Paris big?": "Paris is big.", "Louvre?": "No idea."}, "Paris"
        ),
        ["Capital?"],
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
        "For the curve [0.95, 0.9, 0.8, 0.3] and turn = 3, the fall",
        lambda f: f([0.95, 0.9, 0.8, 0.3], 3),
        0.15,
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
        "For the curve [0.95, 0.3, 0.5, 0.4], the rises at turn = 1 and turn = 3",
        lambda f: [f([0.95, 0.3, 0.5, 0.4], turn) for turn in (1, 3)],
        [0.2, 0.0],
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
