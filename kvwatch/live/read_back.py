"""Gives the first requests after a start the lines that were logged before it.

Without a checkpoint, files are followed from their end. But an access record can reach the disk half a minute after
the other lines of its request, so those lie before that end. Without them, their time would pass for the entry
worker's own, and that worker would be blamed.

So the last stretch of each log is read back and set aside. It is never counted by itself: its lines join a trace
only when a new access record with their trace id arrives. If the stretch may be too short for a request, the request
is marked as truncated, and then nobody is blamed for it.
"""

import re
from collections.abc import Callable, Iterator
from math import inf
from typing import Final

from kvwatch.base.stamps import SECOND_US, STAMP_CHARS, parse_stamp
from kvwatch.join.clocks import WriterClock
from kvwatch.join.window import JoinWindow
from kvwatch.logs import kinds
from kvwatch.logs.event import Access, Event, Process
from kvwatch.logs.operations import SDK
from kvwatch.logs.parser import Parser
from kvwatch.logs.records import RECORD_START
from kvwatch.tail.log_file import BLOCK_BYTES
from kvwatch.tail.stream import LogStream
from kvwatch.tail.tailer import Tailer

LATE_FLUSH_S: Final = 5  # the datasystem flushes an access log late while it compresses an older one
REACH_S: Final = 100  # an access record's delay, and a request that hung for a minute before it
_RECORD_DELAY_S: Final = kinds.FLUSH_DELAY_S[kinds.SDK_ACCESS] + LATE_FLUSH_S
_PROBE_BYTES: Final = 16 << 10
_RECORD: Final = re.compile(f"^{RECORD_START}", re.MULTILINE)


class ReadBack:
    """The lines from just before the start, by trace id."""

    def __init__(self, tailer: Tailer, window: JoinWindow, skipped: dict[int, int], now_s: float) -> None:
        """`skipped` says how many bytes of each file were passed over at the start, by the file's source number."""
        self.skipped: Final = skipped
        self._tailer = tailer
        self._window = window
        self._started_s = now_s
        self._reach_s = inf  # how far before the start every log has been read back
        self._earlier: dict[str, list[Event]] = {}
        self._ended: set[str] = set()  # ids whose SDK record lies before the start
        self._clocks: dict[Process, WriterClock] = {}

    def read(self, parser: Parser, on_read: Callable[[list[Event]], None]) -> None:
        """Reads at most a sixth of the memory budget for open traces. Small logs leave their share to large ones."""
        streams = [stream for stream in self._tailer.streams.values() if stream.kind != kinds.RESOURCE]
        streams.sort(key=lambda stream: sum(end for _, end in self._skipped_files(stream)))
        left_bytes = self._window.limit_bytes // 6
        for done, stream in enumerate(streams):
            for source, start, end in reversed(self._stretches(stream, left_bytes // (len(streams) - done))):
                left_bytes -= end - start
                for offset, text in self._blocks(source, start, end):
                    if events := parser.parse(text, source, offset, True):
                        on_read(events)
                        self._set_aside(events)

    def is_over(self, now_s: float) -> bool:
        """Whether every request that could need these lines has had its access record written."""
        return now_s - self._started_s > REACH_S

    def complete(self, events: list[Event], now_s: float) -> None:
        """Call it when `events` are in the window. Adds the earlier lines to the traces of their access records."""
        for record in events:
            trace = self._window.traces.get(record.trace_id)
            if trace is None:
                continue
            if record.trace_id in self._ended:
                trace.late = trace.claimed = True
            if isinstance(record, Access):
                earliest_start_s = now_s - _RECORD_DELAY_S - record.took_us / SECOND_US
                if earliest_start_s < self._started_s - self._reach_s:
                    trace.truncated = True
                if earlier := self._take_lines_for(record):
                    known = {(event.source, event.offset) for event in trace.events}  # from a checkpoint
                    position = trace.clock, trace.at_us
                    for event in earlier:
                        if (event.source, event.offset) not in known:
                            clock = self._clocks.setdefault(event.process, WriterClock(0))
                            self._window.add_event(event, clock, now_s, trace.written_s)
                    trace.clock, trace.at_us = position  # the earlier lines must not change when it closes

    def _take_lines_for(self, record: Access) -> list[Event]:
        """An earlier record of a worker is given only to an SDK's request. Otherwise it would count as one itself."""
        earlier = self._earlier.pop(record.trace_id, [])
        if record.operation.side == SDK:
            return earlier
        if worker_records := [event for event in earlier if isinstance(event, Access)]:
            self._earlier[record.trace_id] = list(worker_records)
        return [event for event in earlier if not isinstance(event, Access)]

    def _set_aside(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Access) and event.operation.side == SDK:
                self._ended.add(event.trace_id)
                self._earlier.pop(event.trace_id, None)
            elif event.trace_id and event.trace_id not in self._ended:
                self._earlier.setdefault(event.trace_id, []).append(event)

    def _skipped_files(self, stream: LogStream) -> list[tuple[int, int]]:
        """The source number and the skipped bytes of the stream's files, newest first."""
        sources = [file.position.source for file in reversed(stream.files)]
        return [(source, self.skipped[source]) for source in sources if source in self.skipped]

    def _stretches(self, stream: LogStream, budget_bytes: int) -> list[tuple[int, int, int]]:
        """What to read of a stream, newest first, as source, start and end. Notes how far back that reaches."""
        idle_s = reach_s = max(0.0, self._started_s - stream.changed_s())
        stretches: list[tuple[int, int, int]] = []
        last_us: int | None = None
        # Even an idle INFO log shows whose it is, and a pod can be blamed only if its INFO log is known to be read.
        must_look = stream.kind in (kinds.WORKER_INFO, kinds.SDK_INFO)
        for source, end in self._skipped_files(stream):
            start = end
            # A gzip can only be read from its start, so it is taken whole or not at all.
            step_bytes = _PROBE_BYTES if self._tailer.is_seekable(source) else end
            while start and (reach_s < REACH_S or must_look) and step_bytes <= budget_bytes:
                must_look = False
                if last_us is None:
                    last_us = min(self._stamps_us(source, end - _PROBE_BYTES, end), default=None)
                start, budget_bytes = start - step_bytes, budget_bytes - step_bytes
                if start < 0:
                    start, budget_bytes = 0, budget_bytes - start
                first_us = max(self._stamps_us(source, start, min(end, start + _PROBE_BYTES)), default=None)
                if first_us is not None and last_us is not None:
                    reach_s = idle_s + max(0, last_us - first_us) / SECOND_US
                step_bytes = max(_PROBE_BYTES, min((end - start) // 2, budget_bytes))
            if start < end:
                stretches.append((source, start, end))
            if start:
                self._reach_s = min(self._reach_s, reach_s)
                break
        return stretches

    def _stamps_us(self, source: int, start: int, end: int) -> Iterator[int]:
        """The timestamps in a span. Callers take the one that gives the least reach, so a wild one does no harm."""
        start = max(0, start)
        for found in _RECORD.finditer(next(self._tailer.texts(source, [(start, end - start)]), "")):
            try:
                yield parse_stamp(found[0][:STAMP_CHARS])
            except ValueError:
                continue

    def _blocks(self, source: int, start: int, end: int) -> Iterator[tuple[int, str]]:
        """The span's whole records in blocks, each with its offset."""
        text = next(self._tailer.texts(source, [(start, end - start)]), "")
        first = _RECORD.search(text)
        while first is not None:
            following = _RECORD.search(text, first.start() + BLOCK_BYTES)
            yield start + first.start(), text[first.start() : following.start() if following else None]
            first = following
