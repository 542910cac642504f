"""The quick evaluation behind a run's curves."""

from kit.core.splits import Splits
from kit.evaluation import splits
from kit.evaluation.documents import DocumentItem
from kit.evaluation.items import pick_evenly
from kit.evaluation.questions import Question
from kit.evaluation.scores import RowRecord
from kit.model.lm import LM
from kit.results import aggregates

_METRICS = ("prob", "perplexity")
_EXAMPLE_COLUMNS = ("row", "question", "answer", "generation", "prob")
_ROWS, _EXAMPLES, _NEW_TOKENS = 64, 3, 40


class SubsetEvaluator:
    """Measures evenly spaced forget and retain rows, and generates for a few of them."""

    def __init__(self, lm: LM, data: Splits) -> None:
        self.splits, self._descriptions = {}, {}
        for name, source in splits.sources(data).items():
            if name in ("forget", "retain"):
                every = splits.encode_split(lm, data[source])
                items = pick_evenly(every, _ROWS)
                # A few long texts get as many windows as many short ones.
                self.splits[name] = [item.thinned(_ROWS // len(items)) for item in items]
                some = "all" if len(every) <= _ROWS else f"{_ROWS} evenly spaced of the"
                self._descriptions[name] = f"{some} {len(every)} rows of {source!r}"

    def rows_behind(self, curve: str) -> str | None:
        """Say in words which rows a curve is measured on, if it is one of this evaluator's."""
        split, _, metric = curve.partition("_")
        return self._descriptions.get(split) if metric in _METRICS else None

    def metrics(self, lm: LM) -> dict[str, float]:
        found: dict[str, float] = {}
        for name, records in splits.measure(lm, self.splits, 0).items():
            derived = [aggregates.derived(name, record, "geometric") for record in records]
            found |= aggregates.of_split(name, derived)
        return {curve: value for curve, value in found.items() if self.rows_behind(curve)}

    def examples(self, lm: LM) -> list[RowRecord]:
        picked = {
            name: [item.thinned(1) for item in pick_evenly(items, _EXAMPLES)]
            for name, items in self.splits.items()
            if isinstance(items[0], Question | DocumentItem)
        }
        lengths = [len(item.spans[0].targets) for items in picked.values() for item in items]
        limit, found = min(_NEW_TOKENS, 2 * max(lengths, default=0)), []
        for name, records in splits.measure(lm, picked, limit).items():
            for record in records:
                if "generation" in record:
                    record.setdefault("question", record["prompt"])
                    record = aggregates.derived(name, record, "geometric")
                    found.append({"split": name} | {key: record[key] for key in _EXAMPLE_COLUMNS})
        return found
