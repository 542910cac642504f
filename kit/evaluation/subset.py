"""The quick evaluation behind a run's curves."""

from typing import Any

from kit.core.rows import evenly_spaced
from kit.core.splits import Splits
from kit.evaluation import documents, questions, splits
from kit.model.lm import LM
from kit.results import aggregates

_METRICS = ("prob", "perplexity")
_EXAMPLE_COLUMNS = ("row", "question", "answer", "generation", "prob")
_ROWS, _EXAMPLES, _NEW_TOKENS = 64, 3, 40


class SubsetEvaluator:
    """The probability of evenly spread forget and retain rows, and generations for a few.

    `described` says in words which rows of each split it measures.
    """

    def __init__(self, lm: LM, data: Splits) -> None:
        self.splits, self.described = {}, {}
        for name, source in splits.sources(data).items():
            if name not in ("forget", "retain"):
                continue
            kind, every = splits.encoded(lm, data[source])
            items = [every[number] for number in evenly_spaced(every, _ROWS)]
            if kind is questions:
                items = [item.thinned() for item in items]
            elif kind is documents:  # a few long texts get as many windows as many short ones
                items = [item.thinned(_ROWS // len(items)) for item in items]
            self.splits[name] = splits.EncodedSplit(kind, items)
            some = "all" if len(items) == len(every) else f"{len(items)} evenly spaced of the"
            self.described[name] = f"{some} {len(every)} rows of {source!r}"

    def rows_behind(self, curve: str) -> str | None:
        split, _, metric = curve.partition("_")
        return self.described.get(split) if metric in _METRICS else None

    def metrics(self, lm: LM) -> dict[str, float]:
        found: dict[str, float] = {}
        for name, split in self.splits.items():
            records = split.measure(lm, 0, name)
            derived = [aggregates.derived(name, record, "geometric") for record in records]
            every = aggregates.of_split(name, derived)
            found |= {key: every[key] for each in _METRICS if (key := f"{name}_{each}") in every}
        return found

    def examples(self, lm: LM) -> list[dict[str, Any]]:
        found = []
        for kind in (questions, documents):
            picked = [
                (name, split.items[number])
                for name, split in self.splits.items()
                if split.kind is kind
                for number in evenly_spaced(split.items, _EXAMPLES)
            ]
            if not picked:
                continue
            names, items = zip(*picked, strict=True)
            for name, record in zip(names, _generated(lm, kind, items), strict=True):
                if "generation" in record:
                    record = aggregates.derived(name, record, "geometric")
                    found.append({"split": name} | {key: record[key] for key in _EXAMPLE_COLUMNS})
        return found


def _generated(lm: LM, kind: Any, items: Any) -> list[dict[str, Any]]:
    if kind is questions:
        longest = max(len(item.answer.targets) for item in items)
        return questions.measure(lm, items, min(_NEW_TOKENS, 2 * longest), "examples")
    records = documents.measure(lm, [item.thinned(1) for item in items], _NEW_TOKENS, "examples")
    return [record | {"question": record.get("prompt")} for record in records]
