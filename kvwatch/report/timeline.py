"""One op over time: exact counts of its requests by time slot and latency bucket."""

from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.report.limits import MemoryLimits

BUCKETS: Final = 192  # of latency: eight for each doubling, from 8 µs. The first and the last are open-ended
SHARED_CLOCK: Final = ""


def bucket_of(total_us: int) -> int:
    if total_us < 8:
        return 0
    shift = total_us.bit_length() - 4
    return min(BUCKETS - 1, 8 * shift + (total_us >> shift & 7))


def bucket_floor_us(bucket: int) -> int:
    return (8 + (bucket & 7)) << (bucket >> 3)


@mypyc_attr(serializable=True)
class Slot:
    """The requests that ended in one stretch of time, the first at `first_us` and the last at `last_us`."""

    def __init__(self, first_us: int) -> None:
        self.first_us = first_us
        self.last_us = first_us
        self.counts: dict[int, int] = {}  # by latency bucket
        self.max_us = 0

    @property
    def count(self) -> int:
        return sum(self.counts.values())

    def merge(self, other: "Slot", back_us: int) -> None:
        """`back_us` is how far the other's clock is ahead."""
        self.first_us = min(self.first_us, max(0, other.first_us - back_us))
        self.last_us = max(self.last_us, other.last_us - back_us)
        for bucket, count in other.counts.items():
            self.counts[bucket] = self.counts.get(bucket, 0) + count
        self.max_us = max(self.max_us, other.max_us)


Slots = dict[int, Slot]  # by start, in slot widths since 1970


def merge_slots(source: Slots, target: Slots, width_us: int, back_us: int = 0) -> Slots:
    """Adds `source` to `target`, whose slots are `width_us` wide, and returns `target`."""
    for slot in source.values():
        first_us = max(0, slot.first_us - back_us)
        held = target.get(first_us // width_us)
        if held is None:
            held = target[first_us // width_us] = Slot(first_us)
        held.merge(slot, back_us)
    return target


@mypyc_attr(serializable=True)
class Timeline:
    """Each pod's clock has its own slots until `align` is called. When there are too many, they double in width."""

    def __init__(self, limits: MemoryLimits) -> None:
        self.limits = limits
        self.slot_us = limits.min_slot_us
        self.slots_by_clock: dict[str, Slots] = {SHARED_CLOCK: {}}
        self._slot_count = 0

    @property
    def slots(self) -> Slots:
        """Those on the shared clock, which after `align` are all."""
        return self.slots_by_clock[SHARED_CLOCK]

    def add(self, clock: str, end_us: int, total_us: int, bucket: int) -> None:
        slots = self._slots_of(clock)
        held = slots.get(end_us // self.slot_us)
        slot = Slot(end_us) if held is None else held
        slot.counts[bucket] = slot.counts.get(bucket, 0) + 1
        slot.max_us = max(slot.max_us, total_us)
        slot.first_us = min(slot.first_us, end_us)
        slot.last_us = max(slot.last_us, end_us)
        if held is None:
            slots[end_us // self.slot_us] = slot
            self._slot_count += 1
            if len(slots) > self.limits.slots or self._slot_count > self.limits.all_slots:
                self._fit()

    def merge(self, other: "Timeline") -> None:
        if other.slot_us > self.slot_us:
            self._widen(other.slot_us)
        for clock, slots in other.slots_by_clock.items():
            merge_slots(slots, self._slots_of(clock), self.slot_us)
        self._fit()

    def align(self, offsets_us: dict[str, int]) -> None:
        """Moves every slot onto the shared clock."""
        shared = self.slots_by_clock.pop(SHARED_CLOCK)
        for clock, slots in self.slots_by_clock.items():
            merge_slots(slots, shared, self.slot_us, offsets_us.get(clock, 0))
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
            self._widen(2 * self.slot_us)

    def _widen(self, slot_us: int) -> None:
        self.slot_us = slot_us
        self.slots_by_clock = {clock: merge_slots(slots, {}, slot_us) for clock, slots in self.slots_by_clock.items()}
