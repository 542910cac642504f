"""Draw one masked pair, as a pure function of the seed, the epoch and a unit."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kit.pretraining.store import Units

NEGATIVES = ("same", "other", "swapped")
_MASKED, _RANDOM = 0.8, 0.1


def truncate_pair(a: int, b: int, room: int) -> tuple[int, int]:
    """Two lengths, cut to `room` together as the tokenizers' "longest_first" cuts them.

    >>> truncate_pair(3, 20, 10), truncate_pair(20, 9, 11), truncate_pair(9, 9, 11)
    ((3, 7), (6, 5), (5, 6))
    """
    shorter = min(a, b, room // 2)
    longer = min(max(a, b), room - shorter)
    return (longer, shorter) if a > b else (shorter, longer)


@dataclass(eq=False, repr=False)
class PairSampler:
    units: Units
    negatives: str
    max_length: int
    mask_rate: float
    seed: int

    @property
    def fewest_units(self) -> int:
        """How many units a document needs to start a pair."""
        return 3 if self.negatives == "same" else 2

    @cached_property
    def anchors(self) -> np.ndarray:
        """The units that have both a successor and a negative."""
        lens = self.units.doc_lens
        usable = lens >= self.fewest_units
        anchors = np.repeat(usable & (self.negatives != "other" or len(lens) > 1), lens)
        anchors[np.cumsum(lens) - 1] = False
        return np.flatnonzero(anchors)

    def _choose_units(self, unit: int, label: int, rng: np.random.Generator) -> tuple[int, int]:
        if label == 0:
            return unit, unit + 1
        if self.negatives == "swapped":
            return unit + 1, unit
        own = self.units.document(unit)
        if self.negatives == "same":
            among, barred = own, range(unit, unit + 2)
        else:
            among, barred = range(len(self.units)), own
        other = among[rng.integers(len(among) - len(barred))]
        return unit, other if other < barred.start else other + len(barred)

    @cached_property
    def _ordinary_ids(self) -> np.ndarray:
        return np.setdiff1d(np.arange(self.units.layout.size), self.units.layout.special)

    def _choose_words(
        self, ids: list[int], starts: list[bool], rng: np.random.Generator
    ) -> list[range]:
        """Random words that hold no special token, up to the rate; or else the shortest one."""
        special = set(self.units.layout.special)
        bounds = itertools.pairwise([*np.flatnonzero(starts).tolist(), len(ids)])
        words = [range(a, b) for a, b in bounds if special.isdisjoint(ids[a:b])]
        rng.shuffle(words)
        left, picked = int(self.mask_rate * sum(token not in special for token in ids) + 1e-9), []
        for word in words:
            if len(word) <= left:
                picked.append(word)
                left -= len(word)
        return sorted(picked or sorted(words, key=len)[:1], key=lambda word: word.start)

    def row(self, epoch: int, unit: int) -> dict[str, Any]:
        rng = np.random.default_rng([self.seed, epoch, unit])
        units, layout = self.units, self.units.layout
        label = int(rng.integers(2))
        sides = self._choose_units(unit, label, rng)
        room = self.max_length - sum(map(len, layout.around))
        lengths = truncate_pair(len(units[sides[0]]), len(units[sides[1]]), room)

        ids, types, starts = [], [], []
        for number, fixed in enumerate(layout.around):
            ids += fixed
            types += layout.around_types[number]
            starts += [True] * len(fixed)
            if number < 2:
                side, length = sides[number], lengths[number]
                ids += units[side][:length].tolist()
                types += [layout.types[number]] * length
                starts += units.word_starts(side)[:length].tolist()

        shown = list(ids)
        places: list[int] = []
        # A word's tokens are all treated alike, since a visible piece would give the others away.
        for word in self._choose_words(ids, starts, rng):
            draw = rng.random()
            if draw < _MASKED:
                shown[word.start : word.stop] = [layout.mask] * len(word)
            elif draw < _MASKED + _RANDOM:
                shown[word.start : word.stop] = rng.choice(self._ordinary_ids, len(word)).tolist()
            places += word
        return {
            "input_ids": shown,
            "token_type_ids": types,
            "masked_positions": places,
            "masked_ids": [ids[at] for at in places],
            "label": label,
            "units": list(sides),
            "vocabulary": layout.key,
        }

    def rows(self, epoch: int, units: Sequence[int]) -> list[dict[str, Any]]:
        return [self.row(epoch, int(unit)) for unit in units]
