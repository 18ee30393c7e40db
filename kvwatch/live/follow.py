"""Follows logs for a terminal: the daemon's pipeline, with no state and no server."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Final

from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.request import Request
from kvwatch.join.open_trace import OpenTrace
from kvwatch.live.loop import ReadLoop
from kvwatch.live.pipeline import Pipeline
from kvwatch.live.rereading import without_text
from kvwatch.logs.event import Event

_WINDOW_BYTES: Final = 200 << 20


def terminal_pipeline(paths: list[str], diagnoser: Diagnoser, ttl_s: float, from_start: bool = False) -> Pipeline:
    return Pipeline(paths, diagnoser, ttl_s=ttl_s, window_bytes=_WINDOW_BYTES, from_start=from_start)


async def follow(pipeline: Pipeline, observe: Callable[[list[Request]], object]) -> None:
    """Calls `observe` about once a second with the new requests, in order of time, until it is cancelled.

    Slow and failed requests have their lines. `observe` may take the reader's resource records.
    """
    reader = pipeline.reader

    def lines_of(events: list[Event]) -> str:
        reader.fill_texts(without_text(events))
        return "\n".join(event.text for event in events)

    async def consume(traces: list[OpenTrace]) -> None:
        pipeline.learn(traces, time.monotonic())
        requests = []
        for trace, diagnosis in zip(traces, pipeline.diagnose(traces), strict=True):
            for request in diagnosis.requests:
                reader.fill_texts(without_text(request.events))
                if request.is_batch and not request.troubled:
                    request.read_lines = partial(lines_of, trace.events)
                requests.append(request)
        observe(sorted(requests, key=lambda request: request.end_us))
        reader.take_resources()

    loop = ReadLoop(reader, watch=True, stopping=asyncio.Event())
    try:
        loop.scan()
        await loop.run(consume)
    finally:
        reader.tailer.close()
