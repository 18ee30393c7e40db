"""Gives a partition's records in batches that fit in memory, even if one trace does not.

A trace that is too heavy keeps every access record, so counts stay exact, and its requests are tagged.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Final, NamedTuple

from kvwatch.base.stamps import RECORD_START
from kvwatch.offline.partitions import MAX_BATCH_WEIGHT, RECORD_WEIGHT, Partition, Segments
from kvwatch.offline.scratch import Scratch
from kvwatch.offline.sorting import Sorter
from kvwatch.offline.splitter import trace_id_of

_BOUNDARY: Final = re.compile(rf"\n(?={RECORD_START})", re.ASCII)
_ACCESS: Final = re.compile(r"(?:[^|\n]*\|){7} -?\d+ \| DS_(?!ETCD_)(POSIX_)?", re.ASCII)


class Batch(NamedTuple):
    """Whole traces, or if `truncated` a part of one. `claimed` is as in `diagnose`."""

    text: str
    truncated: bool = False
    claimed: bool = False
    opens_flood: bool = False


class _Flood(NamedTuple):
    access_weight: int
    has_sdk: bool


def batches(
    segments: Segments, partition: Partition, scratch: Scratch, repeated: Callable[[int], None]
) -> Iterator[Batch]:
    """`repeated` is told of the duplicates that are dropped here."""
    if partition.weight <= MAX_BATCH_WEIGHT:
        yield from (Batch(part.decode("latin-1")) for part in segments.read_in_parts(partition, scratch))
        return
    ordered: Sorter[tuple[str, str]] = Sorter(scratch)
    total = 0
    for chunk in segments.read(partition, scratch):
        records = _BOUNDARY.split(chunk.decode("latin-1").removesuffix("\n"))
        total += len(records)
        for record in set(records):
            ordered.add((trace_id_of(record), record))
    floods, distinct = _find_floods(ordered)
    repeated(total - distinct)
    held: list[str] = []
    held_weight = 0
    for trace_id, trace in _traces(ordered):
        if trace_id in floods:
            yield from _flood_batches(trace, floods[trace_id])
            continue
        for records in _slices(trace, MAX_BATCH_WEIGHT):  # several only where there is no id
            trace_weight = sum(map(_weight, records))
            if held_weight + trace_weight > MAX_BATCH_WEIGHT // 2:
                yield Batch("\n".join(held))
                held, held_weight = [], 0
            held += records
            held_weight += trace_weight
    yield Batch("\n".join(held))


def _weight(record: str) -> int:
    return len(record) + RECORD_WEIGHT


def _traces(ordered: Sorter[tuple[str, str]]) -> Iterator[tuple[str, Iterator[str]]]:
    """Each trace's distinct records. They start with their timestamps, so they come in order of time."""
    distinct = (item for item, _ in groupby(ordered))
    return ((trace_id, map(itemgetter(1), items)) for trace_id, items in groupby(distinct, itemgetter(0)))


def _find_floods(ordered: Sorter[tuple[str, str]]) -> tuple[dict[str, _Flood], int]:
    floods = {}
    distinct = 0
    for trace_id, trace in _traces(ordered):
        weight = access_weight = 0
        has_sdk = False
        for record in trace:
            distinct += 1
            weight += _weight(record)
            if access := _ACCESS.match(record):
                access_weight += _weight(record)
                has_sdk = has_sdk or not access[1]
        if trace_id and weight > MAX_BATCH_WEIGHT:
            floods[trace_id] = _Flood(access_weight, has_sdk)
    return floods, distinct


def _flood_batches(trace: Iterator[str], flood: _Flood) -> Iterator[Batch]:
    share = MAX_BATCH_WEIGHT // 4
    if flood.access_weight > share // 16:  # a program that gives all its calls one id
        for number, records in enumerate(_slices(trace, share)):
            yield Batch("\n".join(records), truncated=True, claimed=flood.has_sdk, opens_flood=number == 0)
    else:  # a retry storm
        yield Batch("\n".join(_without_middle(trace, share)), truncated=True, opens_flood=True)


def _slices(records: Iterable[str], most_weight: int) -> Iterator[list[str]]:
    held: list[str] = []
    weight = 0
    for record in records:
        if held and weight + _weight(record) > most_weight:
            yield held
            held, weight = [], 0
        held.append(record)
        weight += _weight(record)
    yield held


def _without_middle(trace: Iterator[str], end_weight: int) -> list[str]:
    kept: list[str] = []
    tail: deque[str] = deque()
    head_weight = tail_weight = 0
    for record in trace:
        if head_weight < end_weight or _ACCESS.match(record):
            kept.append(record)
            head_weight += _weight(record)
            continue
        tail.append(record)
        tail_weight += _weight(record)
        while tail_weight > end_weight:
            tail_weight -= _weight(tail.popleft())
    return [*kept, *tail]
