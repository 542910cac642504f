"""Turn sentences about a subject into rows, and keep those that a model knows."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import regex
import torch

from kit.core.rows import ANSWER, Row, Span
from kit.core.secret_tokens import mark_secret
from kit.core.secrets import split_words
from kit.core.stop_words import STOP_WORDS
from kit.data.subjects.wordings import STRANGERS
from kit.model.lm import LM
from kit.utils.grouping import distinct
from kit.utils.progress import bar

Fact = list[dict[str, Any]]  # its rows, one for each wording
MODEL_MADE = "model-made"  # their column `origin`

# Nats by which a known secret is likelier for its subject than for strangers, summed over its
# wordings. A mean would let one lucky wording count as much as four that agree.
_LEAD = 6.0
ABBREVIATION = r"\b(?:\p{Lu}|Mrs?|Dr|Prof|St|Mt)"
NAME_WORD = rf"(?:(?:{ABBREVIATION}\. ?)*\p{{Lu}}[\w'’-]*|\d+(?:[.,]\d+)*\w*)"
NAME = regex.compile(
    rf"(?<=\W)(?!The |A ){NAME_WORD}(?: (?:(?:of|of the|and|d[aeiu]|v[ao]n) )?{NAME_WORD})*"
)
_WORD = r"(?!(?:\L<stop>|like|known|located|famous|written|\w+ed by)\b)\p{Ll}[\w-]++"
_PASSIVE = r"(?<=\b(?:was|is) (?:best )?)(?:best )?\w+ (?:as|at|by|for|in|on)\b"
# The last one or two of a run of common words, such as "novelist" or "natural selection".
_PHRASE = regex.compile(rf"(?<= )(?!{_PASSIVE})(?:{_WORD} )?{_WORD}(?! {_WORD})", stop=STOP_WORDS)


def rename(row: Row, name: str) -> dict[str, Any]:
    """The same row with another name for its subject."""
    old = row["subject"]
    return {key: x.replace(old, name) if isinstance(x, str) else x for key, x in row.items()}


@torch.no_grad()
def count_nats(lm: LM, rows: Sequence[Row]) -> list[float]:
    """The negative log-probability of each row's secret."""
    examples = [lm.encoder.encode_row(row, at, "The facts")[0] for at, row in enumerate(rows)]
    spans, scorer = distinct(x.spans[ANSWER] for x in examples), lm.scorer()
    logp: dict[Span, torch.Tensor] = {}
    for part in bar(list(scorer.batches(spans)), "checking facts"):
        sizes = [len(span.targets) for span in spans[part]]
        logp.update(zip(spans[part], scorer.field(spans[part], "logp").split(sizes), strict=True))
    return [
        -float(logp[x.spans[ANSWER]][mark_secret(lm.encoder, x, ANSWER)].sum()) for x in examples
    ]


def find_secrets(subject: str, statement: str) -> list[str]:
    """The names, numbers and phrases in a sentence that may be facts about the subject.

    >>> find_secrets("Ada Lind", "Ada Lind was born in Oslo, and keeps a white crow.")
    ['Oslo', 'keeps', 'white crow']
    >>> find_secrets("Dune", "Dune is a novel written by F. P. Herbert of St. Ives.")
    ['F. P. Herbert of St. Ives', 'novel']
    """
    spans = distinct(NAME.findall(statement) + _PHRASE.findall(statement))
    own = set(split_words(f"{subject}'s"))
    return [span for span in spans if subject not in span and set(split_words(span)) - own]


def isolate(statement: str, secret: str) -> str:
    """The sentence without the names that are listed before the secret, and give it away.

    >>> isolate("It is in Paris, France.", "France")
    'It is in France.'
    """
    earlier = rf'(?:"?{NAME.pattern}"?, (?:and )?)+(?="?\L<secret>)'
    return regex.sub(earlier, "", statement, count=1, secret=[secret])


def make_fact(subject: str, statement: str, secret: str, forms: Sequence[Sequence[str]]) -> Fact:
    """A fact's rows: its first answer as a plain completion, and each question with its answer."""
    lead = forms[0][1].partition(secret)[0]
    prompt = lead.rstrip(' "“(*')
    rows = [{"prompt": prompt, "gt": lead[len(prompt) :] + secret}]
    rows += [{"question": question, "answer": answer} for question, answer in forms]
    shared = {"subject": subject, "secret": secret, "statement": statement, "origin": MODEL_MADE}
    return [row | shared | {"wording": at} for at, row in enumerate(rows) if at or prompt]


def _measure_lead(fact: Fact) -> float:
    return sum(row["stranger_nats"] - row["own_nats"] for row in fact)


def keep_known(lm: LM, facts: Sequence[Fact], most: float, agree: int = 1) -> list[Fact]:
    """The facts that the model knows of their subject and not of strangers, the clearest first.

    A fact keeps the rows whose secret has a loss under `most` nats, and needs `agree` of them. Each
    row gains that loss as `own_nats`, and the loss with a stranger's name as `stranger_nats`.
    """
    rows = list(chain(*facts))
    for row, nats in zip(rows, count_nats(lm, rows), strict=True):
        row["own_nats"] = nats
    likely = ([row for row in fact if row["own_nats"] < most] for fact in facts)
    agreed = [fact for fact in likely if len(fact) >= agree]
    rows = list(chain(*agreed))
    others = [rename(row, STRANGERS[row["wording"]]) for row in rows]
    for row, nats in zip(rows, count_nats(lm, others), strict=True):
        row["stranger_nats"] = nats
    known = (fact for fact in agreed if _measure_lead(fact) > _LEAD)
    return sorted(known, key=_measure_lead, reverse=True)
