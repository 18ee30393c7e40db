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
        self.counts: dict[int, int] = {}  # by bin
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
        at = _bin_of(value_us, self.bits)
        before = self.counts.get(at, 0)
        self.counts[at] = before + 1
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
        _pour(other.counts, other.bits, self.counts, self.bits)
        self.fit(self.limit)

    def fit(self, limit: int) -> None:
        self.limit = limit
        while len(self.counts) > limit and self.bits > 1:
            self._coarsen(min(self.bits, self.max_us.bit_length()) - 1)

    def _coarsen(self, bits: int) -> None:
        self.counts = _pour(self.counts, self.bits, {}, bits)
        self.bits = bits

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
        for at in sorted(self.counts, reverse=True):
            above -= self.counts[at]
            if above < 0:
                floor_us = _floor_of(at, self.bits)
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


def _bin_of(value_us: int, bits: int) -> int:
    """Bins are numbered without gaps. The rounded values themselves, all ending in zeros, would collide in a dict."""
    spare = value_us.bit_length() - bits
    return (spare << (bits - 1)) + (value_us >> spare) if spare > 0 else value_us


def _floor_of(at: int, bits: int) -> int:
    spare = (at >> (bits - 1)) - 1
    return (at - (spare << (bits - 1))) << spare if spare > 0 else at


def _pour(source: dict[int, int], source_bits: int, target: dict[int, int], bits: int) -> dict[int, int]:
    for at, count in source.items():
        moved = at if bits == source_bits else _bin_of(_floor_of(at, source_bits), bits)
        target[moved] = target.get(moved, 0) + count
    return target
