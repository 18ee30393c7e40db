"""Bucket counts in whole microseconds, so that sums are exact."""

from typing import Final

from kvwatch.metrics.catalogue import BUCKETS_MS

BOUNDS_US: Final = [round(bound_ms * 1000) for bound_ms in BUCKETS_MS]


def bucket_of(value_us: int) -> int:
    """A search of its own: compiled, it is several times quicker than a call of `bisect`."""
    low, high = 0, len(BOUNDS_US)
    while low < high:
        middle = (low + high) >> 1
        if BOUNDS_US[middle] < value_us:
            low = middle + 1
        else:
            high = middle
    return low


class Histogram:
    __slots__ = ("buckets", "count", "sum_us")

    def __init__(self) -> None:
        self.buckets = [0] * (len(BOUNDS_US) + 1)  # not cumulative; the last has no bound
        self.count = 0
        self.sum_us = 0

    def observe(self, value_us: int) -> None:
        self.buckets[bucket_of(value_us)] += 1
        self.count += 1
        self.sum_us += value_us

    def padded_to(self, count: int) -> "Histogram":
        """A copy in which what was not observed counts as 0."""
        copy = Histogram()
        copy.buckets = list(self.buckets)
        copy.buckets[0] += count - self.count
        copy.count, copy.sum_us = count, self.sum_us
        return copy
