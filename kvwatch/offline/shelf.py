"""The shelf: blocks as they were read, each with its index.

Sorting all records by trace is the larger part of the first pass. A query that needs few of them shelves the blocks
instead, and sorts only those few into a spill once it knows which they are.
"""

from collections.abc import Collection
from typing import NamedTuple

from kvwatch.base.stamps import SECOND_US
from kvwatch.offline.pieces import Pieces
from kvwatch.offline.scratch import Scratch


class Shelved(NamedTuple):
    """One block: when and by which pod its records were written, and where the scratch has its index and its text."""

    since_us: int
    until_us: int
    pod: str | None  # None if there are several
    offset_bytes: int
    index_bytes: int
    text_bytes: int

    @classmethod
    def store(cls, pieces: Pieces, seen: Collection[tuple[str, str, int]], scratch: Scratch) -> "Shelved":
        """`seen` has the pod, role and second of every record."""
        pods, _, seconds = zip(*seen, strict=True)
        since_us, until_us = min(seconds) * SECOND_US, (max(seconds) + 1) * SECOND_US
        pod = pods[0] if len(set(pods)) == 1 else None
        offset_bytes = scratch.append(pieces.table + pieces.text)
        return cls(since_us, until_us, pod, offset_bytes, len(pieces.table), len(pieces.text))

    def may_have(self, pod: str | None, since_us: int, until_us: int) -> bool:
        """Whether it may have a record of that time and pod. None stands for any pod."""
        return (pod is None or self.pod in (None, pod)) and self.since_us < until_us and since_us < self.until_us

    def read_index(self, scratch: Scratch) -> bytes:
        return scratch.read(self.offset_bytes, self.index_bytes)

    def read_text(self, scratch: Scratch) -> bytes:
        return scratch.read(self.offset_bytes + self.index_bytes, self.text_bytes)
