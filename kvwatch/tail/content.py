"""Reads a file's decompressed bytes by offset, whether it is plain or gzip."""

import os
import zlib
from typing import Final

GZIP_MAGIC: Final = b"\x1f\x8b"
_INPUT_BYTES: Final = 64 << 10
_SKIP_STEP_BYTES: Final = 4 << 20  # about 10 ms
_GZIP_WINDOW: Final = 31


class Inflater:
    """Moves forward through a gzip file, which may be half written, damaged or have several members."""

    def __init__(self) -> None:
        self.complete = False  # the last member's end was reached
        self.damaged = False
        self._zlib = zlib.decompressobj(_GZIP_WINDOW)
        self._input = b""
        self._input_offset = 0
        self._buffer = b""
        self._buffer_offset = 0

    def approach(self, descriptor: int, offset: int) -> bool:
        """Takes one bounded step towards `offset`. True once it is reached, or the file has ended."""
        missing = offset - self._buffer_offset - len(self._buffer)
        if missing <= 0:
            return True
        skipped = len(self._inflate(descriptor, min(missing, _SKIP_STEP_BYTES)))
        self._buffer_offset += len(self._buffer) + skipped
        self._buffer = b""
        return skipped == missing or skipped < _SKIP_STEP_BYTES

    def read(self, descriptor: int, offset: int, size: int) -> bytes:
        """Offsets must not go back from one call to the next."""
        while not self.approach(descriptor, offset):
            pass
        if offset > self._buffer_offset + len(self._buffer):
            return b""
        start = offset - self._buffer_offset
        if start + size > len(self._buffer):
            kept = self._buffer[start:]
            self._buffer = kept + self._inflate(descriptor, max(size - len(kept), _INPUT_BYTES))
            self._buffer_offset, start = offset, 0
        return self._buffer[start : start + size]

    def _inflate(self, descriptor: int, size: int) -> bytes:
        parts: list[bytes] = []
        while size > 0 and not self.damaged:
            if not self._input:
                self._input = os.pread(descriptor, _INPUT_BYTES, self._input_offset)
                self._input_offset += len(self._input)
            starved = not self._input
            if self._zlib.eof:
                self.complete = starved or not GZIP_MAGIC.startswith(self._input[:2])
                if self.complete:
                    break
                self._zlib = zlib.decompressobj(_GZIP_WINDOW)
            try:
                part = self._zlib.decompress(self._input, size)
            except zlib.error:
                self.damaged = True
                break
            self._input = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
            if starved and not part and not self._zlib.eof:
                break
            parts.append(part)
            size -= len(part)
        return b"".join(parts)


class ContentReader:
    """Reads one file through a descriptor of its own, so it works on after the file is renamed or deleted.

    In a gzip, offsets must not go back from one read to the next. Whoever gets one must close it.
    Offsets are those from before `cut_bytes` were cut off its head. Those bytes read as NULs.
    """

    def __init__(self, descriptor: int, compressed: bool, cut_bytes: int = 0) -> None:
        self._cut_bytes = cut_bytes
        self.compressed = compressed
        self._descriptor = os.dup(descriptor)
        self._inflater = Inflater() if compressed else None

    def approach(self, offset: int) -> bool:
        """Takes one short step through a gzip towards `offset`. True once a read there will be quick."""
        return self._inflater is None or self._inflater.approach(self._descriptor, offset - self._cut_bytes)

    def read(self, offset: int, size: int) -> bytes:
        gone, offset = bytes(min(size, max(0, self._cut_bytes - offset))), max(0, offset - self._cut_bytes)
        if self._inflater is None:
            return gone + os.pread(self._descriptor, size - len(gone), offset)
        return gone + self._inflater.read(self._descriptor, offset, size - len(gone))

    def is_deleted(self) -> bool:
        return os.fstat(self._descriptor).st_nlink == 0

    def duplicate(self) -> "ContentReader":
        """Another reader of the same file, which is closed on its own."""
        return ContentReader(self._descriptor, self.compressed, self._cut_bytes)

    def close(self) -> None:
        os.close(self._descriptor)


def stated_size(descriptor: int, compressed_bytes: int) -> int:
    """The decompressed size, modulo 4 GiB, that a complete gzip file ends with."""
    return int.from_bytes(os.pread(descriptor, 4, max(0, compressed_bytes - 4)), "little")
