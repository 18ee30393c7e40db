"""When a pod wrote records: which processes it had, and when it was silent. All times are on its own clock."""

import heapq
from bisect import bisect_right
from dataclasses import dataclass
from itertools import groupby, pairwise
from math import inf
from operator import attrgetter
from typing import Final, TypeVar

from kvwatch.base.stamps import SECOND_US
from kvwatch.logs.event import Event
from kvwatch.logs.life_marks import FACTS, LAUNCHED, STARTED
from kvwatch.stats.life import AbsenceKind, LifeSign, life_of

LEAST_SILENCE_US: Final = 250_000
_MAX_SILENCES: Final = 5
_MAX_PROCESSES: Final = 1000
_TICK_US: Final = 10_000
_FLUSH_US: Final = 10 * SECOND_US  # logs that were copied at the same moment can end this far apart
_BEFORE_LAUNCH_S: Final = 1  # a new process writes a few lines before the one that tells of its launch
_PID: Final = attrgetter("pid")

_Key = TypeVar("_Key")


@dataclass(slots=True)
class Records:
    """The first and the last of some records, and the signs of life among them, by their mark."""

    first_us: int
    last_us: int
    signs: dict[str, LifeSign]

    @property
    def started(self) -> bool:
        return STARTED in self.signs

    @property
    def stopped(self) -> bool:
        """In good order."""
        absences = life_of(self.signs.values()).absences if self.signs else []
        return any(each.kind is AbsenceKind.STOPPED for each in absences)

    def merge(self, other: "Records") -> None:
        self.first_us, self.last_us = min(self.first_us, other.first_us), max(self.last_us, other.last_us)
        self.signs |= other.signs


class Presence:
    """Takes a pod's records in any order. Its `signs` are those that `Lives` has of it."""

    def __init__(self, at_us: int, around_us: int, signs: list[LifeSign]) -> None:
        self._at_us = at_us
        self._around_us = around_us
        by_pid = groupby(sorted((each for each in signs if each.mark not in FACTS), key=_PID), _PID)
        self._restarts_s = {pid: _restarts_s(list(own)) for pid, own in by_pid}
        self._processes: dict[tuple[int, int], Records] = {}  # by pid, and how many processes had that pid before
        self._ticks: dict[int, Records] = {}

    def __bool__(self) -> bool:
        return bool(self._ticks)

    def add(self, event: Event) -> None:
        at_us, pid, mark = event.at_us, event.process.pid, event.type.life_mark
        signs = {mark: LifeSign(at_us / SECOND_US, pid, mark=mark)} if mark and mark not in FACTS else {}
        restarts = bisect_right(self._restarts_s.get(pid, ()), at_us / SECOND_US)
        _add(self._processes, (pid, restarts), Records(at_us, at_us, signs), _MAX_PROCESSES)
        # Of the records further off, only the nearest matter: they end the silences that reach in.
        reach = self._around_us // _TICK_US + 1
        _add(self._ticks, min(max((at_us - self._at_us) // _TICK_US, -reach - 1), reach), Records(at_us, at_us, {}))

    def merge(self, other: "Presence") -> None:
        for process, records in other._processes.items():
            _add(self._processes, process, records, _MAX_PROCESSES)
        for tick, records in other._ticks.items():
            _add(self._ticks, tick, records)

    def processes(self) -> list[tuple[int, Records]]:
        """Those that had begun by the moment, with their pids, the latest first."""
        begun = [(pid, records) for (pid, _), records in self._processes.items() if records.first_us <= self._at_us]
        return sorted(begun, key=lambda each: -each[1].first_us)

    def silences(self, end_of_logs_us: int) -> list[tuple[int, int | None]]:
        """The longest few that reach into the time around the moment, in order. The last may have no end."""
        at_us, ticks = self._at_us, [self._ticks[tick] for tick in sorted(self._ticks)]
        gaps = [(earlier.last_us, later.first_us) for earlier, later in pairwise(ticks)]
        gaps = [gap for gap in gaps if gap[1] - gap[0] >= LEAST_SILENCE_US]
        longest = heapq.nlargest(_MAX_SILENCES, gaps, key=lambda gap: (gap[0] <= at_us <= gap[1], gap[1] - gap[0]))
        if ticks and ticks[-1].last_us <= min(at_us + self._around_us, end_of_logs_us - _FLUSH_US):
            return [*sorted(longest), (ticks[-1].last_us, None)]
        return [*sorted(longest)]


def _add(known: dict[_Key, Records], key: _Key, records: Records, most: float = inf) -> None:
    if key in known:
        known[key].merge(records)
    elif len(known) < most:
        known[key] = records


def _restarts_s(signs: list[LifeSign]) -> list[float]:
    """For the signs of one pid: when a new process took it, as one does in a container."""
    launches_s = [sign.at_s - _BEFORE_LAUNCH_S for sign in signs[1:] if sign.mark == LAUNCHED]
    absences = life_of(signs).absences
    return launches_s or [each.end_s for each in absences if each.kind is not AbsenceKind.LATE and each.end_s < inf]
