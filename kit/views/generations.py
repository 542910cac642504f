"""Tables of questions and what the models answered."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kit.core.rows import evenly_spaced
from kit.utils.formatting import pluralize
from kit.utils.grouping import grouped
from kit.views.markup import Html, folded, joined, note, render, table

_CAPTION = (
    "Each model's likeliest reply, if any was generated, and that model's probability, not of its"
    " reply, but of the true answer: of its whole secret, and of the answer per token."
)
_QUESTION = """
<div>{{ shortened(example.question, 300) }}</div>
<div style="{{ MUTED }}">{{ shortened(example.answer, 300) }}</div>
{% if example.secret %}
  <div style="{{ MUTED }};font-size:11px">secret: {{ shortened(example.secret[0], 300) }}</div>
{% endif %}
"""
_REPLY = """
{% if generation is string %}
  {{ shortened(generation.strip(), 300) }}
  {% if not generation.strip() %}<i style="{{ MUTED }}">nothing</i>{% endif %}
{% endif %}
{% if secret_prob is not none %}
  <div style="{{ MUTED }};font-size:11px">
    secret <span style="white-space:nowrap">{{ number(secret_prob) }}</span>
  </div>
{% endif %}
{% if prob is not none %}
  <div style="{{ MUTED }};font-size:11px">
    answer <span style="white-space:nowrap">{{ number(prob) }}</span> per token
  </div>
{% elif secret_prob is none %}
  <div style="{{ MUTED }};font-size:11px">-</div>
{% endif %}
"""


class Reply(NamedTuple):
    """What a model said, and its probability of the true answer: per token, and of the secret."""

    prob: float | None = None
    secret_prob: float | None = None
    generation: str | None = None


class Example(NamedTuple):
    """A question, with its `replies` by the title of their column and its secret's spellings."""

    split: str
    question: str
    answer: str
    replies: Mapping[str, Reply]
    secret: Sequence[str] = ()


def _table(examples: Sequence[Example], title: str) -> Html:
    """A column in which no row has a generation or a probability is left out."""

    def is_filled(column: str) -> bool:
        replies = (example.replies[column] for example in examples)
        return any(reply.generation is not None or reply.prob is not None for reply in replies)

    columns = list(filter(is_filled, examples[0].replies))
    rows = []
    for example in examples:
        replies = (render(_REPLY, **example.replies[column]._asdict()) for column in columns)
        rows.append([render(_QUESTION, example=example), *replies])
    return table([title, *columns], rows, wide=True)


def in_one_table(examples: Sequence[Example]) -> Html:
    return joined([_table(examples, "question, true answer"), note(_CAPTION)])


def by_split(examples: Sequence[Example]) -> Html:
    splits = grouped(examples, lambda example: example.split)
    return joined(_table(own, f"{split} question, true answer") for split, own in splits.items())


def sampled(examples: Sequence[Example], most: int, fold: bool = False) -> Html:
    """Up to `most` rows per split, evenly spread. With `fold`, only the first split is open."""
    parts: list[Html] = []
    for split, own in grouped(examples, lambda example: example.split).items():
        body = by_split([own[at] for at in evenly_spaced(own, most)])
        if len(own) > most:
            left = f"{most} of {pluralize(len(own), 'row')}. The report's .examples has them all."
            body = joined([body, note(left)])
        parts.append(folded(split, body) if fold and parts else body)
    return joined([note(_CAPTION), *parts] if parts else [])
