"""What every builder does with its rows: count drops, shuffle, cap and split."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from kit.core.forms import UnusableRow
from kit.data.tables import as_splits, count_share
from kit.io import SourceRow, to_dataset
from kit.utils.errors import InputError, check_count, check_share
from kit.utils.grouping import distinct
from kit.utils.progress import say
from kit.utils.public import public

if TYPE_CHECKING:
    import pandas as pd
    from datasets import Dataset, DatasetDict

T = TypeVar("T")
SEED = 3407


class RowGroup(NamedTuple):
    """The output rows of one source row. They stay together, as do the groups of one prompt."""

    where: str
    prompt: str
    rows: list[dict[str, Any]]


@public("table counts read kept notes")
class DropReport:
    """What became of a source's rows. It does not carry over to datasets derived from the result.

    read, kept: How many rows the source had, and how many were used.
    counts: The number of dropped rows by reason.
    table: Each dropped row's place and reason.
    notes: The number of each kind of change within rows.
    """

    def __init__(self, rows: Sequence[SourceRow]) -> None:
        self.read = len(rows)
        self.drops: list[tuple[str, str]] = []
        self.notes: Counter[str] = Counter()
        self._places = {row.where: row.place for row in rows}

    @property
    def kept(self) -> int:
        """How many of the source's rows were used."""
        return self.read - len(self.drops)

    @property
    def counts(self) -> Counter[str]:
        """The number of dropped rows by reason."""
        return Counter(reason for _, reason in self.drops)

    @property
    def table(self) -> "pd.DataFrame":
        """One row per dropped row, with the columns `where` and `reason`."""
        import pandas as pd

        return pd.DataFrame(self.drops, columns=["where", "reason"])

    def __repr__(self) -> str:
        first = {reason: where for where, reason in reversed(self.drops)}
        lines = [f"Kept {self.kept:,} of {self.read:,} rows."]
        for reason, n in self.counts.most_common():
            lines.append(f"  {n:,} dropped: {reason} (first: {self._places[first[reason]]})")
        lines += [f"  {n:,} {note}" for note, n in self.notes.most_common() if n]
        return "\n".join(lines)

    def drop(self, rows: Sequence[Any], unwanted: Iterable[bool], reason: str) -> list[Any]:
        """The rows that are not flagged as `unwanted`. A row has a `where`."""
        kept = []
        for row, flagged in zip(rows, unwanted, strict=True):
            if flagged:
                self.drops.append((row.where, reason))
            else:
                kept.append(row)
        return kept

    def keep_usable(self, rows: Iterable[Any], convert: Callable[[Any], T]) -> list[T]:
        """`convert` of each row, less those for which it raises `UnusableRow`.

        A row has a `where`.
        """
        kept = []
        for row in rows:
            try:
                kept.append(convert(row))
            except UnusableRow as drop:
                self.drops.append((row.where, str(drop)))
        return kept


def check_options(
    max_length: int | None, max_rows: int | None, validation: float, seed: int
) -> None:
    check_count("max_length", max_length, optional=True)
    check_count("max_rows", max_rows, optional=True)
    check_share("validation", validation, one=False)
    check_count("seed", seed, least=0)


def shuffle(items: Sequence[T], seed: int) -> list[T]:
    """The order of `Dataset.shuffle(seed)`."""
    return [items[index] for index in np.random.default_rng(seed).permutation(len(items))]


def to_splits(
    groups: list[RowGroup], report: DropReport, validation: float, seed: int
) -> "Dataset | DatasetDict":
    """The dataset, or with `validation` its two splits, with the report as `.report`."""
    if not groups:
        raise InputError(f"No row is left. {report}")
    prompts = shuffle(distinct(group.prompt for group in groups), seed)
    held = set(prompts[: count_share(validation, len(prompts))])
    if len(held) == len(prompts):
        raise InputError(
            f"validation={validation} leaves none of the {len(prompts)} prompt(s) for training."
        )
    splits: dict[str, list[SourceRow]] = {"train": [], "validation": []}
    for where, prompt, rows in groups:
        name = "validation" if prompt in held else "train"
        splits[name] += [SourceRow(where, row) for row in rows]
    result = as_splits(splits) if validation else to_dataset(splits["train"])
    result.report = report
    if report.drops or report.notes.total():
        say(repr(report))
    return result
