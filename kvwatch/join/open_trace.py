"""An open trace, and what it still waits for."""

from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.base.stamps import SECOND_US
from kvwatch.join.clocks import WriterClock
from kvwatch.logs import kinds
from kvwatch.logs.event import Access, Event
from kvwatch.logs.message_type import NOTIFY, Role
from kvwatch.logs.operations import SDK
from kvwatch.logs.rpcs import ALLOCATING_RPCS
from kvwatch.logs.statuses import is_failure

_ROOM_FOR_A_RETRY_US: Final = 20_000


class ClosingRule:
    """The logs that could still add to a trace, and for how long after its latest line they might.

    `linger_us` is log time, which a busy stream must have moved on by. `grace_s` is wall time, which a
    quiet stream gets on top of its flush delay.
    """

    def __init__(self, logs: tuple[str, ...], linger_s: int, grace_s: float) -> None:
        self.logs: Final = logs
        self.linger_us: Final = linger_s * SECOND_US
        self.grace_s: Final = grace_s


_INFO: Final = (kinds.SDK_INFO, kinds.WORKER_INFO)
_ALL: Final = (*_INFO, kinds.WORKER_ACCESS, kinds.SDK_ACCESS)

_COMPLETE: Final = ClosingRule(_INFO, 2, 0.5)
_WORKER_RECORD: Final = ClosingRule((*_INFO, kinds.WORKER_ACCESS), 2, 1)
_WORK_AFTER_FAILURE: Final = ClosingRule((*_INFO, kinds.WORKER_ACCESS), 10, 5)
_ANY_RECORD: Final = ClosingRule(_ALL, 10, 2)
_SDK_RECORD: Final = ClosingRule(_ALL, 35, 5)  # an SDK that has just started is unknown until it flushes
_END_OF_CALL: Final = ClosingRule(_ALL, 60, 30)


@mypyc_attr(acyclic=True)
class OpenTrace:
    """The events read so far under one trace id, and a summary of them that decides how long to wait for more."""

    __slots__ = (
        "trace_id", "events", "size_bytes", "clock", "at_us", "timed", "read_s", "written_s", "opened_tick_s",
        "last_tick_s", "truncated", "late", "claimed", "begun", "sdk_records", "worker_records", "answered",
        "failed", "unexplained_us", "sdk_record_us", "sdk_line_us", "of_a_call", "delayed",
    )  # fmt: skip

    def __init__(self, trace_id: str, clock: WriterClock, at_us: int, tick_s: float) -> None:
        self.trace_id = trace_id
        self.events: list[Event] = []
        self.size_bytes = 0
        self.clock = clock  # with `at_us`, when its latest line was logged
        self.at_us = at_us
        self.timed = False  # has a line that kvwatch understands, so it is no background id
        self.read_s = 0.0  # when its latest line was read
        self.written_s = -1e18  # by when its lines were on disk; long before `read_s` in a backlog
        self.opened_tick_s = tick_s
        self.last_tick_s = tick_s
        self.truncated = False
        self.late = False  # a request with this id was counted before
        self.claimed = False  # and that was an SDK's
        self.begun = False  # a call began here, and did not only pass through
        self.sdk_records = 0
        self.worker_records = 0
        self.answered = False  # a worker's record ends a call
        self.failed = False
        self.unexplained_us = 0  # SDK time that no worker record covers
        self.sdk_record_us = 0
        self.sdk_line_us = 0
        self.of_a_call = False  # with `delayed`, whether it can show how clocks differ; see `clock_evidence`
        self.delayed = False

    def note_line(self, event: Event) -> None:
        message_type = event.type
        self.timed = True
        if message_type.client:
            self.begun = True
            self.sdk_line_us = max(self.sdk_line_us, event.at_us)
        elif (message_type.role is Role.BEGIN or message_type.role is Role.POOL) and message_type.hop != NOTIFY:
            self.begun = True

    def note_record(self, record: Access) -> None:
        self.timed = True
        if is_failure(record.operation.name, record.status, record.reply):
            self.failed = True
        if record.operation.side == SDK:
            self.sdk_records += 1
            self.unexplained_us += record.took_us
            self.sdk_record_us = max(self.sdk_record_us, record.at_us)
        else:
            self.worker_records += 1
            self.unexplained_us -= record.took_us
            if record.operation.rpc not in ALLOCATING_RPCS:
                self.answered = True

    def has_records(self) -> bool:
        return self.sdk_records > 0 or self.worker_records > 0

    def is_complete(self) -> bool:
        """Whether the call succeeded, and the workers' records cover nearly all of the SDK's time."""
        return self.answered and not self.failed and self.unexplained_us < _ROOM_FOR_A_RETRY_US

    def closing_rule(self, sdk_mounted: bool) -> ClosingRule:
        if self.sdk_records:
            if self.sdk_line_us > self.sdk_record_us:
                return _ANY_RECORD  # another call under the same id
        elif not self.worker_records:
            return _END_OF_CALL if self.begun and not self.late else _ANY_RECORD
        elif sdk_mounted:
            return _SDK_RECORD
        if self.failed:
            return _WORK_AFTER_FAILURE
        return _COMPLETE if self.is_complete() else _WORKER_RECORD
