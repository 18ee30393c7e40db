"""What one process leaves to the next: where it was in each file, and the lines of its open traces.

Lines are saved as places in files, and parsed again, so the format does not depend on what kvwatch makes of
them. Their text is saved as well on a clean stop, and whenever their file is gone, up to a fifth of
the window once deflated.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Final

import msgspec
from isal import isal_zlib

from kvwatch.join.clocks import Clock
from kvwatch.live.reader import LiveReader
from kvwatch.live.rereading import fill_texts, forget_texts, in_parts, places_of, without_text
from kvwatch.logs.event import Event
from kvwatch.tail.log_file import Position

_TEXT_BYTES_PER_PART: Final = 2 << 20


class Header(msgspec.Struct):
    """The first part. Its version is the state directory's."""

    files: list[Position]
    recent_ids: dict[str, int]
    clock_offsets_us: dict[str, int]  # by process
    attachments: dict[str, bytes]  # the state of other parts of the daemon, each in its own format


class Lines(msgspec.Struct):
    """A further part: lines of one file."""

    source: int
    offsets: list[int]
    lengths: list[int]
    stamps_us: list[int]
    texts: list[str]  # empty if none were saved


def save(intake: LiveReader, attachments: dict[str, bytes], with_text: bool) -> Iterator[bytes]:
    """The parts, one by one. The intake must not move on before the last."""
    held = intake.window.held()
    offsets_us = {
        process.key: lane.clock.corrected_us(0)
        for stream in intake.streams.values()
        for process, lane in stream.lanes.items()
    }
    yield _pack(Header(intake.tailer.positions(), intake.window.recent.to_save(held), offsets_us, attachments))
    saved_bytes = 0
    for events in in_parts(held, _TEXT_BYTES_PER_PART):
        wants_text = with_text or not intake.tailer.is_on_disk(events[0].source)
        part = _pack(_lines(events, intake, wants_text and saved_bytes < intake.window.limit_bytes // 5))
        saved_bytes += len(part)
        yield part


def read_header(parts: list[bytes]) -> Header:
    """Raises ValueError if it is damaged."""
    try:
        return msgspec.msgpack.decode(zlib.decompress(parts[0]), type=Header)
    except (zlib.error, msgspec.MsgspecError) as error:
        raise ValueError(str(error)) from None


def restore(intake: LiveReader, header: Header, parts: list[bytes], now_s: float) -> None:
    """After the intake's first scan. Lines that are neither saved nor still on disk are a gap."""
    intake.window.recent.doubtful = header.recent_ids
    restorer = _Restorer(intake, header.clock_offsets_us, now_s)
    unsaved: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)
    for part in parts[1:]:
        lines = msgspec.msgpack.decode(zlib.decompress(part), type=Lines)
        for at, place in enumerate(zip(lines.offsets, lines.lengths, lines.stamps_us, strict=True)):
            if not (lines.texts and restorer.add(lines.texts[at], lines.source, place)):
                unsaved[lines.source].append(place)
    for source, places in unsaved.items():
        places.sort()
        texts = intake.tailer.texts(source, ((offset, length) for offset, length, _ in places))
        lost_bytes = sum(place[1] for place in places if not restorer.add(next(texts, ""), source, place))
        if lost_bytes:
            intake.tailer.note_gap(intake.tailer.stream_name(source), lost_bytes)


class _Restorer:
    def __init__(self, intake: LiveReader, offsets_us: dict[str, int], now_s: float) -> None:
        self._intake = intake
        self._offsets_us = offsets_us
        self._now_s = now_s
        self._clocks: dict[str, Clock] = {}

    def add(self, text: str, source: int, place: tuple[int, int, int]) -> bool:
        offset, _, stamp_us = place
        window = self._intake.window
        keep_text = not self._intake.tailer.is_seekable(source) and not window.is_full()
        events = self._intake.parser.parse(text, source, offset, keep_text)
        if len(events) != 1 or events[0].at_us != stamp_us:
            return False
        writer = events[0].process.key
        if writer not in self._clocks:
            self._clocks[writer] = Clock(self._offsets_us.get(writer, 0))
        window.add_event(events[0], self._clocks[writer], self._now_s, self._now_s)
        return True


def _lines(events: list[Event], intake: LiveReader, with_text: bool) -> Lines:
    texts: list[str] = []
    if with_text:
        textless = without_text(events)
        fill_texts(textless, intake.tailer)
        texts = [event.text for event in events]
        forget_texts(textless)
    return Lines(events[0].source, *places_of(events), texts)


def _pack(part: Header | Lines) -> bytes:
    """Only text is worth the time that deflating takes."""
    encoded = msgspec.msgpack.encode(part)
    return isal_zlib.compress(encoded, 1) if isinstance(part, Header) or part.texts else zlib.compress(encoded, 0)
