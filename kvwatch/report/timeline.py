"""One op over time: exact counts by time slot and latency bucket, and a sample of single requests to draw as dots.

Each range of latency is sampled apart, so the crowded fast ranges are thinned and the rare slow ones stay whole.
Failures are sampled apart too. Neither the counts nor the sample depend on the order in which requests arrive.
"""

from typing import Final, NamedTuple

from mypy_extensions import mypyc_attr

from kvwatch.diagnose.phases import PHASES
from kvwatch.diagnose.request import Request
from kvwatch.report.limits import MAX_NAME_CHARS, MemoryLimits

BUCKETS: Final = 192  # of latency: eight for each doubling, from 8 µs. The first and the last are open-ended
SHARED_CLOCK: Final = ""
_BUCKETS_PER_SAMPLE: Final = 4
_MAX_RANK: Final = 1 << 32
_PHASE_NUMBERS: Final = {phase.name: number for number, phase in enumerate(PHASES)}


def bucket_of(total_us: int) -> int:
    if total_us < 8:
        return 0
    shift = total_us.bit_length() - 4
    return min(BUCKETS - 1, 8 * shift + (total_us >> shift & 7))


def bucket_floor_us(bucket: int) -> int:
    return (8 + (bucket & 7)) << (bucket >> 3)


class Dot(NamedTuple):
    """One sampled request. A sample keeps the dots of lowest `rank`."""

    rank: int
    end_us: int
    total_us: int
    trace_id: str
    failed: bool
    status: int
    clock: str
    node: str
    phases: tuple[int, ...]  # for each phase, its place in PHASES and then its microseconds


@mypyc_attr(serializable=True)
class Slot:
    """The requests that ended in one stretch of time."""

    def __init__(self) -> None:
        self.counts: dict[int, int] = {}  # by latency bucket
        self.failures = 0
        self.max_us = 0

    def merge(self, other: "Slot") -> None:
        for bucket, count in other.counts.items():
            self.counts[bucket] = self.counts.get(bucket, 0) + count
        self.failures += other.failures
        self.max_us = max(self.max_us, other.max_us)


Slots = dict[int, Slot]  # by start, in slot widths since 1970


def merge_slots(source: Slots, target: Slots, factor: int, slots_back: int = 0) -> Slots:
    """Adds `source` to `target`, whose slots are `factor` times as wide, and returns `target`."""
    for at, slot in source.items():
        moved = max(0, at - slots_back) // factor
        held = target.get(moved)
        if held is None:
            held = target[moved] = Slot()
        held.merge(slot)
    return target


@mypyc_attr(serializable=True)
class DotSample:
    """The `limit` requests of lowest rank among those offered."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._highest_rank = _MAX_RANK  # that can still get in
        self._dots: list[Dot] = []

    def offer(self, rank: int, request: Request, failed: bool) -> None:
        if rank <= self._highest_rank:
            self._dots.append(_dot(rank, request, failed))
            if 2 * len(self._dots) > 3 * self._limit:
                self.kept()

    def merge(self, other: "DotSample") -> None:
        if other._dots:
            self._dots += other._dots
            self.kept()

    def kept(self) -> list[Dot]:
        """Lowest rank first."""
        self._dots.sort()
        if len(self._dots) > self._limit:
            del self._dots[self._limit :]
            self._highest_rank = self._dots[-1].rank
        return self._dots


def _dot(rank: int, request: Request, failed: bool) -> Dot:
    phases: list[int] = []
    for name, took_us in request.phases.items():
        if name in _PHASE_NUMBERS:
            phases += _PHASE_NUMBERS[name], took_us
    return Dot(
        rank, request.end_us, request.total_us, request.trace_id[:MAX_NAME_CHARS], failed, request.status,
        request.clock[:MAX_NAME_CHARS], (request.node or "")[:MAX_NAME_CHARS], tuple(phases),
    )  # fmt: skip


def _random_rank(request: Request) -> int:
    """A hash, so that the same requests are sampled whichever process sees them."""
    return (request.end_us + request.total_us * 7919 & 0xFFFFFFF) * 0x9E3779B1 & 0xFFFFFFFF


@mypyc_attr(serializable=True)
class Timeline:
    """The counts and the samples of one op.

    Each pod's clock has its own slots until `align` is called. When there are too many slots, they double in width.
    """

    def __init__(self, limits: MemoryLimits) -> None:
        self.limits = limits
        self.slot_us = limits.min_slot_us
        self.slots_by_clock: dict[str, Slots] = {SHARED_CLOCK: {}}
        self.by_latency = [DotSample(limits.range_dots) for _ in range(BUCKETS // _BUCKETS_PER_SAMPLE)]
        self.failed = DotSample(limits.failed_dots)
        self.slowest = DotSample(limits.slowest_dots)
        self._slot_count = 0

    def add(self, request: Request, failed: bool, clock: str, end_us: int) -> None:
        bucket = bucket_of(request.total_us)
        sample = self.failed if failed else self.by_latency[bucket // _BUCKETS_PER_SAMPLE]
        sample.offer(_random_rank(request), request, failed)
        self.slowest.offer(-request.total_us, request, failed)
        slots = self._slots_of(clock)
        held = slots.get(end_us // self.slot_us)
        slot = Slot() if held is None else held
        slot.counts[bucket] = slot.counts.get(bucket, 0) + 1
        slot.failures += failed
        slot.max_us = max(slot.max_us, request.total_us)
        if held is None:
            slots[end_us // self.slot_us] = slot
            self._slot_count += 1
            if len(slots) > self.limits.slots or self._slot_count > self.limits.all_slots:
                self._fit()

    def merge(self, other: "Timeline") -> None:
        for ours, theirs in zip(self.by_latency, other.by_latency, strict=True):
            ours.merge(theirs)
        self.failed.merge(other.failed)
        self.slowest.merge(other.slowest)
        if other.slot_us > self.slot_us:
            self._widen(other.slot_us // self.slot_us)
        for clock, slots in other.slots_by_clock.items():
            merge_slots(slots, self._slots_of(clock), self.slot_us // other.slot_us)
        self._fit()

    def align(self, offsets_us: dict[str, int]) -> None:
        """Moves every slot onto the shared clock."""
        shared = self.slots_by_clock.pop(SHARED_CLOCK)
        for clock, slots in self.slots_by_clock.items():
            merge_slots(slots, shared, 1, (offsets_us.get(clock, 0) + self.slot_us // 2) // self.slot_us)
        self.slots_by_clock = {SHARED_CLOCK: shared}
        self._fit()

    def _slots_of(self, clock: str) -> Slots:
        slots = self.slots_by_clock.get(clock)
        if slots is None:
            has_room = len(self.slots_by_clock) <= self.limits.clocks
            slots = self.slots_by_clock.setdefault(clock if has_room else SHARED_CLOCK, {})
        return slots

    def _fit(self) -> None:
        while True:
            sizes = [len(slots) for slots in self.slots_by_clock.values()]
            self._slot_count = sum(sizes)
            if max(sizes) <= self.limits.slots and self._slot_count <= self.limits.all_slots:
                return
            self._widen(2)

    def _widen(self, factor: int) -> None:
        self.slot_us *= factor
        self.slots_by_clock = {clock: merge_slots(slots, {}, factor) for clock, slots in self.slots_by_clock.items()}
