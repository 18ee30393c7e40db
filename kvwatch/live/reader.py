"""From growing files to closed traces.

Three operations take turns. A *scan* looks at which files there are and how long they are. A *step* reads and parses
one block. A *sweep* closes the traces to which no stream can add any more. Each is short and takes the time as an
argument, so a test can drive them without waiting. A *stream* is one log with all its rotated files.
"""

import os
from collections import Counter
from collections.abc import Callable
from typing import Final

from kvwatch.base.stamps import SECOND_US
from kvwatch.join.open_trace import OpenTrace
from kvwatch.join.watermarks import StreamProgress, Watermarks
from kvwatch.join.window import JoinWindow
from kvwatch.live.order import ReadingOrder, Source
from kvwatch.live.read_back import LATE_FLUSH_S, ReadBack
from kvwatch.live.rereading import fill_texts
from kvwatch.logs import kinds
from kvwatch.logs.event import Event, Process
from kvwatch.logs.parser import Parser
from kvwatch.tail.content import ContentReader
from kvwatch.tail.log_file import FilePosition, RecordBlock
from kvwatch.tail.stream import LogStream
from kvwatch.tail.tailer import Tailer

OLD_AFTER_S: Final = 90  # records that were on disk for so long before they were read are a backlog
_MIN_EVENTS_PER_SWEEP: Final = 10_000
_EVENTS_PER_OPEN_TRACE: Final = 3
_MAX_RESOURCE_RECORDS: Final = 2000  # that wait for `take_resources`; a worker writes one every 10 s
_GZIP_AGE_S: Final = 60  # the least age assumed for records in a gzip, whose last timestamp is not known
_PAUSE_S: Final = 15  # a longer time between two scans means that this process was paused


class LiveReader:
    """Joins the tailer, the parser and the window of open traces."""

    def __init__(
        self,
        paths: list[str],
        *,
        ttl_s: float,
        window_bytes: int,
        from_start: bool,
        saved: list[FilePosition] | None = None,
        excluded: frozenset[str] = frozenset(),
    ) -> None:
        hold_s = min(kinds.FLUSH_DELAY_S[kinds.WORKER_INFO] + 1, ttl_s / 2)
        self.window = JoinWindow(ttl_s, window_bytes)
        self.tailer = Tailer(
            paths, from_start=from_start, hold_s=hold_s, saved=saved, excluded=excluded,
            is_needed=self.window.needs_file, before_losing=self._hold_lines,
        )  # fmt: skip
        self.parser = Parser()
        self.streams: dict[str, StreamProgress] = {}
        self.read_bytes: Counter[str] = Counter()
        self.records: Counter[str] = Counter()
        self.last_record_s: float | None = None
        self.last_old_s: float | None = None  # when a backlog was last read
        self.on_read: Callable[[list[Event], float], None] = lambda events, now_s: None  # for each block
        self._from_end = saved is None and not from_start
        self._read_back: ReadBack | None = None
        self._zones: dict[str, int] = {}  # by directory
        self._pending: list[Source] = []
        self._order = ReadingOrder([])
        self._scanned_s: float | None = None
        self._unread_bytes = 0
        self._backlog_at_start = True
        self._unswept_events = 0
        self._left_open = 0
        self._swept_crowded = False

    def scan(self, now_s: float, wall_s: float) -> None:
        self._note_drained()
        was_reading = any(source.files.has_unread() for source in self._pending)
        self.tailer.scan(now_s, wall_s)
        self.streams = {
            name: self.streams.get(name) or StreamProgress(log.kind) for name, log in self.tailer.streams.items()
        }
        self._pending = []
        for name, log in self.tailer.streams.items():
            stream = self.streams[name]
            stream.kind = log.kind
            if not log.has_unread():
                stream.drained_s = now_s
            else:
                self._pending.append(Source(log, stream))
        if self._from_end and self._scanned_s is None:
            self.read_back({each.source: each.offset for each in self.tailer.positions() if each.offset}, now_s)
        elif self._read_back is not None and self._read_back.is_over(now_s):
            self._read_back = None
        self._guess_zones([source for source in self._pending if not source.progress.has_writers()])
        self._order = ReadingOrder(self._pending)
        unread_bytes = sum(source.files.unread_bytes() for source in self._pending)
        # The TTL's clock stands still while a backlog shrinks. It runs if the logs grow faster than they are read.
        if self._scanned_s is not None and not (was_reading and unread_bytes <= self._unread_bytes):
            self.window.tick_s += min(now_s - self._scanned_s, _PAUSE_S)
        self._scanned_s, self._unread_bytes = now_s, unread_bytes

    def read_back(self, skipped: dict[int, int], now_s: float) -> None:
        """Reads the last lines of what was passed over at the start. `skipped` gives each file's bytes, by source."""
        if skipped:
            self._read_back = ReadBack(self.tailer, self.window, skipped, now_s)
            self._read_back.read(self.parser, lambda events: self.on_read(events, now_s))
            self._read_back.complete([event for trace in self.window.held() for event in trace.events], now_s)

    def skipped_at_start(self) -> dict[int, int]:
        """What the next process must give to `read_back`. It is empty once no request can need those lines."""
        return {} if self._read_back is None else self._read_back.skipped

    def step(self, now_s: float) -> bool:
        """Reads one block. False once all that the last scan found has been read."""
        source = self._order.next(self.window.size_bytes < self.window.limit_bytes // 8)
        if source is None:
            self._note_drained()
            self._backlog_at_start = False
            return False
        block = self.tailer.read(source.files, now_s)
        if block is not None:
            self._take_in(block, source, now_s)
        return True

    def has_stopped(self, now_s: float) -> bool:
        """Whether every request has been handed over, and no access log was written for its flush delay."""
        for log in self.tailer.streams.values():
            if log.kind in (kinds.SDK_ACCESS, kinds.WORKER_ACCESS):
                still_s = min(now_s, self.streams[log.name].drained_s) - log.changed_s()
                if log.has_unread() or still_s <= kinds.FLUSH_DELAY_S[log.kind] + LATE_FLUSH_S:
                    return False
        return not any(trace.has_records() for trace in self.window.held())

    def should_sweep(self) -> bool:
        """Whether a sweep is worth its cost. It looks again at each trace that the last one left open.

        The first sweep of a crowded window is always worth it, since that one waits for less.
        """
        due = self._unswept_events >= max(_MIN_EVENTS_PER_SWEEP, _EVENTS_PER_OPEN_TRACE * self._left_open)
        return due or self.window.is_full() or (self.window.is_crowded() and not self._swept_crowded)

    def sweep(self, now_s: float) -> list[OpenTrace]:
        """Removes the traces that are complete or have waited long enough, and returns them."""
        self._unswept_events = self._left_open = 0
        self._swept_crowded = self.window.is_crowded()
        if not self.window.traces:
            return self.window.take_closed(None)
        self._note_drained()
        for stream in self.streams.values():
            stream.retire_writers()
        closed = self.window.take_closed(Watermarks(list(self.streams.values()), now_s, self.window.is_crowded()))
        self._left_open = len(self.window.traces)
        return closed

    def fill_texts(self, textless: list[Event]) -> None:
        """Reads the events' lines from their files again. An event whose file is gone or compressed stays as it is."""
        fill_texts(textless, self.tailer)

    def take_resources(self) -> list[tuple[Process, int, str]]:
        """The records of resource.log that were read since the last call."""
        records, self.parser.resources = self.parser.resources, []
        return records

    def processes(self) -> list[Process]:
        """The processes whose lines have been read."""
        return list(self.parser.processes.values())

    def drained_s(self) -> float | None:
        """A time by which everything that was on disk has been read, in every stream. None if there is no stream."""
        return min((stream.drained_s for stream in self.streams.values()), default=None)

    def oldest_open_request_s(self) -> float | None:
        """Of the open traces that hold an access record, the earliest time at which one had its last line read."""
        return min((trace.read_s for trace in self.window.held() if trace.has_records()), default=None)

    def open_content(self, source: int) -> ContentReader | None:
        """A reader of the file that events with this `source` came from, or None if it is gone. Close it after use."""
        return self.tailer.open_content(source)

    def spare_descriptors(self) -> int:
        """How many readers from `open_content` may be open at a time."""
        return self.tailer.spare_descriptors

    def progress(self) -> tuple[int, int, int]:
        """A value that changes whenever a checkpoint would."""
        return self.read_bytes.total(), self.window.closed.total(), self.tailer.changes

    def _take_in(self, block: RecordBlock, source: Source, now_s: float) -> None:
        events = self.parser.parse(block.text, block.source, block.offset, not block.seekable)
        del self.parser.resources[:-_MAX_RESOURCE_RECORDS]
        self.read_bytes[source.files.kind] += block.size_bytes
        self.records[source.files.kind] += len(events)
        if not events:
            return
        self.on_read(events, now_s)
        self.last_record_s = now_s
        self._unswept_events += len(events)
        written_s = _written_s(block, events[-1], block.last_us)
        if not block.seekable:
            written_s = min(written_s, now_s - _GZIP_AGE_S)
        last_us = block.last_us or (events[-1].at_us if self._backlog_at_start else 0)
        if now_s - _written_s(block, events[0], last_us) > OLD_AFTER_S:
            self.last_old_s = now_s
        self.window.add(events, source.progress, now_s, written_s)
        if self._read_back is not None:
            self._read_back.complete(events, now_s)

    def _note_drained(self) -> None:
        """Notes which streams have been read as far as the last scan saw them."""
        for log, stream in self._pending:
            if self._scanned_s is not None and not log.interrupted and not log.has_unread():
                held_since_s = log.held_since_s()
                stream.drained_s = self._scanned_s if held_since_s is None else min(self._scanned_s, held_since_s)

    def _guess_zones(self, unread: list[Source]) -> None:
        """Gives each unread stream a time zone, so that it can be ordered: its own, or else its directory's."""
        known = [(source, source.files.zone_us()) for source in unread]
        self._zones = {} if len(self._zones) > len(self.streams) else self._zones
        self._zones |= {_directory(source.files): zone_us for source, zone_us in known if zone_us is not None}
        for source, zone_us in known:
            guess_us = self._zones.get(_directory(source.files), 0) if zone_us is None else zone_us
            source.progress.expect(source.files.next_first_us(), guess_us)

    def _hold_lines(self, source: int) -> None:
        """Reads the lines of open traces into memory before their file is let go, as far as the budget allows."""
        events, room_bytes = [], self.window.limit_bytes - self.window.size_bytes
        for event in self.window.events_without_text(source):
            room_bytes -= event.length
            if room_bytes > 0:
                events.append(event)
            else:
                self.window.dropped["memory_lines"] += 1
        fill_texts(events, self.tailer, even_if_slow=True)
        self.window.account_for_text(events)


def _written_s(block: RecordBlock, event: Event, last_us: int) -> float:
    """Estimates when a record was written: the file's last change, less the log time that follows the record."""
    return block.changed_s - max(0, last_us - event.at_us) / SECOND_US


def _directory(log: LogStream) -> str:
    return os.path.dirname(log.name)
