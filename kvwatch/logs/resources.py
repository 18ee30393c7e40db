"""Reads what a worker reports of itself every 10 s: shared memory, RPC thread pools, and where Gets found their keys.

resource.log has the values in columns without names. Releases up to 0.9.2 only append columns; later ones move them.
So a record is read only if its columns have the known shapes. From 0.9 on, kv_resource.log has the same values by name.

A pool's first and third values changed meaning in 0.8.1 and back in 0.9, with nothing in the record to tell, so only
the three that all releases share are read.
"""

import re
from collections.abc import Iterable
from typing import Any, Final, NamedTuple

import msgspec
from mypy_extensions import mypyc_attr

from kvwatch.base.stamps import STAMP_PATTERN
from kvwatch.logs.event import Process
from kvwatch.logs.life_marks import is_mark

POOLS: Final = {"client": 5, "worker": 6, "from_master": 7, "master": 8, "master_async": 12}  # by column
GET_SOURCES: Final = ("memory", "disk", "l2", "remote", "miss")
SAME_REPORT_US: Final = 50_000  # the two files stamp one report some microseconds apart
NAMED_RECORD_START: Final = rf'\{{"time":"({STAMP_PATTERN})","pod_name":"[^"|\\]*",[^{{\n]*"event":"resource_snapshot"'

_MEMORY_COLUMN: Final = 0
_ETCD_QUEUE_COLUMN: Final = 9  # the layouts that are not known differ by here
_GETS_COLUMN: Final = 21
_POOL_VALUES: Final = 5
_MAX_DIGITS: Final = 18
# How many values a column has, unless it is empty.
_SHAPES: Final = {2: 1, 3: 1, 4: 1, _ETCD_QUEUE_COLUMN: 3, 10: 1, 11: 1} | dict.fromkeys(POOLS.values(), _POOL_VALUES)
_POOL_NAMES: Final = ("idle_num", "current_total_num", "max_thread_num", "waiting_task_num", "thread_pool_usage")
# By column: its name in kv_resource.log, and the names of its values.
_NAMES: Final = {
    _MEMORY_COLUMN: ("shared_memory", ("memory_usage", "physical_memory_usage", "total_limit")),
    POOLS["client"]: ("worker_oc_service_thread_pool", _POOL_NAMES),
    POOLS["worker"]: ("worker_worker_oc_service_thread_pool", _POOL_NAMES),
    POOLS["from_master"]: ("master_worker_oc_service_thread_pool", _POOL_NAMES),
    POOLS["master"]: ("master_oc_service_thread_pool", _POOL_NAMES),
    POOLS["master_async"]: ("master_async_tasks_thread_pool", _POOL_NAMES),
    _GETS_COLUMN: ("oc_hit_num", ("mem_hit_num", "disk_hit_num", "l2_hit_num", "remote_hit_num", "miss_num")),
}
_NAMED_VERSION: Final = "v0"
_NAMED_START: Final = re.compile(NAMED_RECORD_START.encode())


class Pool(NamedTuple):
    """One RPC thread pool of a worker."""

    threads: int
    waiting: int  # 0.8.1 logs the interval's peak, other releases the moment's count
    busy_ratio: float


class ResourceSample(NamedTuple):
    """What the record leaves empty is None, or absent from its dictionary. kv_resource.log has no `pid`."""

    pod: str
    at_us: int  # on the pod's own clock
    memory_used_bytes: int | None
    memory_limit_bytes: int | None
    pools: dict[str, Pool]
    gets: dict[str, int]  # keys by source, since the worker began
    pid: int = 0

    @property
    def memory_ratio(self) -> float | None:
        if self.memory_used_bytes is None or not self.memory_limit_bytes:
            return None
        return self.memory_used_bytes / self.memory_limit_bytes

    @property
    def has_values(self) -> bool:
        """False if the layout is not known. The record is still a sign of life."""
        return self.memory_used_bytes is not None or bool(self.pools or self.gets)


@mypyc_attr(native_class=False)
class _NamedRecord(msgspec.Struct):
    """A line of kv_resource.log."""

    time: str
    pod_name: str
    version: str
    metrics: dict[str, Any]


def record_of_named(line: bytes) -> bytes | None:
    """A line of kv_resource.log as a record of resource.log, in the known layout. None for any other line."""
    if not _NAMED_START.match(line):
        return None
    try:
        named = msgspec.json.decode(line, type=_NamedRecord)
    except ValueError:
        return None
    known = named.metrics if named.version == _NAMED_VERSION else {}
    columns = [_named_column(known, *_NAMES[at]) if at in _NAMES else "" for at in range(_GETS_COLUMN + 1)]
    prefix = f"{named.time} | I | res_metric_named:0 | {named.pod_name} | 0:0 |  |  | "
    return f"{prefix}{columns[0] or '-'} | {' | '.join(columns[1:])} |".encode()


def _named_column(metrics: dict[str, Any], group: str, names: tuple[str, ...]) -> str:
    found = metrics.get(group)
    values = [found.get(name) for name in names] if isinstance(found, dict) else [None]
    is_absent_pool = names == _POOL_NAMES and not any(values)
    return (
        "/".join(map(str, values)) if all(type(each) in (int, float) for each in values) and not is_absent_pool else ""
    )


def resource_sample(process: Process, at_us: int, text: str) -> ResourceSample:
    """`text` is the record after its prefix."""
    # What follows the last bar is empty in a whole record, and half a number in a torn one.
    columns = [column.strip().split("/") if column.strip() else [] for column in text.split("|")[:-1]]
    if not _is_known_layout(columns):
        columns = []
    columns += [[] for _ in range(_GETS_COLUMN + 1 - len(columns))]
    memory = _counts(columns[_MEMORY_COLUMN][:3])
    used_bytes, limit_bytes = (memory[0], memory[2]) if len(memory) == 3 else (None, None)
    pools = {name: pool for name, at in POOLS.items() if (pool := _pool(columns[at])) is not None}
    hits = _counts(columns[_GETS_COLUMN])
    gets = dict(zip(GET_SOURCES, hits, strict=True)) if len(hits) == len(GET_SOURCES) else {}
    return ResourceSample(process.name, at_us, used_bytes, limit_bytes, pools, gets, process.pid)


def resource_samples(records: Iterable[tuple[Process, int, str]]) -> list[ResourceSample]:
    return once_each([resource_sample(process, at_us, text) for process, at_us, text in records if not is_mark(text)])


def once_each(samples: Iterable[ResourceSample]) -> list[ResourceSample]:
    """In the order of time, with one sample for a report that stands in both files."""
    merged: list[ResourceSample] = []
    latest: dict[str, int] = {}  # by pod, an index of `merged`
    for sample in sorted(samples, key=lambda each: each.at_us):
        at = latest.get(sample.pod)
        if at is not None and _is_same_report(other := merged[at], sample):
            numbered, named = (sample, other) if sample.pid else (other, sample)
            merged[at] = numbered if numbered.has_values else named._replace(at_us=numbered.at_us, pid=numbered.pid)
        else:
            latest[sample.pod] = len(merged)
            merged.append(sample)
    return merged


def pods_without_values(records: Iterable[tuple[Process, int, str]]) -> list[str]:
    """Those of which no record could be read. A pod's records are parsed only until one can."""
    has_values: dict[str, bool] = {}
    for process, at_us, text in records:
        if not is_mark(text) and not has_values.get(process.name):
            has_values[process.name] = resource_sample(process, at_us, text).has_values
    return sorted([pod for pod, found in has_values.items() if not found])


def _is_same_report(earlier: ResourceSample, later: ResourceSample) -> bool:
    in_both_files = bool(earlier.pid) != bool(later.pid) and later.at_us - earlier.at_us < SAME_REPORT_US
    return in_both_files or earlier == later


def _is_known_layout(columns: list[list[str]]) -> bool:
    shapes = [len(columns[at]) in (0, values) for at, values in _SHAPES.items() if at < len(columns)]
    return len(columns) > _ETCD_QUEUE_COLUMN and all(shapes)


def _counts(values: list[str]) -> list[int]:
    """Empty unless all are whole numbers."""
    if all(value.isascii() and value.isdigit() and len(value) <= _MAX_DIGITS for value in values):
        return [int(value) for value in values]
    return []


def _pool(values: list[str]) -> Pool | None:
    counts = _counts(values[:-1])
    if not counts or not _counts(values[-1].split(".", 1)):
        return None
    return Pool(counts[1], counts[3], float(values[-1]))
