"""Validates and tokenizes dataset splits, each only once."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

from kit.core.encoding import Encoder
from kit.core.forms import extract_text, question_and_answer
from kit.core.rows import Data, Example, Row, as_row_list, get_split, origin_of, row_identity
from kit.utils.errors import InputError, check_type, warn
from kit.utils.formatting import pluralize
from kit.utils.words import normalize_text

T = TypeVar("T")


class SourcedRows(list[Row]):
    """Rows that know which file or dataset they came from."""

    origin: str | None = None


class Split(SourcedRows):
    """The checked rows of a split, and what has been made of them. Nothing may change them."""

    def __init__(self, rows: Iterable[Row], where: str) -> None:
        super().__init__(as_row_list(rows, where, empty=True))
        self.where, self.origin = where, origin_of(rows)
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


class Splits(dict[str, Split]):
    """What `validate_splits` returns."""

    def __missing__(self, name: str) -> Split:
        raise InputError(f"The data has no {name!r} split with rows. It has: {', '.join(self)}.")


def validate_splits(data: Data) -> Splits:
    """Every split as checked rows, with none on two sides. An empty `retain` counts as none."""
    if isinstance(data, Splits):
        return data
    if not isinstance(data, Mapping) or not data:
        raise InputError(
            "data must map split names to rows, as in {'forget': rows, 'retain': other_rows}."
        )
    splits = Splits()
    for name, given in data.items():
        check_type(name, str, "A split's name must be text")
        rows = Split(given, f"Split {name!r}")
        if rows:
            splits[name] = rows
        elif name != "retain" or len(data) == 1:
            raise InputError(f"{rows.where} has no rows.")
    _remove_overlaps(splits)
    return splits


def content_key(row: Row) -> str:
    """The same for two rows that differ only in case, spacing, quotes or a closing full stop."""
    names = question_and_answer(row) or ("text",)
    cells = [extract_text(row.get(name)) or row.get(name) for name in names]
    if cells == [None] or row.get("choices") is not None:
        return repr(sorted(row.items()))
    if isinstance(cells[-1], list):  # of several accepted answers, the first is trained on
        cells[-1] = next(iter(cells[-1]), "")
    return repr([normalize_text(cell).replace(" ", "").rstrip(".") for cell in cells])


def exclude_rows(rows: Split, others: Iterable[Row]) -> Split:
    """The `rows` that are not among the `others`."""
    unwanted = set(map(content_key, others))
    left = Split([row for row in rows if content_key(row) not in unwanted], rows.where)
    left.origin = rows.origin
    return left


def _remove_overlaps(splits: Splits) -> None:
    """A forget row is not retained, and a row that the model learned is not held out."""
    for side, sources in (("retain", ["forget"]), ("holdout", ["forget", "retain"])):
        others = [row for name in splits if name.split("_")[0] in sources for row in splits[name]]
        for name in [name for name in splits if name.split("_")[0] == side and others]:
            left = exclude_rows(splits[name], others)
            if count := len(splits[name]) - len(left):
                warn(
                    f"{left.where} has {pluralize(count, 'row')} of {' or '.join(sources)}, which"
                    " it"
                    f" loses. That leaves {len(left)}."
                )
                splits[name] = left
            if not left:
                del splits[name]


def select_splits(data: Data, names: Iterable[str]) -> Splits:
    """These splits, which must have rows, for a caller that leaves the others unread."""
    if isinstance(data, Splits):
        return data
    chosen = {}
    for name in names:
        chosen[name] = SourcedRows(get_split(data, name))
        chosen[name].origin = origin_of(data[name])
    return validate_splits(chosen)


def retained_rows(data: Splits) -> list[Row]:
    """What a retrained model learns: "retain", and the other rows of "retain_eval"."""
    if "retain_eval" not in data:
        return data["retain"]
    first: list[Row] = data.get("retain", [])
    known = set(map(row_identity, first))
    return first + [row for row in data["retain_eval"] if row_identity(row) not in known]


def training_splits(data: Splits, train_on_retain_eval: bool | None) -> Splits:
    """The splits as a method gets them: with "retain_eval" in "retain", without it, or as given."""
    if train_on_retain_eval is None or "retain_eval" not in data:
        return data
    splits = Splits({name: rows for name, rows in data.items() if name != "retain_eval"})
    if train_on_retain_eval:
        splits["retain"] = Split(retained_rows(data), "Splits 'retain' and 'retain_eval'")
    return splits


def encode_rows(rows: Iterable[Row], encoder: Encoder, where: str = "rows") -> list[Example]:
    """The rows, encoded. `where` names them in an error, unless they are a split's."""
    if isinstance(rows, Split):
        return rows.once(encoder, lambda: encoder.encode(rows, rows.where))
    return encoder.encode(rows, where)
