"""Sends the kept requests to an OpenTelemetry receiver, as OTLP over HTTP in JSON.

Sending never holds up the service. Traces wait in a bounded queue; what does not fit, and what the receiver rejects,
is dropped and counted. What still waits at a stop gets one short try.
"""

import asyncio
from collections import deque
from contextlib import suppress
from typing import Final

import aiohttp
import msgspec
import structlog
from isal import isal_zlib

from kvwatch.diagnose.evidence import Evidence
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings
from kvwatch.report.trace_formats import otlp_resource_spans
from kvwatch.serve.sink import Context, Sink

MAX_QUEUE_BYTES: Final = 8 << 20
MAX_SPANS: Final = 200  # of one request; a retry storm has thousands
_MAX_BATCH_BYTES: Final = 1 << 20
_FIRST_PAUSE_S: Final = 2
_MAX_PAUSE_S: Final = 30
_TIMEOUT_S: Final = 10
_LAST_TRY_S: Final = 2
_WORTH_A_RETRY: Final = frozenset({429, 502, 503, 504})  # as OTLP prescribes

log = structlog.get_logger()


class OtlpSink(Sink):
    """Does nothing without `--otlp`."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._target = context.settings.otlp
        # Each request's entries of `resourceSpans`, as deflated JSON: an incident brings thousands at once.
        self._queue: deque[bytes] = deque()
        self._queue_bytes = 0
        self._has_news = asyncio.Event()
        self._results = {"sent": 0, "queue_full": 0, "rejected": 0}
        self._problem = ""

    def keep(self, evidence: Evidence) -> None:
        if self._target is None:
            return
        if self._queue_bytes >= MAX_QUEUE_BYTES:
            self._results["queue_full"] += 1
            return
        spans = otlp_resource_spans(evidence.request, self.context.directory, self._target.zones, max_spans=MAX_SPANS)
        self._queue.append(isal_zlib.compress(msgspec.json.encode(spans)[1:-1], 1))
        self._queue_bytes += len(self._queue[-1])
        self._has_news.set()

    async def run(self) -> None:
        while await self._has_news.wait():
            self._has_news.clear()
            pause_s = _FIRST_PAUSE_S
            while not await self._send_all():
                await asyncio.sleep(pause_s)
                pause_s = min(2 * pause_s, _MAX_PAUSE_S)

    async def close(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._send_all(), _LAST_TRY_S)
        if self._queue:
            log.warning("otlp_unsent", requests=len(self._queue))

    def add_readings(self, readings: Readings) -> None:
        if self._target is not None:
            readings.with_otlp_ids = True
            readings.add(catalogue.OUTPUT_UP, not self._problem, "otlp")
            readings.add_each(catalogue.OTLP_REQUESTS, self._results)

    async def _send_all(self) -> bool:
        """Whether the queue was emptied."""
        if self._target is None or not self._queue:
            return True
        headers = {**self._target.headers, "Content-Type": "application/json"}
        async with aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(_TIMEOUT_S)) as session:
            while self._queue:
                if not await self._send_batch(session, self._target.url):
                    return False
        return True

    async def _send_batch(self, session: aiohttp.ClientSession, url: str) -> bool:
        """Whether the batch is done with: taken, or rejected for good."""
        batch, size_bytes = [], 0
        for entries in self._queue:
            if size_bytes >= _MAX_BATCH_BYTES:
                break
            batch.append(isal_zlib.decompress(entries))
            size_bytes += len(batch[-1])
        body = b'{"resourceSpans":[' + b",".join(batch) + b"]}"
        try:
            async with session.post(url, data=body, allow_redirects=False) as answer:
                status = answer.status
        except (aiohttp.ClientError, TimeoutError) as error:
            self._note(f"{type(error).__name__}: {getattr(error, 'strerror', None) or 'no answer'}")
            return False
        is_taken = 200 <= status < 300
        self._note("" if is_taken else f"HTTP status {status}")
        if status in _WORTH_A_RETRY:
            return False
        for _ in batch:
            self._queue_bytes -= len(self._queue.popleft())
        self._results["sent" if is_taken else "rejected"] += len(batch)
        return True

    def _note(self, problem: str) -> None:
        """Logs only a change, and never the URL, which may hold a secret."""
        if problem and not self._problem:
            log.warning("otlp_failing", cause=problem)
        elif self._problem and not problem:
            log.info("otlp_recovered")
        self._problem = problem
