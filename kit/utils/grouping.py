"""Distinct values and groups, in the order in which they first appear."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key")


def distinct(items: Iterable[Item]) -> list[Item]:
    return list(dict.fromkeys(items))


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The items that share each key.

    >>> group_by(["ab", "c", "de"], len)
    {2: ['ab', 'de'], 1: ['c']}
    """
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def keys_of(rows: Iterable[Iterable[str]]) -> list[str]:
    """The keys that any of the rows has."""
    return distinct(key for row in rows for key in row)


def differing(rows: Sequence[Mapping[str, object]]) -> list[str]:
    """The keys whose value is not the same in all rows."""
    return [key for key in keys_of(rows) if len({repr(row.get(key)) for row in rows}) > 1]


def pick_evenly(rows: Sequence[Item], most: int) -> list[Item]:
    """At most so many of the rows, evenly spread from the first."""
    count = min(most, len(rows))
    return [rows[at * len(rows) // count] for at in range(count)]


def sample_steps(steps: Sequence[Item], most: int) -> list[Item]:
    """At most so many of the steps, evenly spread, with the first and the last."""
    return [*pick_evenly(steps[:-1], most - 1), *steps[-1:]]
