"""Sorts a trace's events by process and by time, so that the result does not depend on how they arrived."""

from typing import Final

from kvwatch.diagnose.process_spans import ProcessSpans
from kvwatch.logs.event import Access, Event, Process
from kvwatch.logs.message_type import Role

_MAX_EVENTS_FOR_ALIASES: Final = 128
_SAME_MOMENT_US: Final = 1000
_INNERMOST_ROLES: Final = (Role.BREAKDOWN, Role.URMA)
_CALLEE_ROLES: Final = (Role.CALLEE, Role.CALLEE_RAN, Role.URMA, Role.QUEUE, Role.UNREAD)


def spans_by_process(events: list[Event]) -> list[ProcessSpans]:
    """In the order of the processes' names, since the order of their clocks means nothing."""
    processes = _group(events)
    if len(processes) < 2 or all(spans.understood for spans in processes):
        return processes
    known = [event for spans in processes for event in spans.events]
    if len(known) > _MAX_EVENTS_FOR_ALIASES:
        return processes
    aliases: dict[str, Process] = {}
    for spans in processes:
        if not spans.understood and (alias := _alias_in_info_log(spans, known)) is not None:
            aliases[alias.key] = spans.process
    if not aliases:
        return processes
    for event in known:
        event.process = aliases.get(event.process.key, event.process)
    return _group(known)


def _group(events: list[Event]) -> list[ProcessSpans]:
    by_process: dict[str, list[Event]] = {}
    process: Process | None = None
    own = events
    for event in events:
        if event.type.role is not Role.OTHER:
            if event.process is not process:
                process = event.process
                own = by_process.setdefault(process.key, [])
            own.append(event)
    return [_spans_of(by_process[key]) for key in sorted(by_process)]


def _spans_of(events: list[Event]) -> ProcessSpans:
    if not _is_in_order(events):
        events.sort(key=_at_us)
        if not _is_in_order(events):
            events.sort(key=_order)
    return ProcessSpans(events)


def _is_in_order(events: list[Event]) -> bool:
    """False also if two have the same time."""
    return all(events[at - 1].at_us < events[at].at_us for at in range(1, len(events)))


def _at_us(event: Event) -> int:
    return event.at_us


def _order(event: Event) -> tuple[int, str, int, bool, str]:
    """Within one microsecond, a line that can only be a child comes before its parent."""
    return event.at_us, event.process.key, event.thread, event.type.role not in _INNERMOST_ROLES, event.type.name


def _alias_in_info_log(spans: ProcessSpans, events: list[Event]) -> Process | None:
    """One process may call its pod by name in its access log and by IP in its INFO log. Returns the latter."""
    record = spans.calls[0] if spans.calls else spans.records[0]
    on_its_thread = [
        event
        for event in events
        if event.thread == record.thread
        and event.process.pid == record.process.pid
        and -record.took_us <= event.at_us - record.at_us <= _SAME_MOMENT_US
        and not isinstance(event, Access)
        and event.type.role not in _CALLEE_ROLES
        and not any(isinstance(each, Access) and each.process.key == event.process.key for each in events)
    ]
    return min(on_its_thread, key=_order).process if on_its_thread else None
