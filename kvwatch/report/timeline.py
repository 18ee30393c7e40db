"""One op over time: exact counts by time slot and latency band, and a sample of single requests.

Requests are sampled within their latency band, so the crowded fast bands are thinned and the rare slow
ones stay whole. Failures are sampled apart. Neither part depends on the order of arrival.
"""

from typing import Any, Final

from librt.vecs import vec
from mypy_extensions import i32, i64

from kvwatch.diagnose.request import Request
from kvwatch.report.limits import MAX_NAME_CHARS, MemoryLimits

BANDS: Final = 192  # eight for each doubling, from 8 µs; the first and the last are open-ended
_BANDS_PER_STRATUM: Final = 4  # of the sample
SHARED_CLOCK: Final = ""
_MAX_RANK: Final = 1 << 32
_MAX_PEAK_US: Final = (1 << 31) - 1  # 35 minutes

# rank, end_us, total_us, trace id, failed, status, clock, node, and each phase's number and time in turn
Point = tuple[int, int, int, str, bool, int, str, str, tuple[int, ...]]


def band_of(total_us: int) -> int:
    if total_us < 8:
        return 0
    shift = total_us.bit_length() - 4
    return min(BANDS - 1, 8 * shift + (total_us >> shift & 7))


def band_floor_us(band: int) -> int:
    return (8 + (band & 7)) << (band >> 3)


class Slot:
    __slots__ = ("bands", "failures", "peak_us")

    def __init__(self) -> None:
        self.bands: Final = vec[i32]([0] * BANDS)  # requests in each
        self.failures = 0
        self.peak_us = 0

    def merge(self, other: "Slot") -> None:
        for band in range(i64(BANDS)):
            self.bands[band] += other.bands[band]
        self.failures += other.failures
        self.peak_us = max(self.peak_us, other.peak_us)

    def __reduce__(self) -> tuple[Any, ...]:
        used = {band: self.bands[band] for band in range(BANDS) if self.bands[band]}
        return _unpickle_slot, (used, self.failures, self.peak_us)


def _unpickle_slot(used: dict[int, int], failures: int, peak_us: int) -> Slot:
    slot = Slot()
    for band, count in used.items():
        slot.bands[band] = count
    slot.failures, slot.peak_us = failures, peak_us
    return slot


Slots = dict[int, Slot]


def pour(source: Slots, target: Slots, factor: int, slots_back: int = 0) -> Slots:
    """Adds `source` to `target`, whose slots are `factor` times as wide."""
    for at, slot in source.items():
        moved = max(0, at - slots_back) // factor
        held = target.get(moved)
        if held is None:
            held = target[moved] = Slot()
        held.merge(slot)
    return target


class Sample:
    """The `limit` requests of lowest rank."""

    __slots__ = ("limit", "cut", "points")

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.cut = _MAX_RANK
        self.points: list[Point] = []

    def offer(self, rank: int, request: Request, failed: bool) -> None:
        if rank <= self.cut:
            trace_id, clock = request.trace_id[:MAX_NAME_CHARS], request.clock[:MAX_NAME_CHARS]
            node, parts = (request.node or "")[:MAX_NAME_CHARS], request.shares.figures()
            self.points.append(
                (rank, request.end_us, request.total_us, trace_id, failed, request.status, clock, node, parts)
            )
            if 2 * len(self.points) > 3 * self.limit:
                self.kept()

    def merge(self, other: "Sample") -> None:
        if other.points:
            self.points += other.points
            self.kept()

    def kept(self) -> list[Point]:
        """Lowest rank first."""
        self.points.sort()
        if len(self.points) > self.limit:
            del self.points[self.limit :]
            self.cut = self.points[-1][0]
        return self.points

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_sample, (self.limit, self.kept())


def _unpickle_sample(limit: int, points: list[Point]) -> Sample:
    sample = Sample(limit)
    sample.points = points
    return sample


class Timeline:
    """Slots stay apart by clock until `align` says how far off each clock is. They widen to stay in budget."""

    __slots__ = ("budget", "slot_us", "clocks", "strata", "failed", "slowest", "_size")

    def __init__(self, budget: MemoryLimits) -> None:
        self.budget = budget
        self.slot_us = budget.min_slot_us
        self.clocks: dict[str, Slots] = {SHARED_CLOCK: {}}
        self.strata = [Sample(budget.band_points) for _ in range(BANDS // _BANDS_PER_STRATUM)]
        self.failed = Sample(budget.failed_points)
        self.slowest = Sample(budget.slowest_points)
        self._size = 0

    def add(self, request: Request, failed: bool, clock: str, end_us: int) -> None:
        total_us = request.total_us
        band = band_of(total_us)
        rank = (i64(request.end_us) + i64(total_us) * 7919 & 0xFFFFFFF) * 0x9E3779B1 & 0xFFFFFFFF
        (self.failed if failed else self.strata[band // _BANDS_PER_STRATUM]).offer(rank, request, failed)
        self.slowest.offer(-total_us, request, failed)
        slots = self._slots_of(clock)
        held = slots.get(end_us // self.slot_us)
        slot = Slot() if held is None else held
        slot.bands[band] += 1
        if failed:
            slot.failures += 1
        if total_us > slot.peak_us:
            slot.peak_us = min(total_us, _MAX_PEAK_US)
        if held is None:
            slots[end_us // self.slot_us] = slot
            self._size += 1
            if len(slots) > self.budget.slots or self._size > self.budget.all_slots:
                self._fit()

    def merge(self, other: "Timeline") -> None:
        for at in range(len(self.strata)):
            self.strata[at].merge(other.strata[at])
        self.failed.merge(other.failed)
        self.slowest.merge(other.slowest)
        if other.slot_us > self.slot_us:
            self._widen(other.slot_us // self.slot_us)
        for clock, slots in other.clocks.items():
            pour(slots, self._slots_of(clock), self.slot_us // other.slot_us)
        self._fit()

    def align(self, offsets_us: dict[str, int]) -> None:
        """Moves every slot onto the shared clock."""
        shared = self.clocks.pop(SHARED_CLOCK)
        for clock, slots in self.clocks.items():
            pour(slots, shared, 1, (offsets_us.get(clock, 0) + self.slot_us // 2) // self.slot_us)
        self.clocks = {SHARED_CLOCK: shared}
        self._fit()

    def _slots_of(self, clock: str) -> Slots:
        slots = self.clocks.get(clock)
        if slots is None:
            slots = self.clocks.setdefault(clock if len(self.clocks) <= self.budget.clocks else SHARED_CLOCK, {})
        return slots

    def _fit(self) -> None:
        while True:
            sizes = [len(slots) for slots in self.clocks.values()]
            self._size = sum(sizes)
            if max(sizes) <= self.budget.slots and self._size <= self.budget.all_slots:
                return
            self._widen(2)

    def _widen(self, factor: int) -> None:
        self.slot_us *= factor
        self.clocks = {clock: pour(slots, {}, factor) for clock, slots in self.clocks.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        state = self.slot_us, self.clocks, self.strata, self.failed, self.slowest, self._size
        return _unpickle_timeline, (self.budget, state)


def _unpickle_timeline(budget: MemoryLimits, state: Any) -> Timeline:
    timeline = Timeline(budget)
    timeline.slot_us, timeline.clocks, timeline.strata, timeline.failed, timeline.slowest, timeline._size = state
    return timeline
