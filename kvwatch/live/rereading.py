"""Reads the text of events from their files again. To save memory, an open trace holds only where its lines are."""

from collections.abc import Iterator
from typing import Final

from kvwatch.join.open_trace import OpenTrace
from kvwatch.logs.event import Event
from kvwatch.tail.tailer import Tailer

_MAX_GAP_BYTES: Final = 8 << 10  # between two lines of one read; skipping more is worth a second read
_MAX_STRETCH_BYTES: Final = 64 << 10


class _Stretch:
    """Events that lie close together in one file, and are read at once."""

    def __init__(self, first: Event) -> None:
        self.events: Final = [first]
        self.start: Final = first.offset
        self.end = first.offset + first.length

    def takes(self, event: Event) -> bool:
        """Adds the event if it lies near enough, and says whether it did."""
        if event.offset - self.end > _MAX_GAP_BYTES or self.end - self.start > _MAX_STRETCH_BYTES:
            return False
        self.events.append(event)
        self.end = max(self.end, event.offset + event.length)
        return True

    def fill(self, text: str) -> None:
        for event in self.events:
            own = text[event.offset - self.start : event.offset - self.start + event.length]
            if len(own) == event.length and event.trace_id in own and not own.startswith("\0"):
                event.text = own


def fill_texts(textless: list[Event], tailer: Tailer, even_if_slow: bool = False) -> None:
    """Sets each event's `text`, unless its file is gone or has other content by now.

    A compressed file must be read from its start, so it is used only with `even_if_slow`.
    """
    for source, wanting in _by_source(textless, {}).items():
        if even_if_slow or tailer.is_seekable(source):
            stretches: list[_Stretch] = []
            for event in sorted(wanting, key=_offset):
                if not stretches or not stretches[-1].takes(event):
                    stretches.append(_Stretch(event))
            texts = tailer.texts(source, [(each.start, each.end - each.start) for each in stretches])
            for stretch, text in zip(stretches, texts, strict=False):
                stretch.fill(text)


def without_text(events: list[Event]) -> list[Event]:
    return [event for event in events if not event.text]


def forget_texts(events: list[Event]) -> None:
    for event in events:
        event.text = ""


def in_parts(traces: list[OpenTrace], part_bytes: int) -> Iterator[list[Event]]:
    """The traces' events, in lists that each come from one file and hold about `part_bytes` of lines."""
    by_source: dict[int, list[Event]] = {}
    for trace in traces:
        _by_source(trace.events, by_source)
    for events in by_source.values():
        start = size_bytes = 0
        for at in range(len(events)):
            size_bytes += events[at].length
            if size_bytes >= part_bytes or at + 1 == len(events):
                yield events[start : at + 1]
                start, size_bytes = at + 1, 0


def places_of(events: list[Event]) -> tuple[list[int], list[int], list[int]]:
    """Their offsets, lengths and timestamps."""
    return [each.offset for each in events], [each.length for each in events], [each.at_us for each in events]


def _by_source(events: list[Event], found: dict[int, list[Event]]) -> dict[int, list[Event]]:
    source: int | None = None
    same_file: list[Event] = []
    for event in events:
        if event.source != source:
            source, same_file = event.source, found.setdefault(event.source, [])
        same_file.append(event)
    return found


def _offset(event: Event) -> int:
    return event.offset
