"""How far each log has been read, and from that, whether a trace can still get more lines.

A stream is one log through all its rotations. The processes that write to it flush on their own, so each writer
has its own watermark: the latest timestamp read from it. A writer has nothing more for a trace once either holds:

- its watermark has moved past the trace (a busy writer);
- its stream has been read to the end, a whole flush delay after the trace's last line (a quiet writer).
"""

from typing import Final

from kvwatch.base.stamps import SECOND_US
from kvwatch.fast.numbers import SortedNumbers
from kvwatch.join.clocks import ClockGroup, WriterClock
from kvwatch.join.open_trace import ClosingRule, OpenTrace
from kvwatch.logs import kinds
from kvwatch.logs.event import Process

NEVER_S: Final = -1e18
_NO_WATERMARK_US: Final = -(1 << 60)
_MAX_WRITERS: Final = 1024  # of one stream
_MAX_GROUPS: Final = 64  # of clocks, in one sweep; the traces of further groups wait out the flush delays
_JUMP_US: Final = SECOND_US  # a longer silence cannot be told from a clock that stepped
_DRIFT_US: Final = 600 * SECOND_US  # after this long, a clock must prove its offset again


class WriterProgress:
    """One process's watermark in one stream, and the clock that it is on."""

    __slots__ = ("clock", "watermark_us", "_began_us")

    def __init__(self, clock: WriterClock, at_us: int) -> None:
        self.clock = clock
        self.watermark_us = at_us
        self._began_us = at_us

    def advance(self, at_us: int) -> WriterClock:
        """Notes a timestamp, and returns the clock that it is on. A jump in time begins a new clock."""
        step_us = at_us - self.watermark_us
        if step_us > _JUMP_US or step_us < -_JUMP_US or at_us - self._began_us > _DRIFT_US:
            # Until traces say otherwise, take a step forward for silence, and undo a step back.
            self.clock = WriterClock(self.clock.corrected_us(0) - min(step_us, 0))
            self.watermark_us = self._began_us = at_us
        elif step_us > 0:
            self.watermark_us = at_us
        return self.clock

    def corrected_watermark_us(self) -> int:
        return self.clock.corrected_us(self.watermark_us)


class StreamProgress:
    """How far one stream has been read: in log time for each of its writers, and in wall time as a whole."""

    __slots__ = ("kind", "drained_s", "writers", "clock", "position_us", "_offset_us")

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.drained_s = NEVER_S  # all that was on disk at this moment has been read
        self.writers: dict[Process, WriterProgress] = {}
        self._offset_us = 0
        # Where its latest block began: one wild timestamp at a block's end must not pause the stream.
        self.clock = WriterClock(0)
        self.position_us = 0

    def expect(self, first_us: int, zone_us: int) -> None:
        """Before anything is read: its first timestamp, and how far its writer seems to be ahead of UTC."""
        self._offset_us = -zone_us
        self.clock, self.position_us = WriterClock(-zone_us), first_us

    def corrected_position_us(self) -> int:
        return self.clock.corrected_us(self.position_us)

    def has_writers(self) -> bool:
        """False until a record has been read from it."""
        return bool(self.writers)

    def shares_clock_with(self, other: "StreamProgress") -> bool:
        """Whether traces have shown how the two streams' positions compare."""
        return self.clock.group() is other.clock.group()

    def clock_offsets_us(self) -> dict[str, int]:
        """What is added to each writer's timestamps to correct them, by the process's key."""
        return {process.key: writer.clock.corrected_us(0) for process, writer in self.writers.items()}

    def writer(self, process: Process, at_us: int) -> WriterProgress:
        """Past the limit, the process that has been silent for longest is forgotten."""
        writer = self.writers.pop(process, None)
        if writer is None:
            if len(self.writers) >= _MAX_WRITERS:
                del self.writers[next(iter(self.writers))]
            writer = WriterProgress(WriterClock(self._offset_us), at_us)
        self.writers[process] = writer
        return writer

    def retire_writers(self) -> None:
        """Forgets the processes that the others have outrun by two flush delays: they have nothing left to flush."""
        if len(self.writers) > 1:
            oldest_us = self.corrected_position_us() - 2 * kinds.FLUSH_DELAY_S[self.kind] * SECOND_US
            active = {key: each for key, each in self.writers.items() if each.corrected_watermark_us() > oldest_us}
            self.writers = active or self.writers


class _FlushTimes:
    """For a set of writers: up to which wall time have all those that are behind some log time been read?"""

    __slots__ = ("_watermarks_us", "_flushed_s")

    def __init__(self, writers: list[tuple[int, float]]) -> None:
        """Each writer is its watermark, and the wall time up to which all that it logged has been read."""
        watermarks_us: list[int] = []
        self._flushed_s = [1e18]  # at index n, the earliest among the writers with the n lowest watermarks
        for watermark_us, flushed_s in sorted(writers):
            if flushed_s < self._flushed_s[-1]:
                watermarks_us.append(watermark_us)
                self._flushed_s.append(flushed_s)
        self._watermarks_us: Final = SortedNumbers(watermarks_us)

    def of_writers_behind(self, at_us: int) -> float:
        """The earliest of those wall times, among the writers whose watermark is before `at_us`."""
        return self._flushed_s[self._watermarks_us.count_below(at_us)]


class Watermarks:
    """All streams' progress at one moment. It says of each open trace whether every writer has passed it.

    Normally a watermark counts only for traces whose clock is in the same group, and flush delays run from when
    a line was read. That can hold a whole backlog in memory. So when memory is short, `relaxed` also trusts
    guessed offsets, and runs flush delays from when a line was written.
    """

    def __init__(self, streams: list[StreamProgress], now_s: float, relaxed: bool) -> None:
        self._streams = streams
        self._now_s = now_s
        self._relaxed = relaxed
        self._sdk_mounted = any(stream.kind in (kinds.SDK_ACCESS, kinds.SDK_INFO) for stream in streams)
        self._no_group = ClockGroup()  # stands for every group that is compared with no writer in particular
        self._flush_times: dict[ClockGroup, dict[ClosingRule, _FlushTimes]] = {self._no_group: {}}

    def has_passed(self, trace: OpenTrace) -> bool:
        rule = trace.closing_rule(self._sdk_mounted)
        flush_times = self._flush_times_for(self._no_group if self._relaxed else trace.clock.group(), rule)
        flushed_s = flush_times.of_writers_behind(trace.clock.corrected_us(trace.at_us) + rule.linger_us)
        return flushed_s >= (trace.written_s if self._relaxed else trace.read_s) + rule.grace_s

    def _flush_times_for(self, group: ClockGroup, rule: ClosingRule) -> _FlushTimes:
        by_rule = self._flush_times.get(group)
        if by_rule is None:
            if group.size == 1 or len(self._flush_times) >= _MAX_GROUPS:
                return self._flush_times_for(self._no_group, rule)
            by_rule = self._flush_times[group] = {}
        flush_times = by_rule.get(rule)
        if flush_times is None:
            flush_times = by_rule[rule] = _FlushTimes(self._writers(group, rule))
        return flush_times

    def _writers(self, group: ClockGroup, rule: ClosingRule) -> list[tuple[int, float]]:
        """The writers that the rule waits for. One whose clock is not in `group` counts as behind every trace."""
        writers: list[tuple[int, float]] = []
        absent = {kind for kind in rule.logs if self._sdk_mounted or kind in (kinds.WORKER_INFO, kinds.WORKER_ACCESS)}
        for stream in self._streams:
            if stream.kind not in rule.logs:
                continue
            absent.discard(stream.kind)
            flushed_s = stream.drained_s - kinds.FLUSH_DELAY_S[stream.kind]
            for writer in stream.writers.values():
                comparable = self._relaxed or writer.clock.group() is group
                writers.append((writer.corrected_watermark_us() if comparable else _NO_WATERMARK_US, flushed_s))
            if not stream.writers:
                writers.append((stream.corrected_position_us() if self._relaxed else _NO_WATERMARK_US, flushed_s))
        # A log that is not there may yet appear: it gets the time of an empty one.
        return writers + [(_NO_WATERMARK_US, self._now_s - kinds.FLUSH_DELAY_S[kind]) for kind in absent]
