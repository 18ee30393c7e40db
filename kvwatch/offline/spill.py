"""The spill: all records, stored between the two passes so that those of one trace can be read back together.

Whenever a process has filled its buckets, it writes them out in order as one *segment*, behind an index of where each
bucket starts. To read a range of buckets is to read that slice of every segment.

*Weight* estimates the memory that records take once parsed: their length, plus RECORD_WEIGHT for each.
"""

from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Final, NamedTuple

from kvwatch.offline.keys import BUCKETS, key_of
from kvwatch.offline.pieces import Buckets, Pieces
from kvwatch.offline.scratch import Scratch

MAX_HELD_BYTES: Final = 12 << 20  # in buckets, before they are written out
_LEAST_RANGE_WEIGHT: Final = 512 << 10
_MOST_RANGE_WEIGHT: Final = 6 << 20
_WANTED_RANGES: Final = 128
_PART_WEIGHT: Final = 160 << 10  # fits the processor's cache
_LEAST_SLICE_WEIGHT: Final = 4 << 10  # with many segments, smaller slices cost more to gather than they save
_BUCKETS_PER_WRITE: Final = 64
_OFFSET_BYTES: Final = array("I").itemsize
_INDEX_BYTES: Final = (BUCKETS + 1) * _OFFSET_BYTES


class BucketRange(NamedTuple):
    """The buckets from `first` up to `end`, and their weight. One range is one task of the second pass."""

    first: int
    end: int
    weight: int


def ranges_of(weights: Sequence[int]) -> list[BucketRange]:
    """All buckets, in ranges of about equal weight, the heaviest first. A very heavy bucket stands alone."""
    wanted = min(max(sum(weights) // _WANTED_RANGES, _LEAST_RANGE_WEIGHT), _MOST_RANGE_WEIGHT)
    found = []
    first = weight = 0
    for number, more in enumerate(weights):
        if weight and weight + more > wanted:
            found.append(BucketRange(first, number, weight))
            first, weight = number, 0
        weight += more
    return sorted([*found, BucketRange(first, BUCKETS, weight)], key=lambda each: -each.weight)


class Spill:
    """Where the segments lie in a `Scratch`, and how heavy each bucket is. It holds no records itself."""

    def __init__(self, segment_offsets: Sequence[int] = (), weights: Sequence[int] = (0,) * BUCKETS) -> None:
        self._segment_offsets = list(segment_offsets)
        self._weights = weights
        self._ranges: list[BucketRange] | None = None

    def merge(self, other: "Spill") -> None:
        self._segment_offsets += other._segment_offsets
        self._weights = [mine + theirs for mine, theirs in zip(self._weights, other._weights, strict=True)]

    def ranges(self) -> list[BucketRange]:
        return self._ranges or ranges_of(self._weights)

    def cut_like(self, ranges: list[BucketRange]) -> None:
        """Gives a spill that has only some of the records the same ranges as one that has all."""
        self._ranges = [each._replace(weight=sum(self._weights[each.first : each.end])) for each in ranges]

    def bucket_of(self, trace_id: str) -> BucketRange:
        number = key_of(trace_id) % BUCKETS
        return BucketRange(number, number + 1, self._weights[number])

    def read(self, buckets: BucketRange, scratch: Scratch) -> Iterator[bytes]:
        """Whole records, one segment's at a time. A trace may be spread over several of them."""
        return (data for _, data in self._slices(buckets, scratch))

    def read_traces(self, buckets: BucketRange, scratch: Scratch) -> Iterator[bytes]:
        """Whole traces, a few at a time. The whole range is in memory meanwhile."""
        slices = [(index, memoryview(data)) for index, data in self._slices(buckets, scratch)]
        count = buckets.end - buckets.first
        part_weight = max(_PART_WEIGHT, len(slices) * _LEAST_SLICE_WEIGHT)
        step = max(1, count * part_weight // max(1, buckets.weight))
        for first in range(0, count, step):
            end = min(count, first + step)
            yield b"".join([data[index[first] - index[0] : index[end] - index[0]] for index, data in slices])

    def _slices(self, buckets: BucketRange, scratch: Scratch) -> Iterator[tuple[Sequence[int], bytes]]:
        """For each segment that has records in the range: that part of its index, and the records."""
        entries = buckets.end - buckets.first + 1
        for offset in self._segment_offsets:
            index = array("I", scratch.read(offset + buckets.first * _OFFSET_BYTES, entries * _OFFSET_BYTES))
            if index[-1] > index[0]:
                yield index, scratch.read(offset + index[0], index[-1] - index[0])


class SpillWriter:
    """One process's part of a spill."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._buckets = Buckets()
        self._segment_offsets: list[int] = []

    def add(self, pieces: Pieces, rows: list[int] | None = None) -> None:
        """Adds the pieces in these rows of the index, or else all."""
        self._buckets.deal(pieces, rows)
        if self._buckets.held_bytes > MAX_HELD_BYTES:
            self._write_segment()

    def finish(self) -> Spill:
        if self._buckets.held_bytes:
            self._write_segment()
        return Spill(self._segment_offsets, self._buckets.weights.as_list())

    def _write_segment(self) -> None:
        index = array("I", accumulate(self._buckets.sizes_bytes.as_list(), initial=_INDEX_BYTES))
        self._segment_offsets.append(self._scratch.append(index.tobytes()))
        for first in range(0, BUCKETS, _BUCKETS_PER_WRITE):
            self._scratch.append(self._buckets.take(first, first + _BUCKETS_PER_WRITE))
