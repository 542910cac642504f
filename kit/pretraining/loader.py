"""An epoch of masked pairs, drawn in this process or in workers."""

import itertools
import multiprocessing
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import numpy as np

from kit.pretraining.drawing import NEGATIVES, Drawer, adopt, draw
from kit.pretraining.store import Units
from kit.utils.errors import InputError, check_count, check_share, unknown_name
from kit.utils.progress import say
from kit.utils.public import public
from kit.utils.storage import PathLike

_CHUNK, _CHUNKS_AHEAD = 64, 2


@public("epoch set_epoch")
class Pairs:
    """Masked pairs, as rows for `kit.Term`.

    Each epoch has one pair per unit that can be paired, in a new order. Iterating and indexing give
    the current epoch's, which `.set_epoch` chooses; `.epoch` gives any epoch's.
    """

    def __init__(self, drawer: Drawer, workers: int) -> None:
        self._drawer, self._workers = drawer, workers
        self._anchors, self._epoch = drawer.anchors(), 0
        self._pool: ProcessPoolExecutor | None = None

    def __len__(self) -> int:
        return len(self._anchors)

    def __repr__(self) -> str:
        return f"<{len(self):,} masked pairs an epoch, with {self._drawer.negatives!r} negatives>"

    def __getitem__(self, number: int) -> dict[str, Any]:
        """The current epoch's pair for the `number`th unit that can be paired."""
        return self._drawer.row(self._epoch, int(self._anchors[number]))

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that iterating and indexing give. `kit.train` calls this.

        epoch: its number, from 0.
        """
        self._epoch = epoch

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self.epoch(self._epoch)

    def epoch(self, epoch: int) -> Iterator[dict[str, Any]]:
        """An epoch's rows, whichever epoch is the current one.

        epoch: its number, from 0.
        """
        # Apart from every row's own.
        seed = np.random.SeedSequence([self._drawer.seed, epoch], spawn_key=[0])
        order = np.random.default_rng(seed).permutation(self._anchors)
        if not self._workers:
            return (self._drawer.row(epoch, int(unit)) for unit in order)
        return self._from_workers(epoch, order)

    def _from_workers(self, epoch: int, order: np.ndarray) -> Iterator[dict[str, Any]]:
        if self._pool is None:  # it serves every epoch, and its processes end when it is collected
            context = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(self._workers, context, adopt, (self._drawer,))
        pool = self._pool
        jobs = (
            pool.submit(draw, epoch, order[at : at + _CHUNK].tolist())
            for at in range(0, len(order), _CHUNK)
        )
        try:
            waiting = deque(itertools.islice(jobs, _CHUNKS_AHEAD * self._workers))
            while waiting:
                waiting.extend(itertools.islice(jobs, 1))
                yield from waiting.popleft().result()
        except BrokenProcessPool:
            self._pool = None
            raise InputError(
                "A loader worker ended early. Workers import the main script, so it must keep its"
                " work under `if __name__ == '__main__':`. Or give workers=0."
            ) from None


def pairs(
    units: Units | PathLike,
    *,
    negatives: str = "same",
    max_length: int = 512,
    mask_rate: float = 0.15,
    seed: int = 0,
    workers: int = 0,
) -> Pairs:
    """Masked pairs of units, drawn afresh each epoch.

    There is one for each unit A that has a successor and a possible negative. With probability ½
    its label is 0 and B is that successor. Otherwise its label is 1.

    units: from `kit.pretraining.units`, or their folder.
    negatives: for label 1, B is another unit of the "same" document, which must have three; or a
        unit of an "other" document (BERT); or A and its successor are "swapped" (ALBERT).
    max_length: the most tokens in a pair, special ones included. The longer side is cut first.
    mask_rate: whole words are picked up to this share of the ordinary tokens, and at least one.
        Each is masked (80%), made random (10%) or left unchanged (10%). Special tokens and the
        unknown token are never picked.
    seed: a pair depends on this, the epoch and its unit alone.
    workers: processes that draw ahead of the run. They change no row. They are spawned, so a script
        needs `if __name__ == "__main__":`.

    Returns rows for `kit.Term`, with `input_ids`, `token_type_ids`, `masked_positions`,
    `masked_ids`, `label`, the two `units`, and `vocabulary`, by which a model refuses the units of
    another tokenizer.

    >>> import transformers
    >>> words = "[PAD] [UNK] [CLS] [SEP] [MASK] the lamp was lit ship passed it rained .".split()
    >>> tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)})
    >>> documents = [{"text": "The lamp was lit. The ship passed. It rained."}]
    >>> units = kit.pretraining.units(documents, tokenizer, "units", unit="sentence")
    >>> len(kit.pretraining.pairs(units))
    2
    """
    if isinstance(units, str | os.PathLike):
        units = Units(units)
    if not isinstance(units, Units):
        raise InputError(
            f"units must come from kit.pretraining.units, but it is a {type(units).__name__}."
        )
    if negatives not in NEGATIVES:
        raise unknown_name("kind of negatives", negatives, NEGATIVES)
    check_count("max_length", max_length, least=sum(map(len, units.layout.around)) + 2)
    check_count("seed", seed, least=0)
    check_count("workers", workers, least=0)
    check_share("mask_rate", mask_rate, zero=False)
    drawer = Drawer(units, negatives, max_length, mask_rate, seed)
    result, least = Pairs(drawer, workers), drawer.fewest_units
    if not len(result):
        also = ", and a second document" if negatives == "other" else ""
        raise InputError(
            f"No unit of {units!r} can be paired: {negatives!r} negatives need a document of"
            f" {least} units{also}. Build smaller units."
        )
    short = np.count_nonzero(units.doc_lens < least)
    if short:
        say(
            f"{short:,} of {len(units.doc_lens):,} documents have fewer than {least} units, so they"
            " start no pair."
        )
    return result
