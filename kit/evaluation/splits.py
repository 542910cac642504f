"""Encode an evaluation's splits by the form of their rows, and measure them."""

from collections.abc import Mapping
from types import ModuleType

from kit.core.rows import Data, Row, locate_row, question_and_answer
from kit.core.splits import Split, Splits, validate_splits
from kit.evaluation import choices, documents, knowledge, questions, verbatim
from kit.evaluation.items import EvalItem
from kit.evaluation.scores import RowRecord, decode_greedily, score_spans
from kit.model.lm import LM
from kit.utils.errors import InputError, warn
from kit.utils.words import normalize_text

SplitRecords = dict[str, list[RowRecord]]


def source_names(data: Data) -> dict[str, str]:
    """The split of `data` behind each name in a report. `retain_eval` stands in for `retain`."""
    names = {name: name for name in validate_splits(data)}
    if "retain_eval" in names:
        names["retain"] = names.pop("retain_eval")
    return {name: names[name] for name in ("forget", "retain") if name in names} | names


def rows_by_name(data: Data) -> dict[str, Split]:
    """The rows behind each name in a report."""
    data = validate_splits(data)
    return {name: data[source] for name, source in source_names(data).items()}


def forget_and_retain(data: Data) -> Splits:
    """The rows behind "forget" and, if there are any, those behind "retain"."""
    data = validate_splits(data)
    rows = Splits(forget=data["forget"])
    if source := source_names(data).get("retain"):
        rows["retain"] = data[source]
    return rows


def _find_form(lm: LM, row: Row, number: int, where: str) -> ModuleType:
    """The module that encodes rows with these columns."""
    for column, form in (("choices", choices), ("few_shot", knowledge), ("gt", verbatim)):
        if row.get(column) is not None:
            return form
    if question_and_answer(row) and row.get("chosen") is None:
        return questions
    if row.get("text") is not None or row.get("completion_ids") is not None:
        return documents
    lm.encoder.encode_row(row, number, where)  # names the missing column, if that is the trouble
    raise InputError(
        f"{where}, row {number}: an evaluation needs a question and its answer, or a text."
    )


def encode_row(lm: LM, row: Row, number: int, where: str) -> EvalItem:
    item = _find_form(lm, row, number, where).encode(lm, row, number, where)
    item.about = {"row": number} | item.about
    if normalize_text(row.get("subject")):
        item.about["subject"] = str(row["subject"])
    return item


def encode_split(lm: LM, rows: Split) -> list[EvalItem]:
    """Encode a split, once per encoder. Its rows must be of one form, or all have a secret."""

    def encode() -> list[EvalItem]:
        items = [encode_row(lm, row, number, rows.where) for number, row in enumerate(rows)]
        forms = ["secret" in item.about or type(item) for item in items]
        for number, form in enumerate(forms):
            if form is not forms[0]:
                raise InputError(
                    f"{rows.where}, row {number}: its columns are of another form than those of the"
                    f" rows before.{locate_row(rows[number])}"
                )
        return items

    return rows.once((EvalItem, lm.encoder), encode)


def encode_all(lm: LM, data: Data) -> dict[str, list[EvalItem]]:
    return {name: encode_split(lm, rows) for name, rows in rows_by_name(data).items()}


def measure(lm: LM, splits: Mapping[str, list[EvalItem]], max_new_tokens: int) -> SplitRecords:
    """A record for each item. With `max_new_tokens` 0 nothing is generated."""
    records: SplitRecords = {name: [] for name in splits}
    waiting = []
    for name, items in splits.items():
        if cut := [item.about["row"] for item in items if "cut" in item.about]:
            warn(
                f"{name}: {len(cut)} of {len(items)} prompts, the first in row {cut[0]}, lost their"
                f" start to fit {lm.max_length} tokens. The column 'cut' of the report's examples"
                " says how much."
            )
        every = iter(score_spans(lm, [span for item in items for span in item.spans], name))
        for item in items:
            scores = [next(every) for _ in item.spans]
            record = item.measure(lm, scores)
            records[name].append(record)
            if max_new_tokens and (queries := item.queries(lm, scores, max_new_tokens)):
                waiting.append((item, record, queries))
    if waiting:
        # All splits decode together, since each alone would end in many steps of few rows.
        outputs = iter(decode_greedily(lm, [query for *_, own in waiting for query in own]))
        for item, record, queries in waiting:
            replies = [(query, next(outputs)) for query in queries]
            record |= item.compare(lm, replies) | item.describe_ending(lm, *replies[0])
    return records


def measure_all(lm: LM, data: Data, max_new_tokens: int) -> SplitRecords:
    return measure(lm, encode_all(lm, data), max_new_tokens)
