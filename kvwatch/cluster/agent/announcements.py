"""The announcements that an agent has read and not yet answered, and the watermarks that follow. Pure."""

from collections import Counter, deque
from typing import Final, NamedTuple

from kvwatch.cluster.protocol import Announcement

MAX_WAITING_BYTES: Final = 16 << 20
_MAX_ANSWERED_AT_ONCE_BYTES: Final = 2 << 20
_ENTRY_BYTES: Final = 200
_MAX_SIGHTINGS: Final = 4096


class PendingAnnouncement(NamedTuple):
    """An announcement whose traces had all ended by `ended_s`, on the monotonic clock of this process."""

    ended_s: float
    fingerprints: bytes
    sequence: int


class PendingAnnouncements:
    """Announcements wait here until this node's logs of their time have reached the disk and been read."""

    def __init__(self, dropped: Counter[str]) -> None:
        self._waiting: dict[PendingAnnouncement, None] = {}  # in the stream's order
        self._size_bytes = 0
        self._sightings: deque[tuple[float, int]] = deque(maxlen=_MAX_SIGHTINGS)
        self._dropped = dropped

    def add(self, sequence: int, announcement: Announcement, now_s: float) -> None:
        """A delayed announcement seems younger than it is. That is safe: it is only answered later."""
        self._waiting[PendingAnnouncement(now_s - announcement.age_s, announcement.fingerprints, sequence)] = None
        self._size_bytes += _ENTRY_BYTES + len(announcement.fingerprints)
        while self._size_bytes > MAX_WAITING_BYTES:
            oldest = next(iter(self._waiting))
            self._dropped["announcements"] += len(oldest.fingerprints) // 8
            self.remove([oldest])

    def due(self, settled_s: float) -> list[PendingAnnouncement]:
        """`settled_s` is a moment before which all that was logged on this node has been read."""
        due, size_bytes = [], 0
        for pending in self._waiting:
            if pending.ended_s <= settled_s and size_bytes < _MAX_ANSWERED_AT_ONCE_BYTES:
                due.append(pending)
                size_bytes += len(pending.fingerprints)
        return due

    def remove(self, answered: list[PendingAnnouncement]) -> None:
        for pending in answered:
            if pending in self._waiting:
                del self._waiting[pending]
                self._size_bytes -= _ENTRY_BYTES + len(pending.fingerprints)

    def answered(self, read_through: int) -> int:
        """The watermark: every announcement up to this message has been answered."""
        oldest = next(iter(self._waiting), None)
        return read_through if oldest is None else max(0, oldest.sequence - 1)

    def note_sighting(self, now_s: float, sequence: int) -> None:
        """Notes that the stream held message `sequence` at `now_s`."""
        self._sightings.append((now_s, sequence))

    def published_before(self, moment_s: float) -> int:
        """The last message that is known to have been in the stream at that moment."""
        return next((sequence for seen_s, sequence in reversed(self._sightings) if seen_s <= moment_s), 0)

    def forget_stream(self) -> None:
        self._waiting = {pending._replace(sequence=0): None for pending in self._waiting}
        self._sightings.clear()
