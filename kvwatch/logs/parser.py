"""Turns a block of whole records into events.

Text is decoded as Latin-1, so that an index is a byte offset and no input is invalid. Lines are never
split: the prefix is walked from bar to bar, and only a message that `messages` knows meets a pattern.
Nothing here raises on bad input; it is counted and skipped.
"""

from typing import Final

from mypy_extensions import i64

from kvwatch.logs.body import BodyParser
from kvwatch.logs.digits import whole_number
from kvwatch.logs.event import Event, Process, readable
from kvwatch.logs.lines import SOURCE_AT, WRITER, end_of_line, find_record, starts_record
from kvwatch.logs.messages import ZMQ_PHASE_LEAD
from kvwatch.logs.shape import Role
from kvwatch.logs.stamps import STAMP_CHARS, parse_stamp

MAX_TRACE_ID_CHARS: Final = 128  # the datasystem cuts ids at 49
MAX_WRITERS: Final = 20_000
MAX_SAMPLE_CHARS: Final = 400
MULTI_LINE_STATUS: Final = "Thread ID "

_MAX_SECONDS: Final = 16_384
_SPACE: Final = 32


class Writer:
    __slots__ = ("process", "thread")

    def __init__(self, process: Process, thread: int) -> None:
        self.process = process
        self.thread = thread


class Parser:
    """Counts what it saw, and remembers the processes that wrote it."""

    def __init__(self) -> None:
        self.records = 0
        self.malformed = 0  # started like a record, and was none
        self.torn = 0  # cut short by another process's write
        self.stray_lines = 0  # lines that belong to no record
        self.changed: dict[str, int] = {}  # timing messages that no longer parse, by shape
        self.changed_samples: dict[str, str] = {}
        self.processes: dict[str, Process] = {}
        # Records of resource.log as (process, timestamp, fields), for the caller to take away.
        self.resources: list[tuple[Process, int, str]] = []
        self._bodies = BodyParser()
        self._writers: dict[str, Writer] = {}
        self._last_fields = ""
        self._last_writer: Writer | None = None
        self._seconds_us: dict[str, int] = {}  # offline, records come in no order of time
        self._second = ""
        self._second_us = 0

    def parse(self, text: str, source: int = 0, offset: int = 0, keep_text: bool = False) -> list[Event]:
        """`text` lies at `offset` in the file `source`. Events come in its order, with or without an id."""
        events: list[Event] = []
        size: i64 = len(text)
        start: i64 = 0
        while start < size:
            line_end = end_of_line(text, start, size)
            if not starts_record(text, start, size):
                start = self._resume(text, start, line_end)
                continue
            end = line_end
            while end + 1 < size and not starts_record(text, end + 1, size):
                following = end_of_line(text, end + 1, size)
                if find_record(text, end + 1, following) >= 0:
                    break
                end = following
            body_end = line_end
            if end != line_end and text.find(MULTI_LINE_STATUS, start, line_end) >= 0:
                body_end = end
            event = self._record(text, start, line_end, body_end)
            if event is None:
                tear = find_record(text, start + 1, line_end)
                if tear >= 0:
                    self.torn += 1
                    start = tear
                    continue
                self.malformed += 1
            else:
                self.records += 1
                event.source = source
                event.offset = offset + start
                event.length = end - start
                if keep_text:
                    event.text = text[start:end]
                events.append(event)
            start = end + 1
        return events

    def process(self, pod: str, pid: int) -> Process:
        fresh = Process(pod, pid)
        return self.processes.setdefault(fresh.key, fresh)

    def _resume(self, text: str, start: i64, line_end: i64) -> int:
        embedded = find_record(text, start + 1, line_end)
        if line_end > start:
            self.stray_lines += 1
        return embedded if embedded >= 0 else line_end + 1

    def _record(self, text: str, start: i64, line_end: i64, end: i64) -> Event | None:
        after_source: i64 = text.find("|", start + SOURCE_AT, line_end)
        after_pod: i64 = text.find("|", after_source + 1, line_end) if after_source >= 0 else -1
        after_thread: i64 = text.find("|", after_pod + 1, line_end) if after_pod >= 0 else -1
        after_id: i64 = text.find("|", after_thread + 1, line_end) if after_thread >= 0 else -1
        after_cluster: i64 = text.find("|", after_id + 1, line_end) if after_id >= 0 else -1
        if after_cluster < 0 or after_id - after_thread > MAX_TRACE_ID_CHARS:
            return None
        writer = self._writer(text[after_source + 1 : after_thread])
        at_us = self._stamp(text, start)
        if writer is None or at_us < 0:
            return None
        trace_id = text[after_thread + 2 : after_id - 1]
        body = after_cluster + 2
        event: Event | None = None
        if body < line_end and ord(text[body]) != _SPACE:
            event = self._fields(text, start, body, line_end, at_us, writer)
        elif text.find("|", body, line_end) < 0 or find_record(text, body, line_end) < 0:
            warning = ord(text[start + STAMP_CHARS + 3]) != ord("I")
            event = self._bodies.message(text, body + 1, end, warning, at_us, writer.process, writer.thread)
            if self._bodies.changed is not None:
                self._note_change(text[body + 1 : min(line_end, body + MAX_SAMPLE_CHARS)])
            if not trace_id and event.shape.role is not Role.OTHER:
                trace_id = _id_in_message(text, body + 1, line_end)
        if event is not None and trace_id != " ":
            event.trace_id = trace_id
        return event

    def _fields(self, text: str, start: i64, body: i64, end: i64, at_us: int, writer: Writer) -> Event | None:
        if text.find(" | I | ", body, end) >= 0 and find_record(text, body, end) >= 0:
            return None
        event = self._bodies.access(text, body, end, at_us, writer.process, writer.thread)
        if event is not None:
            return event
        source = text[start + SOURCE_AT : start + SOURCE_AT + 16]
        if source.startswith("access_recorder") or find_record(text, start + 1, end) >= 0:
            return None
        if source.startswith("res_metric"):
            self.resources.append((writer.process, at_us, text[body : min(end, body + 4096)]))
        return self._bodies.message(text, body, end, False, at_us, writer.process, writer.thread)

    def _writer(self, fields: str) -> Writer | None:
        if fields == self._last_fields:
            return self._last_writer
        self._last_fields = fields
        self._last_writer = self._writers.get(fields) or self._new_writer(fields)
        return self._last_writer

    def _new_writer(self, fields: str) -> Writer | None:
        found = WRITER.fullmatch(fields)
        if found is None:
            return None
        if len(self._writers) >= MAX_WRITERS:
            self._writers.clear()
            if len(self.processes) >= MAX_WRITERS // 2:
                self.processes.clear()
        writer = Writer(self.process(readable(found[1].strip()), int(found[2])), int(found[3]))
        self._writers[fields] = writer
        return writer

    def _stamp(self, text: str, start: i64) -> int:
        """Negative if it is no timestamp."""
        second = text[start : start + 19]
        if second != self._second:
            second_us = self._seconds_us.get(second)
            if second_us is None:
                try:
                    second_us = parse_stamp(second)
                except ValueError:
                    return -1
                if len(self._seconds_us) >= _MAX_SECONDS:
                    self._seconds_us.clear()
                self._seconds_us[second] = second_us
            self._second, self._second_us = second, second_us
        fraction = whole_number(text, start + 20, start + STAMP_CHARS)
        return self._second_us + fraction if fraction >= 0 else -1

    def _note_change(self, sample: str) -> None:
        shape = self._bodies.changed
        if shape is not None:
            self.changed[shape.name] = self.changed.get(shape.name, 0) + 1
            self.changed_samples.setdefault(shape.name, readable(sample))
            self._bodies.changed = None


def _id_in_message(text: str, start: i64, end: i64) -> str:
    """The framework's own threads log outside any trace, and name it in the message."""
    if text[start : start + len(ZMQ_PHASE_LEAD)] != ZMQ_PHASE_LEAD:
        return ""
    label = text.find(" trace_id=", start, end)
    id_end = text.find(" ", label + 10, min(end, label + MAX_TRACE_ID_CHARS))
    return text[label + 10 : id_end] if label >= 0 and id_end >= 0 else ""
