"""The heat map and the percentile lines of one op, as templates/charts.js reads them. They count every request."""

from bisect import bisect_left
from itertools import accumulate, pairwise
from operator import add, sub
from typing import Any, Final

from kvwatch.report.content import Content
from kvwatch.report.timeline import BUCKETS, Slot, Timeline, bucket_floor_us, merge_slots
from kvwatch.stats.main_span import MainSpan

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


def op_chart(timeline: Timeline, span: MainSpan, content: Content, base_us: int, max_columns: int) -> dict[str, Any]:
    """Times are microseconds after `base_us`. Empty if the op has no request within `span`."""
    slots = {at: slot for at, slot in timeline.slots.items() if span.holds(slot.first_us)}
    if not slots:
        return {}
    requests = sum(slot.count for slot in slots.values())
    factor = _column_factor(sorted(slots), requests, min(max_columns, max(_MIN_COLUMNS, requests // _PER_COLUMN)))
    width_us = timeline.slot_us * factor
    columns = dict(sorted(merge_slots(slots, {}, width_us).items()))
    return {
        "width_us": width_us,
        "starts_us": [content.time_us(at * width_us) - base_us for at in columns],
        **_heat(list(columns.values())),
        **_running(list(columns.values())),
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


def _heat(columns: list[Slot]) -> dict[str, Any]:
    by_bucket = (_every_bucket(column) for column in columns)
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
