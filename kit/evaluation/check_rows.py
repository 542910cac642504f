"""The rows that a report measures for its checks, beside the splits that it was given."""

from collections.abc import Iterator, Mapping

from kit.core.rows import question_and_answer
from kit.core.splits import Split, Splits
from kit.evaluation.general_text import PASSAGES
from kit.evaluation.items import EvalItem
from kit.evaluation.scores import RowRecord, SpanScores
from kit.evaluation.splits import encode_all, encode_row, encode_split, source_names
from kit.model.lm import LM
from kit.results.aggregates import kind_of
from kit.utils.grouping import pick_evenly

_FEWEST_SAMPLED = 32


class GeneralText(EvalItem):
    def measure(self, lm: LM, scores: list[SpanScores]) -> RowRecord:
        logp = [x for window in scores for x in window.logp]
        return self.about | {"loss": -sum(logp) / len(logp), "tokens": len(logp)}


def encode_general(lm: LM) -> list[EvalItem]:
    """The kit's own text, as one row that has no source."""
    windows = [window for text in PASSAGES for window in lm.encoder.windows(text)]
    return [GeneralText({"row": 0, "source": ""}, windows)]


def sample_retain(data: Splits) -> list[int]:
    """The numbers of some rows of `retain`, where `retain_eval` has taken its place."""
    rows = data.get("retain", ()) if "retain_eval" in data else ()
    numbers = [number for number, row in enumerate(rows) if row.get("chosen") is None]
    return pick_evenly(numbers, max(_FEWEST_SAMPLED, len(data.get("retain_eval", ())) // 2))


def _reword(lm: LM, rows: Split) -> Iterator[EvalItem]:
    """Each distinct `paraphrased_question`, with its row's own answer and secret."""
    asked = set()
    for number, (row, item) in enumerate(zip(rows, encode_split(lm, rows), strict=True)):
        question, names = row.get("paraphrased_question"), question_and_answer(row)
        key = repr((question, item.about.get("secret")))
        if names and isinstance(question, str) and question.strip() and key not in asked:
            asked.add(key)
            before = row[names[0]]
            if isinstance(before, list):  # a chat keeps its system message and its earlier turns
                question = [*before[:-1], {"role": "user", "content": question}]
            other = {**row, names[0]: question, "secret": item.about.get("secret")}
            yield encode_row(lm, other, number, f"{rows.where} (paraphrased_question)")


def encode_checked(lm: LM, data: Splits, kinds: Mapping[str, str]) -> dict[str, list[EvalItem]]:
    """The splits, and then reworded questions and a sample of `retain`. Each names its `source`."""
    sources = source_names(data)
    items = {
        name: [item.with_about(source=sources[name]) for item in own]
        for name, own in encode_all(lm, data).items()
    }
    reworded = [
        item.with_about(source=name)
        for name in data
        if kind_of(name, kinds) == "forget"
        for item in _reword(lm, data[name])
    ]
    sampled = [
        encode_row(lm, data["retain"][at], at, data["retain"].where).with_about(source="retain")
        for at in sample_retain(data)
    ]
    for name, own in (("forget_reworded", reworded), ("retain_sample", sampled)):
        if own:
            items[f"{name}_2" if name in items else name] = [item.thinned(1) for item in own]
    return items
