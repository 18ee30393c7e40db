"""resource.log on the page: a row for each worker, and a small chart for each figure that moved."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Final

from kvwatch.logs.resources import GET_SOURCES, POOLS, Pool, ResourceSample
from kvwatch.report.content import Content
from kvwatch.report.limits import MAX_NAME_CHARS

MAX_PODS_DRAWN: Final = 6  # in each chart: those with the highest peaks
MAX_PODS_LISTED: Final = 200
MAX_POINTS: Final = 120  # of each line

Curve = list[tuple[int, float]]


# The figures that get a chart.
_GAUGES: Final[dict[str, Callable[[ResourceSample], float | None]]] = {
    "memory": lambda each: each.memory_ratio,
    "busy": lambda each: max((pool.busy_ratio for pool in each.pools.values()), default=None),
    "waiting": lambda each: max((pool.waiting for pool in each.pools.values()), default=None),
}


class WorkerRow:
    """Peaks over the period, and the Gets counted during it."""

    def __init__(self, pod: str, samples: list[ResourceSample]) -> None:
        self.pod = pod[:MAX_NAME_CHARS]
        measured = [each for each in samples if each.memory_used_bytes is not None]
        self.memory = max(measured, key=lambda each: each.memory_used_bytes or 0, default=None)
        self.pools = [_peaks([each.pools[name] for each in samples if name in each.pools]) for name in POOLS]
        self.gets = [_increase([each.gets[name] for each in samples if name in each.gets]) for name in GET_SOURCES]


class ResourcesView:
    """The charts and the table of the page's section on resources."""

    pools: Final = tuple(POOLS)
    sources: Final = GET_SOURCES

    def __init__(self, content: Content) -> None:
        by_pod = content.resources_by_pod()
        rows = [WorkerRow(pod, by_pod[pod]) for pod in sorted(by_pod)]
        if len(rows) > MAX_PODS_LISTED:
            rows.sort(key=lambda row: -((row.memory and row.memory.memory_ratio) or 0))
        self.rows, self.pods = rows[:MAX_PODS_LISTED], len(rows)
        self.charts = [chart for gauge in _GAUGES if (chart := _chart(gauge, by_pod, content))]
        ends_us = [content.time_us(samples[at].at_us, pod) for pod, samples in by_pod.items() for at in (0, -1)]
        self.span_us = [min(ends_us), max(ends_us)] if ends_us else []


def _peaks(pool: list[Pool]) -> tuple[float, int] | None:
    return (max(each.busy_ratio for each in pool), max(each.waiting for each in pool)) if pool else None


def _increase(counter: list[int]) -> int | None:
    """A counter that falls has started again from zero."""
    if len(counter) < 2:
        return None
    return sum(later - earlier if later >= earlier else later for earlier, later in pairwise(counter))


def _chart(gauge: str, by_pod: dict[str, list[ResourceSample]], content: Content) -> dict[str, Any] | None:
    lines = {
        pod: [(each.at_us, value) for each in samples if (value := _GAUGES[gauge](each)) is not None]
        for pod, samples in by_pod.items()
    }
    peaks = {pod: max(value for _, value in line) for pod, line in lines.items() if line}
    if not any(peaks.values()):
        return None
    drawn = []
    for pod in sorted(sorted(peaks, key=lambda pod: (-peaks[pod], pod))[:MAX_PODS_DRAWN]):
        points = _peaks_of_runs(lines[pod])
        times_ms = [content.time_us(at_us, pod) // 1000 for at_us, _ in points]
        drawn.append([pod[:MAX_NAME_CHARS], times_ms, [round(value, 5) for _, value in points]])
    return {"name": gauge, "is_ratio": gauge != "waiting", "lines": drawn, "pods": len(peaks)}


def _peaks_of_runs(line: Curve) -> Curve:
    run = -(-len(line) // MAX_POINTS)
    return [max(line[at : at + run], key=lambda point: point[1]) for at in range(0, len(line), run)]
