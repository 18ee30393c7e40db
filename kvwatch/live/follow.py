"""Follows logs for a terminal: the daemon's engine, with no state and no server."""

from collections.abc import Callable
from typing import Final

from kvwatch.base.own_log import configure_log
from kvwatch.diagnose.request import Request
from kvwatch.join.open_trace import Trace
from kvwatch.live.digest import Digest
from kvwatch.live.loop import ReadLoop
from kvwatch.live.reader import LiveReader
from kvwatch.live.rereading import fill_texts, without_text

_WINDOW_BYTES: Final = 200 << 20


async def follow(paths: list[str], slow_us: int, ttl_s: float, on_request: Callable[[Request], object]) -> None:
    """Calls back with every request that is logged from now on, until cancelled. Troubled ones have their lines."""
    configure_log("warning")
    intake = LiveReader(paths, ttl_s=ttl_s, window_bytes=_WINDOW_BYTES, from_start=False)
    digest = Digest(slow_us, [])

    async def consume(traces: list[Trace]) -> None:
        intake.parser.resources.clear()
        digest.learn(list(intake.parser.processes.values()), traces)
        requests = [request for trace in traces for request in digest.diagnose(trace).requests]
        for request in sorted(requests, key=lambda request: request.end_us):
            fill_texts(without_text(request.events), intake.tailer)
            on_request(request)

    pump = ReadLoop(intake, watch=True)
    try:
        pump.scan()
        await pump.run(consume)
    finally:
        intake.tailer.close()
