"""The counts of a stream that wait to be judged: which of them are ready, and which are late or far off."""

from collections.abc import Mapping
from typing import Final

from kvwatch.base.stamps import SECOND_US
from kvwatch.incidents.judge import LEAP_S
from kvwatch.incidents.second_counts import CellKey, SecondCounts
from kvwatch.incidents.seconds import corrected_s
from kvwatch.stats.main_span import main_span

_MAX_STRAYS: Final = 10  # with more requests than this at a far-off date, the clocks have moved there
_ROOMY_SHARE: Final = 0.25
_SECONDS_PER_TURN: Final = 600  # so that a backlog does not stall the caller's loop


class WaitingCounts:
    """In its methods, `judged_s` is the first second that the judge has not taken."""

    def __init__(self, wait_s: float, max_bytes: int) -> None:
        self.counts = SecondCounts(max_bytes)
        self.dropped = {"late": 0, "memory": 0}
        self._wait_s = wait_s
        self._first_seen_s: dict[CellKey, float] = {}
        self._now_s = 0.0

    def merge(self, counts: SecondCounts) -> None:
        if counts.dropped:
            self.dropped["memory"] += counts.dropped
        else:
            self.counts.merge(counts)

    def tidy(self, now_s: float) -> None:
        self._now_s = now_s
        if self.counts.dropped:
            self.dropped["memory"] += self.counts.dropped
            self.counts = SecondCounts(self.counts.max_bytes)
        self._first_seen_s = {key: self._first_seen_s.get(key, now_s) for key in self.counts.cells}

    def without_strays(self, offsets_us: Mapping[str, int], judged_s: int, drop_before_s: float) -> dict[CellKey, int]:
        """The second of each waiting cell, without the few that are dated far off, such as 1970 or 2099.

        Those that arrived before `drop_before_s` are dropped as late. The others may yet prove to be the first of many.
        """
        times = {key: corrected_s(key, offsets_us) for key in self.counts.cells}
        counts = [(at_s * SECOND_US, self.counts.cells[key].requests) for key, at_s in times.items()]
        if judged_s:
            counts.append((judged_s * SECOND_US, _MAX_STRAYS))
        if not counts or max(counts)[0] - min(counts)[0] <= LEAP_S * SECOND_US:
            return times
        span = main_span(counts)
        for key in [key for key, at_s in times.items() if not span.holds(at_s * SECOND_US)]:
            del times[key]
            if self._first_seen_s.get(key, self._now_s) <= drop_before_s:
                self.dropped["late"] += self.counts.take(key).requests
        return times

    def without_late(self, times: dict[CellKey, int], judged_s: int) -> dict[CellKey, int]:
        for key, at_s in times.items():
            if at_s < judged_s:
                self.dropped["late"] += self.counts.take(key).requests
        return {key: at_s for key, at_s in times.items() if at_s >= judged_s}

    def ripe_before_s(self, times: dict[CellKey, int], now_s: float) -> int:
        """The first second that is not ready to be judged.

        A second waits `wait_s` of wall time, even in a backlog, where the slow requests are the last to be closed.
        When room runs short, it is also ready once `wait_s` later seconds have requests. Those are counted, and
        not measured by their distance, so that one wild timestamp hurries nothing.
        """
        first_seen_s: dict[int, float] = {}
        for key, at_s in times.items():
            first_seen_s[at_s] = min(first_seen_s.get(at_s, now_s), self._first_seen_s[key])
        excess = 1 - _ROOMY_SHARE * self.counts.max_bytes / max(1, self.counts.size_bytes)
        hurried = min(excess * len(first_seen_s), len(first_seen_s) - self._wait_s)
        complete_s = 0
        for index, at_s in enumerate(sorted(first_seen_s)):
            if index >= hurried and (index >= _SECONDS_PER_TURN or now_s - first_seen_s[at_s] < self._wait_s):
                break
            complete_s = at_s + 1
        return complete_s
