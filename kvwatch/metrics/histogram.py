"""Bucket counts in whole microseconds, so that sums are exact."""

from bisect import bisect_left
from math import gcd
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from kvwatch.metrics.catalogue import BUCKETS_MS

BOUNDS_US: Final = [round(bound_ms * 1000) for bound_ms in BUCKETS_MS]
_STEP_US: Final = gcd(*BOUNDS_US)
_TABLE_STEPS: Final = 4096
_BUCKET_BY_STEP: Final = bytes([bisect_left(BOUNDS_US, step * _STEP_US) for step in range(_TABLE_STEPS)])


def bucket_of(value_us: i64) -> i64:
    step = (value_us + _STEP_US - 1) // _STEP_US
    if step < _TABLE_STEPS:
        return _BUCKET_BY_STEP[step]
    return bisect_left(BOUNDS_US, value_us)


class Histogram:
    __slots__ = ("buckets", "count", "sum_us")

    def __init__(self) -> None:
        self.buckets = vec[i64]([0] * (len(BOUNDS_US) + 1))  # not cumulative; the last has no bound
        self.count = 0
        self.sum_us = 0

    def observe(self, value_us: int) -> None:
        self.buckets[bucket_of(value_us)] += 1
        self.count += 1
        self.sum_us += value_us

    def cumulative(self) -> list[int]:
        counts: list[int] = []
        so_far = 0
        for count in self.buckets:
            so_far += count
            counts.append(so_far)
        return counts

    def padded_to(self, count: int) -> "Histogram":
        """A copy in which what was not observed counts as 0."""
        copy = Histogram()
        copy.buckets = self.buckets[:]
        copy.buckets[0] += count - self.count
        copy.count, copy.sum_us = count, self.sum_us
        return copy
