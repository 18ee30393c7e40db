"""Bucket counts in whole microseconds, so that sums are exact."""

from bisect import bisect_left
from math import gcd
from typing import Final

from kvwatch.metrics.catalogue import BUCKETS_MS

BOUNDS_US: Final = [round(bound_ms * 1000) for bound_ms in BUCKETS_MS]
_STEP_US: Final = gcd(*BOUNDS_US)
_BUCKET_BY_STEP: Final = bytes([bisect_left(BOUNDS_US, step * _STEP_US) for step in range(2048)])


def bucket_of(value_us: int) -> int:
    step = (value_us + _STEP_US - 1) // _STEP_US
    return _BUCKET_BY_STEP[step] if step < len(_BUCKET_BY_STEP) else bisect_left(BOUNDS_US, value_us)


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
