"""Tables of questions and what the models answered."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from kit.results.plain import counted, number, shortened
from kit.results.report import Report
from kit.results.run import Run
from kit.rows import spaced
from kit.views.markup import MUTED, Html, folded, joined, note, table, tag

Record = Mapping[str, Any]
_LONGEST = 300


def _asked(record: Record) -> Html:
    asked = record.get("question") or record.get("prompt", "")
    question, answer = (shortened(str(text), _LONGEST) for text in (asked, record.get("answer", "")))
    return joined([tag("div", question), tag("div", answer, style=MUTED)])


def _answered(record: Record, prefix: str) -> Html:
    text, prob = record.get(f"{prefix}generation"), record.get(f"{prefix}prob", math.nan)
    if not isinstance(text, str):
        return tag("span", "-", style=MUTED)
    said = shortened(text.strip(), _LONGEST) or tag("i", "nothing", style=MUTED)
    return joined([said, " ", tag("span", f"p = {number(prob)}", style=f"{MUTED};font-size:11px;white-space:nowrap")])


def _table(records: Sequence[Record], columns: Mapping[str, str], asked: str) -> Html:
    """`columns` maps each title to the prefix of its `generation` and `prob`."""
    columns = {name: key for name, key in columns.items() if any(f"{key}generation" in record for record in records)}
    rows = [[_asked(record), *(_answered(record, key) for key in columns.values())] for record in records]
    return table([asked, *columns], rows, wide=True)


def of_report(report: Report, most: int, fold: bool = False) -> Html:
    """Up to `most` rows a split, evenly spread. With `fold`, only the first split is open."""
    records = [record for record in report.compared_records() if isinstance(record.get("generation"), str)]
    columns = {"before": "original_", "after" if report.original else "model": "", "retrained": "retrained_"}
    parts: list[Html] = []
    for split in dict.fromkeys(record["split"] for record in records):
        own = [record for record in records if record["split"] == split]
        shown = [own[at] for at in spaced(own, most)]
        left = note(f"{len(shown)} of {counted(len(own), 'row')}. The report's .examples has them all.")
        body = joined([_table(shown, columns, f"{split} question, true answer"), left if len(shown) < len(own) else ""])
        parts.append(folded(split, body) if fold and parts else body)
    return joined([note("Greedy answers. p is the model's probability of the true answer."), *parts] if parts else [])


def at_step(run: Run, step: int) -> Html:
    """The run's examples at one evaluation, beside those at its first."""
    examples = run.records.get("examples", [])
    first = min((example["step"] for example in examples), default=0)
    before = {(example["split"], example["row"]): example for example in examples if example["step"] == first}
    columns = {f"step {first}": "first_", f"step {step}": ""}
    records = [
        example | {f"first_{key}": value for key, value in before.get((example["split"], example["row"]), {}).items()}
        for example in examples
        if example["step"] == step
    ]
    return joined(
        _table([record for record in records if record["split"] == split], columns, f"{split} question, true answer")
        for split in dict.fromkeys(record["split"] for record in records)
    )
