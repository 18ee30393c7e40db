"""A distribution of durations in bounded memory. It is exact until it has too many distinct values.

Past that, values lose low bits. What it ends up holding does not depend on the order of adding and merging.
"""

from typing import Any, Final

ALL_BITS: Final = 40


class Histogram:
    __slots__ = ("limit", "bits", "counts", "count", "sum_us", "min_us", "max_us")

    def __init__(self, limit: int, bits: int = ALL_BITS) -> None:
        self.limit = limit
        self.bits = bits  # significant bits kept of each value
        self.counts: dict[int, int] = {}
        self.count = 0
        self.sum_us = 0
        self.min_us = 0
        self.max_us = 0

    def add(self, value_us: int) -> None:
        if value_us > self.max_us:
            self.max_us = value_us
        if value_us < self.min_us or not self.count:
            self.min_us = value_us
        self.count += 1
        self.sum_us += value_us
        spare = value_us.bit_length() - self.bits
        if spare > 0:
            value_us = value_us >> spare << spare
        before = self.counts.get(value_us, 0)
        self.counts[value_us] = before + 1
        if not before and len(self.counts) > self.limit:
            self.fit(self.limit)

    def merge(self, other: "Histogram") -> None:
        if not other.count:
            return
        self.min_us = min(self.min_us, other.min_us) if self.count else other.min_us
        self.max_us = max(self.max_us, other.max_us)
        self.count += other.count
        self.sum_us += other.sum_us
        if other.bits < self.bits:
            self._coarsen(other.bits)
        _pour(other.counts, self.counts, self.bits)
        self.fit(self.limit)

    def fit(self, limit: int) -> None:
        self.limit = limit
        while len(self.counts) > limit and self.bits > 1:
            self._coarsen(min(self.bits, self.max_us.bit_length()) - 1)

    def _coarsen(self, bits: int) -> None:
        self.bits = bits
        self.counts = _pour(self.counts, {}, bits)

    @property
    def error(self) -> float:
        """The largest relative error of a percentile."""
        return 0.0 if self.max_us.bit_length() <= self.bits else 1.0 / (1 << self.bits)

    def percentile(self, per_10k: int, population: int = 0) -> int:
        """By nearest rank. With a `population`, those of it that were never added count as zero."""
        population = max(population, self.count)
        above = population - (population * per_10k + 9999) // 10_000
        if above >= self.count:
            return 0
        if not above:
            return self.max_us
        for floor_us in sorted(self.counts, reverse=True):
            above -= self.counts[floor_us]
            if above < 0:
                half_bin_us = 1 << max(0, floor_us.bit_length() - self.bits) >> 1
                return max(self.min_us, min(self.max_us, floor_us + half_bin_us))
        return self.min_us

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.limit, self.bits, self.counts, (self.count, self.sum_us, self.min_us, self.max_us))


def _unpickle(limit: int, bits: int, counts: dict[int, int], figures: Any) -> Histogram:
    histogram = Histogram(limit, bits)
    histogram.counts = counts
    histogram.count, histogram.sum_us, histogram.min_us, histogram.max_us = figures
    return histogram


def _pour(source: dict[int, int], target: dict[int, int], bits: int) -> dict[int, int]:
    for value_us, count in source.items():
        spare = value_us.bit_length() - bits
        floor_us = value_us >> spare << spare if spare > 0 else value_us
        target[floor_us] = target.get(floor_us, 0) + count
    return target
