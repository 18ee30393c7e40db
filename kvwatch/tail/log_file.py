"""One log file, known by its content, and how far it has been read.

`offset` counts decompressed bytes, and lies at the start of a record unless `skipping` is set. Each read
begins a little before it and checks those bytes, so other content under the same name is never mistaken
for more of this file. Nothing is buffered: a half line is simply read again.
"""

import os
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

import msgspec

from kvwatch.tail import framing
from kvwatch.tail.content import Inflater
from kvwatch.tail.disk_file import DiskFile
from kvwatch.tail.sniff import identity_key

BLOCK_BYTES: Final = 256 << 10
HOLE_WAIT_S: Final = 5  # NFS can show zeros where data is still to come
_ANCHOR_BYTES: Final = 512
_KEPT_OF_OVERSIZE_BYTES: Final = 64 << 10


class Replaced(Exception):
    """The copy does not hold what was read from this file before."""


class Position(msgspec.Struct):
    """All that a checkpoint holds of a file."""

    number: int
    key: bytes
    stream: bytes  # a path, which need not be UTF-8
    offset: int = 0
    anchor: int | None = 0  # CRC-32 of the bytes before `offset`
    skipping: bool = False  # inside a line that is too long
    pending: bool = False  # there may be more to read
    size_bytes: int = 0
    inode: tuple[int, int] = (0, 0)
    live: bool = False


class Block(NamedTuple):
    """Whole records, decoded as Latin-1."""

    text: str
    source: int
    offset: int
    size_bytes: int  # with what was skipped
    seekable: bool  # whether it is cheap to read its records again
    changed_s: float  # when the file was last written
    last_us: int  # the file's last timestamp, if that is beyond this block and known


class LogFile:
    def __init__(self, position: Position, troubles: Counter[str]) -> None:
        self.at = position
        self.copies: list[DiskFile] = []  # the first is read
        self.held_since_s: float | None = None  # its last bytes wait for what may follow them
        self._troubles = troubles
        self._inflater: Inflater | None = None
        self._hole_seen_s: float | None = None
        self._last_stamp = (-1, 0)

    @property
    def unread_bytes(self) -> int:
        return max(0, self.at.size_bytes - self.at.offset) if self.at.pending else 0

    def choose_copy(self) -> None:
        """Call when its copies, or one's content, have changed."""
        before = self.copies[0]
        self.copies.sort(key=lambda copy: (copy.compressed, -copy.content_bytes))
        copy = self.copies[0]
        if copy is not before or not copy.compressed:
            self._inflater = None
        self.at.inode, self.at.live, self.at.size_bytes = copy.inode, copy.is_live, copy.content_bytes
        self.at.pending = not copy.compressed or copy.content_bytes != self.at.offset % (1 << 32)

    def drop_copy(self, copy: DiskFile) -> None:
        was_read = copy is self.copies[0]
        self.copies.remove(copy)
        if was_read:
            self._inflater = self.held_since_s = None
        if was_read and self.copies:
            self.choose_copy()
            if not self.copies[0].compressed and self.at.size_bytes <= self.at.offset:
                self.at.pending = False  # an older copy, which must not pass for a truncation

    def skip_old_bytes(self) -> None:
        copy = self.copies[0]
        if copy.compressed:
            self.at.offset, self.at.anchor = copy.content_bytes, None
        else:
            end = min(copy.old_bytes, copy.content_bytes)
            tail = copy.before(end, _KEPT_OF_OVERSIZE_BYTES)
            self.at.offset = end - len(tail) + tail.rfind(b"\n") + 1
            self.at.anchor = zlib.crc32(copy.before(self.at.offset, _ANCHOR_BYTES))
        self.choose_copy()

    def read(self, now_s: float, hold_s: float) -> Block | None:
        """A last record that may have more lines is held until the file has been still for `hold_s`."""
        copy, at = self.copies[0], self.at
        back = min(at.offset, _ANCHOR_BYTES)
        for size in (BLOCK_BYTES, framing.MAX_RECORD_BYTES):
            fetched = self._fetch(copy, back, size)
            if fetched is None:
                return None
            whole, data = fetched, fetched[back:]
            self.held_since_s = None
            taken, text_bytes = self._take(data, len(data) < size, now_s, now_s - copy.changed_s >= hold_s)
            if taken or len(data) < size or self.held_since_s is not None:
                break
        else:
            taken, text_bytes = self._take_oversize(data)
        offset = at.offset
        at.offset += taken
        at.anchor = zlib.crc32(whole[max(0, back + taken - _ANCHOR_BYTES) : back + taken])
        at.pending = bool(taken) and (len(data) == size or taken < len(data))
        if not at.pending:
            self._rest()
        if not taken:
            return None
        last_us = self._last_stamp_us(copy) if len(data) == size else 0
        seekable = not copy.compressed and copy.missing_since_s is None
        text = str(memoryview(data)[:text_bytes], "latin-1")
        return Block(text, at.number, offset, taken, seekable, copy.changed_s, last_us)

    def texts(self, spans: Iterable[tuple[int, int]]) -> Iterator[str]:
        """Reads (offset, length) spans again. They must be sorted, so that a gzip is passed through once."""
        copy = self.copies[0]
        descriptor = copy.descriptor()
        inflater = Inflater() if copy.compressed else None
        for offset, length in spans:
            data = inflater.read(descriptor, offset, length) if inflater else os.pread(descriptor, length, offset)
            yield data.decode("latin-1")

    def _fetch(self, copy: DiskFile, back: int, size: int) -> bytes | None:
        descriptor, start = copy.descriptor(), self.at.offset - back
        if copy.compressed:
            self._inflater = self._inflater or Inflater()
            if not self._inflater.approach(descriptor, start):
                return None
            whole = self._inflater.read(descriptor, start, back + size)
            if len(whole) < back:  # half written, or made before the plain file's last lines
                self.at.pending = False
                self._rest()
                return None
        else:
            whole = os.pread(descriptor, back + size, start)
        if len(whole) < back or self.at.anchor not in (None, zlib.crc32(whole[:back])):
            raise Replaced
        if not back and identity_key(whole) != self.at.key:  # nothing lies before the start to tell by
            raise Replaced
        return whole

    def _take(self, data: bytes, at_end: bool, now_s: float, still: bool) -> tuple[int, int]:
        """How many bytes to move on by, and how many of those are records."""
        hole = framing.find_hole(data)
        if self.at.skipping and hole != 0:
            line = data if hole < 0 else data[:hole]
            line_end = line.find(b"\n") + 1
            self.at.skipping = not line_end
            return line_end or len(line), 0
        if hole >= 0:
            return self._take_up_to_hole(data, hole, now_s)
        self._hole_seen_s = None
        cut = framing.cut(data)
        if not at_end:
            end = cut.certain
        elif self._is_finished():
            end = len(data)
        else:
            end = cut.lines if still else cut.likely
            if end < cut.lines:
                self.held_since_s = self.copies[0].changed_s
        return end, end

    def _take_up_to_hole(self, data: bytes, hole: int, now_s: float) -> tuple[int, int]:
        cut = framing.cut(data[:hole])
        if cut.certain:
            return cut.certain, cut.certain
        if self._hole_seen_s is None:
            self._hole_seen_s = self.copies[0].changed_s
        if now_s - self._hole_seen_s < HOLE_WAIT_S and not self._is_finished():
            self.held_since_s = self._hole_seen_s
            return 0, 0
        after = len(data) - len(data[hole:].lstrip(b"\0"))
        self._troubles["hole_bytes"] += after - hole
        self.at.skipping = False
        return after, cut.lines

    def _take_oversize(self, data: bytes) -> tuple[int, int]:
        first_line = data.find(b"\n") + 1
        if first_line:  # what follows it belongs to no record that fits
            lines = data.rfind(b"\n") + 1
            return lines, lines
        self._troubles["oversize_record"] += 1
        self.at.skipping = True
        return len(data), _KEPT_OF_OVERSIZE_BYTES

    def _is_finished(self) -> bool:
        return self._inflater.complete if self._inflater else self.copies[0].deleted

    def _rest(self) -> None:
        if self._inflater is not None and self._inflater.damaged:
            self._troubles["gaps"] += 1
            self.held_since_s = None  # nothing more will come
        self._inflater = None

    def _last_stamp_us(self, copy: DiskFile) -> int:
        if self._last_stamp[0] != copy.content_bytes:
            self._last_stamp = copy.content_bytes, copy.last_stamp_us()
        return self._last_stamp[1]
