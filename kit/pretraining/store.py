"""Tokenised documents in memory-mapped files, in which any unit is found in constant time."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kit.utils.errors import InputError
from kit.utils.public import public
from kit.utils.storage import PathLike, as_path, open_versioned, read_json

FILE, VERSION, IDS = "units.json", 1, "ids.json"
# Each `<name>.bin` is a bare little-endian array, with one value for each of these things.
ARRAYS = {
    "tokens": ("<u4", "tokens"),
    "word_starts": ("?", "tokens"),
    "unit_ends": ("<i8", "units"),
    "unit_docs": ("<i8", "units"),
    "doc_ends": ("<i8", "documents"),
}


class Layout(NamedTuple):
    """The tokenizer's special tokens and pair format, stored so that drawing needs no tokenizer."""

    around: list[list[int]]  # the ids before A, between A and B, and after B
    around_types: list[list[int]]
    types: list[int]  # of A and of B
    mask: int
    special: list[int]
    size: int
    key: str


@public("doc_lens ids document")
class Units:
    """Opens the memory-mapped units that `kit.pretraining.units` wrote.

    path: their folder.

    `units[k]` is the token ids of unit k, found in constant time, and `len(units)` their number.
    `.doc_lens` is each document's number of units, `.ids` its id, and `.document(k)` the range of
    the units in unit k's document.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = as_path(path).resolve()
        with open_versioned(self.path, FILE, "units", VERSION) as about:
            self.layout, self.counts = Layout(**about["layout"]), about["counts"]
            self._arrays = {name: self._map_array(name) for name in ARRAYS}

    def _map_array(self, name: str) -> np.ndarray:
        (dtype, per), file = ARRAYS[name], self.path / f"{name}.bin"
        size = self.counts[per] * np.dtype(dtype).itemsize
        if not file.is_file() or file.stat().st_size != size:
            raise InputError(
                f"{file} is missing or is not {size:,} bytes long. Delete it, and build the units"
                " again."
            )
        return np.asarray(np.memmap(file, dtype, "r"))

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """Another process maps the files for itself. Pickling the arrays would copy them."""
        return Units, (self.path,)

    def __len__(self) -> int:
        return self.counts["units"]

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.counts.items())
        return f"<{counts} in {self.path.name}>"

    @cached_property
    def doc_lens(self) -> np.ndarray:
        """Each document's number of units."""
        return np.diff(self._arrays["doc_ends"], prepend=0)

    @cached_property
    def ids(self) -> list[str]:
        """Each document's `id`, or its row's number if it had none."""
        return read_json(self.path / IDS)

    def _range(self, ends: str, number: int) -> range:
        array = self._arrays[ends]
        number = range(len(array))[number]
        return range(int(array[number - 1]) if number else 0, int(array[number]))

    def _of_unit(self, name: str, unit: int) -> np.ndarray:
        places = self._range("unit_ends", unit)
        return self._arrays[name][places.start : places.stop]

    def __getitem__(self, unit: int) -> np.ndarray:
        return self._of_unit("tokens", unit)

    def word_starts(self, unit: int) -> np.ndarray:
        """Whether each token of the unit begins a word."""
        return self._of_unit("word_starts", unit)

    def document(self, unit: int) -> range:
        """The range of the units that are in the same document as one.

        unit: that unit's number.
        """
        return self._range("doc_ends", int(self._arrays["unit_docs"][unit]))
