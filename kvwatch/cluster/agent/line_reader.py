"""Gives back this node's recent lines of any trace, by reading them again from their files."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Final

from kvwatch.cluster.protocol import fingerprint
from kvwatch.fast.line_index import LineIndex
from kvwatch.logs.cut import MAX_TRACE_BYTES, MAX_TRACE_RECORDS, NOT_READ, TOO_LONG, cut_mark
from kvwatch.logs.event import Event
from kvwatch.logs.parser import Parser
from kvwatch.logs.records import MAX_RECORD_BYTES
from kvwatch.tail import framing
from kvwatch.tail.content import ContentReader
from kvwatch.tail.log_file import BLOCK_BYTES

_STEPS_PER_TURN: Final = 1000

Spans = dict[int, tuple[int, int]]  # the first and the last byte, by file


class LineReader:
    """Indexes each line that the daemon reads, and reads it again when another node asks. It works in short steps.

    A busy log is rotated and gzipped before that happens, and a line in a gzip costs a pass through the file. So
    plain files are held open for as long as the index points into them.
    """

    def __init__(
        self,
        index: LineIndex,
        open_content: Callable[[int], ContentReader | None],
        max_held_files: int,
        dropped: Counter[str],
    ) -> None:
        self.index = index
        self.unbuilt: Spans = {}  # what the index of the process before this one covered
        self._open_content = open_content
        self._max_held_files = max_held_files
        self._dropped = dropped
        self._held: dict[int, ContentReader] = {}  # the least recently written first

    def add(self, events: list[Event]) -> None:
        """`events` follow each other in one file."""
        source, end = events[0].source, events[-1].offset + events[-1].length
        trace_ids, offsets = [event.trace_id for event in events], [event.offset for event in events]
        self.index.add(source, trace_ids, offsets, end, time.monotonic())
        if source in self._held:
            self._held[source] = self._held.pop(source)
        elif (file := self._open_content(source)) is not None:
            if file.compressed:
                file.close()
                return
            self._held[source] = file
            if len(self._held) > self._max_held_files:
                self._held.pop(next(iter(self._held))).close()

    def expire(self, now_s: float) -> None:
        self.index.expire(now_s)
        for source in self._held.keys() - self.index.spans().keys():
            self._held.pop(source).close()

    def spans(self) -> Spans:
        spans = self.index.spans()
        for source, (start, end) in self.unbuilt.items():
            other_start, other_end = spans.get(source, (start, end))
            spans[source] = min(start, other_start), max(end, other_end)
        return spans

    async def rebuild(self) -> None:
        """Parses `unbuilt` again after a restart. Saving the index would add tens of megabytes to each checkpoint."""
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
        """Yields fingerprints and records, and a mark for each trace of which it had to leave some out.

        `shipped` has the number of lines that some traces have sent already.
        """
        cut: dict[int, str] = {}  # the reason, by trace
        examples: dict[int, str] = {}
        places: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)
        steps = 0
        for trace in wanted:
            found = self.index.find(trace, MAX_TRACE_RECORDS + 1)
            if len(found) != shipped.pop(trace, 0):
                room_bytes = MAX_TRACE_BYTES
                for count, (source, offset, length) in enumerate(found):
                    room_bytes -= length
                    if room_bytes >= 0 and count < MAX_TRACE_RECORDS:
                        places[source].append((offset, length, trace))
                    else:
                        self._dropped["lines"] += 1
                        cut[trace] = TOO_LONG
            steps += 1 + len(found)
            if steps >= _STEPS_PER_TURN:
                steps = 0
                await asyncio.sleep(0)
        parser = Parser()
        for source, in_file in places.items():
            with self._open(source) as file:
                for step, (offset, length, trace) in enumerate(sorted(in_file)):
                    data = await _read(file, offset, length) if file else b""
                    events = parser.parse(data.decode("latin-1"), keep_text=True)
                    if not events:
                        self._dropped["lines"] += 1
                        cut[trace] = NOT_READ
                    elif fingerprint(events[0].trace_id) == trace:
                        examples[trace] = events[0].text
                        yield trace, events[0].text
                    if step % _STEPS_PER_TURN == 0:
                        await asyncio.sleep(0)
        for trace in cut.keys() & examples.keys():
            yield trace, cut_mark(examples[trace], cut[trace])

    @contextmanager
    def _open(self, source: int) -> Iterator[ContentReader | None]:
        """With a descriptor of its own, since the tailer and `expire` close theirs at any time."""
        with ExitStack() as stack:
            held, file = self._held.get(source), self._open_content(source)
            if file is not None:
                stack.callback(file.close)
            with suppress(OSError):
                # If a gzip has taken its place and the held file still exists, that was truncated and reused.
                if held is not None and (file is None or (file.compressed and held.is_deleted())):
                    file = stack.enter_context(closing(held.duplicate()))
            yield file


async def _read(file: ContentReader, offset: int, size: int) -> bytes:
    """Empty if the file cannot be read. Other tasks run while a gzip is wound forward."""
    try:
        while not file.approach(offset):  # noqa: ASYNC110
            await asyncio.sleep(0)
        return file.read(offset, size)
    except OSError:
        return b""


async def _whole_records(file: ContentReader, offset: int, end: int) -> bytes:
    for size in (BLOCK_BYTES, MAX_RECORD_BYTES):
        data = await _read(file, offset, min(size, end - offset))
        whole = len(data) if len(data) < size else framing.cut(data).certain
        if whole:
            return data[:whole]
    return data
