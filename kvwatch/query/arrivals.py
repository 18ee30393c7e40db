"""`traces --follow`: slow and failed requests as they happen, from growing logs or from a running daemon's store."""

import asyncio
import sys
import time
from collections import deque
from collections.abc import Generator
from pathlib import Path
from typing import Final

from kvwatch.diagnose.request import Request
from kvwatch.store.reader import StoreReader

WIDTHS: Final = (26, 36, 10, 6, 9, 7, 14, 20, 14, 0)
_POLL_S: Final = 0.25

Arrivals = Generator[Request, None, None]


def from_store(state_dir: Path, detailed: bool) -> Arrivals:
    reader = StoreReader(state_dir)
    return _polled(reader, reader.last_id(), detailed)


def _polled(reader: StoreReader, last_id: int, detailed: bool) -> Arrivals:
    while True:
        sys.stdout.flush()
        time.sleep(_POLL_S)
        for row_id, request in reader.rows(last_id):
            last_id = row_id
            yield (reader.detailed(row_id) if detailed else None) or request


def from_logs(paths: list[str], slow_us: int, ttl_s: float) -> Arrivals:
    """The tailer runs only while the consumer waits, so a slow terminal holds it back instead of filling memory."""
    from kvwatch.live.follow import follow

    waiting: deque[Request] = deque()
    arrived = asyncio.Event()

    def on_request(request: Request) -> None:
        if request.troubled:
            waiting.append(request)
            arrived.set()

    async def next_arrival() -> None:
        await arrived.wait()
        arrived.clear()

    with asyncio.Runner() as runner:
        tailing = runner.get_loop().create_task(follow(paths, slow_us, ttl_s, on_request))
        tailing.add_done_callback(lambda task: arrived.set())
        while not tailing.done():
            sys.stdout.flush()
            runner.run(next_arrival())
            while waiting:
                yield waiting.popleft()
        tailing.result()
