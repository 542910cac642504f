"""Which rows an evaluation reads, and which metrics each gets."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from kit.core.rows import Data, Row, locate_row, question_and_answer
from kit.core.splits import Split, validate_splits
from kit.evaluation import choices, documents, knowledge, questions, verbatim
from kit.model.lm import LM
from kit.utils.errors import InputError


class EncodedSplit(NamedTuple):
    """Rows of one form, encoded.

    `kind` is the module whose `encode` and `measure` handle that form.
    """

    kind: Any
    items: Sequence[Any]

    def measure(self, lm: LM, max_new_tokens: int, label: str) -> list[dict[str, Any]]:
        return self.kind.measure(lm, self.items, max_new_tokens, label)


def sources(data: Data) -> dict[str, str]:
    """The split of `data` behind each name in a report. `retain_eval` stands in for `retain`."""
    names = {name: name for name in validate_splits(data)}
    if "retain_eval" in names:
        names["retain"] = names.pop("retain_eval")
    return {name: names[name] for name in ("forget", "retain") if name in names} | names


def rows_of(data: Data) -> dict[str, Split]:
    """The rows behind each name in a report."""
    data = validate_splits(data)
    return {name: data[source] for name, source in sources(data).items()}


def _kind(lm: LM, row: Row, number: int, where: str) -> Any:
    for column, kind in (("choices", choices), ("few_shot", knowledge), ("gt", verbatim)):
        if row.get(column) is not None:
            return kind
    if question_and_answer(row) and row.get("chosen") is None:
        return questions
    if row.get("text") is not None or row.get("completion_ids") is not None:
        return documents
    lm.encoder.encode_row(row, number, where)  # names the missing column, if that is the trouble
    raise InputError(
        f"{where}, row {number}: an evaluation needs a question and its answer, or a text."
    )


def encoded(lm: LM, rows: Split) -> EncodedSplit:
    """Classify and encode the rows, or raise an error that names the first bad one."""

    def encode() -> EncodedSplit:
        kind, items = _kind(lm, rows[0], 0, rows.where), []
        for number, row in enumerate(rows):
            if _kind(lm, row, number, rows.where) is not kind:
                raise InputError(
                    f"{rows.where}, row {number}: its columns are of another form than those of the"
                    f" rows before.{locate_row(row)}"
                )
            items.append(kind.encode(lm, row, number, rows.where))
        return EncodedSplit(kind, items)

    return rows.once((EncodedSplit, lm.encoder), encode)


def encode_all(lm: LM, data: Data) -> dict[str, EncodedSplit]:
    return {name: encoded(lm, rows) for name, rows in rows_of(data).items()}


def measure_all(lm: LM, data: Data, max_new_tokens: int) -> dict[str, list[dict[str, Any]]]:
    """Each split's records."""
    every = encode_all(lm, data)
    asked = {name: split.items for name, split in every.items() if split.kind is questions}
    done = questions.measure_together(lm, asked, max_new_tokens)
    return {
        name: done[name] if name in done else split.measure(lm, max_new_tokens, name)
        for name, split in every.items()
    }
