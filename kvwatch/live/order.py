"""Chooses the stream to read next, so that a backlog is read in log-time order."""

from typing import Final, NamedTuple

from kvwatch.join.watermarks import StreamProgress
from kvwatch.tail.log_file import BLOCK_BYTES
from kvwatch.tail.stream import LogStream

_MAX_STARTED_EARLY: Final = 64  # streams that may be read at once before their time has come


class Source(NamedTuple):
    """One stream, seen from both sides: its files on disk, and how far in log time it has been read."""

    files: LogStream
    progress: StreamProgress


class ReadingOrder:
    """Picks the stream that is furthest behind in log time.

    While there is memory to spare, every second turn may go to another stream instead:
    - one whose clock has not been compared with that stream's yet, so that clock offsets are found early;
    - one with little to read, so that a flood in one log does not starve a quiet one.
    """

    def __init__(self, pending: list[Source]) -> None:
        self._waiting = sorted(pending, key=_position_us, reverse=True)
        self._reading: list[Source] = []
        self._extra_turn = False

    def next(self, memory_to_spare: bool) -> Source | None:
        self._reading = [source for source in self._reading if source.files.has_unread()]
        if self._waiting and self._may_start(self._waiting[-1], memory_to_spare):
            self._reading.append(self._waiting.pop())
            return self._reading[-1]
        if not self._reading:
            return None
        chosen = min(self._reading, key=_position_us)
        self._extra_turn = memory_to_spare and not self._extra_turn
        if self._extra_turn:
            chosen = next((source for source in self._reading if _deserves_turn(source, chosen)), chosen)
        self._reading.remove(chosen)
        self._reading.append(chosen)
        return chosen

    def _may_start(self, source: Source, memory_to_spare: bool) -> bool:
        if memory_to_spare and len(self._reading) < _MAX_STARTED_EARLY:
            return True
        return all(_position_us(source) <= _position_us(other) for other in self._reading)


def _position_us(source: Source) -> int:
    return source.progress.corrected_position_us()


def _deserves_turn(source: Source, leader: Source) -> bool:
    unmatched = not source.progress.shares_clock_with(leader.progress)
    return unmatched or source.files.unread_bytes() <= BLOCK_BYTES
