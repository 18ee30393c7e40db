"""The announcements that an agent has read and not yet answered, and the watermarks that follow. Pure."""

from collections import Counter, deque
from typing import Final, NamedTuple

from kvwatch.cluster.protocol import Announcement

MAX_WAITING_BYTES: Final = 16 << 20
_MAX_ANSWERED_AT_ONCE_BYTES: Final = 2 << 20
_QUESTION_BYTES: Final = 200
_MAX_SIGHTINGS: Final = 4096


class Question(NamedTuple):
    ended_s: float
    fingerprints: bytes
    sequence: int


class PendingAnnouncements:
    def __init__(self, dropped: Counter[str]) -> None:
        self._waiting: dict[Question, None] = {}  # in the stream's order
        self._size_bytes = 0
        self._sightings: deque[tuple[float, int]] = deque(maxlen=_MAX_SIGHTINGS)
        self._dropped = dropped

    def add(self, sequence: int, announcement: Announcement, now_s: float) -> None:
        """A delay on its way only makes it seem younger, and so be answered later than it could."""
        self._waiting[Question(now_s - announcement.age_s, announcement.fingerprints, sequence)] = None
        self._size_bytes += _QUESTION_BYTES + len(announcement.fingerprints)
        while self._size_bytes > MAX_WAITING_BYTES:
            oldest = next(iter(self._waiting))
            self._dropped["announcements"] += len(oldest.fingerprints) // 8
            self.remove([oldest])

    def due(self, settled_s: float) -> list[Question]:
        """`settled_s` is a moment before which all that was logged on this node has been read."""
        due, size_bytes = [], 0
        for question in self._waiting:
            if question.ended_s <= settled_s and size_bytes < _MAX_ANSWERED_AT_ONCE_BYTES:
                due.append(question)
                size_bytes += len(question.fingerprints)
        return due

    def remove(self, questions: list[Question]) -> None:
        for question in questions:
            if question in self._waiting:
                del self._waiting[question]
                self._size_bytes -= _QUESTION_BYTES + len(question.fingerprints)

    def answered(self, read_through: int) -> int:
        oldest = next(iter(self._waiting), None)
        return read_through if oldest is None else max(0, oldest.sequence - 1)

    def note_sighting(self, now_s: float, sequence: int) -> None:
        """The stream had come this far by then."""
        self._sightings.append((now_s, sequence))

    def published_before(self, moment_s: float) -> int:
        """The last message that is known to have been in the stream at that moment."""
        return next((sequence for seen_s, sequence in reversed(self._sightings) if seen_s <= moment_s), 0)

    def forget_stream(self) -> None:
        self._waiting = {question._replace(sequence=0): None for question in self._waiting}
        self._sightings.clear()
