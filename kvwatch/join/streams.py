"""How far each log has been read, in log time and in wall time.

A stream is one log through all its rotations. Processes that share it flush on their own, so each has a lane.
"""

from typing import Final

from mypy_extensions import i64

from kvwatch.base.stamps import SECOND_US
from kvwatch.join.clocks import Clock
from kvwatch.logs.event import Process
from kvwatch.logs.kinds import FLUSH_DELAY_S

NEVER_S: Final = -1e18
_MAX_LANES: Final = 1024
_JUMP_US: Final = SECOND_US  # a longer silence cannot be told from a clock that stepped
_DRIFT_US: Final = 600 * SECOND_US  # after this long, a clock must prove its offset again


class Lane:
    __slots__ = ("clock", "mark_us", "_began_us")

    def __init__(self, clock: Clock, at_us: i64) -> None:
        self.clock = clock
        self.mark_us = at_us
        self._began_us = at_us

    def advance(self, at_us: i64) -> Clock:
        step_us = at_us - self.mark_us
        if step_us > _JUMP_US or step_us < -_JUMP_US or at_us - self._began_us > _DRIFT_US:
            # Until traces say otherwise, take a step forward for silence, and undo a step back.
            self.clock = Clock(self.clock.corrected_us(0) - min(step_us, 0))
            self.mark_us = self._began_us = at_us
        elif step_us > 0:
            self.mark_us = at_us
        return self.clock


class Stream:
    """`drained_s` is the latest moment of which it is known that all that was then on disk has been read."""

    __slots__ = ("kind", "drained_s", "lanes", "clock", "position_us", "_offset_us")

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.drained_s = NEVER_S
        self.lanes: dict[Process, Lane] = {}
        self._offset_us: i64 = 0
        # Where its latest block began: one wild timestamp at a block's end must not pause the stream.
        self.clock = Clock(0)
        self.position_us: i64 = 0

    def expect(self, first_us: i64, zone_us: i64) -> None:
        """Before anything is read: its first timestamp, and how far its writer seems to be ahead of UTC."""
        self._offset_us = -zone_us
        self.clock, self.position_us = Clock(-zone_us), first_us

    def corrected_position_us(self) -> i64:
        return self.clock.corrected_us(self.position_us)

    def lane(self, process: Process, at_us: i64) -> Lane:
        lane = self.lanes.get(process)
        if lane is None:
            if len(self.lanes) >= _MAX_LANES:
                del self.lanes[next(iter(self.lanes))]
            lane = self.lanes[process] = Lane(Clock(self._offset_us), at_us)
        return lane

    def retire_lanes(self) -> None:
        """A process that the others have outrun by more than the flush delay has nothing left to flush."""
        if len(self.lanes) > 1:
            oldest_us = self.corrected_position_us() - 2 * FLUSH_DELAY_S[self.kind] * SECOND_US
            live = {key: lane for key, lane in self.lanes.items() if lane.clock.corrected_us(lane.mark_us) > oldest_us}
            self.lanes = live or self.lanes
