"""resource.log on the page: a row for each worker, and a small chart for each figure that moved."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Final, NamedTuple

from kvwatch.logs.resources import GET_SOURCES, POOLS, ResourceSample
from kvwatch.report.content import Content
from kvwatch.report.limits import MAX_NAME_CHARS

MAX_PODS_DRAWN: Final = 6  # in each chart: those with the highest peaks
MAX_PODS_LISTED: Final = 200
MAX_POINTS: Final = 120  # of each line

Curve = list[tuple[int, float]]


class ResourceGauge(NamedTuple):
    """A figure of resource.log that gets a chart."""

    name: str
    is_ratio: bool
    read: Callable[[ResourceSample], float | None]


_GAUGES: Final = (
    ResourceGauge("memory", True, lambda each: each.memory_ratio),
    ResourceGauge("busy", True, lambda each: max((pool.busy_ratio for pool in each.pools.values()), default=None)),
    ResourceGauge("waiting", False, lambda each: max((pool.waiting for pool in each.pools.values()), default=None)),
)


class WorkerRow(NamedTuple):
    """Peaks over the period, and the Gets counted during it."""

    pod: str
    memory: ResourceSample | None
    pools: list[tuple[float, int] | None]  # busy ratio and tasks waiting, in the order of POOLS
    gets: list[int | None]  # in the order of GET_SOURCES


class ResourcesView(NamedTuple):
    """The charts and the table of the page's section on resources."""

    charts: list[dict[str, Any]]
    rows: list[WorkerRow]
    span_us: list[int]
    pods: int
    pools: list[str]
    sources: list[str]


def resources_view(content: Content) -> ResourcesView:
    by_pod: dict[str, list[ResourceSample]] = {}
    for sample in content.resources:
        by_pod.setdefault(sample.pod, []).append(sample)
    rows = [_row(pod, by_pod[pod]) for pod in sorted(by_pod)]
    if len(rows) > MAX_PODS_LISTED:
        rows.sort(key=lambda row: -((row.memory and row.memory.memory_ratio) or 0))
    charts = [chart for gauge in _GAUGES if (chart := _chart(gauge, by_pod, content))]
    ends_us = [content.time_us(samples[at].at_us, pod) for pod, samples in by_pod.items() for at in (0, -1)]
    span_us = [min(ends_us), max(ends_us)] if ends_us else []
    return ResourcesView(charts, rows[:MAX_PODS_LISTED], span_us, len(rows), list(POOLS), list(GET_SOURCES))


def _row(pod: str, samples: list[ResourceSample]) -> WorkerRow:
    measured = [each for each in samples if each.memory_used_bytes is not None]
    pools = [[each.pools[name] for each in samples if name in each.pools] for name in POOLS]
    return WorkerRow(
        pod[:MAX_NAME_CHARS],
        max(measured, key=lambda each: each.memory_used_bytes or 0, default=None),
        [
            (max(each.busy_ratio for each in pool), max(each.waiting for each in pool)) if pool else None
            for pool in pools
        ],
        [_increase([each.gets[source] for each in samples if source in each.gets]) for source in GET_SOURCES],
    )


def _increase(counter: list[int]) -> int | None:
    """A counter that falls has started again from zero."""
    if len(counter) < 2:
        return None
    return sum(later - earlier if later >= earlier else later for earlier, later in pairwise(counter))


def _chart(gauge: ResourceGauge, by_pod: dict[str, list[ResourceSample]], content: Content) -> dict[str, Any] | None:
    lines = {
        pod: [(each.at_us, value) for each in samples if (value := gauge.read(each)) is not None]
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
    return {"name": gauge.name, "is_ratio": gauge.is_ratio, "lines": drawn, "pods": len(peaks)}


def _peaks_of_runs(line: Curve) -> Curve:
    run = -(-len(line) // MAX_POINTS)
    return [max(line[at : at + run], key=lambda point: point[1]) for at in range(0, len(line), run)]
