"""The door for data: each split is listed and checked once, and encoded once per encoder."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

from kit.core.encoding import Encoder
from kit.core.rows import Data, Example, Row, identity, listed, origin_of, split
from kit.utils.errors import InputError

T = TypeVar("T")


class Listed(list[Row]):
    """Rows that know which file or dataset they came from."""

    origin: str | None = None


class Rows(Listed):
    """The checked rows of a split, and what has been made of them. Nothing may change them."""

    def __init__(self, rows: Iterable[Row], where: str) -> None:
        super().__init__(listed(rows, where, empty=True))
        self.where, self.origin = where, origin_of(rows)
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


class Splits(dict[str, Rows]):
    """What `checked` returns."""

    def __missing__(self, name: str) -> Rows:
        raise InputError(f"The data has no {name!r} split with rows. It has: {', '.join(self)}.")


def checked(data: Data) -> Splits:
    """Every split as checked rows. An empty `retain` split counts as none."""
    if isinstance(data, Splits):
        return data
    if not isinstance(data, Mapping) or not data:
        raise InputError(
            "data must map split names to rows, as in {'forget': rows, 'retain': other_rows}."
        )
    splits = Splits()
    for name, given in data.items():
        rows = Rows(given, f"Split {name!r}")
        if rows:
            splits[name] = rows
        elif name != "retain" or len(data) == 1:
            raise InputError(f"{rows.where} has no rows.")
    return splits


def rows_of(data: Data, name: str) -> list[Row]:
    """One split, for a caller that leaves the others unread."""
    if isinstance(data, Splits):
        return data[name]
    rows = Listed(split(data, name))
    rows.origin = origin_of(data[name])
    return rows


def retained(data: Splits) -> list[Row]:
    """What a retrained model learns: "retain", and the other rows of "retain_eval"."""
    if "retain_eval" not in data:
        return data["retain"]
    first: list[Row] = data.get("retain", [])
    known = set(map(identity, first))
    return first + [row for row in data["retain_eval"] if identity(row) not in known]


def examples_of(rows: Iterable[Row], encoder: Encoder, where: str = "rows") -> list[Example]:
    """The rows, encoded. `where` names them in an error, unless they are a split's."""
    if isinstance(rows, Rows):
        return rows.once(encoder, lambda: encoder.encode(rows, rows.where))
    return encoder.encode(rows, where)
