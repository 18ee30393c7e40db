"""A Prometheus histogram of durations. It counts whole microseconds, so that its sum is exact."""

from itertools import accumulate
from typing import Final, NamedTuple

from kvwatch.fast.numbers import Counters, SortedNumbers
from kvwatch.metrics.catalogue import BUCKETS_MS
from kvwatch.stats.distribution import Distribution

BOUNDS_US: Final = [round(bound_ms * 1000) for bound_ms in BUCKETS_MS]
_BOUNDS_US: Final = SortedNumbers(BOUNDS_US)


def bucket_of(value_us: int) -> int:
    """The index of the first bucket whose bound is at least `value_us`. The last bucket has no bound."""
    return _BOUNDS_US.count_below(value_us)


class HistogramSums(NamedTuple):
    """A histogram at one moment, as Prometheus wants it."""

    up_to_bound: list[int]  # for each bound, how many values are no larger; then the count of all
    sum_us: int


class Histogram:
    """Counts durations in the buckets of `BOUNDS_US`."""

    def __init__(self) -> None:
        self.count = 0
        self._sum_us = 0
        self._in_bucket: Final = Counters(len(BOUNDS_US) + 1)

    def observe(self, value_us: int) -> None:
        self._in_bucket.count(bucket_of(value_us))
        self.count += 1
        self._sum_us += value_us

    def add(self, exact: Distribution) -> None:
        for value_us in exact.cells.numbers():
            self._in_bucket.add(bucket_of(value_us), exact.cells.of(value_us))
        self.count += exact.count
        self._sum_us += exact.sum_us

    def sums(self, out_of: int = 0) -> HistogramSums:
        """A copy of the counts. If fewer than `out_of` values were observed, the missing ones count as 0."""
        zeros = max(0, out_of - self.count)
        return HistogramSums([zeros + count for count in accumulate(self._in_bucket.as_list())], self._sum_us)
