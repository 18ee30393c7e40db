"""What stands before every record's body: `stamp | level | source | pod | pid:tid | trace id | cluster |`."""

import re
from typing import Final

from kvwatch.base.stamps import SECOND_US, parse_stamp
from kvwatch.fast.memo import Memo
from kvwatch.fast.scan import byte_or_end, same, whole_number
from kvwatch.logs.event import Process, readable
from kvwatch.logs.records import BAR, SOURCE_AT, SPACE

MAX_WRITERS: Final = 20_000
SECOND_CHARS: Final = 19

_MINUTE_CHARS: Final = 16
_MAX_MINUTES: Final = 16_384
_WRITER: Final = re.compile(r" ([^|\n]{0,253}) \| (\d{1,10}):(\d{1,19}) ", re.ASCII)


class LogThread:
    """The thread that wrote a record."""

    __slots__ = ("process", "thread", "lines")

    def __init__(self, process: Process, thread: int) -> None:
        self.process: Final = process
        self.thread: Final = thread
        self.lines = 0  # for the caller to count


class Prefixes:
    """Reads one prefix after another, and remembers the processes that it has met.

    After `read`, the attributes describe that prefix: its second, where its trace id lies, and where its body starts.
    """

    def __init__(self) -> None:
        self.processes: Final[dict[str, Process]] = {}
        self.second_us = 0
        self.id_start = 0
        self.id_end = 0
        self.body = 0
        self.repeated = False  # from the pod on, it is the same as the one before
        self._writer: LogThread | None = None  # None if there is no latest prefix in this block
        self._start = 0
        self._pod_start = 0
        self._last_bar = 0
        self._writers: Final = Memo[LogThread](MAX_WRITERS)
        self._minutes_us: Final = Memo[int](_MAX_MINUTES)  # offline, records come in no order of time

    def begin_block(self) -> None:
        self._writer = None

    def read(self, data: bytes, start: int, end: int) -> LogThread | None:
        """None if the line from `start` to `end` has no prefix."""
        same_second = self._writer is not None and same(data, start, data, self._start, SECOND_CHARS)
        if not same_second and not self._read_second(data, start):
            return None
        self._start = start
        pod_start = byte_or_end(data, BAR, start + SOURCE_AT, end) + 1
        moved, size = pod_start - self._pod_start, self._last_bar + 1 - self._pod_start
        known = self._writer is not None and pod_start + size <= end
        self.repeated = known and same(data, pod_start, data, self._pod_start, size)
        self._pod_start = pod_start
        if self.repeated:
            self.id_start += moved
            self.id_end += moved
            self._last_bar += moved
        else:
            self._writer = self._walk(data, pod_start, end)
        self.body = self._last_bar + 1
        if self.body >= end or data[self.body] == SPACE:  # a pasted record may have lost this space
            self.body += 1
        return self._writer

    def forget(self) -> None:
        self._writer = None
        self._writers.clear()
        self.processes.clear()

    def _walk(self, data: bytes, start: int, end: int) -> LogThread | None:
        after_thread = byte_or_end(data, BAR, byte_or_end(data, BAR, start, end) + 1, end)
        after_id = byte_or_end(data, BAR, after_thread + 1, end)
        after_cluster = byte_or_end(data, BAR, after_id + 1, end)
        if after_cluster == end:
            return None
        self.id_start, self.id_end, self._last_bar = after_thread + 2, after_id - 1, after_cluster
        return self._writers.get(data, start, after_thread) or self._new_writer(data[start:after_thread])

    def _read_second(self, data: bytes, start: int) -> bool:
        minute_end = start + _MINUTE_CHARS
        second = whole_number(data, minute_end + 1, start + SECOND_CHARS)
        if data[minute_end] != ord(":") or not 0 <= second < 60:
            return False
        minute_us = self._minutes_us.get(data, start, minute_end)
        if minute_us is None:
            minute = data[start:minute_end].decode("latin-1")
            try:
                minute_us = self._minutes_us.put(minute, parse_stamp(f"{minute}:00"))
            except ValueError:
                return False
        self.second_us = minute_us + second * SECOND_US
        return True

    def _new_writer(self, raw: bytes) -> LogThread | None:
        fields = raw.decode("latin-1")
        found = _WRITER.fullmatch(fields)
        if found is None:
            return None
        if len(self.processes) >= MAX_WRITERS:
            self.forget()
        fresh = Process(readable(found[1].strip()), int(found[2]))
        return self._writers.put(fields, LogThread(self.processes.setdefault(fresh.key, fresh), int(found[3])))
