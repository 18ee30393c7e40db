"""Temporary storage that a process shares with its forked children.

It starts in memory and moves to files that have no names, so nothing is left behind however the process ends.
Each process writes to a file of its own, since the kernel lets only one write to a file at a time.
"""

import os
import tempfile
import threading
from typing import IO, Final

from kvwatch.base.errors import KvwatchError

MAX_IN_MEMORY_BYTES: Final = 16 << 20
KEEP_FREE_BYTES: Final = 256 << 20  # a worker may be logging to the same disk
_FILE_SPAN_BYTES: Final = 1 << 48  # the offsets in file n start at n times this


class Scratch:
    """Bytes that any process can append, and any process can then read by their offset."""

    def __init__(self) -> None:
        self._memory = bytearray()
        self._files: list[IO[bytes]] = []  # the parent's, and then one for each child
        self._own = 0

    def share(self, children: int) -> bool:
        """Prepares for writes from forked processes. False where no directory is writable."""
        try:
            self._open(1 + children)
        except KvwatchError:
            return False
        return True

    def become(self, child: int) -> None:
        """Call this in each child, with its number. Children are counted from 0."""
        self._own = 1 + child

    def append(self, data: bytes) -> int:
        """Returns its offset. What one process appends lies in that order, without gaps."""
        offset_bytes = len(self._memory)
        if not self._files and offset_bytes + len(data) <= MAX_IN_MEMORY_BYTES:
            self._memory += data
            return offset_bytes
        self._open(1)
        return self._own * _FILE_SPAN_BYTES + _append(self._files[self._own].fileno(), data)

    def read(self, offset_bytes: int, size_bytes: int) -> bytes:
        if not self._files:
            return bytes(self._memory[offset_bytes : offset_bytes + size_bytes])
        number, offset_bytes = divmod(offset_bytes, _FILE_SPAN_BYTES)
        return os.pread(self._files[number].fileno(), size_bytes, offset_bytes)

    def close(self) -> None:
        self._memory = bytearray()
        for file in self._files:
            # Freeing a large file takes the kernel a while, in which the results can be written.
            threading.Thread(target=file.close, name="scratch").start()

    def _open(self, count: int) -> None:
        while len(self._files) < count:
            try:
                file = tempfile.TemporaryFile(buffering=0, prefix="kvwatch-")  # noqa: SIM115
            except OSError as error:
                raise KvwatchError(f"cannot make a temporary file ({error.strerror}); set TMPDIR") from None
            try:
                _append(file.fileno(), bytes(self._memory))
            except KvwatchError:
                file.close()
                raise
            self._files.append(file)
            self._memory = bytearray()


def _append(descriptor: int, data: bytes) -> int:
    try:
        disk = os.fstatvfs(descriptor)
        keep_free_bytes = min(KEEP_FREE_BYTES, disk.f_blocks * disk.f_frsize // 10)
        if disk.f_bavail * disk.f_frsize - len(data) < keep_free_bytes:
            raise _no_room("nearly full")
        offset_bytes = os.lseek(descriptor, 0, os.SEEK_END)
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError as error:
        raise _no_room(error.strerror or "") from None
    return offset_bytes


def _no_room(reason: str) -> KvwatchError:
    return KvwatchError(
        f"no room for temporary data in {tempfile.gettempdir()} ({reason}); "
        "set TMPDIR to a disk that can hold the logs uncompressed"
    )
