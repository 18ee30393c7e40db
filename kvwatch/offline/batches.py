"""Reads a range of the spill in batches that fit in memory, even if one trace does not.

A trace that is heavier than a batch is read alone. It is a *flood* if it is too heavy even for that, or if a program
has given all its calls one id. A flood keeps every access record, so counts stay exact, but its requests see only some
of its other lines, and a mark that says so.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Final, NamedTuple

from kvwatch.logs.cut import MAX_TRACE_BYTES, MAX_TRACE_RECORDS, TOO_LONG, marked
from kvwatch.logs.operations import SDK, Operation
from kvwatch.logs.records import RECORD_START, operation_of, trace_id_of
from kvwatch.offline.pieces import RECORD_WEIGHT
from kvwatch.offline.scratch import Scratch
from kvwatch.offline.sorting import Sorter
from kvwatch.offline.spill import BucketRange, Spill

MAX_BATCH_WEIGHT: Final = 16 << 20  # about 37,000 records
MAX_TRACE_WEIGHT: Final = MAX_TRACE_BYTES + MAX_TRACE_RECORDS * RECORD_WEIGHT
_BOUNDARY: Final = re.compile(rf"\n(?={RECORD_START})", re.ASCII)


class TraceBatch(NamedTuple):
    """The records of whole traces or a part of one flood."""

    text: str
    claimed: bool = False  # the flood has SDK records, so its worker records are not requests
    opens_flood: bool = False  # this is the flood's first batch
    dropped_duplicates: int = 0


class _HeavyTrace(NamedTuple):
    """The weight of a trace and of its access records, and whether an SDK wrote any of those."""

    weight: int
    access_weight: int
    has_sdk: bool


def batches(spill: Spill, buckets: BucketRange, scratch: Scratch, trace_weight: int) -> Iterator[TraceBatch]:
    """A trace is read whole up to `trace_weight`."""
    if buckets.weight <= MAX_BATCH_WEIGHT:
        return (TraceBatch(part.decode("latin-1")) for part in spill.read_traces(buckets, scratch))
    return _sorted_batches(spill, buckets, scratch, trace_weight)


def _sorted_batches(spill: Spill, buckets: BucketRange, scratch: Scratch, trace_weight: int) -> Iterator[TraceBatch]:
    """For a bucket that is too heavy to hold: sorts its records by trace on disk."""
    ordered: Sorter[tuple[str, str]] = Sorter(scratch)
    total = 0
    for chunk in spill.read(buckets, scratch):
        records = _BOUNDARY.split(chunk.decode("latin-1").removesuffix("\n"))
        total += len(records)
        for record in set(records):
            ordered.add((trace_id_of(record), record))
    heavy, distinct = _find_heavy(ordered)
    held: list[str] = []
    held_weight = 0
    for trace_id, trace in _traces(ordered):
        if trace_id in heavy:
            yield from _heavy_batches(trace, heavy[trace_id], trace_weight)
            continue
        for records in _slices(trace, MAX_BATCH_WEIGHT):  # several only where there is no id
            weight = sum(map(_weight, records))
            if held_weight + weight > MAX_BATCH_WEIGHT // 2:
                yield TraceBatch("\n".join(held))
                held, held_weight = [], 0
            held += records
            held_weight += weight
    yield TraceBatch("\n".join(held), dropped_duplicates=total - distinct)


def _weight(record: str) -> int:
    return len(record) + RECORD_WEIGHT


def _operation(record: str) -> Operation | None:
    return operation_of(record.encode("latin-1"))


def _traces(ordered: Sorter[tuple[str, str]]) -> Iterator[tuple[str, Iterator[str]]]:
    """Each trace's distinct records. They start with their timestamps, so they come in order of time."""
    distinct = (item for item, _ in groupby(ordered))
    return ((trace_id, map(itemgetter(1), items)) for trace_id, items in groupby(distinct, itemgetter(0)))


def _find_heavy(ordered: Sorter[tuple[str, str]]) -> tuple[dict[str, _HeavyTrace], int]:
    """The traces that are heavier than a batch, by id, and the number of distinct records in all traces."""
    heavy = {}
    distinct = 0
    for trace_id, trace in _traces(ordered):
        weight = access_weight = 0
        has_sdk = False
        for record in trace:
            distinct += 1
            weight += _weight(record)
            if operation := _operation(record):
                access_weight += _weight(record)
                has_sdk = has_sdk or operation.side == SDK
        if trace_id and weight > MAX_BATCH_WEIGHT:
            heavy[trace_id] = _HeavyTrace(weight, access_weight, has_sdk)
    return heavy, distinct


def _heavy_batches(trace: Iterator[str], heavy: _HeavyTrace, trace_weight: int) -> Iterator[TraceBatch]:
    part_weight = MAX_BATCH_WEIGHT // 4
    if heavy.access_weight > part_weight // 4:  # a program that gives all its calls one id
        for number, records in enumerate(_slices(trace, part_weight)):
            yield TraceBatch("\n".join(marked(records, TOO_LONG)), heavy.has_sdk, opens_flood=number == 0)
    elif heavy.weight > trace_weight:
        yield TraceBatch("\n".join(marked(_first_part(trace, part_weight), TOO_LONG)), opens_flood=True)
    else:
        yield TraceBatch("\n".join(trace))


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


def _first_part(trace: Iterator[str], most_weight: int) -> list[str]:
    """The first records, up to `most_weight`, and all access records."""
    kept: list[str] = []
    weight = 0
    for record in trace:
        weight += _weight(record)
        if weight <= most_weight or _operation(record):
            kept.append(record)
    return kept
