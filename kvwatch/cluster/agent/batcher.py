"""Packs an agent's announcements and lines into messages."""

import time
from collections import defaultdict
from typing import Final

import msgspec

from kvwatch.cluster import protocol
from kvwatch.cluster.outbox import Outbox, Outgoing
from kvwatch.logs.cut import NOT_SENT, cut_mark

_MAX_GATHERED_BYTES: Final = 4 << 20
_MAX_FINGERPRINTS: Final = protocol.BATCH_BYTES // 8
_LINES: Final = msgspec.msgpack.Decoder(protocol.LinesMessage)


class LineBatcher:
    """Gathers until `flush`, or until it is full. An announcement always goes out ahead of its lines."""

    def __init__(self, outbox: Outbox, sender: str) -> None:
        self.sender = sender
        self._outbox = outbox
        outbox.stand_in = _marks_for
        self._announced: list[int] = []
        self._ended_s = 0.0
        self._lines: defaultdict[int, list[str]] = defaultdict(list)
        self._size_bytes = 0
        self.flushed_s = 0.0

    def announce(self, fingerprint: int, ended_s: float) -> None:
        """`ended_s` is a moment by which the trace's request had ended."""
        self._ended_s = max(self._ended_s, ended_s) if self._announced else ended_s
        self._announced.append(fingerprint)
        if len(self._announced) >= _MAX_FINGERPRINTS:
            self.flush()

    def add(self, fingerprint: int, record: str) -> None:
        self._lines[fingerprint].append(record)
        self._size_bytes += len(record)
        if self._size_bytes >= _MAX_GATHERED_BYTES:
            self.flush()

    def flush(self) -> None:
        self.flushed_s = time.monotonic()
        if self._announced:
            age_s = max(0.0, self.flushed_s - self._ended_s)
            announcement = protocol.Announcement(protocol.pack_fingerprints(self._announced), age_s)
            self._outbox.send(protocol.ANNOUNCEMENTS, announcement)
        by_slot: defaultdict[int, list[tuple[int, list[str]]]] = defaultdict(list)
        for fingerprint, records in self._lines.items():
            by_slot[protocol.slot_of(fingerprint)].append((fingerprint, records))
        for slot, traces in by_slot.items():
            for batch in _in_batches(traces):
                fragments = [(trace, "\n".join(records).encode("latin-1")) for trace, records in batch.items()]
                self._outbox.send(f"{protocol.LINES}.{slot}", protocol.LinesMessage(self.sender, fragments))
        self._announced, self._lines, self._size_bytes = [], defaultdict(list), 0


def _marks_for(lost: Outgoing) -> protocol.LinesMessage | None:
    """Tells the joiner which traces lack the lines of a message. Once such marks are lost too, it is long over."""
    if not lost[0].startswith(protocol.LINES):
        return None
    lines = protocol.decode(lost[1], _LINES)
    texts = [(trace, text.decode("latin-1")) for trace, text in lines.fragments]
    marks = [
        (trace, cut_mark(text, NOT_SENT).encode("latin-1")) for trace, text in texts if not text.endswith(NOT_SENT)
    ]
    return protocol.LinesMessage(lines.sender, marks) if marks else None


def _in_batches(traces: list[tuple[int, list[str]]]) -> list[dict[int, list[str]]]:
    """Cuts the records into batches that fit a message. One trace, such as a retry storm, can take several."""
    batches: list[dict[int, list[str]]] = [{}]
    size_bytes = 0
    for fingerprint, records in traces:
        for record in records:
            if size_bytes >= protocol.BATCH_BYTES:
                batches.append({})
                size_bytes = 0
            batches[-1].setdefault(fingerprint, []).append(record)
            size_bytes += len(record)
    return batches
