"""Packs an agent's announcements and lines into messages."""

import time
from collections import defaultdict
from itertools import groupby
from operator import itemgetter
from typing import Final

from kvwatch.cluster import protocol
from kvwatch.cluster.outbox import Outbox, Outgoing
from kvwatch.logs.cut import NOT_SENT, cut_mark

_MAX_GATHERED_BYTES: Final = 4 << 20
_MAX_FINGERPRINTS: Final = protocol.BATCH_BYTES // 8
_TRACE: Final = itemgetter(0)


class LineBatcher:
    """Gathers until `flush`, or until it is full. An announcement always goes out ahead of its lines."""

    def __init__(self, outbox: Outbox, sender: str) -> None:
        self.sender = sender
        self._outbox = outbox
        outbox.stand_in = _marks_for
        self._announced: list[int] = []
        self._ended_s = 0.0
        self._lines: defaultdict[int, list[tuple[int, str]]] = defaultdict(list)  # by slot, with their traces
        self._size_bytes = 0
        self.flushed_s = 0.0

    def announce(self, fingerprint: int, ended_s: float) -> None:
        """`ended_s` is a moment by which the trace's request had ended."""
        self._ended_s = max(self._ended_s, ended_s) if self._announced else ended_s
        self._announced.append(fingerprint)
        if len(self._announced) >= _MAX_FINGERPRINTS:
            self.flush()

    def add(self, fingerprint: int, record: str) -> None:
        self._lines[protocol.slot_of(fingerprint)].append((fingerprint, record))
        self._size_bytes += len(record)
        if self._size_bytes >= _MAX_GATHERED_BYTES:
            self.flush()

    def flush(self) -> None:
        self.flushed_s = time.monotonic()
        if self._announced:
            age_s = max(0.0, self.flushed_s - self._ended_s)
            announcement = protocol.Announcement(protocol.pack_fingerprints(self._announced), age_s)
            self._outbox.send(protocol.ANNOUNCEMENTS, announcement)
        for slot, lines in self._lines.items():
            # One trace, such as a retry storm, can take several messages.
            for batch in protocol.in_batches(sorted(lines, key=_TRACE), lambda line: len(line[1])):
                texts = [(trace, "\n".join(record for _, record in own)) for trace, own in groupby(batch, _TRACE)]
                fragments = [(trace, text.encode("latin-1")) for trace, text in texts]
                self._outbox.send(f"{protocol.LINES}.{slot}", protocol.LinesMessage(self.sender, fragments))
        self._announced, self._lines, self._size_bytes = [], defaultdict(list), 0


def _marks_for(lost: Outgoing) -> protocol.LinesMessage | None:
    """Tells the joiner which traces lack the lines of a message. Once such marks are lost too, it is long over."""
    if not lost[0].startswith(protocol.LINES):
        return None
    lines = protocol.decode(lost[1], protocol.LinesMessage)
    texts = [(trace, text.decode("latin-1")) for trace, text in lines.fragments]
    marks = [
        (trace, cut_mark(text, NOT_SENT).encode("latin-1")) for trace, text in texts if not text.endswith(NOT_SENT)
    ]
    return protocol.LinesMessage(lines.sender, marks) if marks else None
