"""From two pools to the rows of each bucket: lengths, duplicates, overlap and balance."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from kit.data.membership.length_units import LengthUnit
from kit.data.membership.overlap import measure_overlap
from kit.data.membership.pool import DocumentPool
from kit.data.membership.settings import MiaSettings
from kit.utils.progress import bar

SIDES = ("member", "nonmember")
DROPS = ("duplicates", "cut_not_found", "overlapping", "unmatched")


class SampledRow(NamedTuple):
    data: str
    id: str
    length: int


Candidate = SampledRow | str  # a row, or the reason why it is dropped


class LengthRange(NamedTuple):
    """The lengths of a bucket; `closed` if it includes `hi`."""

    lo: int
    hi: int
    closed: bool


@dataclass
class MeasuredPool:
    """A pool whose documents are measured on first use, since tokenising them all would be slow."""

    pool: DocumentPool
    unit: LengthUnit
    progress: Any
    lengths: dict[int, int] = field(default_factory=dict)

    def length(self, key: int) -> int:
        if key not in self.lengths:
            self.lengths[key] = self.unit.length(self.pool[key])
            self.progress.update()
        return self.lengths[key]

    def texts(self) -> Iterator[str]:
        for key in bar(sorted(self.pool.copies), "Looking for overlap", unit=" members"):
            yield self.unit.text(self.pool[key].body)

    def candidates(self, span: LengthRange, truncate: bool, seen: set[str]) -> Iterator[Candidate]:
        """A bucket's candidates, in its own random order. `seen` holds its texts so far."""
        for key in self.pool.shuffled_keys(f"{span.lo}-{span.hi}"):
            length = self.length(key)
            if length < span.lo or (not truncate and length >= span.hi + span.closed):
                continue
            document = self.pool[key]
            if truncate and length >= span.hi:
                text, length = self.unit.cut(document, span.hi)
            else:
                text = self.unit.text(document.body)
            if not text.strip():
                yield "cut_not_found"
            elif text in seen:
                yield "duplicates"
            else:
                seen.add(text)
                yield SampledRow(text, document.id, length)

    def percentile(self, percent: int) -> int:
        """A percentile of the lengths, interpolated linearly and rounded up."""
        lengths = list(map(self.length, self.pool.copies))
        # The exact value has two decimals. A float error above a whole number must not round up.
        return math.ceil(np.percentile(lengths, percent).round(2))


class MiaBucket:
    """One length bucket while it is filled. Its rows do not depend on the other buckets."""

    def __init__(
        self,
        span: LengthRange,
        members: MeasuredPool,
        nonmembers: MeasuredPool,
        settings: MiaSettings,
    ) -> None:
        self.span = span
        self.dropped = {side: dict.fromkeys(DROPS, 0) for side in SIDES}
        self.rows: dict[str, list[SampledRow]] = {side: [] for side in SIDES}
        seen: set[str] = set()
        truncate = settings.method == "truncated"
        # Members choose first: a text on both sides was trained on, so it is no non-member.
        self.take("member", members.candidates(span, truncate, seen), settings.sample_size)
        self.size = len(self.rows["member"])
        self.candidates = nonmembers.candidates(span, truncate, seen)

    def take(self, side: str, candidates: Iterable[Candidate], count: int) -> None:
        """Take rows, and count the drops among them, until the side has `count`."""
        rows, rest = self.rows[side], iter(candidates)
        while len(rows) < count and (candidate := next(rest, None)):
            if isinstance(candidate, SampledRow):
                rows.append(candidate)
            else:
                self.dropped[side][candidate] += 1

    @property
    def missing(self) -> int:
        return self.size - len(self.rows["nonmember"])


def fill_buckets(
    spans: Sequence[LengthRange],
    members: MeasuredPool,
    nonmembers: MeasuredPool,
    settings: MiaSettings,
) -> list[MiaBucket]:
    """A bucket for each span, with as many non-members as members.

    The overlap filter scans all members, which is slow. So one round serves all buckets and tests
    more candidates than they need. The size of a round changes no row and no count.
    """
    buckets = [MiaBucket(span, members, nonmembers, settings) for span in spans]
    limit, spare = settings.max_overlap, 2
    while True:
        batches = {
            bucket: list(islice(bucket.candidates, spare * max(bucket.size, 500)))
            for bucket in buckets
            if bucket.missing
        }
        if not any(batches.values()):
            break
        rows = [row for batch in batches.values() for row in batch if isinstance(row, SampledRow)]
        refused = set()
        if rows and limit is not None:
            texts = [row.data for row in rows]
            shares = measure_overlap(texts, members.texts(), settings.ngram, settings.batch_size)
            refused = {row for row, share in zip(rows, shares, strict=True) if share >= limit}
        for bucket, batch in batches.items():
            judged = ("overlapping" if each in refused else each for each in batch)
            bucket.take("nonmember", judged, bucket.size)
        spare = 4
    for bucket in buckets:
        bucket.dropped["member"]["unmatched"] = bucket.missing
        del bucket.rows["member"][len(bucket.rows["nonmember"]) :]
    return buckets
