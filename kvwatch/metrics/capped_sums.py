"""Counters whose labels name pods, which come and go."""

from typing import Final

from kvwatch.base.stamps import SECOND_US
from kvwatch.metrics.catalogue import OVERFLOW, PEER_EXPIRY_S, Metric
from kvwatch.metrics.readings import Labels, Readings

_REPLACEABLE_S: Final = 600  # when all series are taken, one that has not grown for so long makes room


class CappedSums:
    """Microseconds by labels, of which the last `named` are pods. A series that stops growing expires."""

    def __init__(self, metric: Metric, named: int, max_series: int) -> None:
        self._metric = metric
        self._named = named
        self._max_series = max_series
        self._sums: dict[Labels, tuple[int, float]] = {}  # with when each last grew; the longest idle first
        self._now_s = 0.0

    def add(self, labels: Labels, took_us: int) -> None:
        if labels not in self._sums and len(self._sums) >= self._max_series:
            idlest, (_, grew_s) = next(iter(self._sums.items()))
            if self._now_s - grew_s >= _REPLACEABLE_S:
                del self._sums[idlest]
            else:
                labels = labels[: -self._named] + (OVERFLOW,) * self._named
        self._sums[labels] = self._sums.pop(labels, (0, 0))[0] + took_us, self._now_s

    def advance(self, now_s: float) -> None:
        self._now_s = now_s
        self._sums = {labels: each for labels, each in self._sums.items() if now_s - each[1] <= PEER_EXPIRY_S}

    def add_readings(self, readings: Readings) -> None:
        for labels, (sum_us, _) in self._sums.items():
            readings.add(self._metric, sum_us / SECOND_US, *labels)
