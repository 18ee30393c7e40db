"""Follows logs for a terminal: the daemon's engine, with no state and no server."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Final

from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import Request
from kvwatch.join.open_trace import OpenTrace
from kvwatch.live.diagnosing import KnownPods, diagnose_closed, writers_of
from kvwatch.live.info_logs import InfoLogs
from kvwatch.live.loop import ReadLoop
from kvwatch.live.reader import LiveReader
from kvwatch.live.rereading import without_text
from kvwatch.logs.event import Event

_WINDOW_BYTES: Final = 200 << 20


async def follow(
    paths: list[str],
    slow: SlowLimits,
    ttl_s: float,
    on_request: Callable[[Request], object],
    *,
    directory: Directory | None = None,
    from_start: bool = False,
    on_sweep: Callable[[LiveReader, KnownPods], object] | None = None,
) -> None:
    """Calls `on_request` with every request that is logged from now on, until it is cancelled.

    Slow and failed requests have their lines. `directory` is filled with the workers' names. `on_sweep` is called
    about once a second, after that sweep's requests, and may take the reader's resource records.
    """
    reader = LiveReader(paths, ttl_s=ttl_s, window_bytes=_WINDOW_BYTES, from_start=from_start)
    diagnoser = Diagnoser(slow, directory or Directory())
    pods = KnownPods(diagnoser.directory, [])
    info_logs = InfoLogs(reader, diagnoser.directory, ttl_s)
    reader.on_read = lambda events: info_logs.note_block(events[0].source, writers_of(events))

    def lines_of(events: list[Event]) -> str:
        reader.fill_texts(without_text(events))
        return "\n".join(event.text for event in events)

    async def consume(traces: list[OpenTrace]) -> None:
        pods.learn(reader.processes(), traces)
        diagnosed = zip(traces, diagnose_closed(diagnoser, traces), strict=True)
        requests = [(request, trace.events) for trace, diagnosis in diagnosed for request in diagnosis.requests]
        for request, events in sorted(requests, key=lambda each: each[0].end_us):
            reader.fill_texts(without_text(request.events))
            if request.is_batch and not request.troubled:
                request.read_lines = partial(lines_of, events)
            on_request(request)
            request.read_lines = None
        if on_sweep is not None:
            on_sweep(reader, pods)
        reader.take_resources()
        info_logs.forget_lost(time.monotonic())
        pods.offsets.forget_idle(time.monotonic())

    loop = ReadLoop(reader, watch=True, stopping=asyncio.Event())
    try:
        loop.scan()
        await loop.run(consume)
    finally:
        reader.tailer.close()
