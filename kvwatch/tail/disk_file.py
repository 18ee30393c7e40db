"""One inode on disk. A log file has several in its life: the plain one, then the gzip, for a while both."""

import errno
import os
import threading
from typing import Final

from kvwatch.tail import open_files, sniff
from kvwatch.tail.content import GZIP_MAGIC, Inflater, stated_size
from kvwatch.tail.discovery import Inode
from kvwatch.tail.names import kind_by_name, live_name
from kvwatch.tail.wrappers import wrapper_of

UNSEEN: Final = (-1, -1)  # a size and mtime that make the next scan inspect the file
_QUICKLY_FREED_BYTES: Final = 8 << 20  # the last close of a deleted file frees it, at about a millisecond for each MB
_COMPARED_BYTES: Final = 4096
_MAX_EXPANSION: Final = 1100  # deflate cannot do better, so a larger stated size is a half-written file's


class DescriptorCache:
    """Open files, the least recently used first. An open file can be read to its end after it is deleted."""

    def __init__(self) -> None:
        self.open: dict[DiskFile, int] = {}
        self._limit = open_files.shares().tailer

    def follow_limit(self) -> None:
        """Closes files if the process's limit has been lowered."""
        self._limit = open_files.shares().tailer
        self._shrink_to(self._limit)

    def get(self, disk_file: "DiskFile") -> int:
        descriptor = self.open.pop(disk_file, None)
        if descriptor is None:
            self._shrink_to(self._limit - 1)
            descriptor = os.open(disk_file.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            status = os.fstat(descriptor)
            if (status.st_dev, status.st_ino) != disk_file.inode:
                os.close(descriptor)
                raise FileNotFoundError(errno.ENOENT, "renamed since the last scan", disk_file.path)
        self.open[disk_file] = descriptor
        return descriptor

    def close(self, disk_file: "DiskFile") -> None:
        descriptor = self.open.pop(disk_file, None)
        if descriptor is None:
            return
        if disk_file.missing_since_s is not None and disk_file.content_bytes > _QUICKLY_FREED_BYTES:
            threading.Thread(target=os.close, args=(descriptor,), name="closing").start()
        else:
            os.close(descriptor)

    def _shrink_to(self, count: int) -> None:
        """Files that can be opened again go first."""
        while len(self.open) > count:
            self.close(next((each for each in self.open if each.missing_since_s is None), next(iter(self.open))))


class DiskFile:
    """One inode, and what its first bytes say about it. The `FileRegistry` decides which `LogFile` it holds."""

    def __init__(self, inode: Inode, path: str, descriptors: DescriptorCache) -> None:
        self.inode = inode
        self.path = path
        self.size_and_mtime = UNSEEN  # when it was last inspected
        self.changed_s = 0.0  # when it was last written, on the caller's clock
        self.compressed = False
        self.content_bytes = 0  # decompressed
        self.key = b""  # a hash of its first line; empty until that is written
        self.kind: str | None = None  # None if it is not known to be a log
        self.wrapper: str | None = None  # the form of its records, if they are in one that cannot be followed
        self.first_us = 0  # its first timestamp
        self.old_bytes = 0  # there before kvwatch began, and not to be read
        self.missing_since_s: float | None = None  # since when scans have not found it
        self.deleted = False
        self.differs_from: set[int] = set()  # log files that begin like it, and go on differently
        self.copy_since_s: dict[int, float] = {}  # the log files whose end it may repeat, and since when
        self._head = b""
        self._descriptors = descriptors

    @property
    def stream(self) -> str:
        """The path that it had before it was rotated."""
        directory, name = os.path.split(self.path)
        return os.path.join(directory, live_name(name))

    @property
    def is_live(self) -> bool:
        return self.path == self.stream

    @property
    def is_open(self) -> bool:
        return self in self._descriptors.open

    def descriptor(self) -> int:
        return self._descriptors.get(self)

    def close(self) -> None:
        self._descriptors.close(self)

    def inspect(self) -> None:
        """Reads its size, key and kind, all through one descriptor, so that a rotation cannot mix two files up."""
        descriptor = self.descriptor()
        status = os.fstat(descriptor)
        self.deleted = status.st_nlink == 0
        self.compressed = os.pread(descriptor, 2, 0) == GZIP_MAGIC
        self.content_bytes = status.st_size
        if self.compressed:
            self.content_bytes = min(stated_size(descriptor, status.st_size), status.st_size * _MAX_EXPANSION)
        head = self.head(2 * sniff.KEY_BYTES)  # with the first timestamp, even behind the rest of a line
        if head != self._head or self.kind is None:
            key = sniff.identity_key(head)
            self._head, self.key, self.differs_from, self.copy_since_s = head, key, set(), {}
            self.kind, self.first_us = self._classify() if key else (None, 0)
            self.wrapper = self._find_wrapper() if key and self.kind is None else None
        self.size_and_mtime = status.st_size, status.st_mtime_ns

    def head(self, size: int) -> bytes:
        descriptor = self.descriptor()
        return Inflater().read(descriptor, 0, size) if self.compressed else os.pread(descriptor, size, 0)

    def before(self, end: int, size: int) -> bytes:
        """Up to `size` bytes that end at `end`. Only for a plain file."""
        return os.pread(self.descriptor(), min(size, end), max(0, end - size))

    def last_stamp_us(self) -> int:
        """Its last timestamp, or 0 if that is not cheap to know."""
        return 0 if self.compressed else sniff.last_stamp(self.before(self.content_bytes, 2 * _COMPARED_BYTES))

    def agrees_with(self, other: "DiskFile") -> bool:
        """Whether the shorter of the two looks like the beginning of the longer."""
        mine, theirs = self.head(_COMPARED_BYTES), other.head(_COMPARED_BYTES)
        if not (mine.startswith(theirs) or theirs.startswith(mine)):
            return False
        if self.compressed or other.compressed:
            return True
        end = min(self.content_bytes, other.content_bytes)
        return self.before(end, _COMPARED_BYTES) == other.before(end, _COMPARED_BYTES)

    def _find_wrapper(self) -> str | None:
        head = self.head(sniff.SAMPLE_BYTES)
        if sniff.is_archive(head):
            return None
        wrapper = wrapper_of(head)
        if wrapper is None and len(head) == sniff.SAMPLE_BYTES and not self.compressed:
            return wrapper_of(self.before(self.content_bytes, sniff.SAMPLE_BYTES).partition(b"\n")[2])
        return wrapper

    def _classify(self) -> tuple[str | None, int]:
        named = kind_by_name(os.path.basename(self.path))
        head = self.head(_COMPARED_BYTES)
        if sniff.is_archive(head):
            return None, 0
        found = sniff.first_record(head, named)
        if found is None:
            head = self.head(sniff.SAMPLE_BYTES)
            found = sniff.first_record(head, named)
        if found is None and len(head) == sniff.SAMPLE_BYTES:
            if not self.compressed:
                found = sniff.first_record(self.before(self.content_bytes, sniff.SAMPLE_BYTES), named)
            if found is not None:
                return found[0], 0
            if b"\n" not in head[-_COMPARED_BYTES:]:  # behind a hole or a giant line, there is only the name
                return named, 0
        return found or (None, 0)
