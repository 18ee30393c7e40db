"""Finds whom a failed request's lines name as the one who refused it, or ran out of memory.

Such a request often fails at once. Where it spent its little time then says nothing of the cause.
"""

from typing import Final

from kvwatch.diagnose.spans import Span, SpanKind, descendants
from kvwatch.logs.event import Access, Event, Message
from kvwatch.logs.message_type import ENTRY
from kvwatch.logs.refusals import LOST, WRITER, refuser_in
from kvwatch.logs.statuses import REFUSING_STATUSES, STATUS_OUT_OF_MEMORY, UNANSWERED_STATUSES

UNKNOWN: Final = ""


def refusers(root: Span, handlers: list[Span], events: list[Event]) -> list[str]:
    """The parties, or none if the failure must go by time. `UNKNOWN` stands for one that the lines do not name."""
    status = root.access.status if root.access is not None else 0
    statements = [(event, party) for event in events if (party := _stated(event))]
    if named := {party for _, party in statements if party not in (WRITER, LOST)}:
        return sorted(named)
    if not status or status in UNANSWERED_STATUSES:
        return []  # whatever went wrong on the way, it failed because somebody used up its time
    if writers := {event.process.name for event, party in statements if party == WRITER}:
        # An SDK repeats what its worker told it.
        return sorted(writers - {root.process.name} if root.kind is SpanKind.CALL and len(writers) > 1 else writers)
    if status in REFUSING_STATUSES:
        return _first_with_status(root, handlers, status)
    return [UNKNOWN] if statements else []


def _stated(event: Event) -> str:
    if isinstance(event, Access):
        return refuser_in(event.reply) if event.status else ""
    return event.refuser if isinstance(event, Message) else ""


def _first_with_status(root: Span, handlers: list[Span], status: int) -> list[str]:
    """A refusal is passed back from callee to caller, so it began at the last callee that is known to have had it."""
    calls = [span for span in descendants(root, []) if span.refused]
    if onward := {call.callee or call.peer for call in calls if call.hop != ENTRY}:
        return sorted(onward)
    if failed := [handler for handler in handlers if handler.failed and not handler.fallback]:
        return [failed[-1].process.name]
    if calls:
        return [calls[-1].callee or calls[-1].peer]
    worker = root.callee or root.peer
    if status != STATUS_OUT_OF_MEMORY:
        return [worker]
    has_served = any(handler.access is not None and handler.rpc == root.rpc for handler in handlers)
    return [root.process.name] if has_served else [root.process.name, worker]
