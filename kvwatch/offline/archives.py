"""Opens the compression and archives around a log. Formats are known by content.

Nothing is unpacked to disk under a member's name.
"""

import shutil
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import IO, Any, Final, NamedTuple

from kvwatch.offline.chunks import (
    CHUNK_BYTES,
    COMPRESSED,
    DAMAGE,
    HEAD_BYTES,
    MAX_INDEX_BYTES,
    BoundedReads,
    ForwardFile,
    OverLimit,
    Unreadable,
    decompressed,
    failing,
    guarded,
    peek,
    read_chunks,
)

MAX_DEPTH: Final = 8  # layers: a .gz in a .tar.gz in a .zip has four
MAX_EXPANSION: Final = 2000  # one layer of deflate reaches 1,032; real logs reach about 15
FREE_EXPANSION_BYTES: Final = 256 << 20
MAX_MEMBERS: Final = 100_000
MAX_NESTED_ZIP_BYTES: Final = 8 << 30

_ZIP: Final = (b"PK\x03\x04", b"PK\x05\x06")
_UNSUPPORTED: Final = {b"\x28\xb5\x2f\xfd": "zstd", b"7z\xbc\xaf": "7z", b"Rar!\x1a": "rar", b"\x04\x22\x4d\x18": "lz4"}
# kvwatch's own pages and database quote log lines, and often lie beside the logs.
_NEVER_LOGS: Final = (b"\x7fELF", b"\x89PNG", b"%PDF", b"SQLite format 3", b"<!doctype html", b"<!DOCTYPE html")


class InnerFile(NamedTuple):
    """A file with all its wrapping taken off. A member of an archive is named `archive!member`.

    Use up or drop `chunks` before asking for the next file. Reading them may raise Unreadable.
    """

    name: str
    chunks: Iterator[bytes]


def is_plain_text(head: bytes) -> bool:
    """Whether a file that starts like this can be read from the middle: it is neither wrapped nor UTF-16."""
    wrapped = head.startswith((*COMPRESSED, *_ZIP, *_UNSUPPORTED, *_NEVER_LOGS)) or _is_tar(head)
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
    """Finds the files inside one input. Its limits hold for all layers together; past them it raises OverLimit.

    `on_read` is told of the bytes read from `file`, and `size_bytes` stops the reading early.
    """

    def __init__(self, file: IO[bytes], on_read: Callable[[int], None], size_bytes: int | None = None) -> None:
        self._file = file
        self._on_read = on_read
        self._left_bytes = sys.maxsize if size_bytes is None else size_bytes
        self._allowed_bytes = FREE_EXPANSION_BYTES
        self._members = 0

    def inner_files(self, name: str) -> Iterator[InnerFile]:
        return self._open(name, guarded(self._raw()), 0)

    def _raw(self) -> Iterator[bytes]:
        while chunk := self._file.read(min(CHUNK_BYTES, self._left_bytes)):
            self._left_bytes -= len(chunk)
            self._consumed(len(chunk))
            yield chunk

    def _consumed(self, size_bytes: int) -> None:
        self._allowed_bytes += size_bytes * MAX_EXPANSION
        self._on_read(size_bytes)

    def _expanded(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in guarded(chunks):
            self._allowed_bytes -= len(chunk)
            if self._allowed_bytes < 0:
                raise OverLimit(f"expands more than {MAX_EXPANSION:,}-fold; the rest was not read")
            yield chunk

    def _open(self, name: str, chunks: Iterator[bytes], depth: int) -> Iterator[InnerFile]:
        try:
            if depth > MAX_DEPTH:
                raise Unreadable(f"is wrapped more than {MAX_DEPTH} deep")
            head, chunks = peek(chunks)
            if head.startswith(COMPRESSED):
                yield from self._open(name, self._expanded(decompressed(head, chunks)), depth + 1)
            elif _is_tar(head):
                yield from self._tar(name, chunks, depth + 1)
            elif head.startswith(_ZIP):
                yield from self._zip(name, chunks, depth + 1)
            elif unsupported := [kind for magic, kind in _UNSUPPORTED.items() if head.startswith(magic)]:
                raise Unreadable(f"is packed with {unsupported[0]}; unpack it first")
            else:
                yield InnerFile(name, iter(()) if head.startswith(_NEVER_LOGS) else chunks)
        except (Unreadable, *DAMAGE) as error:
            yield InnerFile(name, failing(error))

    def _count_member(self) -> None:
        self._members += 1
        if self._members > MAX_MEMBERS:
            raise OverLimit(f"holds more than {MAX_MEMBERS:,} files; the rest was not read")

    def _tar(self, name: str, chunks: Iterator[bytes], depth: int) -> Iterator[InnerFile]:
        for archive, entry in _tar_entries(ForwardFile(chunks)):
            self._count_member()
            if entry.isreg():
                content = read_chunks(archive.extractfile(entry).read1)
                content = self._expanded(content) if entry.issparse() else content
                yield from self._open(f"{name}!{entry.name}", content, depth)

    def _zip(self, name: str, chunks: Iterator[bytes], depth: int) -> Iterator[InnerFile]:
        with ExitStack() as stack:
            in_place = depth == 1 and self._file.seekable()
            file = self._file if in_place else _spooled(chunks, stack)
            bounded: Any = BoundedReads(file, self._consumed if in_place else lambda size: None)
            archive = stack.enter_context(zipfile.ZipFile(bounded))
            for entry in archive.infolist():
                self._count_member()
                if not entry.is_dir():
                    content = self._expanded(_zip_content(archive, entry))
                    yield from self._open(f"{name}!{entry.filename}", content, depth)


def _tar_entries(stream: Any) -> Iterator[tuple[Any, tarfile.TarInfo]]:
    """tarfile stops quietly at zeros, though another archive may follow, and just as quietly at a broken header."""
    while True:
        stream.header_bytes = 0
        archive: Any = tarfile.TarFile(fileobj=stream, errors="replace")
        for entry in archive:
            archive.members.clear()
            stream.header_bytes = None
            yield archive, entry
            stream.header_bytes = 0
        if not stream.last_read:
            return
        if stream.last_read.strip(b"\0"):
            raise Unreadable("is damaged (a header is broken)")


def _zip_content(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    if entry.flag_bits & 1:
        raise Unreadable("is encrypted; unpack it first")
    # zipfile bounds the output of one read for deflate only.
    bounded = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if not bounded and entry.file_size > MAX_EXPANSION * entry.compress_size:
        raise Unreadable(f"expands more than {MAX_EXPANSION:,}-fold")
    with archive.open(entry) as file:
        yield from read_chunks(lambda size: file.read(size if bounded else 4096))


def _spooled(chunks: Iterator[bytes], stack: ExitStack) -> IO[bytes]:
    """A zip's directory is at its end, so one that comes as a stream has to be stored first."""
    file = stack.enter_context(tempfile.SpooledTemporaryFile(MAX_INDEX_BYTES // 4, prefix="kvwatch-"))  # noqa: SIM115
    room_bytes = min(MAX_NESTED_ZIP_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 2)
    for chunk in chunks:
        file.write(chunk)
        if file.tell() > room_bytes:
            raise Unreadable("is too large for a zip inside an archive or pipe; unpack the outer layer first")
    return file
