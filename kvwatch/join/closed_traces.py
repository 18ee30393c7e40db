"""Remembers the ids of traces that were closed, so that their late lines are known for what they are."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from kvwatch.join.open_trace import Trace

_LATE: Final = 1
_CLAIMED: Final = 2
_TRUNCATED: Final = 4
_ALL_FLAGS: Final = 7
_KEY_MASK: Final = (1 << 61) - 1 - _ALL_FLAGS
_FIRST_PLACES: Final = 64
_MAX_DOUBTFUL: Final = 20_000


class _Generation:
    """Flags by 58 bits of an id's hash, in an open-addressed table that grows to stay at most half full.

    A dictionary would keep every id's text alive, and visit some of those texts at each look-up.
    """

    def __init__(self) -> None:
        self.size: i64 = 0
        self._entries = vec[i64]([0] * _FIRST_PLACES)

    def flags(self, key: i64) -> i64:
        return self._entries[self._place(key)] & _ALL_FLAGS

    def put(self, key: i64, flags: i64) -> None:
        place = self._place(key)
        if not self._entries[place]:
            self.size += 1
        self._entries[place] = key | flags
        if 2 * self.size > len(self._entries):
            entries, self._entries = self._entries, vec[i64]([0] * (2 * len(self._entries)))
            for entry in entries:
                if entry:
                    self._entries[self._place(entry & ~_ALL_FLAGS)] = entry

    def _place(self, key: i64) -> i64:
        last: i64 = len(self._entries) - 1
        place = key >> 3 & last
        while self._entries[place] and self._entries[place] & ~_ALL_FLAGS != key:
            place = place + 1 & last
        return place


class ClosedTraces:
    """Complete traces are remembered for one or two generations. Doubtful ones, which are likely to get
    more lines, are kept apart so that healthy traffic cannot push them out, and they survive a restart.
    """

    def __init__(self, generation_size: int) -> None:
        self.doubtful: dict[str, int] = {}
        self._generation_size = generation_size
        self._newer = _Generation()
        self._older = _Generation()

    def remember(self, trace: Trace) -> None:
        flags = _flags(trace)
        if trace.has_records():
            flags |= _LATE | (_CLAIMED if trace.sdk_records else 0)
        elif not (trace.timed and trace.truncated):
            return
        if trace.truncated or not trace.is_complete():
            if len(self.doubtful) >= _MAX_DOUBTFUL:
                self.doubtful = dict(list(self.doubtful.items())[_MAX_DOUBTFUL // 2 :])
            self.doubtful[trace.trace_id] = flags
            return
        if self._newer.size >= self._generation_size:
            self._older, self._newer = self._newer, _Generation()
        self._newer.put(_key(trace), flags)

    def recall(self, trace: Trace) -> None:
        key = _key(trace)
        flags = self._newer.flags(key) | self._older.flags(key) | self.doubtful.get(trace.trace_id, 0)
        if flags:
            trace.late = flags & _LATE != 0
            trace.claimed = flags & _CLAIMED != 0
            trace.truncated = flags & _TRUNCATED != 0

    def to_save(self, open_traces: list[Trace]) -> dict[str, int]:
        """What must be put in `doubtful` for the open traces to be what they were, once their lines are back."""
        marked = {trace.trace_id: _flags(trace) for trace in open_traces if trace.late or trace.truncated}
        return self.doubtful | marked


def _key(trace: Trace) -> i64:
    return hash(trace.trace_id) & _KEY_MASK


def _flags(trace: Trace) -> int:
    return (_LATE if trace.late else 0) | (_CLAIMED if trace.claimed else 0) | (_TRUNCATED if trace.truncated else 0)
