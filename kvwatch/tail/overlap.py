"""Finds how much of a new file was read before in another, as when a log's head is cut off and the rest is kept.

Only content proves that: a *mark* is a record that was read, and is looked for in the new file.
"""

import zlib
from collections.abc import Iterator
from contextlib import closing
from typing import Final, NamedTuple

from kvwatch.base.stamps import STAMP_CHARS
from kvwatch.logs.records import last_record_line
from kvwatch.tail import sniff
from kvwatch.tail.content import ContentReader
from kvwatch.tail.disk_file import DiskFile

_STEP_BYTES: Final = 1 << 20


class Mark(NamedTuple):
    """A record that was read. Checkpoints store it, so the order of its fields is a format."""

    end: int
    size_bytes: int
    stamp: bytes
    checksum: int

    @property
    def at_us(self) -> int:
        return sniff.last_stamp(self.stamp + b" | ")


def with_mark(marks: list[Mark], data: bytes, end: int) -> list[Mark]:
    """Adds the last record of `data`, which ends at `end`. The gaps double with age, so a file has few marks."""
    start = last_record_line(data)
    if start < 0 or (marks and marks[-1].end == end):
        return marks
    kept = marks[:1]
    for mark in marks[1:]:
        if mark.end - kept[-1].end >= (end - mark.end) // 2:
            kept.append(mark)
    return [*kept, Mark(end, len(data) - start, data[start : start + STAMP_CHARS], zlib.crc32(data[start:]))]


def find_mark(disk_file: DiskFile, mark: Mark) -> int | None:
    """Where that record ends in this file."""
    for offset, data in _steps(disk_file, 0, mark.end, mark.size_bytes):
        at = -1
        while (at := data.find(mark.stamp, at + 1)) >= 0:
            if zlib.crc32(data[at : at + mark.size_bytes]) == mark.checksum:
                return offset + at + mark.size_bytes
    return None


def begins_inside(disk_file: DiskFile, other: DiskFile) -> bool:
    """Whether its first record is in the other file. A first line that both begin with does not count."""
    lines = [] if other.compressed else disk_file.head(sniff.SAMPLE_BYTES).splitlines(keepends=True)
    lines = lines[1:] if (disk_file.key, disk_file.first_us) == (other.key, other.first_us) else lines
    first = next((mark for line in lines for mark in with_mark([], line, other.content_bytes)), None)
    return first is not None and find_mark(other, first) is not None


def first_later(disk_file: DiskFile, start: int, than: Mark) -> int:
    """Where the first record from `start` on begins that is later than the mark, or else where the last line ends."""
    end = start
    for offset, data in _steps(disk_file, start - 1, disk_file.content_bytes, 2 * STAMP_CHARS):
        for found in sniff.STAMP.finditer(data):
            if found[1] > than.stamp:
                return offset + found.start() + 1
        end = offset + data.rfind(b"\n") + 1 if b"\n" in data else end
    return end


def _steps(disk_file: DiskFile, start: int, end: int, overlap_bytes: int) -> Iterator[tuple[int, bytes]]:
    with closing(ContentReader(disk_file.descriptor(), disk_file.compressed)) as content:
        for offset in range(start, min(end, disk_file.content_bytes), _STEP_BYTES):
            yield offset, content.read(offset, _STEP_BYTES + overlap_bytes)
