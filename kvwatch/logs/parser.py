"""Turns a block of whole records into events.

Text is decoded as Latin-1, so that an index is a byte offset and no input is invalid. Lines are never
split: the prefix is walked from bar to bar, and only a message that `messages` knows meets a pattern.
Nothing here raises on bad input; it is counted and skipped.
"""

from typing import Final

from kvwatch.base.stamps import SECOND_US, STAMP_CHARS
from kvwatch.fast.scan import whole_number
from kvwatch.logs.body import BodyParser
from kvwatch.logs.event import Event, Process, readable
from kvwatch.logs.life_marks import EVICTING, marks_in
from kvwatch.logs.message_type import Role
from kvwatch.logs.messages import OTHER
from kvwatch.logs.prefix import SECOND_CHARS, LogThread, Prefixes
from kvwatch.logs.records import (
    LEVEL_AT,
    MAX_TRACE_ID_CHARS,
    SOURCE_AT,
    SPACE,
    end_of_record,
    find_record,
    id_in_message,
    is_resource_record,
    opens_status,
    starts_process,
    starts_record,
    tears_fields,
    tears_message,
)
from kvwatch.logs.resources import record_of_named

_BRACE: Final = 123
_EVICTION_MARK_US: Final = 60 * SECOND_US


class Parser:
    """Parses blocks of text, counts what it could not use, and remembers the processes that it has met.

    Pass `untorn` if the text was already searched for torn records, to save a second search.
    """

    def __init__(self, untorn: bool = False) -> None:
        self._untorn: Final = untorn
        self.records = 0
        self.malformed = 0  # started like a record, and was none
        self.torn = 0  # cut short by another process's write
        self.stray_lines = 0  # lines that belong to no record
        self.prefixes: Final = Prefixes()
        self.processes: Final = self.prefixes.processes
        # Records of resource.log and life marks, as (process, timestamp, text), for the caller to take away.
        self.resources: list[tuple[Process, int, str]] = []
        self._bodies: Final = BodyParser()
        # Lines that look like timings and were not understood, and unknown operations: counts and samples by kind.
        self.changed: Final = self._bodies.drift.counts
        self.changed_samples: Final = self._bodies.drift.samples
        self.site_matches: Final = self._bodies.site_matches
        self._trace_id = ""  # of the latest prefix

    def parse(self, text: str, source: int = 0, offset: int = 0, keep_text: bool = False) -> list[Event]:
        """`text` lies at `offset` in the file `source`. Events come in its order, with or without an id."""
        data = text.encode("latin-1", "replace")
        self._bodies.text, self._bodies.data = text, data
        self.prefixes.begin_block()
        events: list[Event] = []
        size = len(text)
        start = 0
        while start < size:
            line_end = text.find("\n", start)
            if line_end < 0:
                line_end = size
            if not starts_record(data, start, size):
                named = record_of_named(data[start:line_end]) if data[start] == _BRACE else None
                if named is not None:
                    events += self._named(named, text, data)
                start = self._resume(data, start, line_end) if named is None else line_end + 1
                continue
            end = end_of_record(data, line_end)
            body_end = line_end
            if end != line_end and opens_status(text, start, line_end):
                body_end = end
            event = self._record(text, data, start, line_end, body_end)
            if event is None:
                tear = find_record(data, start + 1, line_end)
                if tear >= 0:
                    self.torn += not starts_process(data, tear)
                    start = tear
                    continue
                self.malformed += 1
            else:
                event.source = source
                event.offset = offset + start
                event.length = end - start
                if keep_text:
                    event.text = text[start:end]
                if event.type.life_mark:
                    self._note_marks(event, text[start:end])
                events.append(event)
            start = end + 1
        self.records += len(events)
        self._bodies.text, self._bodies.data = "", b""
        return events

    def _note_marks(self, event: Event, record: str) -> None:
        process, mark = event.process, event.type.life_mark
        if mark == EVICTING:  # a full worker logs it many times a second
            if 0 <= event.at_us - process.evicted_us < _EVICTION_MARK_US:
                return
            process.evicted_us = event.at_us
        self.resources += [(process, event.at_us, text) for text in marks_in(mark, readable(record))]

    def _named(self, record: bytes, text: str, data: bytes) -> list[Event]:
        """Reads a line of kv_resource.log, and returns to the block."""
        events = self.parse(record.decode("latin-1"), keep_text=True)
        self.records -= len(events)
        self._bodies.text, self._bodies.data = text, data
        self.prefixes.begin_block()
        return events

    def _resume(self, data: bytes, start: int, line_end: int) -> int:
        embedded = find_record(data, start + 1, line_end)
        if line_end > start:
            self.stray_lines += 1
        return embedded if embedded >= 0 else line_end + 1

    def _record(self, text: str, data: bytes, start: int, line_end: int, end: int) -> Event | None:
        prefix = self.prefixes
        writer = prefix.read(data, start, line_end)
        if writer is None:
            return None
        if not prefix.repeated:
            self._trace_id = text[prefix.id_start : prefix.id_end]
        trace_id = self._trace_id
        fraction_us = whole_number(data, start + SECOND_CHARS + 1, start + STAMP_CHARS)
        if fraction_us < 0 or len(trace_id) > MAX_TRACE_ID_CHARS:
            return None
        at_us, body = prefix.second_us + fraction_us, prefix.body
        event: Event | None = None
        if body < line_end and data[body] != SPACE:
            event = self._fields(text, data, start, body, line_end, at_us, writer)
        elif self._untorn or not tears_message(text, data, body, line_end):
            event = self._bodies.message(body + 1, end, data[start + LEVEL_AT] != ord("I"), at_us, writer)
            if not trace_id and event.type.role is not Role.OTHER:
                trace_id = id_in_message(text, body + 1, line_end)
        if event is not None and trace_id != " ":
            event.trace_id = trace_id
        return event

    def _fields(
        self, text: str, data: bytes, start: int, body: int, end: int, at_us: int, by: LogThread
    ) -> Event | None:
        if not self._untorn and tears_fields(text, data, body, end):
            return None
        event = self._bodies.access(body, end, at_us, by)
        if event is not None:
            return event
        source = text[start + SOURCE_AT : start + SOURCE_AT + 16]
        if source.startswith("access_recorder") or find_record(data, start + 1, end) >= 0:
            return None
        if is_resource_record(data, start):
            self.resources.append((by.process, at_us, text[body : min(end, body + 4096)]))
            return Event(OTHER, at_us, by.process, by.thread)
        return self._bodies.message(body, end, False, at_us, by)
