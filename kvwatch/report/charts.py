"""The data behind one op's charts, as templates/charts.js reads it. Times are microseconds after `base_ms`."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, chain, pairwise, zip_longest
from operator import add, sub
from typing import Any, Final

import msgspec

from kvwatch.logs.operations import status_name
from kvwatch.report.content import Content
from kvwatch.report.timeline import (
    BUCKETS,
    SHARED_CLOCK,
    Dot,
    Slot,
    Slots,
    Timeline,
    bucket_floor_us,
    merge_slots,
)

WINDOW_REQUESTS: Final = 200  # a moving window reaches back until it holds this many
LINE_ERROR: Final = 1 / 16  # of the percentile lines: half a bucket
_P50_NEEDS: Final = 10
_P99_NEEDS: Final = 100
_MIN_COLUMNS: Final = 48
_PER_COLUMN: Final = 20  # with fewer requests in a column, a heat map is noise
# The heat map has two rows for each doubling. These buckets split it most evenly on a log scale.
_ROW_EDGES: Final = [bucket for bucket in range(BUCKETS + 1) if bucket % 8 in (0, 3)]
_MAX_GAPS: Final = 8
_DENSE_REQUESTS: Final = 1000


def op_chart(timeline: Timeline, requests: int, content: Content, dot_bytes: int, max_columns: int) -> dict[str, Any]:
    slots = timeline.slots_by_clock[SHARED_CLOCK]
    factor = _column_factor(sorted(slots), requests, min(max_columns, max(_MIN_COLUMNS, requests // _PER_COLUMN)))
    width_us = timeline.slot_us * factor
    columns = dict(sorted(merge_slots(slots, {}, factor).items()))
    starts_us = [content.time_us(at * width_us) for at in columns]
    base_us = starts_us[0] // 1000 * 1000
    points, failed = _encoded_points(timeline, content, base_us, dot_bytes)
    return {
        "base_ms": base_us // 1000,
        "width_us": width_us,
        "starts_us": [start_us - base_us for start_us in starts_us],
        "failures": [column.failures for column in columns.values()],
        **_heat(columns),
        **_running(list(columns.values())),
        "points": points,
        "failed_points": len(failed),
        "statuses": {status: status_name(status) for status in sorted(set(failed))},
    }


def _column_factor(slots: list[int], requests: int, max_columns: int) -> int:
    """How many slots make a column. A stale file from last week must not squeeze a busy hour into one."""
    length = slots[-1] - slots[0] + 1
    if requests >= _DENSE_REQUESTS:
        for gap in sorted((later - earlier - 1 for earlier, later in pairwise(slots)), reverse=True)[:_MAX_GAPS]:
            if 4 * gap > length:
                length -= gap
    return 1 << ((length - 1) // max_columns).bit_length()


def _every_bucket(slot: Slot) -> list[int]:
    return [slot.counts.get(bucket, 0) for bucket in range(BUCKETS)]


def _heat(columns: Slots) -> dict[str, Any]:
    by_bucket = (_every_bucket(column) for column in columns.values())
    rows = [[sum(counts[low:high]) for low, high in pairwise(_ROW_EDGES)] for counts in by_bucket]
    used = [at for at, counts in enumerate(zip(*rows, strict=True)) if any(counts)]
    first, last = used[0], used[-1] + 1
    return {
        "edges_us": [bucket_floor_us(bucket) for bucket in _ROW_EDGES[first : last + 1]],
        "heat": [counts[first:last] for counts in rows],
    }


def _running(columns: list[Slot]) -> dict[str, Any]:
    """P50, P99 and max at each column: over a moving window, and over everything so far."""
    so_far = [[0] * BUCKETS]  # for each bucket, the requests up to it
    moving, cumulative, first, peak_us = [], [], 0, 0
    for at, column in enumerate(columns, start=1):
        below = list(map(add, so_far[-1], accumulate(_every_bucket(column))))
        so_far.append(below)
        while below[-1] - so_far[first + 1][-1] >= WINDOW_REQUESTS:
            first += 1
        window_peak_us = max(each.max_us for each in columns[first:at])
        peak_us = max(peak_us, column.max_us)
        moving.append([*_p50_p99(list(map(sub, below, so_far[first])), window_peak_us), column.max_us])
        cumulative.append([*_p50_p99(below, peak_us), peak_us])
    return {"moving": moving, "cumulative": cumulative}


def _p50_p99(below: list[int], peak_us: int) -> tuple[int | None, int | None]:
    def at_percent(percent: int) -> int:
        bucket = bisect_left(below, (below[-1] * percent + 99) // 100)
        middle_us = (bucket_floor_us(bucket) + bucket_floor_us(bucket + 1)) // 2
        return peak_us if bucket == BUCKETS - 1 else min(peak_us, middle_us)

    return at_percent(50) if below[-1] >= _P50_NEEDS else None, at_percent(99) if below[-1] >= _P99_NEEDS else None


def _by_worth(timeline: Timeline) -> Iterator[Dot]:
    """The slowest and the failed in turn, then each range of latency in turn. None comes twice."""
    slowest = timeline.slowest.kept()
    taken = {point[1:4] for point in slowest}

    def rest(points: list[Dot]) -> Iterator[Dot]:
        return (point for point in points if point[1:4] not in taken)

    failed = list(rest(timeline.failed.kept()))
    half = len(failed) // 2
    ranges = [rest(dots) for sample in reversed(timeline.by_latency) if (dots := sample.kept())]
    # A storm of failures leaves some room for the requests that succeeded.
    later = [iter(failed[half:])] * max(1, len(ranges))
    turns = chain(zip_longest(slowest, failed[:half]), zip_longest(*later, *ranges))
    return (point for turn in turns for point in turn if point is not None)


def _encoded_points(
    timeline: Timeline, content: Content, base_us: int, room_bytes: int
) -> tuple[list[msgspec.Raw], list[int]]:
    """As many as fit, in order of time, and the statuses of the failed ones among them."""
    encode = msgspec.json.encode
    points: list[tuple[int, bytes]] = []
    statuses: list[int] = []
    for _, end_us, total_us, trace_id, failed, status, clock, node, parts in _by_worth(timeline):
        at_us = content.time_us(end_us, clock) - base_us
        encoded = encode((at_us, total_us, status if failed else None, trace_id, node, parts))
        room_bytes -= len(encoded) + 1
        if room_bytes < 0 and points:
            break
        points.append((at_us, encoded))
        if failed:
            statuses.append(status)
    return [msgspec.Raw(encoded) for _, encoded in sorted(points)], statuses
