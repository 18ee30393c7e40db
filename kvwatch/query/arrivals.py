"""`traces --follow`: slow and failed requests as they happen, from growing logs or from a running daemon's store."""

import asyncio
import sys
import time
from collections import deque
from collections.abc import Generator, Iterator
from typing import Final

from kvwatch.base.bounded_map import BoundedMap
from kvwatch.base.own_log import configure_log
from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import Request
from kvwatch.query.sources import judged
from kvwatch.store.reader import StoreReader
from kvwatch.store.schema import identity_of
from kvwatch.store.stores import Row, Stores

_POLL_S: Final = 0.25
_MAX_REMEMBERED: Final = 100_000

Arrivals = Generator[Request, None, None]


class NewRows:
    """Each pass over it gives the rows that a daemon has kept since the pass before."""

    def __init__(self, reader: StoreReader) -> None:
        self._reader = reader
        self.last_id = reader.last_id()

    def __iter__(self) -> Iterator[tuple[int, Request]]:
        # Row ids start again when the store is emptied, and step back by one when a joiner rewrites its last row.
        if (last_id := self._reader.last_id()) < self.last_id:
            self.last_id = max(last_id - 1, 0) if last_id == self.last_id - 1 else 0
        for row in self._reader.rows(self.last_id):
            self.last_id = row[0]
            yield row


class NewInStores:
    """The same for several stores. A request comes from the store that kept it first."""

    def __init__(self, stores: Stores) -> None:
        self._new_rows = [NewRows(reader) for reader in stores.readers]
        self._first_store = BoundedMap[bytes, int](_MAX_REMEMBERED)  # by identity

    def __iter__(self) -> Iterator[Row]:
        for at, new_rows in enumerate(self._new_rows):
            for row_id, request in new_rows:
                if self._first_store.setdefault(identity_of(request), at) == at:
                    yield (at, row_id), request


def from_store(stores: Stores, slow: SlowLimits | None, detailed: bool) -> Arrivals:
    return _polled(stores, NewInStores(stores), slow, detailed)


def _polled(stores: Stores, new_rows: NewInStores, slow: SlowLimits | None, detailed: bool) -> Arrivals:
    while True:
        sys.stdout.flush()
        time.sleep(_POLL_S)
        for place, kept in new_rows:
            request = judged((stores.detailed(place) if detailed else None) or kept, slow)
            if request.troubled:
                yield request


def from_logs(paths: list[str], slow: SlowLimits, ttl_s: float, directory: Directory) -> Arrivals:
    """The tailer runs only while the consumer waits, so a slow terminal holds it back instead of filling memory."""
    from kvwatch.live.follow import follow, terminal_pipeline

    configure_log("warning")
    waiting: deque[Request] = deque()
    arrived = asyncio.Event()

    def observe(requests: list[Request]) -> None:
        waiting.extend(request for request in requests if request.troubled)
        arrived.set()

    async def next_arrival() -> None:
        await arrived.wait()
        arrived.clear()

    with asyncio.Runner() as runner:
        pipeline = terminal_pipeline(paths, Diagnoser(slow, directory), ttl_s)
        tailing = runner.get_loop().create_task(follow(pipeline, observe))
        tailing.add_done_callback(lambda task: arrived.set())
        while not tailing.done():
            sys.stdout.flush()
            runner.run(next_arrival())
            while waiting:
                yield waiting.popleft()
        tailing.result()
