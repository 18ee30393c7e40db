"""Sorts a trace's events by process and by time, so that the result does not depend on how they arrived."""

from typing import Final

from kvwatch.logs.event import Access, Event, Process
from kvwatch.logs.message_type import Role

_MAX_EVENTS_FOR_ALIASES: Final = 128
_SAME_MOMENT_US: Final = 1000
_INNERMOST_ROLES: Final = (Role.BREAKDOWN, Role.URMA)
_CALLEE_ROLES: Final = (Role.CALLEE, Role.CALLEE_RAN, Role.URMA, Role.QUEUE, Role.UNREAD)


def events_by_process(events: list[Event]) -> list[list[Event]]:
    """The known events of each process by time. The processes are in the order of their names."""
    groups = _group(events)
    if len(groups) < 2 or not any(_has_only_records(group) for group in groups):
        return groups
    known = [event for group in groups for event in group]
    if len(known) > _MAX_EVENTS_FOR_ALIASES:
        return groups
    aliases: dict[str, Process] = {}
    for group in groups:
        if _has_only_records(group) and (alias := _alias_in_info_log(group, known)) is not None:
            aliases[alias.key] = group[0].process
    if not aliases:
        return groups
    for event in known:
        event.process = aliases.get(event.process.key, event.process)
    return _group(known)


def _group(events: list[Event]) -> list[list[Event]]:
    by_process: dict[str, list[Event]] = {}
    process: Process | None = None
    group = events
    for event in events:
        if event.type.role is not Role.OTHER:
            if event.process is not process:
                process = event.process
                known = by_process.get(process.key)
                if known is None:
                    known = by_process[process.key] = []
                group = known
            group.append(event)
    groups = [by_process[key] for key in sorted(by_process)]
    for group in groups:
        if not _is_in_order(group):
            group.sort(key=_at_us)
            if not _is_in_order(group):
                group.sort(key=_order)
    return groups


def _at_us(event: Event) -> int:
    return event.at_us


def _has_only_records(group: list[Event]) -> bool:
    return all(isinstance(event, Access) for event in group)


def _is_in_order(events: list[Event]) -> bool:
    """False also if two have the same time."""
    return all(events[at - 1].at_us < events[at].at_us for at in range(1, len(events)))


def _order(event: Event) -> tuple[int, str, int, bool, str]:
    """Within one microsecond, a line that can only be a child comes before its parent."""
    return event.at_us, event.process.key, event.thread, event.type.role not in _INNERMOST_ROLES, event.type.name


def _alias_in_info_log(records: list[Event], events: list[Event]) -> Process | None:
    """One process may call its pod by name in its access log and by IP in its INFO log. Returns the latter."""
    record = records[0]
    took_us = record.took_us if isinstance(record, Access) else 0
    on_its_thread = [
        event
        for event in events
        if event.thread == record.thread
        and event.process.pid == record.process.pid
        and -took_us <= event.at_us - record.at_us <= _SAME_MOMENT_US
        and not isinstance(event, Access)
        and event.type.role not in _CALLEE_ROLES
        and not any(isinstance(each, Access) and each.process.key == event.process.key for each in events)
    ]
    return min(on_its_thread, key=_order).process if on_its_thread else None
