"""Opens whatever wraps a log. Formats are known by content, never by name, and nothing is unpacked to disk by name."""

import bz2
import io
import lzma
import shutil
import struct
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import IO, Any, Final, NamedTuple

HEAD_BYTES: Final = 512
MAX_DEPTH: Final = 8  # layers: a .gz in a .tar.gz in a .zip has four
MAX_EXPANSION: Final = 2000  # one layer of deflate reaches 1,032; real logs reach about 15
FREE_EXPANSION_BYTES: Final = 256 << 20
MAX_MEMBERS: Final = 100_000
MAX_NESTED_ZIP_BYTES: Final = 8 << 30
_MAX_INDEX_BYTES: Final = 16 << 20  # a zip's directory or a tar's extended header, which are read whole
_MAX_XZ_MEMORY_BYTES: Final = 80 << 20
_CHUNK_BYTES: Final = 256 << 10

_GZIP: Final = b"\x1f\x8b\x08"
_BZIP2: Final = tuple(b"BZh%d1AY&SY" % level for level in range(1, 10))
_XZ: Final = b"\xfd7zXZ\0"
_ZIP: Final = (b"PK\x03\x04", b"PK\x05\x06")
_UNSUPPORTED: Final = {b"\x28\xb5\x2f\xfd": "zstd", b"7z\xbc\xaf": "7z", b"Rar!\x1a": "rar", b"\x04\x22\x4d\x18": "lz4"}
# kvwatch's own pages and database quote log lines, and often lie beside the logs.
_NEVER_LOGS: Final = (b"\x7fELF", b"\x89PNG", b"%PDF", b"SQLite format 3", b"<!doctype html", b"<!DOCTYPE html")

# What the standard library's readers raise on damaged or encrypted input.
_DAMAGE: Final = (
    OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile,
    struct.error, OverflowError,
)  # fmt: skip


class Unreadable(Exception):
    """The rest of a file cannot be had; the message says why."""


class OverLimit(Exception):
    """The rest of a whole input is given up."""


class Member(NamedTuple):
    """`chunks` must be used up or dropped before the next member is asked for, and may raise Unreadable."""

    name: str
    chunks: Iterator[bytes]


def is_plain_text(head: bytes) -> bool:
    wrapped = head.startswith((_GZIP, _XZ, *_BZIP2, *_ZIP, *_UNSUPPORTED, *_NEVER_LOGS)) or _is_tar(head)
    return not wrapped and b"\0" not in head and not head.startswith((b"\xff\xfe", b"\xfe\xff"))


def _is_tar(head: bytes) -> bool:
    if len(head) < HEAD_BYTES or b"\0" not in head:
        return False
    try:
        tarfile.TarInfo.frombuf(head[:HEAD_BYTES], "utf-8", "replace")
    except tarfile.HeaderError:
        return False
    return True


class Unwrapper:
    """Reads one input, within limits that hold for all its layers together. Raises OverLimit past them."""

    def __init__(self, file: IO[bytes], on_read: Callable[[int], None], size_bytes: int | None = None) -> None:
        self._file = file
        self._on_read = on_read
        self._left_bytes = sys.maxsize if size_bytes is None else size_bytes
        self._allowed_bytes = FREE_EXPANSION_BYTES
        self._members = 0

    def members(self, name: str) -> Iterator[Member]:
        return self._open(name, _guarded(self._raw()), 0)

    def _raw(self) -> Iterator[bytes]:
        while chunk := self._file.read(min(_CHUNK_BYTES, self._left_bytes)):
            self._left_bytes -= len(chunk)
            self._consumed(len(chunk))
            yield chunk

    def _consumed(self, size_bytes: int) -> None:
        self._allowed_bytes += size_bytes * MAX_EXPANSION
        self._on_read(size_bytes)

    def _expanded(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._allowed_bytes -= len(chunk)
            if self._allowed_bytes < 0:
                raise OverLimit(f"expands more than {MAX_EXPANSION:,}-fold; the rest was not read")
            yield chunk

    def _open(self, name: str, chunks: Iterator[bytes], depth: int) -> Iterator[Member]:
        try:
            if depth > MAX_DEPTH:
                raise Unreadable(f"is wrapped more than {MAX_DEPTH} deep")
            head, chunks = _peek(chunks)
            if head.startswith((_GZIP, _XZ, *_BZIP2)):
                yield from self._open(name, self._expanded(_decompressed(head, chunks)), depth + 1)
            elif _is_tar(head):
                yield from self._tar(name, chunks, depth + 1)
            elif head.startswith(_ZIP):
                yield from self._zip(name, chunks, depth + 1)
            elif unsupported := [kind for magic, kind in _UNSUPPORTED.items() if head.startswith(magic)]:
                raise Unreadable(f"is packed with {unsupported[0]}; unpack it first")
            else:
                yield Member(name, iter(()) if head.startswith(_NEVER_LOGS) else chunks)
        except (Unreadable, *_DAMAGE) as error:
            yield Member(name, _failing(error))

    def _count_member(self) -> None:
        self._members += 1
        if self._members > MAX_MEMBERS:
            raise OverLimit(f"holds more than {MAX_MEMBERS:,} files; the rest was not read")

    def _tar(self, name: str, chunks: Iterator[bytes], depth: int) -> Iterator[Member]:
        stream: Any = _ForwardFile(chunks)
        archive: Any = tarfile.TarFile(fileobj=stream, ignore_zeros=True, errors="replace")  # zeros: `cat a.tar b.tar`
        while (entry := archive.next()) is not None:
            archive.members.clear()
            self._count_member()
            if entry.isreg():
                content = _chunks(archive.extractfile(entry).read1)
                content = self._expanded(content) if entry.issparse() else content
                yield from self._open(f"{name}!{entry.name}", content, depth)

    def _zip(self, name: str, chunks: Iterator[bytes], depth: int) -> Iterator[Member]:
        with ExitStack() as stack:
            in_place = depth == 1 and self._file.seekable()
            file = self._file if in_place else _spooled(chunks, stack)
            guarded: Any = _BoundedReads(file, self._consumed if in_place else lambda size: None)
            archive = stack.enter_context(zipfile.ZipFile(guarded))
            for entry in archive.infolist():
                self._count_member()
                if not entry.is_dir():
                    content = self._expanded(_guarded(_zip_content(archive, entry)))
                    yield from self._open(f"{name}!{entry.filename}", content, depth)


def _zip_content(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    if entry.flag_bits & 1:
        raise Unreadable("is encrypted; unpack it first")
    # zipfile bounds the output of one read for deflate only.
    bounded = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if not bounded and entry.file_size > MAX_EXPANSION * entry.compress_size:
        raise Unreadable(f"expands more than {MAX_EXPANSION:,}-fold")
    with archive.open(entry) as file:
        yield from _chunks(lambda size: file.read(size if bounded else 4096))


def _spooled(chunks: Iterator[bytes], stack: ExitStack) -> IO[bytes]:
    """A zip's directory is at its end, so one that comes as a stream has to be stored first."""
    file = stack.enter_context(tempfile.SpooledTemporaryFile(_MAX_INDEX_BYTES // 4, prefix="kvwatch-"))  # noqa: SIM115
    room_bytes = min(MAX_NESTED_ZIP_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 2)
    for chunk in chunks:
        file.write(chunk)
        if file.tell() > room_bytes:
            raise Unreadable("is too large for a zip inside an archive or pipe; unpack the outer layer first")
    return file


def _chunks(read: Callable[[int], bytes]) -> Iterator[bytes]:
    return _guarded(iter(lambda: read(_CHUNK_BYTES), b""))


def _guarded(chunks: Iterator[bytes]) -> Iterator[bytes]:
    try:
        yield from chunks
    except ConnectionError:  # not the file's: progress could not be reported
        raise
    except _DAMAGE as error:
        yield from _failing(error)


def _failing(error: Exception) -> Iterator[bytes]:
    yield from ()
    if isinstance(error, Unreadable):
        raise error
    raise Unreadable(f"is damaged or cut short ({getattr(error, 'strerror', None) or error})")


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """A failure behind the first bytes is put off until they have been read."""
    first = b""
    try:
        while len(first) < HEAD_BYTES and (chunk := next(chunks, None)) is not None:
            first += chunk
    except Unreadable as error:
        if not first:
            raise
        chunks = _failing(error)

    def again() -> Iterator[bytes]:
        yield first
        yield from chunks

    return first[:HEAD_BYTES], again()


def _decompressed(head: bytes, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Gives all that precedes any damage, which the standard file classes do not. Streams may be concatenated."""
    decoder: Any = None
    try:
        for chunk in chunks:
            more = False
            while chunk or more:
                if decoder is None:
                    if not (chunk := chunk.lstrip(b"\0")):
                        break
                    decoder = _decoder(head)
                output = decoder.decompress(chunk, _CHUNK_BYTES)
                chunk, more = getattr(decoder, "unconsumed_tail", b""), len(output) == _CHUNK_BYTES
                if decoder.eof:
                    chunk, more, decoder = decoder.unused_data, False, None
                if output:
                    yield output
    except _DAMAGE as error:
        yield from _failing(error)
    if decoder is not None:
        raise Unreadable("is cut short")


def _decoder(head: bytes) -> Any:
    if head.startswith(_GZIP):
        return zlib.decompressobj(zlib.MAX_WBITS | 16)
    return lzma.LZMADecompressor(memlimit=_MAX_XZ_MEMORY_BYTES) if head.startswith(_XZ) else bz2.BZ2Decompressor()


class _ForwardFile:
    """As much of a file as tarfile needs, over chunks that can be read only once."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._chunk = b""
        self._chunk_start = 0
        self._position = 0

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
        _refuse_large_index(size)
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
        return b"".join(parts)


class _BoundedReads:
    """As much of a file as zipfile needs."""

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
    if size_bytes > _MAX_INDEX_BYTES:
        raise Unreadable(f"has an index of more than {_MAX_INDEX_BYTES >> 20} MiB")
