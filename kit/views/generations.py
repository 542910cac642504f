"""Tables of questions and what the models answered."""

from collections.abc import Mapping, Sequence

from kit.results.matching import Record, extract_question
from kit.results.run import Run
from kit.utils.grouping import group_by
from kit.views.markup import Html, join_html, render, table

# A row's record, and the records that hold its replies, by the title of their column.
Answered = tuple[Record, Mapping[str, Record]]

_QUESTION = """
<div>{{ truncate(question, 300) }}</div>
<div style="{{ MUTED }}">{{ truncate(record.get("answer", "") | string, 300) }}</div>
{% if record.get("secret") %}
  <div style="{{ MUTED }};font-size:11px">secret: {{ truncate(record.secret[0], 300) }}</div>
{% endif %}
"""
_REPLY = """
{% if reply.get("generation") is string %}
  {{ truncate(reply.generation.strip(), 300) }}
  {% if not reply.generation.strip() %}<i style="{{ MUTED }}">nothing</i>{% endif %}
{% endif %}
{% if "secret_prob" in reply %}
  <div style="{{ MUTED }};font-size:11px">
    secret <span style="white-space:nowrap">{{ number(reply.secret_prob) }}</span>
  </div>
{% endif %}
{% if "prob" in reply %}
  <div style="{{ MUTED }};font-size:11px">
    answer <span style="white-space:nowrap">{{ number(reply.prob) }}</span> per token
  </div>
{% elif "secret_prob" not in reply %}
  <div style="{{ MUTED }};font-size:11px">-</div>
{% endif %}
"""


def render_table(rows: Sequence[Answered], split: str = "") -> Html:
    """A column in which no row has a generation or a probability is left out."""

    def is_filled(column: str) -> bool:
        return any(replies[column].keys() & {"generation", "prob"} for _, replies in rows)

    columns = list(filter(is_filled, rows[0][1]))
    cells = []
    for record, replies in rows:
        question = render(_QUESTION, record=record, question=extract_question(record))
        cells.append([question, *(render(_REPLY, reply=replies[column]) for column in columns)])
    return table([f"{split} question, true answer".strip(), *columns], cells, wide=True)


def render_step(run: Run, step: int | None = None) -> Html:
    """A run's examples at an evaluation step, by default the last, beside those at the first."""
    steps = group_by(run.records.get("examples", ()), lambda row: row["step"])
    first, step = min(steps, default=0), max(steps, default=0) if step is None else step
    before = {(row["split"], row["row"]): row for row in steps.get(first, ())}
    splits: dict[str, list[Answered]] = {}
    for row in steps.get(step, ()):
        replies = {f"step {first}": before.get((row["split"], row["row"]), {}), f"step {step}": row}
        splits.setdefault(row["split"], []).append((row, replies))
    return join_html(render_table(rows, split) for split, rows in splits.items())
