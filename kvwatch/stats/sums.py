"""How requests are added up: their outcomes and durations, and their time in each phase and hop."""

from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.diagnose.phases import HOPS, PHASES
from kvwatch.diagnose.request import ERROR, MISS, Request
from kvwatch.stats.distribution import EXACT, UNLIMITED, Distribution

_PHASES_BY_HOP: Final = {hop: [phase.name for phase in PHASES if phase.hop == hop] for hop in HOPS}
_HOP_BY_PHASE: Final = {phase.name: phase.hop for phase in PHASES if phase.hop in HOPS}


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
        self._digits = digits
        self._max_cells = max_cells

    def add(self, request: Request, hops: bool = True) -> int:
        """Adds each phase of the request, and each hop as a whole. Returns the number of new cells."""
        cells = 0
        by_hop_us: dict[str, int] = {}
        for phase, took_us in request.phases.items():
            cells += self.add_one(phase, took_us)
            hop = _HOP_BY_PHASE.get(phase)
            if hops and hop is not None:
                by_hop_us[hop] = by_hop_us.get(hop, 0) + took_us
        for hop, took_us in by_hop_us.items():
            cells += self.add_one(hop, took_us)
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

    def _distribution(self, name: str) -> Distribution:
        distribution = self.seen.get(name)
        if distribution is None:
            distribution = self.seen[name] = Distribution(self._digits, self._max_cells)
        return distribution
