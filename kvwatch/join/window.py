"""Holds events by trace id until their trace can be diagnosed.

Every access record that goes in comes out in exactly one closed trace. Other lines can be lost: past the
limit of a trace's events, and under memory pressure. Both are counted, and mark the trace as truncated.
"""

from collections import Counter
from itertools import chain
from typing import Final

from kvwatch.fast.build import NUMBER_BYTES
from kvwatch.join.clock_evidence import QUICK_US, is_of_a_call, shows_delay
from kvwatch.join.clocks import WriterClock
from kvwatch.join.closed_traces import ClosedTraces
from kvwatch.join.open_trace import OpenTrace
from kvwatch.join.watermarks import StreamProgress, Watermarks, WriterProgress
from kvwatch.logs.cut import MAX_TRACE_RECORDS
from kvwatch.logs.event import Access, Event, Message, Process
from kvwatch.logs.message_type import Role

MAX_REQUESTS_PER_ID: Final = 5000  # a program may give all its calls one id
MAX_AGE_IN_TTLS: Final = 3

# Measured, with the allocator's overhead.
_EVENT_BYTES: Final = 190 + 3 * NUMBER_BYTES
_TRACE_BYTES: Final = 480 + 3 * NUMBER_BYTES
_CLOCK_BYTES: Final = 1200  # with the process that may have come with it
_TEXT_BYTES: Final = 56
_BYTES_PER_CLOSED_ID: Final = 2500  # one closed id is remembered for so many bytes of the limit, and takes up to 64


class JoinWindow:
    """All open traces, within a limit of memory. `add` puts events in, and `take_closed` takes traces out.

    `tick_s` is the time on which the TTL runs. The caller moves it on, except while a backlog is read.
    """

    def __init__(self, ttl_s: float, limit_bytes: int) -> None:
        self.traces: Final[dict[str, OpenTrace]] = {}
        self.size_bytes = 0
        self.limit_bytes = limit_bytes
        self.tick_s = 0.0
        self.late_lines = 0
        self.closed: Counter[str] = Counter()
        self.dropped: Counter[str] = Counter()
        self._closed_traces = ClosedTraces(limit_bytes // _BYTES_PER_CLOSED_ID)
        self._ttl_s = ttl_s
        self._ready: list[OpenTrace] = []
        self._latest: OpenTrace | None = None  # while it is open; the next event is often its too

    def is_crowded(self) -> bool:
        return self.size_bytes > self.limit_bytes // 4

    def is_full(self) -> bool:
        return self.size_bytes > self.limit_bytes

    def add(self, events: list[Event], stream: StreamProgress, read_s: float, written_s: float) -> None:
        """`events` are a block of `stream`, in its order."""
        process: Process | None = None
        writer: WriterProgress | None = None
        for event in events:
            if writer is None or event.process is not process:
                process = event.process
                first = writer is None
                writer = stream.writer(process, event.at_us)
                if first:
                    stream.clock, stream.position_us = writer.advance(event.at_us), event.at_us
            self.add_event(event, writer.advance(event.at_us), read_s, written_s)

    def add_event(self, event: Event, clock: WriterClock, read_s: float, written_s: float) -> None:
        trace = self._latest
        if trace is None or trace.trace_id != event.trace_id:
            trace = self._latest = self.traces.get(event.trace_id)
        if trace is None:
            if not event.trace_id and event.type.role is Role.OTHER:
                return
            trace = self._open(event, clock)
        else:
            event.trace_id = trace.trace_id  # one string for all its events
            _move_time(trace, event, clock)
        trace.delayed = trace.delayed or shows_delay(event)
        trace.of_a_call = trace.of_a_call or is_of_a_call(event)
        if clock.unused:
            clock.unused = False
            self._resize(trace, _CLOCK_BYTES)
        trace.read_s = read_s
        trace.last_tick_s = self.tick_s
        if written_s > trace.written_s:
            trace.written_s = written_s
        if trace.late:
            self.late_lines += 1
        self._append(trace, event)

    def take_closed(self, watermarks: Watermarks | None) -> list[OpenTrace]:
        """With watermarks, looks at every open trace; without, closes only what cannot wait."""
        if watermarks is not None:
            self._close_due(watermarks)
        if self.is_full():
            self._shed()
        ready, self._ready = self._ready, []
        for trace in ready:
            self.size_bytes -= trace.size_bytes
        return ready

    def needs_file(self, source: int) -> bool:
        """The oldest traces come first, and are the likeliest to need an old file. So this seldom looks far."""
        held = chain(self._ready, self.traces.values())
        return any(event.source == source and not event.text for trace in held for event in trace.events)

    def events_without_text(self, source: int) -> list[Event]:
        return [event for trace in self.held() for event in trace.events if event.source == source and not event.text]

    def held(self) -> list[OpenTrace]:
        """Every trace that has not been taken out yet."""
        return self._ready + list(self.traces.values())

    def closed_ids_to_save(self) -> dict[str, int]:
        """What a checkpoint must hold, so that late lines are still known as late after a restart."""
        return self._closed_traces.to_save(self.held())

    def restore_closed_ids(self, saved: dict[str, int]) -> None:
        self._closed_traces.restore(saved)

    def account_for_text(self, events: list[Event]) -> None:
        """For events that were given their text after they were added."""
        for event in events:
            trace = self.traces.get(event.trace_id)
            if trace is not None and event.text:
                self._resize(trace, _TEXT_BYTES + len(event.text))

    def _open(self, event: Event, clock: WriterClock) -> OpenTrace:
        trace = OpenTrace(event.trace_id, clock, event.at_us, self.tick_s)
        self._resize(trace, _TRACE_BYTES)
        if event.trace_id:
            self._latest = self.traces[event.trace_id] = trace
            self._closed_traces.recall(trace)
        else:
            self._ready.append(trace)  # nothing can join it
        return trace

    def _append(self, trace: OpenTrace, event: Event) -> None:
        size_bytes = _EVENT_BYTES
        if isinstance(event, Access):
            trace.note_record(event)
            size_bytes += _TEXT_BYTES + len(event.params) + len(event.reply)
        elif len(trace.events) >= MAX_TRACE_RECORDS:
            trace.truncated = True
            self.dropped["trace_events"] += 1
            return
        elif event.type.role is not Role.OTHER:
            trace.note_line(event)
            if isinstance(event, Message) and event.cost_list:
                size_bytes += _TEXT_BYTES + len(event.cost_list)
        if event.text:
            size_bytes += _TEXT_BYTES + len(event.text)
        trace.events.append(event)
        self._resize(trace, size_bytes)
        if trace.sdk_records + trace.worker_records >= MAX_REQUESTS_PER_ID:
            self._close(trace, "size")

    def _resize(self, trace: OpenTrace, change_bytes: int) -> None:
        trace.size_bytes += change_bytes
        self.size_bytes += change_bytes

    def _close(self, trace: OpenTrace, reason: str) -> None:
        self._remove(trace)
        self.closed[reason] += 1

    def _remove(self, trace: OpenTrace) -> None:
        del self.traces[trace.trace_id]
        self._closed_traces.remember(trace)
        self._ready.append(trace)
        self._latest = None

    def _close_due(self, watermarks: Watermarks) -> None:
        idle_since_s = self.tick_s - self._ttl_s
        opened_before_s = self.tick_s - self._ttl_s * MAX_AGE_IN_TTLS
        passed = 0
        due: list[OpenTrace] = []
        for trace in list(self.traces.values()):  # quicker than the view, which also visits each key
            if watermarks.has_passed(trace):
                passed += 1
            elif trace.last_tick_s <= idle_since_s:
                self.closed["ttl"] += 1
            elif trace.opened_tick_s <= opened_before_s:
                self.closed["age"] += 1
            else:
                continue
            due.append(trace)
        for trace in due:
            self._remove(trace)
        if passed:
            self.closed["passed"] += passed

    def _shed(self) -> None:
        """Text goes first, then traces that are no requests, then those that may become one, then requests."""
        excess_bytes = self.size_bytes - sum([trace.size_bytes for trace in self._ready]) - self.limit_bytes * 7 // 8
        by_worth = sorted(self.traces.values(), key=_worth)
        for trace in by_worth:
            if excess_bytes <= 0:
                return
            excess_bytes -= self._forget_text(trace)
        for trace in by_worth:
            if excess_bytes <= 0:
                return
            excess_bytes -= trace.size_bytes
            trace.truncated = True
            if not trace.has_records():
                self.dropped["memory_trace"] += 1
            self._close(trace, "memory")

    def _forget_text(self, trace: OpenTrace) -> int:
        freed_bytes = 0
        for event in trace.events:
            if event.text:
                freed_bytes += _TEXT_BYTES + len(event.text)
                event.text = ""
                self.dropped["memory_lines"] += 1
        self._resize(trace, -freed_bytes)
        return freed_bytes


def _worth(trace: OpenTrace) -> int:
    return 3 if trace.has_records() else 2 if trace.begun else 1 if trace.timed else 0


def _move_time(trace: OpenTrace, event: Event, clock: WriterClock) -> None:
    """Keeps the trace's time at its latest line. Lines on clocks that cannot be compared yet help to match them."""
    if clock is trace.clock:
        trace.delayed = trace.delayed or abs(event.at_us - trace.at_us) > QUICK_US
        trace.at_us = max(trace.at_us, event.at_us)
        return
    if clock.group() is not trace.clock.group():
        if trace.of_a_call and not trace.delayed and is_of_a_call(event) and not shows_delay(event):
            clock.compare(event.at_us, trace.clock, trace.at_us, trace.trace_id)
    else:
        later_us = clock.corrected_us(event.at_us) - trace.clock.corrected_us(trace.at_us)
        trace.delayed = trace.delayed or abs(later_us) > 3 * QUICK_US  # clocks of one group differ by up to twice that
        if later_us <= 0:
            return
    trace.clock, trace.at_us = clock, event.at_us
