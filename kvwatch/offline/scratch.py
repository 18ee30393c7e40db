"""Temporary storage that forked workers share.

It starts in memory and moves to one file that has no name, so nothing is left behind however the process ends.
"""

import fcntl
import os
import tempfile
import threading
from typing import IO, Final

from kvwatch.errors import KvwatchError

MAX_IN_MEMORY_BYTES: Final = 16 << 20
KEEP_FREE_BYTES: Final = 256 << 20  # a worker may be logging to the same disk


class Scratch:
    def __init__(self) -> None:
        self._memory = bytearray()
        self._file: IO[bytes] | None = None

    def share(self) -> bool:
        """Prepares for writes from forked processes. False where no directory is writable."""
        try:
            self._open()
        except KvwatchError:
            return False
        return True

    def append(self, *parts: bytes) -> int:
        """Returns the offset from which the parts lie, one after the other."""
        offset_bytes = len(self._memory)
        if self._file is None and offset_bytes + sum(map(len, parts)) <= MAX_IN_MEMORY_BYTES:
            self._memory += b"".join(parts)
            return offset_bytes
        return _append(self._open().fileno(), *parts)

    def read(self, offset_bytes: int, size_bytes: int) -> bytes:
        if self._file is None:
            return bytes(self._memory[offset_bytes : offset_bytes + size_bytes])
        return os.pread(self._file.fileno(), size_bytes, offset_bytes)

    def close(self) -> None:
        self._memory = bytearray()
        if self._file is not None:
            # Freeing a large file takes the kernel a while, in which the results can be written.
            threading.Thread(target=self._file.close, name="scratch").start()

    def _open(self) -> IO[bytes]:
        if self._file is None:
            try:
                file = tempfile.TemporaryFile(prefix="kvwatch-")  # noqa: SIM115
            except OSError as error:
                raise KvwatchError(f"cannot make a temporary file ({error.strerror}); set TMPDIR") from None
            try:
                _append(file.fileno(), bytes(self._memory))
            except KvwatchError:
                file.close()
                raise
            self._file, self._memory = file, bytearray()
        return self._file


def _append(descriptor: int, *parts: bytes) -> int:
    size_bytes = sum(map(len, parts))
    try:
        disk = os.fstatvfs(descriptor)
        keep_free_bytes = min(KEEP_FREE_BYTES, disk.f_blocks * disk.f_frsize // 10)
        if disk.f_bavail * disk.f_frsize - size_bytes < keep_free_bytes:
            raise _no_room("nearly full")
        offset_bytes = at = _reserve(descriptor, size_bytes)
        for rest in parts:
            while rest:
                written = os.pwrite(descriptor, rest, at)
                rest, at = rest[written:], at + written
    except OSError as error:
        raise _no_room(error.strerror or "") from None
    return offset_bytes


def _reserve(descriptor: int, size_bytes: int) -> int:
    fcntl.lockf(descriptor, fcntl.LOCK_EX)
    try:
        end = os.fstat(descriptor).st_size
        os.ftruncate(descriptor, end + size_bytes)
    finally:
        fcntl.lockf(descriptor, fcntl.LOCK_UN)
    return end


def _no_room(reason: str) -> KvwatchError:
    return KvwatchError(
        f"no room for temporary data in {tempfile.gettempdir()} ({reason}); "
        "set TMPDIR to a disk that can hold the logs uncompressed"
    )
