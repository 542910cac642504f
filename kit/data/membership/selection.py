"""From two pools to the rows of each bucket: lengths, duplicates, overlap and balance."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from kit.data.membership import overlap
from kit.data.membership.length_units import LengthUnit
from kit.data.membership.pool import Pool, digest
from kit.utils.progress import bar

SIDES = ("member", "nonmember")
DROPS = ("duplicates", "cut_not_found", "overlapping", "unmatched")


class SelectionSettings(NamedTuple):
    """Whatever decides which rows are chosen."""

    method: str
    sample_size: int
    seed: int
    pool_size: int
    ngram: int
    max_overlap: float | None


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

    pool: Pool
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

    def candidates(self, span: LengthRange, truncate: bool, seen: set[int]) -> Iterator[Candidate]:
        """A bucket's candidates, in its own random order. `seen` holds digests of its texts."""
        for key in self.pool.shuffled(f"{span.lo}-{span.hi}"):
            length = self.length(key)
            if length < span.lo or (not truncate and length >= span.hi + span.closed):
                continue
            document = self.pool[key]
            if truncate and length >= span.hi:
                text, length = self.unit.cut(document, span.hi) or ("", 0)
            else:
                text = self.unit.text(document.body)
            content = digest(0, text.encode())
            if not text.strip():
                yield "cut_not_found"
            elif content in seen:
                yield "duplicates"
            else:
                seen.add(content)
                yield SampledRow(text, document.id, length)

    def percentile(self, percent: int) -> int:
        """A percentile of the lengths, interpolated linearly.

        Rounding up moves no whole length across it. A float a hair too high would, hence integers.
        """
        lengths = sorted(map(self.length, self.pool.copies))
        index, part = divmod(percent * (len(lengths) - 1), 100)
        step = lengths[index + 1] - lengths[index] if part else 0
        return lengths[index] - (-step * part // 100)


class Bucket:
    """One bucket while it is filled. It sees nothing of the others, so they change no row of it."""

    def __init__(
        self,
        span: LengthRange,
        members: MeasuredPool,
        nonmembers: MeasuredPool,
        settings: SelectionSettings,
    ) -> None:
        self.span = span
        self.dropped = {side: dict.fromkeys(DROPS, 0) for side in SIDES}
        self.rows: dict[str, list[SampledRow]] = {side: [] for side in SIDES}
        seen: set[int] = set()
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


def _take_distinct(
    buckets: list[Bucket], members: MeasuredPool, n: int, limit: float, batch_size: int
) -> None:
    """Give each bucket non-members whose `n`-grams overlap the members' by less than `limit`.

    A scan of the members is the costly step, so one serves all buckets and tests more candidates
    than they need. Another follows only if over half were refused. The size of a round changes no
    row and no count.
    """
    spare = 2
    while True:
        batches = {
            bucket: list(islice(bucket.candidates, spare * max(bucket.size, 500)))
            for bucket in buckets
            if bucket.missing
        }
        if not any(batches.values()):
            return
        rows = [row for batch in batches.values() for row in batch if isinstance(row, SampledRow)]
        openings = [overlap.opening(row.data, n) for row in rows]
        shares = overlap.shares(openings, members.texts(), n, batch_size)
        refused = {row for row, share in zip(rows, shares, strict=True) if share >= limit}
        for bucket, batch in batches.items():
            judged = ("overlapping" if each in refused else each for each in batch)
            bucket.take("nonmember", judged, bucket.size)
        spare = 4


def select(
    spans: Sequence[LengthRange],
    members: MeasuredPool,
    nonmembers: MeasuredPool,
    settings: SelectionSettings,
    batch_size: int,
) -> list[Bucket]:
    buckets = [Bucket(span, members, nonmembers, settings) for span in spans]
    if settings.max_overlap is not None:
        _take_distinct(buckets, members, settings.ngram, settings.max_overlap, batch_size)
    for bucket in buckets:
        # After the overlap filter, a bucket is full or has no candidates left.
        bucket.take("nonmember", bucket.candidates, bucket.size)
        bucket.dropped["member"]["unmatched"] = bucket.missing
        del bucket.rows["member"][len(bucket.rows["nonmember"]) :]
    return buckets
