"""An epoch of masked pairs, drawn in this process or in workers."""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from kit.pretraining.drawing import NEGATIVES, PairSampler
from kit.pretraining.store import Units
from kit.utils.errors import (
    InputError,
    check_count,
    check_name,
    check_share,
    check_type,
)
from kit.utils.progress import say
from kit.utils.public import public
from kit.utils.storage import PathLike

_CHUNK = 64  # the rows that a worker draws at a time


@public("epoch set_epoch")
@dataclass(eq=False, repr=False)
class Pairs(PairSampler):
    """Masked pairs, as rows for `kit.Term`.

    Each epoch has one pair per unit that can be paired, in a new order. Iterating and indexing give
    the current epoch's, which `.set_epoch` chooses; `.epoch` gives any epoch's.
    """

    workers: int
    _epoch = 0

    def __len__(self) -> int:
        return len(self.anchors)

    def __repr__(self) -> str:
        return f"<{len(self):,} masked pairs an epoch, with {self.negatives!r} negatives>"

    def __getitem__(self, number: int) -> dict[str, Any]:
        """The current epoch's pair for the `number`th unit that can be paired."""
        return self.row(self._epoch, int(self.anchors[number]))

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
        # The spawn key keeps this random stream apart from those of the rows.
        seed = np.random.SeedSequence([self.seed, epoch], spawn_key=[0])
        loader: Any = torch.utils.data.DataLoader(
            np.random.default_rng(seed).permutation(self.anchors),  # type: ignore[arg-type]
            _CHUNK,
            collate_fn=functools.partial(self.rows, epoch),
            num_workers=self.workers,
            multiprocessing_context="spawn" if self.workers else None,
            generator=torch.Generator(),  # or it would use up the caller's random numbers
        )
        try:
            for rows in loader:
                yield from rows
        except RuntimeError as error:
            raise InputError(
                "A loader worker ended early. Workers import the main script, so it must keep its"
                " work under `if __name__ == '__main__':`. Or give workers=0."
            ) from error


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
    check_type(units, Units, "units must come from kit.pretraining.units")
    check_name("kind of negatives", negatives, NEGATIVES)
    check_count("max_length", max_length, least=sum(map(len, units.layout.around)) + 2)
    check_count("seed", seed, least=0)
    check_count("workers", workers, least=0)
    check_share("mask_rate", mask_rate, zero=False)
    result = Pairs(units, negatives, max_length, mask_rate, seed, workers)
    least = result.fewest_units
    if not len(result):
        also = ", and a second document" if negatives == "other" else ""
        raise InputError(
            f"No unit of {units!r} can be paired: {negatives!r} negatives need a document of"
            f" {least} units{also}. Build smaller units."
        )
    if short := np.count_nonzero(units.doc_lens < least):
        say(
            f"{short:,} of {len(units.doc_lens):,} documents have fewer than {least} units, so they"
            " start no pair."
        )
    return result
