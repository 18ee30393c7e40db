"""The shelf: blocks as they were read, each with its index.

Sorting all records by trace is the larger part of the first pass. A query that needs few of them shelves the blocks
instead, and sorts only those few into a spill once it knows which they are. A block that stands unchanged in a plain
file is not even copied: it is read from there again.
"""

import os
from collections.abc import Collection
from contextlib import ExitStack, suppress
from typing import Final, NamedTuple

from kvwatch.base.errors import KvwatchError
from kvwatch.base.stamps import SECOND_US, STAMP_CHARS
from kvwatch.offline.inputs import Input
from kvwatch.offline.pieces import Pieces
from kvwatch.offline.scratch import Scratch

MAX_HELD_FILES: Final = 128  # the blocks of other files are copied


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


class InPlace(NamedTuple):
    """Bytes of a log that is held open, so that it may be renamed or deleted meanwhile."""

    descriptor: int
    offset_bytes: int
    size_bytes: int
    head: bytes

    @classmethod
    def find(cls, block: bytes, descriptor: int, offset_bytes: int) -> "InPlace | None":
        is_there = os.pread(descriptor, len(block), offset_bytes) == block
        return cls(descriptor, offset_bytes, len(block), block[:STAMP_CHARS]) if is_there else None

    def read(self) -> bytes:
        block = os.pread(self.descriptor, self.size_bytes, self.offset_bytes)
        if len(block) < self.size_bytes or not block.startswith(self.head):
            raise KvwatchError("a log was emptied or overwritten while it was read; run the command again")
        return block


class Shelved(NamedTuple):
    """One block, in about 500 bytes. The scratch has its index, and then the text that is not in place."""

    extent: Extent
    in_place: InPlace | None
    offset_bytes: int
    index_bytes: int
    text_bytes: int

    @classmethod
    def store(cls, pieces: Pieces, extent: Extent, in_place: InPlace | None, scratch: Scratch) -> "Shelved":
        offset_bytes = scratch.append(pieces.table + pieces.text[in_place.size_bytes if in_place else 0 :])
        return cls(extent, in_place, offset_bytes, len(pieces.table), len(pieces.text))

    def read_index(self, scratch: Scratch) -> bytes:
        return scratch.read(self.offset_bytes, self.index_bytes)

    def read_text(self, scratch: Scratch) -> bytes:
        block = self.in_place.read() if self.in_place else b""
        return block + scratch.read(self.offset_bytes + self.index_bytes, self.text_bytes - len(block))


def held_open(inputs: list[Input], stack: ExitStack) -> list[Input]:
    """With descriptors, which forked children inherit. A file that cannot be opened is reported when it is read."""
    descriptors: dict[str, int] = {}
    for given in sorted(inputs, key=lambda each: -each.size_bytes):
        if given.size_bytes and given.path not in descriptors and len(descriptors) < MAX_HELD_FILES:
            with suppress(OSError):
                descriptors[given.path] = stack.enter_context(open(given.path, "rb", buffering=0)).fileno()  # noqa: SIM115
    return [given._replace(descriptor=descriptors.get(given.path)) for given in inputs]
