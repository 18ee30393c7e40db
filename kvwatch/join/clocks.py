"""Makes the timestamps of different writers comparable, for closing and ordering only.

A writer is a process that logs. When several traces in a row show the same difference between two writers' clocks,
the clocks join one group. Within a group, corrected times can be compared. Between groups that is only a guess.

Those traces must lie some time apart. Calls that meet one pause together are all late by the same amount, and so look
like an offset. Calls that began at other times are late by another.
"""

from typing import Final

from kvwatch.base.stamps import SECOND_US

_TRACES_NEEDED: Final = 3
_AGREEMENT_US: Final = SECOND_US // 4
_APART_US: Final = 3 * _AGREEMENT_US
_SAME_CLOCK_US: Final = SECOND_US // 2
_MAX_ESTIMATES: Final = 16


class ClockGroup:
    """Clocks whose corrected times can be compared.

    A group that joins another only points at it, so a merge costs the same however many clocks it moves.
    """

    __slots__ = ("parent", "shift_us", "size")

    def __init__(self) -> None:
        self.parent: ClockGroup | None = None
        self.shift_us = 0  # turns a time of this group into one of its parent
        self.size = 1


class _Estimate:
    """How far another group seems to be ahead of a clock, and how many traces in a row have said so."""

    __slots__ = ("difference_us", "traces", "last_trace_id", "first_at_us")

    def __init__(self, difference_us: int, trace_id: str, at_us: int) -> None:
        self.first_at_us = at_us
        self.difference_us = difference_us
        self.traces = 1
        self.last_trace_id = trace_id


class WriterClock:
    """One unbroken run of one writer's timestamps, and the offset that makes them comparable within its group."""

    __slots__ = ("unused", "_group", "_offset_us", "_estimates")

    def __init__(self, offset_us: int) -> None:
        self.unused = True  # no trace has been charged for its memory yet
        self._group = ClockGroup()
        self._offset_us = offset_us
        self._estimates: dict[ClockGroup, _Estimate] = {}

    def group(self) -> ClockGroup:
        if self._group.parent is not None:
            self._follow_merges()
        return self._group

    def corrected_us(self, at_us: int) -> int:
        if self._group.parent is not None:
            self._follow_merges()
        return at_us + self._offset_us

    def compare(self, at_us: int, other: "WriterClock", other_at_us: int, trace_id: str) -> None:
        """Learns from a trace that has a line at `at_us` here, and at `other_at_us` on a clock of another group."""
        difference_us = other.corrected_us(other_at_us) - self.corrected_us(at_us)
        theirs = other.group()
        estimate = self._estimates.get(theirs)
        if estimate is not None and estimate.last_trace_id == trace_id:
            return
        if estimate is None or abs(estimate.difference_us - difference_us) > _AGREEMENT_US:
            if len(self._estimates) >= _MAX_ESTIMATES:
                self._estimates.clear()
            self._estimates[theirs] = _Estimate(difference_us, trace_id, at_us)
            return
        estimate.traces += 1
        estimate.last_trace_id = trace_id
        if estimate.traces >= _TRACES_NEEDED and abs(at_us - estimate.first_at_us) >= _APART_US:
            self._estimates.clear()
            _merge(self.group(), theirs, difference_us if abs(difference_us) > _SAME_CLOCK_US else 0)

    def _follow_merges(self) -> None:
        parent = self._group.parent
        while parent is not None:
            self._offset_us += self._group.shift_us
            self._group = parent
            parent = parent.parent


def _merge(one: ClockGroup, other: ClockGroup, other_ahead_us: int) -> None:
    if one.size > other.size:
        one, other, other_ahead_us = other, one, -other_ahead_us
    one.parent, one.shift_us = other, other_ahead_us
    other.size += one.size
