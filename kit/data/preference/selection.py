"""What every builder does with its rows: count drops, shuffle, cap and split."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from kit.core.forms import UnusableRow
from kit.core.rows import opening_words
from kit.data.tables import as_splits
from kit.io import SourceRow, to_dataset
from kit.utils.errors import InputError, check_count, check_share
from kit.utils.progress import say
from kit.utils.public import public

if TYPE_CHECKING:
    import pandas as pd
    from datasets import Dataset, DatasetDict

T = TypeVar("T")
SEED = 3407


class Item(NamedTuple):
    """One source row's output. Its rows stay together, and so do the items of one prompt."""

    where: str
    prompt: Hashable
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
        self._openings = {row.where: opening_words(row.fields) for row in rows}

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
            where = first[reason]
            quote = f", {self._openings[where]!r}" if self._openings[where] else ""
            lines.append(f"  {n:,} dropped: {reason} (first: {where}{quote})")
        lines += [f"  {n:,} {note}" for note, n in self.notes.most_common() if n]
        return "\n".join(lines)

    def sift(self, rows: Iterable[Any], convert: Callable[[Any], T]) -> list[T]:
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


def shuffled(items: Sequence[T], seed: int) -> list[T]:
    """The order of `Dataset.shuffle(seed)`."""
    return [items[index] for index in np.random.default_rng(seed).permutation(len(items))]


def capped(items: list[Item], max_rows: int | None, report: DropReport) -> list[Item]:
    count = 0
    for index, item in enumerate(items):
        count += len(item.rows)
        if max_rows is not None and count > max_rows:
            report.drops += [(rest.where, "over the cap") for rest in items[index:]]
            return items[:index]
    return items


def _held_out(items: list[Item], share: float, seed: int) -> set[Hashable]:
    prompts = shuffled(list(dict.fromkeys(item.prompt for item in items)), seed)
    size = max(1, round(share * len(prompts)))
    if size >= len(prompts):
        raise InputError(
            f"validation={share} leaves none of the {len(prompts)} prompt(s) for training."
        )
    return set(prompts[:size])


def deliver(
    items: list[Item], report: DropReport, validation: float, seed: int
) -> "Dataset | DatasetDict":
    """The dataset, with its report as `.report`."""
    if not items:
        raise InputError(f"No row is left. {report}")
    held = _held_out(items, validation, seed) if validation else ()
    splits: dict[str, list[SourceRow]] = {"train": [], "validation": []}
    for where, prompt, rows in items:
        splits["validation" if prompt in held else "train"] += [
            SourceRow(where, row) for row in rows
        ]
    result = as_splits(splits) if validation else to_dataset(splits["train"])
    result.report = report
    if report.drops or report.notes.total():
        say(repr(report))
    return result
