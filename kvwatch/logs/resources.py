"""Reads a record of resource.log: shared memory, RPC thread pools, and where Gets found their keys.

Releases append fields and never move one. A pool's first and third values changed meaning in 0.8.1 and
back in 0.9, with nothing in the record to tell, so only the three that all releases share are read.
"""

from collections.abc import Iterable
from typing import Final, NamedTuple

from kvwatch.logs.event import Process

POOLS: Final = {"client": 5, "worker": 6, "from_master": 7, "master": 8, "master_async": 12}  # by field index
GET_SOURCES: Final = ("memory", "disk", "l2", "remote", "miss")

_MEMORY_FIELD: Final = 0
_GETS_FIELD: Final = 21
_POOL_VALUES: Final = 5
_MAX_DIGITS: Final = 18


class Pool(NamedTuple):
    """One RPC thread pool of a worker."""

    threads: int
    waiting: int  # 0.8.1 logs the interval's peak, other releases the moment's count
    busy_ratio: float


class ResourceSample(NamedTuple):
    """What the record leaves empty is None, or absent from its dictionary."""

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


def resource_sample(process: Process, at_us: int, text: str) -> ResourceSample | None:
    """`text` is the record after its prefix. None if nothing in it is understood."""
    # What follows the last bar is empty in a whole record, and half a number in a torn one.
    fields = [field.strip().split("/") for field in text.split("|")[:-1]]
    fields += [[] for _ in range(_GETS_FIELD + 1 - len(fields))]
    memory = _counts(fields[_MEMORY_FIELD][:3])
    used_bytes, limit_bytes = (memory[0], memory[2]) if len(memory) == 3 else (None, None)
    pools = {name: pool for name, at in POOLS.items() if (pool := _pool(fields[at])) is not None}
    hits = _counts(fields[_GETS_FIELD])
    gets = dict(zip(GET_SOURCES, hits, strict=True)) if len(hits) == len(GET_SOURCES) else {}
    if used_bytes is None and not pools and not gets:
        return None
    return ResourceSample(process.name, at_us, used_bytes, limit_bytes, pools, gets, process.pid)


def resource_samples(records: Iterable[tuple[Process, int, str]]) -> list[ResourceSample]:
    samples = [resource_sample(process, at_us, text) for process, at_us, text in records]
    return [sample for sample in samples if sample is not None]


def _counts(values: list[str]) -> list[int]:
    """Empty unless all are whole numbers."""
    if all(value.isascii() and value.isdigit() and len(value) <= _MAX_DIGITS for value in values):
        return [int(value) for value in values]
    return []


def _pool(values: list[str]) -> Pool | None:
    if len(values) != _POOL_VALUES:
        return None
    counts = _counts(values[:-1])
    if not counts or not _counts(values[-1].split(".", 1)):
        return None
    return Pool(counts[1], counts[3], float(values[-1]))
