"""How requests are added up: their outcomes and durations, and their time in each phase and hop."""

from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.diagnose.phase_times import hop_us
from kvwatch.diagnose.phases import HOPS, PHASE_NAMES, PHASES
from kvwatch.diagnose.request import ERROR, MISS, Request
from kvwatch.fast.numbers import Counters
from kvwatch.stats.distribution import EXACT, UNLIMITED, Distribution

_PHASES_BY_HOP: Final = {hop: [phase.name for phase in PHASES if phase.hop == hop] for hop in HOPS}


def time_in(request: Request, name: str) -> int | None:
    """The request's microseconds in a phase, or in all the phases of a hop. None if none was seen."""
    if name not in _PHASES_BY_HOP:
        return request.phases.get(name)
    seen = [request.phases[phase] for phase in _PHASES_BY_HOP[name] if phase in request.phases]
    return sum(seen) if seen else None


@mypyc_attr(serializable=True)
class RequestSums:
    """The outcomes and total durations of a group of requests, such as all Gets, or the Gets of one node."""

    def __init__(self, digits: int = EXACT, max_cells: int = UNLIMITED) -> None:
        self.durations = Distribution(digits, max_cells)
        self.errors = 0
        self.misses = 0
        self.slow = 0
        self.size_bytes = 0  # of the requests that did not fail
        self.keys = 0  # of the requests that say how many they had
        self.keys_sought = 0  # of the requests that say how many were missing
        self.keys_missing = 0

    @property
    def count(self) -> int:
        return self.durations.count

    @property
    def key_hit_ratio(self) -> float | None:
        return 1 - self.keys_missing / self.keys_sought if self.keys_sought else None

    def add(self, request: Request) -> int:
        """Returns the number of new cells, for a caller that bounds the cells of many groups together."""
        if request.outcome == ERROR:
            self.errors += 1
        else:
            self.size_bytes += request.size_bytes or 0
            if request.outcome == MISS:
                self.misses += 1
        if request.slow:
            self.slow += 1
        if request.keys is not None:
            self.keys += request.keys
            if request.keys_missing is not None:
                self.keys_sought += request.keys
                self.keys_missing += request.keys_missing
        return int(self.durations.add(request.total_us))

    def merge(self, other: "RequestSums") -> None:
        self.durations.merge(other.durations)
        self.errors += other.errors
        self.misses += other.misses
        self.slow += other.slow
        self.size_bytes += other.size_bytes
        self.keys += other.keys
        self.keys_sought += other.keys_sought
        self.keys_missing += other.keys_missing


@mypyc_attr(serializable=True)
class PhaseSums:
    """The time that a group of requests spent in each phase and each hop.

    `seen` has a distribution for each name. It holds only the requests in which that phase or hop was seen. For a
    figure over the whole group, pass the number of the other requests to the distribution as `zeros`.
    """

    def __init__(self, digits: int = EXACT, max_cells: int = UNLIMITED) -> None:
        self.seen: dict[str, Distribution] = {}
        self._by_number: list[Distribution | None] = [None] * len(PHASES)
        self._digits = digits
        self._max_cells = max_cells

    def add(self, request: Request, hops: bool = True) -> int:
        """Adds each phase of the request, and each hop as a whole. Returns the number of new cells."""
        cells = 0
        times = request.times
        for at in range(times.size):
            cells += self._of_phase(times.key_at(at)).add(times.sum_at(at))
        for hop_number in range(len(HOPS) if hops else 0):
            if took_us := hop_us(times, hop_number):
                cells += self.add_one(HOPS[hop_number], took_us)
        return cells

    def add_one(self, name: str, took_us: int) -> int:
        return int(self._distribution(name).add(took_us))

    def merge(self, other: "PhaseSums") -> None:
        for name, distribution in other.seen.items():
            self._distribution(name).merge(distribution)

    def round_to(self, digits: int) -> None:
        self._digits = min(self._digits, digits)
        for distribution in self.seen.values():
            distribution.round_to(digits)

    def _of_phase(self, number: int) -> Distribution:
        distribution = self._by_number[number]
        if distribution is None:
            distribution = self._by_number[number] = self._distribution(PHASE_NAMES[number])
        return distribution

    def _distribution(self, name: str) -> Distribution:
        distribution = self.seen.get(name)
        if distribution is None:
            distribution = self.seen[name] = Distribution(self._digits, self._max_cells)
        return distribution


@mypyc_attr(serializable=True)
class PhaseTotals:
    """The total time that a group of requests spent in each phase."""

    def __init__(self) -> None:
        self._totals_us = Counters(len(PHASES))

    def add(self, request: Request) -> None:
        times = request.times
        for at in range(times.size):
            self._totals_us.add(times.key_at(at), times.sum_at(at))

    def merge(self, other: "PhaseTotals") -> None:
        for number, total_us in enumerate(other._totals_us.as_list()):
            self._totals_us.add(number, total_us)

    def by_name(self) -> dict[str, int]:
        """Microseconds, for the phases that were seen."""
        totals_us = zip(PHASE_NAMES, self._totals_us.as_list(), strict=True)
        return {name: total_us for name, total_us in totals_us if total_us}
