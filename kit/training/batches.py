"""Which examples a term sees at each step. That depends on the seed and the step alone."""

import itertools
import math
import zlib
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import numpy as np

from kit.core.encoding import Encoder, check_alike
from kit.core.rows import Example, Row, as_row
from kit.core.splits import encode_rows
from kit.utils.errors import InputError, warn
from kit.utils.hashing import fingerprint

_STREAM_SAMPLE = 64


class BatchSampler:
    """A term's rows in batches, epoch after epoch.

    `examples` has all of them, or a stream's first few. `size` is their number, if it is known.
    """

    def __init__(
        self, name: str, rows: Iterable[Row], batch_size: int, encoder: Encoder, seed: int
    ) -> None:
        self.batch_size = batch_size
        self.streamed = not isinstance(rows, Sized) or hasattr(rows, "set_epoch")
        self.size: int | None = None
        self._rows: Any = rows
        self._encoder, self._where = encoder, f"Term {name!r}"
        self._seed = (seed, zlib.crc32(name.encode()))
        self._unread: Iterator[Example] | None = None
        if self.streamed:
            self._unread = self._stream(0)
            self.examples = list(itertools.islice(self._unread, _STREAM_SAMPLE))
            # A text that is cut into windows gives several examples.
            if isinstance(rows, Sized) and self.examples[-1].row == len(self.examples) - 1:
                self.size = len(rows)
        else:
            self.examples = encode_rows(rows, encoder, self._where)
            self.size = len(self.examples)

    def fingerprint(self) -> str:
        return fingerprint([(each.columns, each.spans) for each in self.examples], self.size)

    def _stream(self, epoch: int) -> Iterator[Example]:
        if hasattr(self._rows, "set_epoch"):
            self._rows.set_epoch(epoch)
        first, where = None, self._where
        for number, row in enumerate(self._rows):
            examples = self._encoder.encode_row(as_row(row, number, where), number, where)
            first = first or examples[0]
            check_alike(examples[0], first, where)
            if len(examples) > 1 and self.size is not None:
                warn(
                    f"{where} has texts that take several windows, so an epoch's steps miss its"
                    " last rows."
                )
            yield from examples
        if first is None and epoch:
            raise InputError(
                f"{where} has no rows in epoch {epoch + 1}. A generator can be read only once; give"
                " fewer steps."
            )
        if first is None:
            raise InputError(f"{where} has no rows.")

    def _epoch(self, epoch: int) -> Iterator[Example]:
        if not self.streamed:
            order = np.random.default_rng([*self._seed, epoch]).permutation(len(self.examples))
            return (self.examples[at] for at in order)
        if self._unread is not None:
            rest, self._unread = self._unread, None
            return itertools.chain(self.examples, rest)
        return self._stream(epoch)

    def steps(self, epochs: float) -> int | None:
        """How many steps `epochs` take, if the number of rows is known."""
        if self.size is None:
            return None
        return math.ceil(epochs * math.ceil(self.size / self.batch_size))

    def by_epoch(self, epochs: float | None) -> Iterator[list[Example]]:
        """Batches for the term that counts the epochs. An epoch's last batch may be short."""
        for epoch in itertools.count() if epochs is None else range(math.ceil(epochs)):
            yield from _make_batches(self._epoch(epoch), self.batch_size)

    def cycling(self) -> Iterator[list[Example]]:
        """Full batches without end."""
        examples = itertools.chain.from_iterable(map(self._epoch, itertools.count()))
        return _make_batches(examples, min(self.batch_size, self.size or self.batch_size))


def _make_batches(examples: Iterator[Example], size: int) -> Iterator[list[Example]]:
    while batch := list(itertools.islice(examples, size)):
        yield batch
