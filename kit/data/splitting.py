"""Splits a table so that no subject is in two splits."""

import random
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from kit.core.rows import Row, column_names, locate_row, origin_of, place_of, raw_row_list
from kit.data.tables import count_share
from kit.io import to_dataset
from kit.utils.errors import InputError, check_count, check_name
from kit.utils.grouping import group_by
from kit.utils.words import normalize_text

if TYPE_CHECKING:
    from datasets import DatasetDict

_Share = int | float | str | Iterable[Any]
_SPLITS = ("forget", "retain", "retain_eval", "holdout")


def _assign_subjects(subjects: list[str], shares: Mapping[str, Any], seed: int) -> dict[str, str]:
    """The split of each subject that does not stay in retain."""
    homes: dict[str, str] = {}
    counts = {}
    for name, share in shares.items():
        if isinstance(share, float) and 0 <= share < 1:
            share = count_share(share, len(subjects))
        if not isinstance(share, Iterable):
            check_count(f"{name}, if it is no list of subjects or share below 1,", share, least=0)
            counts[name] = share
            continue
        for subject in map(normalize_text, [share] if isinstance(share, str) else share):
            check_name("subject", subject, subjects)
            if homes.setdefault(subject, name) != name:
                raise InputError(
                    f"The subject {subject!r} is named for both {homes[subject]} and {name}."
                )
    free = [subject for subject in subjects if subject not in homes]
    if sum(counts.values()) >= len(free):
        raise InputError(
            f"{', '.join(shares)} take {len(homes) + sum(counts.values())} subjects of"
            f" {len(subjects)}, which leaves none to retain. Ask for fewer; retain_eval and holdout"
            " may be 0."
        )
    random.Random(int(seed)).shuffle(free)
    return homes | {free.pop(): name for name, count in counts.items() for _ in range(count)}


def split(
    rows: Iterable[Row],
    by: str = "subject",
    *,
    forget: _Share = 0.1,
    retain_eval: _Share = 0.1,
    holdout: _Share = 0.1,
    seed: int = 0,
) -> "DatasetDict":
    """Split a table so that all the rows about one subject land together.

    A random split of rows would leave facts about one person on both sides.

    rows: The table.
    by: The column that names each row's subject. Case and spacing do not count.
    forget, retain_eval, holdout: Each is a list of subjects, a number of them, or a share below 1,
        which takes at least one. A split given 0 is left out. The other subjects are `retain`.
    seed: Of the draw, which does not depend on the order of the rows.

    Returns a `DatasetDict`, whose splits all have the table's columns.

    >>> rows = [{"subject": name, "text": f"{name} is a poet."} for name in ("Ada", "Bo", "Cy")]
    >>> kit.data.split(rows, forget=["Ada"], retain_eval=0, holdout=1).num_rows
    {'forget': 1, 'retain': 1, 'holdout': 1}
    """
    from datasets import DatasetDict

    check_count("seed", seed, least=0)
    table = raw_row_list(rows, "the table")
    check_name("column", by, column_names(table))
    subjects = [normalize_text(row.get(by)) for row in table]
    if "" in subjects:
        number = subjects.index("")
        raise InputError(f"the table, row {number}: the {by} is blank.{locate_row(table[number])}")
    shares = {"forget": forget, "retain_eval": retain_eval, "holdout": holdout}
    homes = _assign_subjects(sorted(set(subjects)), shares, seed)
    if "forget" not in homes.values():
        raise InputError("forget needs at least one subject.")
    whole = to_dataset(table)  # one table, so that every split has the same columns and types
    whole.info.dataset_name = origin_of(rows)
    whole.places = list(map(place_of, table))
    numbers = group_by(range(len(table)), lambda n: homes.get(subjects[n], "retain"))
    return DatasetDict({name: whole.select(numbers[name]) for name in _SPLITS if name in numbers})
