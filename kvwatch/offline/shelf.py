"""The shelf: blocks that are stored as they were read, each with its index.

Sorting all records by trace is the larger part of the first pass. A query that needs few of them shelves the blocks
instead, and sorts only those few into a spill once it knows which they are.
"""

from array import array
from collections.abc import Collection, Iterable, Iterator
from typing import Final, NamedTuple

from kvwatch.base.stamps import SECOND_US
from kvwatch.offline.keys import Keys
from kvwatch.offline.pieces import Pieces, rows_of
from kvwatch.offline.scratch import Scratch

_BLOCKS_PER_TASK: Final = 32


class Extent(NamedTuple):
    """When the records of a block were written, and by which pod. `pod` is None if there are several."""

    since_us: int
    until_us: int
    pod: str | None

    @classmethod
    def of(cls, seen: Collection[tuple[str, str, int]]) -> "Extent":
        """`seen` has the pod, role and second of every record."""
        pods, _, seconds = zip(*seen, strict=True)
        return cls(min(seconds) * SECOND_US, (max(seconds) + 1) * SECOND_US, pods[0] if len(set(pods)) == 1 else None)

    def meets(self, other: "Extent") -> bool:
        share_a_pod = self.pod is None or other.pod is None or self.pod == other.pod
        return share_a_pod and self.since_us < other.until_us and other.since_us < self.until_us


class Shelf:
    """Where the blocks lie in a `Scratch`. It takes about 170 bytes for each block of 256 KiB."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._offsets = array("Q")
        self._index_sizes_bytes = array("Q")
        self._text_sizes_bytes = array("Q")
        self._extents: list[Extent] = []

    def store(self, pieces: Pieces, extent: Extent, scratch: Scratch) -> None:
        self._extents.append(extent)
        self._offsets.append(scratch.append(pieces.index))
        scratch.append(pieces.text)
        self._index_sizes_bytes.append(len(pieces.index))
        self._text_sizes_bytes.append(len(pieces.text))
        self.size_bytes += len(pieces.text)

    def merge(self, other: "Shelf") -> None:
        self._offsets += other._offsets
        self._index_sizes_bytes += other._index_sizes_bytes
        self._text_sizes_bytes += other._text_sizes_bytes
        self._extents += other._extents
        self.size_bytes += other.size_bytes

    def blocks(self) -> range:
        return range(len(self._offsets))

    def tasks(self) -> list[range]:
        """All blocks, in runs that processes can share out."""
        return [self.blocks()[first : first + _BLOCKS_PER_TASK] for first in self.blocks()[::_BLOCKS_PER_TASK]]

    def within(self, blocks: range, extents: list[Extent]) -> list[int]:
        """Those of the blocks that may have a record of one of these times and pods."""
        return [block for block in blocks if any(map(self._extents[block].meets, extents))]

    def bytes_in(self, blocks: range) -> int:
        return sum(self._text_sizes_bytes[blocks.start : blocks.stop])

    def indexes(self, scratch: Scratch) -> Iterator[bytes]:
        return map(scratch.read, self._offsets, self._index_sizes_bytes)

    def read(
        self, blocks: Iterable[int], scratch: Scratch, whole: Keys, access_only: Keys
    ) -> Iterator[tuple[Pieces, list[int]]]:
        """The blocks that have any of the pieces that `rows_of` chooses, with those rows."""
        for block in blocks:
            offset, index_bytes = self._offsets[block], self._index_sizes_bytes[block]
            index = scratch.read(offset, index_bytes)
            if rows := rows_of(index, whole, access_only):
                yield Pieces(index, scratch.read(offset + index_bytes, self._text_sizes_bytes[block])), rows
