"""A distribution of durations in bounded memory. It is exact until it has too many distinct values.

Past that, values lose low bits. What it ends up holding does not depend on the order of adding and merging.
"""

from typing import Any, Final

from mypy_extensions import i64

from kvwatch.report.bins import Bins

ALL_BITS: Final = 40


class Histogram:
    __slots__ = ("limit", "bits", "_bins", "count", "sum_us", "min_us", "max_us")

    def __init__(self, limit: int, bits: int = ALL_BITS) -> None:
        self.limit: i64 = limit
        self.bits: i64 = bits  # significant bits kept of each value
        self._bins = Bins()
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
        self._bins.add(_bin_of(value_us, self.bits), 1)
        if self._bins.used > self.limit:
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
        _pour(other._bins, other.bits, self._bins, self.bits)
        self.fit(self.limit)

    def fit(self, limit: int) -> None:
        self.limit = limit
        while self._bins.used > limit and self.bits > 1:
            self._coarsen(min(self.bits, self.max_us.bit_length()) - 1)

    def _coarsen(self, bits: int) -> None:
        self._bins = _pour(self._bins, self.bits, Bins(), bits)
        self.bits = bits

    @property
    def counts(self) -> dict[int, int]:
        """By bin."""
        return {at: self._bins.count(at) for at in self._bins.in_use()}

    @property
    def error(self) -> float:
        """The largest relative error of a percentile."""
        return 0.0 if self.max_us.bit_length() <= self.bits else 1.0 / (1 << int(self.bits))

    def percentile(self, per_10k: int, population: int = 0) -> int:
        """By nearest rank. With a `population`, those of it that were never added count as zero."""
        population = max(population, self.count)
        above = population - (population * per_10k + 9999) // 10_000
        if above >= self.count:
            return 0
        if not above:
            return self.max_us
        for at in sorted(self._bins.in_use(), reverse=True):
            above -= self._bins.count(at)
            if above < 0:
                floor_us = int(_floor_of(at, self.bits))
                half_bin_us = 1 << max(0, floor_us.bit_length() - int(self.bits)) >> 1
                return max(self.min_us, min(self.max_us, floor_us + half_bin_us))
        return self.min_us

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.limit, self.bits, self.counts, (self.count, self.sum_us, self.min_us, self.max_us))


def _unpickle(limit: int, bits: int, counts: dict[int, int], figures: Any) -> Histogram:
    histogram = Histogram(limit, bits)
    for at, count in counts.items():
        histogram._bins.add(at, count)
    histogram.count, histogram.sum_us, histogram.min_us, histogram.max_us = figures
    return histogram


def _bin_of(value_us: int, bits: i64) -> i64:
    """Bins are numbered without gaps."""
    if i64(value_us) >> bits == 0:
        return value_us
    spare = value_us.bit_length() - bits
    return (spare << (bits - 1)) + (value_us >> spare)


def _floor_of(at: i64, bits: i64) -> i64:
    spare = (at >> (bits - 1)) - 1
    return (at - (spare << (bits - 1))) << spare if spare > 0 else at


def _pour(source: Bins, source_bits: i64, target: Bins, bits: i64) -> Bins:
    for at in source.in_use():
        target.add(_bin_of(_floor_of(at, source_bits), bits), source.count(at))
    return target
