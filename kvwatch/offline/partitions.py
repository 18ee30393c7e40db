"""Records, stored so that all those of one trace can be read back together.

A trace id picks one of many buckets. Whenever a writer's buckets are full, it stores them in order as one
segment, behind an index. A partition is a run of buckets, read from every segment.
"""

from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Final, NamedTuple

from kvwatch.offline.buckets import BUCKETS, Buckets
from kvwatch.offline.scratch import Scratch

RECORD_WEIGHT: Final = 200  # bytes that a parsed record takes beyond its text
MAX_BATCH_WEIGHT: Final = 16 << 20  # about 37,000 records: twice the largest retry storm on record
_LEAST_WEIGHT: Final = 512 << 10
_MOST_WEIGHT: Final = 6 << 20
_WANTED_PARTITIONS: Final = 128
_PART_WEIGHT: Final = 160 << 10
_LEAST_SLICE_WEIGHT: Final = 4 << 10  # or gathering a part would cost more, the more segments there are
_STORED_AT_ONCE: Final = 64  # buckets: they stay in the processor's cache on their way
_OFFSET_BYTES: Final = array("I").itemsize
_INDEX_BYTES: Final = (BUCKETS + 1) * _OFFSET_BYTES


class Partition(NamedTuple):
    """Weight stands for memory once parsed: a record's length plus RECORD_WEIGHT."""

    first: int
    end: int
    weight: int


class Segments:
    def __init__(self) -> None:
        self._offsets: list[int] = []
        self._weights = [0] * BUCKETS

    def store(self, buckets: Buckets, scratch: Scratch) -> None:
        sizes_bytes, counts = buckets.sizes_bytes(), buckets.records()
        self._offsets.append(scratch.append(array("I", accumulate(sizes_bytes, initial=_INDEX_BYTES)).tobytes()))
        for first in range(0, BUCKETS, _STORED_AT_ONCE):
            scratch.append(buckets.take(first, first + _STORED_AT_ONCE))
        totals = zip(self._weights, sizes_bytes, counts, strict=True)
        self._weights = [weight + size_bytes + count * RECORD_WEIGHT for weight, size_bytes, count in totals]

    def merge(self, other: "Segments") -> None:
        self._offsets += other._offsets
        self._weights = [mine + theirs for mine, theirs in zip(self._weights, other._weights, strict=True)]

    def partitions(self) -> list[Partition]:
        """Only a single bucket is ever heavier than MAX_BATCH_WEIGHT. The heaviest come first."""
        wanted = min(max(sum(self._weights) // _WANTED_PARTITIONS, _LEAST_WEIGHT), _MOST_WEIGHT)
        found = []
        first = weight = 0
        for number, more in enumerate(self._weights):
            if weight and weight + more > wanted:
                found.append(Partition(first, number, weight))
                first, weight = number, 0
            weight += more
        return sorted([*found, Partition(first, BUCKETS, weight)], key=lambda partition: -partition.weight)

    def bucket(self, number: int) -> Partition:
        return Partition(number, number + 1, self._weights[number])

    def read(self, partition: Partition, scratch: Scratch) -> Iterator[bytes]:
        """Whole records, a segment's share at a time."""
        return (chunk for _, chunk in self._shares(partition, scratch))

    def read_in_parts(self, partition: Partition, scratch: Scratch) -> Iterator[bytes]:
        """Whole traces, so few at a time that the processor's cache holds them. All are in memory meanwhile."""
        shares = [(index, memoryview(chunk)) for index, chunk in self._shares(partition, scratch)]
        buckets = partition.end - partition.first
        part_weight = max(_PART_WEIGHT, len(shares) * _LEAST_SLICE_WEIGHT)
        step = max(1, buckets * part_weight // max(1, partition.weight))
        for first in range(0, buckets, step):
            end = min(buckets, first + step)
            yield b"".join([chunk[index[first] - index[0] : index[end] - index[0]] for index, chunk in shares])

    def _shares(self, partition: Partition, scratch: Scratch) -> Iterator[tuple[Sequence[int], bytes]]:
        entries = partition.end - partition.first + 1
        for offset in self._offsets:
            index = array("I", scratch.read(offset + partition.first * _OFFSET_BYTES, entries * _OFFSET_BYTES))
            if index[-1] > index[0]:
                yield index, scratch.read(offset + index[0], index[-1] - index[0])
