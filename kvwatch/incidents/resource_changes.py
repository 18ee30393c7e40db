"""Keeps samples of resource.log, and finds the figures that rose with an incident."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import attrgetter
from statistics import median_low
from typing import Final, NamedTuple

import msgspec

from kvwatch.base.bounded_map import BoundedMap
from kvwatch.base.stamps import SECOND_US
from kvwatch.logs.resources import ResourceSample, once_each
from kvwatch.stats.lives import Lives

MEMORY: Final = "memory_ratio"
POOL_WAITING: Final = "pool_waiting"
POOL_BUSY: Final = "pool_busy_ratio"
MISSES: Final = "miss_ratio"

MAX_CHANGES: Final = 4
_BEFORE_US: Final = 60 * SECOND_US
_INTERVAL_US: Final = 10 * SECOND_US  # a sample tells of the time since the one before
_MIN_KEYS: Final = 50
_AT: Final = attrgetter("at_us")


class ResourceChange(msgspec.Struct, frozen=True):
    """A figure of resource.log that rose with an incident. `before` is None if the log starts later."""

    pod: str
    figure: str
    pool: str | None
    before: float | None
    during: float


class _Notable(NamedTuple):
    """A figure is reported if it rose both by `step` and by `factor`."""

    step: float
    factor: float
    anyway: float  # from this value on it is reported, even if it was as high before


_NOTABLE: Final = {
    MEMORY: _Notable(0.2, 1, 0.95),
    POOL_WAITING: _Notable(8, 3, float("inf")),
    POOL_BUSY: _Notable(0.3, 1, 0.9),
    MISSES: _Notable(0.2, 1, float("inf")),
}


class ResourceHistory:
    """Each pod's latest samples, and its `lives`.

    Past a limit, the sample that arrived first goes, or the pod that has been silent the longest.
    """

    def __init__(self, lives: Lives, max_pods: int = sys.maxsize, max_samples: int = sys.maxsize) -> None:
        self.by_pod = BoundedMap[str, BoundedMap[int, ResourceSample]](max_pods)  # by their time
        self.lives = lives
        self._in_order = BoundedMap[str, list[ResourceSample]](max_pods)  # until the pod's next sample
        self._max_samples = max_samples

    def add(self, samples: Sequence[ResourceSample]) -> None:
        for sample in samples:
            kept = self.by_pod[sample.pod] = self.by_pod.get(sample.pod) or BoundedMap(self._max_samples)
            kept.setdefault(sample.at_us, sample)
            self._in_order.pop(sample.pod, None)

    def samples_of(self, pod: str) -> list[ResourceSample]:
        """In time order."""
        if pod in self.by_pod and pod not in self._in_order:
            self._in_order[pod] = once_each(self.by_pod[pod].values())
        return self._in_order[pod] if pod in self.by_pod else []

    def changes(self, pods: Sequence[str], start_us: int, end_us: int) -> list[ResourceChange]:
        """Those of `pods`, or of all pods if none is given."""
        found: list[ResourceChange] = []
        for pod in pods or sorted(self.by_pod):
            ahead_us = self.lives.offsets_us.get(pod, 0)
            found += _changes_of(self.samples_of(pod), start_us + ahead_us, end_us + ahead_us)
        found.sort(key=lambda change: ((change.before or 0) - change.during) / _NOTABLE[change.figure].step)
        return found[:MAX_CHANGES]


def _changes_of(samples: list[ResourceSample], start_us: int, end_us: int) -> Iterator[ResourceChange]:
    first = bisect_left(samples, start_us - _BEFORE_US, key=_AT)
    nearby = samples[first : bisect_right(samples, end_us + _INTERVAL_US, key=_AT)]
    before: dict[tuple[str, str | None], list[float]] = {}
    during: dict[tuple[str, str | None], list[float]] = {}
    for previous, sample in pairwise(nearby[:1] + nearby):
        for figure, pool, value in _figures(previous, sample):
            (before if sample.at_us < start_us else during).setdefault((figure, pool), []).append(value)
    for (figure, pool), values in during.items():
        notable, peak = _NOTABLE[figure], max(values)
        usual = median_low(before[figure, pool]) if (figure, pool) in before else None
        if peak >= notable.anyway or (usual is not None and peak >= max(usual + notable.step, usual * notable.factor)):
            yield ResourceChange(
                nearby[0].pod, figure, pool, None if usual is None else round(usual, 3), round(peak, 3)
            )


def _figures(previous: ResourceSample, sample: ResourceSample) -> Iterator[tuple[str, str | None, float]]:
    if sample.memory_ratio is not None:
        yield MEMORY, None, sample.memory_ratio
    for name, pool in sample.pools.items():
        yield POOL_WAITING, name, pool.waiting
        yield POOL_BUSY, name, pool.busy_ratio
    keys = {source: count - previous.gets.get(source, count) for source, count in sample.gets.items()}
    if sum(keys.values()) >= _MIN_KEYS and min(keys.values()) >= 0:
        yield MISSES, None, keys.get("miss", 0) / sum(keys.values())
