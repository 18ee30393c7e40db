"""`traces --follow`: slow and failed requests as they happen, from growing logs or from a running daemon's store."""

import asyncio
import queue
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from kvwatch.diagnose.request import Request
from kvwatch.store.reader import StoreReader

WIDTHS: Final = (26, 36, 10, 6, 9, 7, 14, 20, 14, 0)
_POLL_S: Final = 0.5
_MAX_WAITING: Final = 256  # past this, a slow terminal holds the tailer back


def from_store(state_dir: Path, detailed: bool) -> Iterator[Request]:
    reader = StoreReader(state_dir)
    return _polled(reader, reader.last_id(), detailed)


def _polled(reader: StoreReader, last_id: int, detailed: bool) -> Iterator[Request]:
    while True:
        for last_id, request in reader.rows(last_id):  # noqa: B020
            yield (reader.detailed(last_id) if detailed else None) or request
        sys.stdout.flush()
        time.sleep(_POLL_S)


def from_logs(paths: list[str], slow_us: int, ttl_s: float) -> Iterator[Request]:
    from kvwatch.daemon.follow import follow

    arrivals: queue.Queue[Request | BaseException | None] = queue.Queue(_MAX_WAITING)

    def tail() -> None:
        try:
            asyncio.run(follow(paths, slow_us, ttl_s, lambda each: arrivals.put(each) if each.troubled else None))
            arrivals.put(None)
        except BaseException as error:
            arrivals.put(error)

    threading.Thread(target=tail, daemon=True).start()
    while True:
        if arrivals.empty():
            sys.stdout.flush()
        arrival = arrivals.get()
        if arrival is None:
            return
        if isinstance(arrival, BaseException):
            raise arrival
        yield arrival
