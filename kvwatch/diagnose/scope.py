"""Picks one request's lines out of a trace that holds several requests."""

from kvwatch.diagnose.span import Kind, Span, descendants
from kvwatch.logs.event import Event


class Scope:
    def __init__(self, events: list[Event]) -> None:
        self._by_process: dict[str, list[Event]] = {}
        for event in events:
            self._by_process.setdefault(event.process.key, []).append(event)
        for own in self._by_process.values():
            own.sort(key=_at_us)

    def during(self, root: Span, handlers: list[Span]) -> list[Event]:
        """The lines written while the request, or a handler of it, ran in the writer's process."""
        found: dict[int, Event] = {}
        for span in descendants(root, [root, *handlers]):
            if span.kind is Kind.CALL or span.kind is Kind.HANDLER or span.kind is Kind.SERVE:
                own = self._by_process.get(span.process.key, [])
                at = _first_from(own, span.start_us)
                while at < len(own) and own[at].at_us <= span.end_us:
                    found[id(own[at])] = own[at]
                    at += 1
        return list(found.values())


def _at_us(event: Event) -> int:
    return event.at_us


def _first_from(events: list[Event], at_us: int) -> int:
    low, high = 0, len(events)
    while low < high:
        middle = (low + high) >> 1
        if events[middle].at_us < at_us:
            low = middle + 1
        else:
            high = middle
    return low
