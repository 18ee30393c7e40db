"""Makes the timestamps of different writers comparable, for closing and ordering only.

A clock is one unbroken run of one writer's timestamps. Clocks that have shared traces form a group, and
within a group `timestamp + offset_us` can be compared. Between groups it is only a guess.
"""

from typing import Final

from mypy_extensions import i64

from kvwatch.base.stamps import SECOND_US

_VOTES_NEEDED: Final = 3
_AGREEMENT_US: Final = SECOND_US // 4
_SAME_CLOCK_US: Final = SECOND_US // 2
_MAX_BALLOTS: Final = 16


class Group:
    """Merged groups point at the one they joined, so a merge costs the same however many clocks it moves."""

    __slots__ = ("parent", "shift_us", "size")

    def __init__(self) -> None:
        self.parent: Group | None = None
        self.shift_us: i64 = 0
        self.size = 1


class Ballot:
    __slots__ = ("difference_us", "votes", "trace_id")

    def __init__(self, difference_us: i64, trace_id: str) -> None:
        self.difference_us = difference_us
        self.votes = 1
        self.trace_id = trace_id


class Clock:
    __slots__ = ("unused", "_group", "_offset_us", "_ballots")

    def __init__(self, offset_us: i64) -> None:
        self.unused = True
        self._group = Group()
        self._offset_us = offset_us
        self._ballots: dict[Group, Ballot] = {}

    def group(self) -> Group:
        if self._group.parent is not None:
            self._follow_merges()
        return self._group

    def corrected_us(self, at_us: i64) -> i64:
        if self._group.parent is not None:
            self._follow_merges()
        return at_us + self._offset_us

    def vote(self, at_us: i64, other: "Clock", other_at_us: i64, trace_id: str) -> None:
        """One trace has a line at `at_us` here, and at `other_at_us` on a clock of another group."""
        difference_us = other.corrected_us(other_at_us) - self.corrected_us(at_us)
        theirs = other.group()
        ballot = self._ballots.get(theirs)
        if ballot is not None and ballot.trace_id == trace_id:
            return
        if ballot is None or abs(ballot.difference_us - difference_us) > _AGREEMENT_US:
            if len(self._ballots) >= _MAX_BALLOTS:
                self._ballots.clear()
            self._ballots[theirs] = Ballot(difference_us, trace_id)
            return
        ballot.votes += 1
        ballot.trace_id = trace_id
        if ballot.votes >= _VOTES_NEEDED:
            self._ballots.clear()
            _merge(self.group(), theirs, difference_us if abs(difference_us) > _SAME_CLOCK_US else 0)

    def _follow_merges(self) -> None:
        parent = self._group.parent
        while parent is not None:
            self._offset_us += self._group.shift_us
            self._group = parent
            parent = parent.parent


def _merge(one: Group, other: Group, other_ahead_us: i64) -> None:
    if one.size > other.size:
        one, other, other_ahead_us = other, one, -other_ahead_us
    one.parent, one.shift_us = other, other_ahead_us
    other.size += one.size
