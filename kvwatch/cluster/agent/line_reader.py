"""Gives back this node's recent lines of any trace, by reading them again from their files."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Final, TypeVar

from kvwatch.cluster.agent.line_index import LineIndex, LineSearch, Spans, with_hashes
from kvwatch.cluster.protocol import fingerprint
from kvwatch.fast.sieve import HASH_MASK
from kvwatch.logs.cut import MAX_TRACE_BYTES, MAX_TRACE_RECORDS, NOT_READ, TOO_LONG, cut_mark
from kvwatch.logs.event import Event
from kvwatch.logs.parser import Parser
from kvwatch.logs.records import MAX_RECORD_BYTES
from kvwatch.tail import framing
from kvwatch.tail.content import ContentReader
from kvwatch.tail.log_file import BLOCK_BYTES

_STEPS_PER_TURN: Final = 200

_Step = TypeVar("_Step")
_Pieces = dict[tuple[int, int], dict[int, int]]  # by offset and length: how many lines each trace has there


class _Answer:
    """Picks the wanted lines from pieces of files, and notes the traces of which some are missing."""

    def __init__(self, dropped: Counter[str]) -> None:
        self._dropped = dropped
        self._parser = Parser()
        self._taken_bytes: Counter[int] = Counter()
        self._examples: dict[int, str] = {}
        self._cut: dict[int, str] = {}  # the reason, by trace

    def take(self, piece: bytes, expected: dict[int, int]) -> Iterator[tuple[int, str]]:
        """`expected` tells how many lines each trace should have in the piece."""
        text = piece.decode("latin-1")
        missing = {trace & HASH_MASK: lines for trace, lines in expected.items()}
        for event in with_hashes(self._parser.parse(text), missing):
            trace = fingerprint(event.trace_id)
            missing[trace & HASH_MASK] -= 1
            if trace not in expected or missing[trace & HASH_MASK] < 0:
                continue
            self._taken_bytes[trace] += event.length
            if self._taken_bytes[trace] > MAX_TRACE_BYTES:
                self.leave_out(trace, 1, TOO_LONG)
            else:
                self._examples[trace] = text[event.offset : event.offset + event.length]
                yield trace, self._examples[trace]
        for trace in expected:
            self.leave_out(trace, missing[trace & HASH_MASK], NOT_READ)

    def leave_out(self, trace: int, lines: int, reason: str) -> None:
        if lines > 0:
            self._dropped["lines"] += lines
            self._cut[trace] = reason

    def marks(self) -> Iterator[tuple[int, str]]:
        for trace in self._cut.keys() & self._examples.keys():
            yield trace, cut_mark(self._examples[trace], self._cut[trace])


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
        source = events[0].source
        self.index.add(events, time.monotonic())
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
        answer = _Answer(self._dropped)
        by_file = await self._find(wanted, shipped, answer)
        # The access logs come first, since a trace that is too long may use up its room in an INFO log.
        for source, pieces in sorted(by_file.items(), key=lambda item: len(item[1])):
            with self._open(source) as file:
                async for (offset, length), expected in _in_turns(sorted(pieces.items())):
                    for found in answer.take(await _read(file, offset, length) if file else b"", expected):
                        yield found
        for mark in answer.marks():
            yield mark

    async def _find(self, wanted: set[int], shipped: dict[int, int], answer: _Answer) -> dict[int, _Pieces]:
        search = LineSearch(wanted, MAX_TRACE_RECORDS)
        async for block in _in_turns(list(reversed(self.index.blocks))):
            search.look_in(block)
        sent = {trace: shipped.pop(trace) for trace in shipped.keys() & wanted}
        by_file: defaultdict[int, _Pieces] = defaultdict(dict)
        async for trace, found in _in_turns(search.found().items()):
            if found.lines != sent.get(trace):
                answer.leave_out(trace, found.left_out, TOO_LONG)
                for (source, offset, length), lines in found.take_pieces().items():
                    by_file[source].setdefault((offset, length), {})[trace] = lines
        return by_file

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


async def _in_turns(steps: Iterable[_Step]) -> AsyncIterator[_Step]:
    """Lets other tasks run now and then."""
    for count, step in enumerate(steps, start=1):
        yield step
        if count % _STEPS_PER_TURN == 0:
            await asyncio.sleep(0)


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
