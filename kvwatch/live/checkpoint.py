"""What one process leaves to the next: where it was in each file, and the lines of its open traces.

A checkpoint is a list of parts: one `Header`, then any number of `Lines`. A line is saved as its place in a file and
is parsed again by the next process, so the format does not depend on what kvwatch makes of it. Its text is saved too
on a clean stop, or if its file is gone. Compressed, that text may take a fifth of the memory budget for open traces.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Final

import msgspec
from isal import isal_zlib

from kvwatch.join.clocks import WriterClock
from kvwatch.live.reader import LiveReader
from kvwatch.live.rereading import fill_texts, forget_texts, in_parts, places_of, without_text
from kvwatch.logs.event import Event
from kvwatch.tail.log_file import FilePosition

_TEXT_BYTES_PER_PART: Final = 2 << 20


class Header(msgspec.Struct):
    """The first part of a checkpoint. Its format version is that of the state directory."""

    files: list[FilePosition]
    recent_ids: dict[str, int]
    clock_offsets_us: dict[str, int]  # by process
    attachments: dict[str, bytes]  # the state of other parts of the daemon, each in its own format
    skipped_at_start: dict[int, int] = {}  # see `LiveReader.read_back`; empty after the first minutes


class Lines(msgspec.Struct):
    """A further part: some lines of open traces, all from the file with the number `source`."""

    source: int
    offsets: list[int]
    lengths: list[int]
    stamps_us: list[int]
    texts: list[str]  # empty if none were saved


def save(reader: LiveReader, attachments: dict[str, bytes], with_text: bool) -> Iterator[bytes]:
    """Yields the parts of a checkpoint. The reader must not scan, step or sweep until the last has been taken."""
    held = reader.window.held()
    offsets_us = {key: us for stream in reader.streams.values() for key, us in stream.clock_offsets_us().items()}
    closed_ids = reader.window.closed_ids_to_save()
    yield _pack(Header(reader.tailer.positions(), closed_ids, offsets_us, attachments, reader.skipped_at_start()))
    saved_bytes = 0
    for events in in_parts(held, _TEXT_BYTES_PER_PART):
        wants_text = with_text or not reader.tailer.is_on_disk(events[0].source)
        part = _pack(_lines(events, reader, wants_text and saved_bytes < reader.window.limit_bytes // 5))
        saved_bytes += len(part)
        yield part


def read_header(parts: list[bytes]) -> Header:
    """Raises ValueError if it is damaged."""
    try:
        return msgspec.msgpack.decode(zlib.decompress(parts[0]), type=Header)
    except (zlib.error, msgspec.MsgspecError) as error:
        raise ValueError(str(error)) from None


def needs_files(parts: list[bytes]) -> bool:
    """Whether some lines were saved without their text, so that `restore` must find them on disk."""
    return not all(_unpack_lines(part).texts for part in parts[1:])


def restore(reader: LiveReader, header: Header, parts: list[bytes], now_s: float) -> None:
    """Opens the saved traces again. Call it after the first scan. A line that cannot be found counts as a gap."""
    reader.window.restore_closed_ids(header.recent_ids)
    restorer = _Restorer(reader, header.clock_offsets_us, now_s)
    unsaved: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)
    for part in parts[1:]:
        lines = _unpack_lines(part)
        for at, place in enumerate(zip(lines.offsets, lines.lengths, lines.stamps_us, strict=True)):
            if not (lines.texts and restorer.add(lines.texts[at], lines.source, place)):
                unsaved[lines.source].append(place)
    for source, places in unsaved.items():
        places.sort()
        texts = reader.tailer.texts(source, ((offset, length) for offset, length, _ in places))
        lost_bytes = sum(place[1] for place in places if not restorer.add(next(texts, ""), source, place))
        if lost_bytes:
            reader.tailer.note_gap(reader.tailer.stream_name(source), lost_bytes)
    reader.read_back(header.skipped_at_start, now_s)


class _Restorer:
    """Parses saved lines, and puts them back into the window of open traces."""

    def __init__(self, reader: LiveReader, offsets_us: dict[str, int], now_s: float) -> None:
        self._reader = reader
        self._offsets_us = offsets_us
        self._now_s = now_s
        self._clocks: dict[str, WriterClock] = {}

    def add(self, text: str, source: int, place: tuple[int, int, int]) -> bool:
        """False if `text` is not the line that was saved. `place` is its offset, length and timestamp."""
        offset, _, stamp_us = place
        window = self._reader.window
        keep_text = not self._reader.tailer.is_seekable(source) and not window.is_full()
        events = self._reader.parser.parse(text, source, offset, keep_text)
        if len(events) != 1 or events[0].at_us != stamp_us:
            return False
        writer = events[0].process.key
        if writer not in self._clocks:
            self._clocks[writer] = WriterClock(self._offsets_us.get(writer, 0))
        window.add_event(events[0], self._clocks[writer], self._now_s, self._now_s)
        return True


def _lines(events: list[Event], reader: LiveReader, with_text: bool) -> Lines:
    texts: list[str] = []
    if with_text:
        textless = without_text(events)
        fill_texts(textless, reader.tailer)
        texts = [event.text for event in events]
        forget_texts(textless)
    return Lines(events[0].source, *places_of(events), texts)


def _unpack_lines(part: bytes) -> Lines:
    return msgspec.msgpack.decode(zlib.decompress(part), type=Lines)


def _pack(part: Header | Lines) -> bytes:
    """A part of numbers alone is framed as zlib data but not compressed, which would cost more than it saves."""
    encoded = msgspec.msgpack.encode(part)
    return isal_zlib.compress(encoded, 1) if isinstance(part, Header) or part.texts else zlib.compress(encoded, 0)
