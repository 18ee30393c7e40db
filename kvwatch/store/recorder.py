"""The flight recorder, as the event loop sees it: it gathers a batch while a thread commits the one before."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Final, NamedTuple

import msgspec
import structlog
from isal import isal_zlib

from kvwatch.base.bounded_map import BoundedMap
from kvwatch.changes.change import Change
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import Request
from kvwatch.logs.resources import ResourceSample
from kvwatch.store import schema
from kvwatch.store.database import Database, PendingWrites
from kvwatch.store.schema import RequestRow, identity_of

MAX_PENDING_BYTES: Final = 8 << 20
_MAX_PENDING_INCIDENTS: Final = 1000
_MAX_PENDING_SAMPLES: Final = 20_000
_MAX_EXEMPLARS: Final = 450  # the kept ones and the new ones together are the values of one statement
_ROW_OVERHEAD_BYTES: Final = 350
_SLOW_DISK_WAIT_S: Final = 10
_RETRY_S: Final = 2
_PRUNE_S: Final = 30

log = structlog.get_logger()


class Exemplar(NamedTuple):
    """A kept request that stands as the example of its op and its range of durations."""

    trace_id: str
    total_us: int
    kept_at_s: float


Exemplars = dict[tuple[tuple[str, ...], int], Exemplar]  # by (side, op) and bucket


class Recorder:
    """Keeps slow and failed requests, incidents and checkpoints without blocking the event loop.

    `keep` only gathers; `flush` starts a commit. `bucket_of` maps a duration in microseconds to a histogram's
    bucket, and the latest request of each bucket becomes its exemplar.
    """

    def __init__(self, database: Database, bucket_of: Callable[[int], int]) -> None:
        self.up = True
        self.kept = 0
        self.size_bytes = 0
        self.dropped: Counter[str] = Counter()
        self.exemplars: Exemplars = {}  # only of requests that are committed, and not pruned since
        self.database = database
        self._bucket_of = bucket_of
        self._thread = ThreadPoolExecutor(1, "recorder")
        self._batch = PendingWrites()
        self._pending_bytes = 0
        self._candidates: Exemplars = BoundedMap(_MAX_EXEMPLARS)
        self._left_out: Counter[int] = Counter()  # by minute
        self._commit: asyncio.Task[None] | None = None
        self._tidying: asyncio.Task[None] | None = None
        self._pod_facts: dict[str, Mapping[str, object]] = {}
        self._committed_s: float | None = None

    def keep(self, request: Request, records: bytes) -> None:
        if self._pending_bytes > 2 * MAX_PENDING_BYTES:
            self.dropped["recorder_down"] += 1
            self.leave_out([request])
            return
        now_s = time.time()
        body, evidence = msgspec.json.encode(request.as_stored()), isal_zlib.compress(records, 1)
        self._batch.rows.append(RequestRow(identity_of(request), request.trace_id, int(now_s), body, evidence))
        self._pending_bytes += _ROW_OVERHEAD_BYTES + len(body) + len(evidence)
        if request.trace_id and request.trace_id.isprintable():
            place = (request.side, request.op), self._bucket_of(request.total_us)
            self._candidates[place] = Exemplar(request.trace_id, request.total_us, now_s)

    def leave_out(self, requests: Iterable[Request]) -> None:
        """Counts slow and failed requests that are not kept, so that answers can say that they rest on a sample.

        The counts are written with the next checkpoint, so what is read again after a crash is counted once.
        """
        self._count_left_out(request.end_us for request in requests)

    def withdraw(self, request: Request) -> None:
        """Removes a committed request that later lines have shown to be wrong."""
        self._batch.withdrawn.append(identity_of(request))

    def keep_incident(self, key: str, fields: dict[str, Any] | None) -> None:
        if key in self._batch.incidents or len(self._batch.incidents) < _MAX_PENDING_INCIDENTS:
            self._batch.incidents[key] = None if fields is None else msgspec.json.encode(fields)

    def keep_changes(self, changes: dict[str, Change | None]) -> None:
        if len(self._batch.changes) < _MAX_PENDING_SAMPLES:
            self._batch.changes |= changes

    def keep_resources(self, samples: list[ResourceSample]) -> None:
        self._batch.resources += samples
        del self._batch.resources[:-_MAX_PENDING_SAMPLES]

    def keep_pods(self, clock_offsets_us: dict[str, int], pods_by_address: dict[str, str]) -> None:
        """For those who read the store without the daemon. An empty one leaves what the store holds."""
        self._pod_facts |= {schema.CLOCK_OFFSETS: clock_offsets_us, schema.PODS_BY_ADDRESS: pods_by_address}

    def keep_limits(self, slow: SlowLimits) -> None:
        self._pod_facts[schema.SLOW_LIMITS] = {"bare_us": slow.given_us, "by_op": slow.by_op}

    def is_busy(self) -> bool:
        return self._commit is not None and not self._commit.done()

    async def make_room(self) -> None:
        """Holds the reader back while the disk catches up, but not for a disk that hangs."""
        if self._pending_bytes > MAX_PENDING_BYTES:
            if self._commit is not None and self.up:
                await asyncio.wait([self._commit], timeout=_SLOW_DISK_WAIT_S)
                self.up = self.up and self._commit.done()
            self.flush()

    def flush(self, checkpoint: list[bytes] | None = None) -> None:
        """Starts a commit, unless one is under way or there is nothing to do."""
        now_s = time.monotonic()
        idle_s = _PRUNE_S if self._committed_s is None else now_s - self._committed_s
        needed = checkpoint is not None or not self._batch.can_wait()
        if not self.is_busy() and (needed or idle_s >= (self._idle_limit_s() if self.up else _RETRY_S)):
            batch, candidates = self._batch, self._candidates
            self._batch, self._candidates = PendingWrites(), BoundedMap(_MAX_EXEMPLARS)
            self._pending_bytes, self._committed_s = 0, now_s
            if checkpoint is not None:
                batch.checkpoint, batch.left_out, self._left_out = checkpoint, self._left_out, Counter()
            batch.pod_facts = {name: msgspec.json.encode(facts) for name, facts in self._pod_facts.items() if facts}
            self._commit = asyncio.create_task(self._run_commit(batch, candidates))

    async def settle(self) -> bool:
        """Waits for the commit that is under way. True if it succeeded."""
        if self._commit is not None:
            await asyncio.shield(self._commit)
        return self.up

    async def close(self, checkpoint: list[bytes] | None) -> None:
        await self.settle()
        self.flush(checkpoint)
        await self.settle()
        if self._tidying is not None:
            self._tidying.cancel()  # the next process goes on with it
        self._thread.shutdown()
        self.database.close()

    def _count_left_out(self, ends_us: Iterable[int]) -> None:
        for minute, count in Counter(end_us // schema.MINUTE_US for end_us in ends_us).items():
            if minute in self._left_out or len(self._left_out) < _MAX_PENDING_SAMPLES:
                self._left_out[minute] += count

    def _idle_limit_s(self) -> float:
        return min(_PRUNE_S, self.database.keep_s / 2)

    async def _run_commit(self, batch: PendingWrites, candidates: Exemplars) -> None:
        loop = asyncio.get_running_loop()
        try:
            self.kept += await loop.run_in_executor(self._thread, self.database.commit, batch, time.time())
        except OSError as error:
            if self.up:
                log.error("recorder_down", error=error.strerror, effect="nothing is kept until the disk recovers")
            self.up = False
            self.dropped["recorder_down"] += len(batch.rows)
            self._left_out += batch.left_out
            self._count_left_out(schema.end_us_of(row.identity) for row in batch.rows)
            self._batch.incidents = batch.incidents | self._batch.incidents
            self._batch.changes = batch.changes | self._batch.changes
        else:
            if not self.up:
                log.info("recorder_up")
            self.up = True
            await self._note_status(candidates)
        # Also after a failure: pruning may be what frees the disk.
        if self.database.is_untidy and (self._tidying is None or self._tidying.done()):
            self._tidying = asyncio.create_task(self._tidy(), name="tidying")

    async def _tidy(self) -> None:
        """Works off what commits leave, as after a limit was lowered. It rests for as long as each step took."""
        while self.database.is_untidy:
            began_s = time.monotonic()
            await asyncio.get_running_loop().run_in_executor(self._thread, self.database.tidy, time.time())
            await self._note_status({})
            await asyncio.sleep(min(1, time.monotonic() - began_s))

    async def _note_status(self, candidates: Exemplars) -> None:
        """Past the limit, the exemplars that were kept longest ago go."""
        asked = {each.trace_id for each in (*self.exemplars.values(), *candidates.values())}
        status = await asyncio.get_running_loop().run_in_executor(self._thread, self.database.status, list(asked))
        self.size_bytes = status.size_bytes
        gone, exemplars = asked - status.kept_ids, (*self.exemplars.items(), *candidates.items())
        self.exemplars = BoundedMap(_MAX_EXEMPLARS)
        self.exemplars.update((place, each) for place, each in exemplars if each.trace_id not in gone)
