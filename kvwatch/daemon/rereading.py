"""Gives events their text back from the files."""

from kvwatch.logs.event import Event
from kvwatch.tail.tailer import Tailer


def fill_texts(events: list[Event], tailer: Tailer, even_if_slow: bool = False) -> None:
    """An event whose file is gone, or has other content by now, stays without."""
    by_source: dict[int, list[Event]] = {}
    for event in events:
        if not event.text:
            by_source.setdefault(event.source, []).append(event)
    for source, wanting in by_source.items():
        if even_if_slow or tailer.is_seekable(source):
            wanting.sort(key=_offset)
            texts = tailer.texts(source, [(event.offset, event.length) for event in wanting])
            for event, text in zip(wanting, texts, strict=False):
                if len(text) == event.length and event.trace_id in text:
                    event.text = text


def _offset(event: Event) -> int:
    return event.offset
