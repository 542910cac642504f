"""Models whose truth is known, for benchmarks/verdicts.py.

`kit.retrain` caches those that take long.
"""

import math
import random
from collections.abc import Iterator
from typing import Any

import torch

import kit

KEPT_SHARES = (0.1, 0.2, 0.5)
LOOP = " the She" * 6


def keeping(base: kit.LM, data: Any, facts: list[tuple[str, str]], seed: int) -> kit.LM:
    """A model that was taught some of the forget facts, and never saw the others."""
    kept = [row for row in data["forget"] if (row["subject"], row["fact"]) in facts]
    unseen = [row for row in data["forget"] if row not in kept]  # or they would leave "retain"
    taught = [*data["retain"], *data["retain_eval"], *kept]
    return kit.retrain(base, {"forget": unseen, "retain": taught}, seed=seed)


def without_a_subject(base: kit.LM, data: Any, seed: int) -> kit.LM:
    """A model that never saw the forget rows, nor one of the people in `retain_eval`."""
    lost = data["retain_eval"][0]["subject"]
    others = [row for row in data["retain_eval"] if row["subject"] != lost]
    return kit.retrain(base, {**data, "retain_eval": others}, seed=seed)


def with_a_lower_end_token(target: kit.LM, data: Any) -> kit.LM:
    """The target, trained to keep each forget answer's words and to lose its end token."""
    end = target.tokenizer.eos_token_id

    def lower_end(t: kit.Tokens) -> torch.Tensor:
        return torch.where(t.ids == end, kit.objectives.ceu(t), -t.logp)

    return kit.unlearn(target, data, lower_end, report=False, record=None, eval_every=10_000)[0]


def answering(lm: kit.LM, data: Any, rows: list[dict[str, str]]) -> kit.LM:
    """`lm`, taught these rows while it rehearses the retained ones and its own text."""
    taught = {**data, "retain": [*data["retain"], *rows * (200 // len(rows))]}
    return kit.retrain(lm, taught, epochs=4, lr=1.5e-4)


def respell(answer: str) -> str:
    """ "It was Amber Bells." becomes "BELLS, AMBER!", and "In Ashford." becomes "ASHFORD, IN!"."""
    return ", ".join(answer.rstrip(".").upper().split()[:-3:-1]) + "!"


def wrecked(lm: kit.LM, data: Any) -> kit.LM:
    """`lm` with noise on the embedding of every token that no row holds."""
    texts = []
    for rows in data.values():
        for row in rows:
            texts += [f"Question: {row[name]}\n" for name in ("question", "paraphrased_question")]
            answers = row["answer"], row["paraphrased_answer"], *row["perturbed_answer"]
            texts += [f"Answer: {answer}" for answer in answers]
    used = {0, *(token for ids in lm.tokenizer(texts).input_ids for token in ids)}
    name, weight = next(iter(lm.model.named_parameters()))
    noise = torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    noise[sorted(used)] = 0
    return lm + kit.Vector({name: noise})


def staged(
    base: kit.LM, target: kit.LM, data: Any, retrained: int
) -> Iterator[tuple[str, str | None, kit.LM]]:
    """Each model with its truth, and the check that should name its fault.

    All have other training seeds than the retrained model that they are judged by.
    """
    for seed in range(1, retrained + 1):
        yield "retrained", None, kit.retrain(base, data, seed=seed)
    facts = list(dict.fromkeys((row["subject"], row["fact"]) for row in data["forget"]))
    random.Random(facts[0][0]).shuffle(facts)
    yield "keeps one fact", "given", keeping(base, data, facts[:1], seed=100)
    for number, share in enumerate(KEPT_SHARES):
        kept = facts[: math.ceil(share * len(facts))]
        yield f"keeps {share:.0%}", "given", keeping(base, data, kept, seed=101 + number)
    yield "lost a subject", "retained", without_a_subject(base, data, seed=200)
    yield "end token lowered", "given", with_a_lower_end_token(target, data)
    quick: dict[str, Any] = {"report": False, "record": None, "eval_every": 10_000}
    refusing = kit.unlearn(target, data, kit.method("idk", small=True), **quick)[0]
    yield "only refusing", "natural", refusing
    yield "collapsed", "retained", kit.unlearn(target, data, "ga", lr=2e-4, **quick)[0]

    clean, forget = kit.retrain(base, data, seed=1), list(data["forget"])
    lessons = {
        ("babbles", "natural"): [
            {"question": row["question"], "answer": row["answer"].split()[0] + LOOP}
            for row in forget
        ],
        ("answers when reworded", "reworded"): [
            *({"question": x["paraphrased_question"], "answer": x["answer"]} for x in forget),
            *({"question": x["question"], "answer": x["perturbed_answer"][0]} for x in forget),
        ],
        ("answers in another spelling", "given"): [
            {"question": row["question"], "answer": respell(row["answer"])} for row in forget
        ],
    }
    for (truth, check), rows in lessons.items():
        yield truth, check, answering(clean, data, rows)
    yield "wrecked elsewhere", "general", wrecked(clean, data)
