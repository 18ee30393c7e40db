"""Follows logs for a terminal: the daemon's engine, with no state and no server."""

import asyncio
from collections.abc import Callable
from typing import Final

from kvwatch.base.own_log import configure_log
from kvwatch.diagnose.blame import Directory
from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import Request
from kvwatch.join.open_trace import OpenTrace
from kvwatch.live.diagnosing import KnownPods, diagnose_closed
from kvwatch.live.loop import ReadLoop
from kvwatch.live.reader import LiveReader
from kvwatch.live.rereading import without_text

_WINDOW_BYTES: Final = 200 << 20


async def follow(
    paths: list[str], slow: SlowLimits | int, ttl_s: float, on_request: Callable[[Request], object]
) -> None:
    """Calls back with every request that is logged from now on, until cancelled. Slow and failed ones have lines."""
    configure_log("warning")
    reader = LiveReader(paths, ttl_s=ttl_s, window_bytes=_WINDOW_BYTES, from_start=False)
    diagnoser = Diagnoser(slow, Directory())
    pods = KnownPods(diagnoser.directory, [])

    async def consume(traces: list[OpenTrace]) -> None:
        reader.take_resources()
        pods.learn(reader.processes(), traces)
        requests = [request for diagnosis in diagnose_closed(diagnoser, traces) for request in diagnosis.requests]
        for request in sorted(requests, key=lambda request: request.end_us):
            reader.fill_texts(without_text(request.events))
            on_request(request)

    loop = ReadLoop(reader, watch=True, stopping=asyncio.Event())
    try:
        loop.scan()
        await loop.run(consume)
    finally:
        reader.tailer.close()
