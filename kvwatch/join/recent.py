"""Remembers the ids of traces that were closed, so that their late lines are known for what they are."""

from typing import Final

from kvwatch.join.trace import Trace

_LATE: Final = 1
_CLAIMED: Final = 2
_TRUNCATED: Final = 4
_MAX_DOUBTFUL: Final = 20_000


class RecentIds:
    """Complete traces are remembered for one or two generations. Doubtful ones, which are likely to get
    more lines, are kept apart so that healthy traffic cannot push them out, and they survive a restart.
    """

    def __init__(self, generation_size: int) -> None:
        self.doubtful: dict[str, int] = {}
        self._generation_size = generation_size
        self._newer: dict[str, int] = {}
        self._older: dict[str, int] = {}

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
        if len(self._newer) >= self._generation_size:
            self._older, self._newer = self._newer, {}
        self._newer[trace.trace_id] = flags

    def recall(self, trace: Trace) -> None:
        trace_id = trace.trace_id
        flags = self._newer.get(trace_id, 0) | self._older.get(trace_id, 0) | self.doubtful.get(trace_id, 0)
        if flags:
            trace.late = flags & _LATE != 0
            trace.claimed = flags & _CLAIMED != 0
            trace.truncated = flags & _TRUNCATED != 0

    def to_save(self, open_traces: list[Trace]) -> dict[str, int]:
        """What must be put in `doubtful` for the open traces to be what they were, once their lines are back."""
        marked = {trace.trace_id: _flags(trace) for trace in open_traces if trace.late or trace.truncated}
        return self.doubtful | marked


def _flags(trace: Trace) -> int:
    return (_LATE if trace.late else 0) | (_CLAIMED if trace.claimed else 0) | (_TRUNCATED if trace.truncated else 0)
