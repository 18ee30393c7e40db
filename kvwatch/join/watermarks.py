"""Says whether every stream that could add to a trace has moved past it, at one moment."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from kvwatch.join.clocks import Group
from kvwatch.join.open_trace import WAITS, Trace, Wait
from kvwatch.join.streams import Stream
from kvwatch.logs import kinds

_NO_MARK_US: Final = -(1 << 60)
_MAX_STAIRCASES: Final = 64


class _Staircase:
    """Lanes by rising mark. The first n of them hold nothing that was logged before `_settled_s[n]`."""

    __slots__ = ("_marks_us", "_settled_s")

    def __init__(self, gates: list[tuple[int, float]]) -> None:
        self._marks_us = vec[i64]()
        self._settled_s = vec[float]([1e18])
        for mark_us, settled_s in sorted(gates):
            if settled_s < self._settled_s[-1]:
                self._marks_us = append(self._marks_us, mark_us)
                self._settled_s = append(self._settled_s, settled_s)

    def settled_s(self, due_us: i64) -> float:
        """Of the lanes that have not reached `due_us`."""
        behind: i64 = 0
        ahead: i64 = len(self._marks_us)
        while behind < ahead:
            middle = (behind + ahead) >> 1
            if self._marks_us[middle] < due_us:
                behind = middle + 1
            else:
                ahead = middle
        return self._settled_s[behind]


class Watermarks:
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
        self._staircases: dict[Group, list[_Staircase | None]] = {self._nowhere: [None] * len(WAITS)}
        self._asked = self._chosen = self._nowhere  # nearly every trace is of the same group as the one before
        self._by_wait = self._staircases[self._nowhere]

    def has_passed(self, trace: Trace) -> bool:
        wait = trace.wait(self._sdk_mounted)
        if trace.clock.group() is not self._asked:
            self._choose(trace.clock.group())
        stairs = self._by_wait[wait.number]
        if stairs is None:
            stairs = self._by_wait[wait.number] = _Staircase(self._gates(self._chosen, wait))
        settled_s = stairs.settled_s(trace.clock.corrected_us(trace.at_us) + wait.linger_us)
        return settled_s >= (trace.written_s if self._relaxed else trace.read_s) + wait.grace_s

    def _choose(self, group: Group) -> None:
        self._asked = group
        if self._relaxed or (group not in self._staircases and not self._has_room_for(group)):
            group = self._nowhere
        if group not in self._staircases:
            self._staircases[group] = [None] * len(WAITS)
        self._chosen, self._by_wait = group, self._staircases[group]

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
