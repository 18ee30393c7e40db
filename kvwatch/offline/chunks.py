"""Handles a file as an iterator of bounded chunks of bytes: peeks at it, decompresses it, or lets a library read it."""

import bz2
import io
import lzma
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO, Any, Final

HEAD_BYTES: Final = 512
MAX_INDEX_BYTES: Final = 16 << 20  # a zip's directory or a tar's extended header, which are read whole
_MAX_XZ_MEMORY_BYTES: Final = 80 << 20
CHUNK_BYTES: Final = 256 << 10

_GZIP: Final = b"\x1f\x8b\x08"
_BZIP2: Final = tuple(b"BZh%d1AY&SY" % level for level in range(1, 10))
_XZ: Final = b"\xfd7zXZ\0"
COMPRESSED: Final = (_GZIP, _XZ, *_BZIP2)

# What the standard library's readers raise on damaged or encrypted input.
DAMAGE: Final = (
    OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile,
    struct.error, OverflowError,
)  # fmt: skip


class Unreadable(Exception):
    """The rest of a file cannot be read. The message says why, and follows the file's name: "is cut short"."""


class OverLimit(Exception):
    """An input passed a limit, so all the rest of it is given up. The message says which limit."""


def read_chunks(read: Callable[[int], bytes]) -> Iterator[bytes]:
    return guarded(iter(lambda: read(CHUNK_BYTES), b""))


def guarded(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The same chunks, with any sign of damage raised as Unreadable."""
    try:
        yield from chunks
    except ConnectionError:  # not damage: a child could not report progress to its parent
        raise
    except DAMAGE as error:
        yield from failing(error)


def failing(error: Exception) -> Iterator[bytes]:
    """No chunks: reading them raises Unreadable."""
    yield from ()
    if isinstance(error, Unreadable | OverLimit):
        raise error
    raise Unreadable(f"is damaged or cut short ({getattr(error, 'strerror', None) or error})")


def peek(chunks: Iterator[bytes], size_bytes: int = HEAD_BYTES) -> tuple[bytes, Iterator[bytes]]:
    """The first bytes, and all the chunks again. Damage after the first bytes is raised only when it is reached."""
    first = b""
    try:
        while len(first) < size_bytes and (chunk := next(chunks, None)) is not None:
            first += chunk
    except (Unreadable, OverLimit) as error:
        if not first:
            raise
        chunks = failing(error)
    return first[:size_bytes], chain([first], chunks)


def decompressed(head: bytes, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Unlike `gzip.open` and its kin, this yields everything before any damage. Streams may be concatenated."""
    decoder: Any = None
    for chunk in chunks:
        more = False
        while chunk or more:
            if decoder is None:
                if not (chunk := chunk.lstrip(b"\0")):
                    break
                decoder = _decoder(head)
            output = decoder.decompress(chunk, CHUNK_BYTES)
            chunk, more = getattr(decoder, "unconsumed_tail", b""), len(output) == CHUNK_BYTES
            if decoder.eof:
                chunk, more, decoder = decoder.unused_data, False, None
            if output:
                yield output
    if decoder is not None:
        raise Unreadable("is cut short")


def _decoder(head: bytes) -> Any:
    if head.startswith(_GZIP):
        return zlib.decompressobj(zlib.MAX_WBITS | 16)
    return lzma.LZMADecompressor(memlimit=_MAX_XZ_MEMORY_BYTES) if head.startswith(_XZ) else bz2.BZ2Decompressor()


class ForwardFile:
    """Lets tarfile read chunks as if they were a file. It can seek only forward."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._chunk = b""
        self._chunk_start = 0
        self._position = 0
        self.last_read = b""
        self.header_bytes: int | None = 0  # read so far for the next member's headers; None while its content is read

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> int:
        if position < self._chunk_start:
            raise Unreadable("is damaged (its members overlap)")
        self._position = position
        return position

    def read(self, size: int) -> bytes:
        if self.header_bytes is not None:  # newer Pythons read one long header in many pieces
            self.header_bytes += size
        _refuse_large_index(self.header_bytes or size)
        parts = []
        while size > 0:
            at = self._position - self._chunk_start
            if at < len(self._chunk):
                parts.append(self._chunk[at : at + size])
                self._position += len(parts[-1])
                size -= len(parts[-1])
            elif (chunk := next(self._chunks, None)) is not None:
                self._chunk_start, self._chunk = self._chunk_start + len(self._chunk), chunk
            else:
                break
        self.last_read = b"".join(parts)
        return self.last_read


class BoundedReads:
    """Lets zipfile read a file, but refuses a single read so large that it would fill memory."""

    def __init__(self, file: IO[bytes], on_read: Callable[[int], None]) -> None:
        self._file = file
        self._on_read = on_read
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, size: int = io.DEFAULT_BUFFER_SIZE * 16) -> bytes:
        _refuse_large_index(size)
        data = self._file.read(size)
        self._on_read(len(data))
        return data


def _refuse_large_index(size_bytes: int) -> None:
    if size_bytes > MAX_INDEX_BYTES:
        raise Unreadable(f"has an index of more than {MAX_INDEX_BYTES >> 20} MiB")
