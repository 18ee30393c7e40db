"""One log file, known by its content, and how far it has been read.

`offset` counts decompressed bytes, and lies at the start of a record unless `skipping` is set. Each read
begins a little before it and checks those bytes, so other content under the same name is never mistaken
for more of this file. Nothing is buffered: a half line is simply read again.
"""

import os
import zlib
from collections import Counter
from typing import Final, NamedTuple

import msgspec

from kvwatch.logs.records import MAX_RECORD_BYTES
from kvwatch.tail import framing
from kvwatch.tail.content import Inflater
from kvwatch.tail.disk_file import DiskFile
from kvwatch.tail.names import kind_by_name
from kvwatch.tail.overlap import Mark, with_mark
from kvwatch.tail.sniff import identity_key

BLOCK_BYTES: Final = 128 << 10  # its copies and events stay in the processor's cache
HOLE_WAIT_S: Final = 5  # NFS can show zeros where data is still to come
_ANCHOR_BYTES: Final = 512
_KEPT_OF_OVERSIZE_BYTES: Final = 64 << 10


class ContentReplaced(Exception):
    """The file on disk no longer holds what was read from it before."""


class FilePosition(msgspec.Struct):
    """Which log file this is, and how far it has been read. Checkpoints store it, so its field names are a format."""

    source: int = msgspec.field(name="number")  # the number by which events refer to their file
    key: bytes  # a hash of its first line
    stream: bytes  # a path, which need not be UTF-8
    offset: int = 0
    anchor: int | None = 0  # CRC-32 of the bytes before `offset`
    skipping: bool = False  # inside a line that is too long
    pending: bool = False  # there may be more to read
    size_bytes: int = 0
    inode: tuple[int, int] = (0, 0)
    live: bool = False  # it has not been rotated
    gone_at_s: float | None = None  # the wall time at which a scan first missed it
    first_us: int = 0  # its first timestamp
    marks: list[Mark] = []  # some of the records that were read; the last one comes last
    copy: tuple[int, int] | None = None  # the source that holds its end, and how many bytes earlier


class RecordBlock(NamedTuple):
    """What one read yields: whole records of one file, decoded as Latin-1."""

    text: str
    source: int
    offset: int
    size_bytes: int  # with what was skipped
    seekable: bool  # whether it is cheap to read its records again
    changed_s: float  # when the file was last written
    last_us: int  # the file's last timestamp, if that is beyond this block and known


class LogFile:
    """One file's worth of log, whatever its name is now and whether or not it has been compressed.

    Several files on disk can hold it at once: the plain file, its gzip, a backup. It has none once it is gone.
    """

    def __init__(self, position: FilePosition, troubles: Counter[str]) -> None:
        self.position = position
        self.disk_files: list[DiskFile] = []  # the best to read comes first
        self.held_since_s: float | None = None  # its last bytes wait for what may follow them
        self.was_deleted = False  # its last file on disk was seen to be deleted, and not merely out of sight
        self._troubles = troubles
        self._inflater: Inflater | None = None
        self._hole_seen_s: float | None = None
        self._last_stamp = (-1, 0)

    @property
    def current(self) -> DiskFile:
        """The file on disk that is read."""
        return self.disk_files[0]

    @property
    def unread_bytes(self) -> int:
        return max(0, self.position.size_bytes - self.position.offset) if self.position.pending else 0

    def begins_like(self, disk_file: DiskFile) -> bool:
        """The first line alone says little if it is the rest of one that was cut."""
        firsts_us = {self.position.first_us, disk_file.first_us} - {0}
        return self.position.key == disk_file.key and len(firsts_us) < 2

    def choose_current(self) -> None:
        """Prefers a plain file to a gzip, then the longest. Call it when the files on disk have changed."""
        before = self.current
        self.disk_files.sort(key=lambda disk_file: (disk_file.compressed, -disk_file.content_bytes))
        disk_file = self.current
        if disk_file is not before or not disk_file.compressed:
            self._inflater = None
        self.position.inode, self.position.live = disk_file.inode, disk_file.is_live
        self.position.size_bytes, self.position.first_us = disk_file.content_bytes, disk_file.first_us
        stream = os.fsdecode(self.position.stream)
        if kind_by_name(os.path.basename(disk_file.path)) and not kind_by_name(os.path.basename(stream)):
            self.position.stream = os.fsencode(stream := disk_file.stream)  # it was first seen as a temporary file
        if disk_file.compressed:
            self.position.pending = disk_file.content_bytes != self.position.offset % (1 << 32)
        else:  # an older backup must not pass for a truncation
            self.position.pending = disk_file.path == stream or disk_file.content_bytes >= self.position.offset

    def drop(self, disk_file: DiskFile) -> None:
        was_read = disk_file is self.current
        self.disk_files.remove(disk_file)
        self.was_deleted = disk_file.deleted
        if was_read:
            self._inflater = self.held_since_s = None
        if was_read and self.disk_files:
            self.choose_current()
            if not self.current.compressed and self.position.size_bytes <= self.position.offset:
                self.position.pending = False

    def skip_old_bytes(self) -> None:
        """Moves past the lines that were there before kvwatch began."""
        disk_file = self.current
        if disk_file.compressed:
            self.skip_to(disk_file.content_bytes)
        else:
            end = min(disk_file.old_bytes, disk_file.content_bytes)
            tail = disk_file.before(end, _KEPT_OF_OVERSIZE_BYTES)
            self.skip_to(end - len(tail) + tail.rfind(b"\n") + 1)

    def skip_to(self, offset: int) -> None:
        self.position.offset, self.position.anchor = offset, None
        if not self.current.compressed:
            tail = self.current.before(offset, _KEPT_OF_OVERSIZE_BYTES)
            self.position.anchor = zlib.crc32(tail[-_ANCHOR_BYTES:])
            self.position.marks = with_mark(self.position.marks, tail, offset)
        self.choose_current()

    def read(self, now_s: float, hold_s: float) -> RecordBlock | None:
        """A last record that may have more lines is held until the file has been still for `hold_s`."""
        disk_file, position = self.current, self.position
        back = min(position.offset, _ANCHOR_BYTES)
        for size in (BLOCK_BYTES, MAX_RECORD_BYTES):
            fetched = self._fetch(disk_file, back, size)
            if fetched is None:
                return None
            whole, data = fetched, fetched[back:]
            self.held_since_s = None
            taken, text_bytes = self._take(data, len(data) < size, now_s, now_s - disk_file.changed_s >= hold_s)
            if taken or len(data) < size or self.held_since_s is not None:
                break
        else:
            taken, text_bytes = self._take_oversize(data)
        offset = position.offset
        position.offset += taken
        position.anchor = zlib.crc32(whole[max(0, back + taken - _ANCHOR_BYTES) : back + taken])
        position.marks = with_mark(position.marks, whole[: back + taken], position.offset)
        position.pending = bool(taken) and (len(data) == size or taken < len(data))
        if not position.pending:
            self._stop_inflating()
        if not taken:
            return None
        last_us = self._last_stamp_us(disk_file) if len(data) == size else 0
        seekable = not disk_file.compressed and disk_file.missing_since_s is None
        text = str(memoryview(data)[:text_bytes], "latin-1")
        return RecordBlock(text, position.source, offset, taken, seekable, disk_file.changed_s, last_us)

    def _fetch(self, disk_file: DiskFile, back: int, size: int) -> bytes | None:
        descriptor, start = disk_file.descriptor(), self.position.offset - back
        if disk_file.compressed:
            self._inflater = self._inflater or Inflater()
            if not self._inflater.approach(descriptor, start):
                return None
            whole = self._inflater.read(descriptor, start, back + size)
            if len(whole) < back:  # half written, or made before the plain file's last lines
                self.position.pending = False
                self._stop_inflating()
                return None
        else:
            whole = os.pread(descriptor, back + size, start)
        if len(whole) < back or self.position.anchor not in (None, zlib.crc32(whole[:back])):
            raise ContentReplaced
        if not back and identity_key(whole) != self.position.key:  # nothing lies before the start to tell by
            raise ContentReplaced
        return whole

    def _take(self, data: bytes, at_end: bool, now_s: float, still: bool) -> tuple[int, int]:
        """How many bytes to move on by, and how many of those are records."""
        hole = framing.find_hole(data)
        if self.position.skipping and hole != 0:
            line = data if hole < 0 else data[:hole]
            line_end = line.find(b"\n") + 1
            self.position.skipping = not line_end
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
                self.held_since_s = self.current.changed_s
        return end, end

    def _take_up_to_hole(self, data: bytes, hole: int, now_s: float) -> tuple[int, int]:
        cut = framing.cut(data[:hole])
        if cut.certain:
            return cut.certain, cut.certain
        if self._hole_seen_s is None:
            self._hole_seen_s = self.current.changed_s
        if now_s - self._hole_seen_s < HOLE_WAIT_S and not self._is_finished():
            self.held_since_s = self._hole_seen_s
            return 0, 0
        after = len(data) - len(data[hole:].lstrip(b"\0"))
        self._troubles["hole_bytes"] += after - hole
        self.position.skipping = False
        return after, cut.lines

    def _take_oversize(self, data: bytes) -> tuple[int, int]:
        first_line = data.find(b"\n") + 1
        if first_line:  # what follows it belongs to no record that fits
            lines = data.rfind(b"\n") + 1
            return lines, lines
        self._troubles["oversize_record"] += 1
        self.position.skipping = True
        return len(data), _KEPT_OF_OVERSIZE_BYTES

    def _is_finished(self) -> bool:
        return self._inflater.complete if self._inflater else self.current.deleted

    def _stop_inflating(self) -> None:
        if self._inflater is not None and self._inflater.damaged:
            self._troubles["gaps"] += 1
            self.held_since_s = None  # nothing more will come
        self._inflater = None

    def _last_stamp_us(self, disk_file: DiskFile) -> int:
        if self._last_stamp[0] != disk_file.content_bytes:
            self._last_stamp = disk_file.content_bytes, disk_file.last_stamp_us()
        return self._last_stamp[1]
