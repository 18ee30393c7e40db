"""Picks one request's lines out of a trace that holds several requests."""

from bisect import bisect_left, bisect_right

from kvwatch.diagnose.spans import Span, SpanKind, descendants
from kvwatch.logs.event import Event


class EventIndex:
    """Events by process, in the order of time."""

    def __init__(self, events: list[Event]) -> None:
        self._by_process: dict[str, list[Event]] = {}
        for event in sorted(events, key=_at_us):
            self._by_process.setdefault(event.process.key, []).append(event)

    def during(self, root: Span, handlers: list[Span]) -> list[Event]:
        """The lines written while the request, or a handler of it, ran in the writer's process."""
        found: dict[int, Event] = {}
        for span in descendants(root, [root, *handlers]):
            if span.kind is SpanKind.CALL or span.kind is SpanKind.HANDLER or span.kind is SpanKind.CALLEE:
                own = self._by_process.get(span.process.key, [])
                for event in own[
                    bisect_left(own, span.start_us, key=_at_us) : bisect_right(own, span.end_us, key=_at_us)
                ]:
                    found[id(event)] = event
        return list(found.values())


def _at_us(event: Event) -> int:
    return event.at_us
