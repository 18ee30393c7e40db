"""Says whether every stream that could add to a trace has moved past it, at one moment."""

from bisect import bisect_left
from typing import Final

from kvwatch.join.clocks import Group
from kvwatch.join.streams import Stream
from kvwatch.join.trace import Trace, Wait
from kvwatch.logs import kinds

_NO_MARK_US: Final = -(1 << 60)
_MAX_STAIRCASES: Final = 64


class _Staircase:
    """Lanes by rising mark. The first n of them hold nothing that was logged before `settled_s[n]`."""

    __slots__ = ("marks_us", "settled_s")

    def __init__(self, gates: list[tuple[int, float]]) -> None:
        self.marks_us: list[int] = []
        self.settled_s = [1e18]
        for mark_us, settled_s in sorted(gates):
            if settled_s < self.settled_s[-1]:
                self.marks_us.append(mark_us)
                self.settled_s.append(settled_s)


class Frontier:
    """Strictly, a lane's mark counts only for traces of its own group, and flush delays run from when a line
    was read. That can hold a whole backlog in memory, so a `relaxed` frontier also trusts guessed offsets,
    and runs flush delays from when a line was written.
    """

    def __init__(self, streams: list[Stream], now_s: float, relaxed: bool) -> None:
        self._streams = streams
        self._now_s = now_s
        self._relaxed = relaxed
        self._sdk_mounted = any(stream.kind in (kinds.SDK_ACCESS, kinds.SDK_INFO) for stream in streams)
        self._nowhere = Group()
        self._staircases: dict[Group, dict[Wait, _Staircase]] = {self._nowhere: {}}

    def has_passed(self, trace: Trace) -> bool:
        wait = trace.wait(self._sdk_mounted)
        stairs = self._staircase(trace.clock.group(), wait)
        due_us = trace.clock.corrected_us(trace.at_us) + wait.linger_us
        behind: int = bisect_left(stairs.marks_us, due_us)
        return stairs.settled_s[behind] >= (trace.written_s if self._relaxed else trace.read_s) + wait.grace_s

    def _staircase(self, group: Group, wait: Wait) -> _Staircase:
        if self._relaxed or (group not in self._staircases and not self._has_room_for(group)):
            group = self._nowhere
        by_wait = self._staircases.get(group)
        if by_wait is None:
            by_wait = self._staircases[group] = {}
        stairs = by_wait.get(wait)
        if stairs is None:
            stairs = by_wait[wait] = _Staircase(self._gates(group, wait))
        return stairs

    def _has_room_for(self, group: Group) -> bool:
        return group.size > 1 and len(self._staircases) < _MAX_STAIRCASES

    def _gates(self, group: Group, wait: Wait) -> list[tuple[int, float]]:
        gates: list[tuple[int, float]] = []
        absent = {kind for kind in wait.logs if self._sdk_mounted or kind in (kinds.WORKER_INFO, kinds.WORKER_ACCESS)}
        for stream in self._streams:
            if stream.kind not in wait.logs:
                continue
            absent.discard(stream.kind)
            settled_s = stream.drained_s - kinds.FLUSH_DELAY_S[stream.kind]
            for lane in stream.lanes.values():
                comparable = self._relaxed or lane.clock.group() is group
                gates.append((lane.clock.corrected_us(lane.mark_us) if comparable else _NO_MARK_US, settled_s))
            if not stream.lanes:
                gates.append((stream.corrected_position_us() if self._relaxed else _NO_MARK_US, settled_s))
        # A log that is not there may yet appear: it gets the time of an empty one.
        return gates + [(_NO_MARK_US, self._now_s - kinds.FLUSH_DELAY_S[kind]) for kind in absent]
