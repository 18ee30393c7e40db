"""The heat map and the percentile lines of one op, as templates/charts.js reads them. They count every request."""

from bisect import bisect_left, bisect_right
from itertools import accumulate, pairwise
from operator import add, sub
from typing import Any, Final

from kvwatch.report.content import Content
from kvwatch.report.timeline import BUCKETS, Timeline, bucket_floor_us, merge_slots
from kvwatch.stats.main_span import MainSpan

WINDOW_REQUESTS: Final = 200  # a moving window reaches back until it holds this many
LINE_ERROR: Final = 1 / 16  # of the percentile lines: half a bucket
_REQUESTS_NEEDED: Final = {50: 10, 99: 100}  # by percentile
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
    used = {bucket for column in columns.values() for bucket in column.counts}
    edges = _ROW_EDGES[bisect_right(_ROW_EDGES, min(used)) - 1 : bisect_right(_ROW_EDGES, max(used)) + 1]
    buckets = range(edges[0], edges[-1])
    counts = [[column.counts.get(bucket, 0) for bucket in buckets] for column in columns.values()]
    rows = [slice(low - buckets.start, high - buckets.start) for low, high in pairwise(edges)]
    return {
        "width_us": width_us,
        "starts_us": [content.time_us(at * width_us) - base_us for at in columns],
        "edges_us": [bucket_floor_us(bucket) for bucket in edges],
        "heat": [[sum(column[row]) for row in rows] for column in counts],
        **_running(counts, [column.max_us for column in columns.values()], buckets),
    }


def _column_factor(slots: list[int], requests: int, max_columns: int) -> int:
    """How many slots make a column. A stale file from last week must not squeeze a busy hour into one."""
    length = slots[-1] - slots[0] + 1
    if requests >= _DENSE_REQUESTS:
        for gap in sorted((later - earlier - 1 for earlier, later in pairwise(slots)), reverse=True)[:_MAX_GAPS]:
            if 4 * gap > length:
                length -= gap
    return 1 << ((length - 1) // max_columns).bit_length()


def _running(columns: list[list[int]], peaks_us: list[int], buckets: range) -> dict[str, Any]:
    """P50, P99 and max at each column: over a moving window, and over everything so far."""

    def at_percent(percent: int, below: list[int], peak_us: int) -> int | None:
        if below[-1] < _REQUESTS_NEEDED[percent]:
            return None
        bucket = buckets[bisect_left(below, (below[-1] * percent + 99) // 100)]
        middle_us = (bucket_floor_us(bucket) + bucket_floor_us(bucket + 1)) // 2
        return peak_us if bucket == BUCKETS - 1 else min(peak_us, middle_us)

    so_far = [[0] * len(buckets)]  # for each bucket, the requests up to it
    moving, cumulative, first = [], [], 0
    for at, (column, peak_us) in enumerate(zip(columns, accumulate(peaks_us, max), strict=True)):
        below = list(map(add, so_far[-1], accumulate(column)))
        so_far.append(below)
        while below[-1] - so_far[first + 1][-1] >= WINDOW_REQUESTS:
            first += 1
        window, window_peak_us = list(map(sub, below, so_far[first])), max(peaks_us[first : at + 1])
        moving.append([at_percent(50, window, window_peak_us), at_percent(99, window, window_peak_us), peaks_us[at]])
        cumulative.append([at_percent(50, below, peak_us), at_percent(99, below, peak_us), peak_us])
    return {"moving": moving, "cumulative": cumulative}
