"""Remembers the ids of traces that were closed, so that a line that comes late does not make a second request."""

from typing import Final

from kvwatch.fast.numbers import NumberMap
from kvwatch.join.open_trace import OpenTrace

# Checkpoints store these flags.
_LATE: Final = 1
_CLAIMED: Final = 2
_TRUNCATED: Final = 4

_MAX_INCOMPLETE: Final = 20_000


class ClosedTraces:
    """What had been counted of each trace that closed lately.

    Complete traces are many, and rarely get more lines. They are kept by a hash of their id, in two generations:
    when the newer is full, the older is forgotten. Incomplete traces are likely to get more lines. They are kept
    apart, so that healthy traffic cannot push them out, and they survive a restart.
    """

    def __init__(self, generation_size: int) -> None:
        self._generation_size = generation_size
        self._newer = NumberMap()
        self._older = NumberMap()
        self._incomplete: dict[str, int] = {}

    def remember(self, trace: OpenTrace) -> None:
        flags = _flags(trace)
        if trace.has_records():
            flags |= _LATE | (_CLAIMED if trace.sdk_records else 0)
        elif not (trace.timed and trace.truncated):
            return
        if trace.truncated or not trace.is_complete():
            self._incomplete.pop(trace.trace_id, 0)  # so that it counts as the newest
            if len(self._incomplete) >= _MAX_INCOMPLETE:
                self._incomplete = dict(list(self._incomplete.items())[_MAX_INCOMPLETE // 2 :])
            self._incomplete[trace.trace_id] = flags
            return
        if self._newer.size >= self._generation_size:
            self._older, self._newer = self._newer, NumberMap()
        key = hash(trace.trace_id)
        self._newer.add(key, flags & ~self._newer.of(key))

    def recall(self, trace: OpenTrace) -> None:
        """Marks a trace that has just opened with what is remembered under its id."""
        key = hash(trace.trace_id)
        flags = self._newer.of(key) | self._older.of(key) | self._incomplete.get(trace.trace_id, 0)
        if flags:
            trace.late = flags & _LATE != 0
            trace.claimed = flags & _CLAIMED != 0
            trace.truncated = flags & _TRUNCATED != 0

    def to_save(self, open_traces: list[OpenTrace]) -> dict[str, int]:
        """The incomplete traces, and the marks of the open ones, which get them back when their lines are restored."""
        marked = {trace.trace_id: _flags(trace) for trace in open_traces if trace.late or trace.truncated}
        return self._incomplete | marked

    def restore(self, saved: dict[str, int]) -> None:
        self._incomplete = saved


def _flags(trace: OpenTrace) -> int:
    return (_LATE if trace.late else 0) | (_CLAIMED if trace.claimed else 0) | (_TRUNCATED if trace.truncated else 0)
