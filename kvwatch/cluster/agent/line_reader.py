"""Gives back this node's recent lines of any trace, by reading them again from where the ring says they lie.

A busy log is rotated and gzipped sooner than the question comes, and a line in a gzip costs a pass through the file.
So plain files are held open for as long as the ring points into them. All reading is done in short steps.
"""

import asyncio
import os
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import Final

from kvwatch.cluster.agent.line_index import MAX_LINES_PER_TRACE, LineIndex
from kvwatch.cluster.protocol import MAX_TRACE_BYTES, fingerprint
from kvwatch.logs.event import Event
from kvwatch.logs.parser import Parser
from kvwatch.tail import framing
from kvwatch.tail.content import Inflater
from kvwatch.tail.disk_file import DiskFile
from kvwatch.tail.log_file import BLOCK_BYTES
from kvwatch.tail.tailer import Tailer

MAX_HELD_FILES: Final = 128
_STEPS_PER_TURN: Final = 1000

Spans = dict[int, tuple[int, int]]  # the first and the last byte, by file


class _File:
    """Offsets must not go back from one read to the next."""

    def __init__(self, descriptor: int, compressed: bool) -> None:
        self._descriptor = descriptor
        self._inflater = Inflater() if compressed else None

    async def read(self, offset: int, size: int) -> bytes:
        try:
            if self._inflater is None:
                return os.pread(self._descriptor, size, offset)
            while not self._inflater.approach(self._descriptor, offset):  # noqa: ASYNC110
                await asyncio.sleep(0)
            return self._inflater.read(self._descriptor, offset, size)
        except OSError:
            return b""


class LineReader:
    def __init__(self, ring: LineIndex, tailer: Tailer, dropped: Counter[str]) -> None:
        self.ring = ring
        self.unbuilt: Spans = {}  # what the ring of the process before this one covered
        self._tailer = tailer
        self._dropped = dropped
        self._held: dict[int, int] = {}  # descriptors by file, the least recently written first

    def add(self, events: list[Event]) -> None:
        self.ring.add(events, time.monotonic())
        source = events[0].source
        if source in self._held:
            self._held[source] = self._held.pop(source)
        elif (copy := self._copy(source)) is not None and not copy.compressed:
            with suppress(OSError):
                self._held[source] = os.dup(copy.descriptor())
            if len(self._held) > MAX_HELD_FILES:
                os.close(self._held.pop(next(iter(self._held))))

    def expire(self, now_s: float) -> None:
        self.ring.expire(now_s)
        for source in self._held.keys() - self.ring.spans().keys():
            os.close(self._held.pop(source))

    def spans(self) -> Spans:
        spans = self.ring.spans()
        for source, (start, end) in self.unbuilt.items():
            other_start, other_end = spans.get(source, (start, end))
            spans[source] = min(start, other_start), max(end, other_end)
        return spans

    async def rebuild(self) -> None:
        """Saving the ring would write tens of megabytes with each checkpoint; parsing again costs only a restart."""
        for source, (offset, end) in sorted(self.unbuilt.items()):
            with self._open(source) as file:
                while file is not None and offset < end:
                    data = await _whole_records(file, offset, end)
                    if not data:
                        break
                    if events := Parser().parse(data.decode("latin-1"), source, offset):
                        self.add(events)
                    offset += len(data)
                    await asyncio.sleep(0)
            del self.unbuilt[source]

    async def lines(self, wanted: set[int], shipped: dict[int, int]) -> AsyncIterator[tuple[int, str]]:
        """Yields fingerprints and records. `shipped` has the number of lines that some traces have sent already."""
        places: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)
        steps = 0
        for trace in wanted:
            found = self.ring.find(trace)
            self._dropped["lines"] += len(found) == MAX_LINES_PER_TRACE
            if len(found) != shipped.pop(trace, 0):
                room_bytes = MAX_TRACE_BYTES
                for source, offset, length in found:
                    room_bytes -= length
                    self._dropped["lines"] += room_bytes < 0
                    if room_bytes >= 0:
                        places[source].append((offset, length, trace))
            steps += 1 + len(found)
            if steps >= _STEPS_PER_TURN:
                steps = 0
                await asyncio.sleep(0)
        parser = Parser()
        for source, in_file in places.items():
            with self._open(source) as file:
                for step, (offset, length, trace) in enumerate(sorted(in_file)):
                    data = await file.read(offset, length) if file else b""
                    events = parser.parse(data.decode("latin-1"), keep_text=True)
                    if not events:
                        self._dropped["lines"] += 1
                    elif fingerprint(events[0].trace_id) == trace:
                        yield trace, events[0].text
                    if step % _STEPS_PER_TURN == 0:
                        await asyncio.sleep(0)

    def _copy(self, source: int) -> DiskFile | None:
        files = (file for stream in self._tailer.streams.values() for file in stream.files)
        return next((file.copies[0] for file in files if file.at.number == source and file.copies), None)

    @contextmanager
    def _open(self, source: int) -> Iterator[_File | None]:
        """With a descriptor of its own, since the tailer and `expire` close theirs at any time."""
        copy, descriptor, compressed = self._copy(source), None, False
        with suppress(OSError):
            held = self._held.get(source)
            # A file that was copied and truncated has other content by now.
            if held is not None and (copy is None or (copy.compressed and os.fstat(held).st_nlink == 0)):
                descriptor = os.dup(held)
            elif copy is not None:
                descriptor, compressed = os.dup(copy.descriptor()), copy.compressed
        try:
            yield None if descriptor is None else _File(descriptor, compressed)
        finally:
            if descriptor is not None:
                os.close(descriptor)


async def _whole_records(file: _File, offset: int, end: int) -> bytes:
    for size in (BLOCK_BYTES, framing.MAX_RECORD_BYTES):
        data = await file.read(offset, min(size, end - offset))
        whole = len(data) if len(data) < size else framing.cut(data).certain
        if whole:
            return data[:whole]
    return data
