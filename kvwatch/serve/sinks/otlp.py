"""Sends the kept requests to an OpenTelemetry receiver, as OTLP over HTTP.

Sending never holds up the service. Traces wait in a bounded queue; what does not fit, and what the receiver rejects,
is dropped and counted. OpenTelemetry's own exporter would count spans that a receiver rejects as sent.
"""

import asyncio
import random
import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from itertools import count, islice
from typing import Final

import aiohttp
import msgspec
import structlog
from isal import igzip, isal_zlib

from kvwatch import __version__
from kvwatch.diagnose.request import Request
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings
from kvwatch.report.trace_formats import otlp_resource_spans
from kvwatch.serve.settings import OtlpTarget
from kvwatch.serve.sink import Batch, Context, Sink

MAX_SPANS: Final = 200  # of one request; a retry storm has thousands
_MAX_BODY_BYTES: Final = 1_000_000  # nginx takes 1 MiB by default
_PARALLEL_BATCHES: Final = 4
_FIRST_PAUSE_S: Final = 2
_MAX_PAUSE_S: Final = 30
_MAX_RETRY_AFTER_S: Final = 3600
_LAST_TRY_S: Final = 2  # for each answer at a stop
_MAX_STOP_S: Final = 20
_WORTH_A_RETRY: Final = frozenset({429, 502, 503, 504})  # as OTLP prescribes
_TOO_LARGE: Final = 413
_PROTOBUF: Final = "application/x-protobuf"

log = structlog.get_logger()


def otlp_sink(context: Context) -> Sink:
    """Without `--otlp`, one that does nothing."""
    return OtlpSink(context, context.settings.otlp) if context.settings.otlp else Sink(context)


class OtlpSink(Sink):
    """Queues the kept requests, and sends them in batches."""

    def __init__(self, context: Context, target: OtlpTarget) -> None:
        super().__init__(context)
        self._target = target
        # Each request's entries of `resourceSpans`, as deflated JSON: an incident brings thousands at once.
        self._queue: dict[int, bytes] = {}
        self._numbers = count()
        self._queue_bytes = 0
        self._batch_bytes = _MAX_BODY_BYTES
        self._has_news = asyncio.Event()
        self._results = {"sent": 0, "queue_full": 0, "rejected": 0, "partly_rejected": 0}
        self._problem = ""

    def observe(self, batch: Batch) -> None:
        for evidence in batch.kept:
            self._enqueue(evidence.request)

    def _enqueue(self, request: Request) -> None:
        if self._queue_bytes >= self.context.settings.otlp_bytes:
            self._results["queue_full"] += 1
            return
        directory, target = self.context.directory, self._target
        spans = otlp_resource_spans(request, directory, target.zones, (), MAX_SPANS, target.resource)
        if not self._queue:  # a receiver's smaller limit is learnt again for each burst
            self._batch_bytes = _MAX_BODY_BYTES
        deflated = self._queue[next(self._numbers)] = isal_zlib.compress(msgspec.json.encode(spans)[1:-1], 1)
        self._queue_bytes += len(deflated)
        self._has_news.set()

    async def run(self) -> None:
        async with aiohttp.ClientSession() as session:
            pause_s, batches = _FIRST_PAUSE_S, 1
            while self._queue or await self._has_news.wait():
                self._has_news.clear()
                waits_s = await self._send_round(session, batches)
                if len(waits_s) < batches:
                    pause_s = _FIRST_PAUSE_S
                if waits_s:
                    await asyncio.sleep(max(waits_s) or pause_s * random.uniform(0.5, 1))
                    pause_s = min(2 * pause_s, _MAX_PAUSE_S)
                batches = _PARALLEL_BATCHES if self._queue and not waits_s else 1

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_MAX_STOP_S), aiohttp.ClientSession() as session:
                while self._queue:
                    if await asyncio.wait_for(self._send_round(session, _PARALLEL_BATCHES), _LAST_TRY_S):
                        break
        if self._queue:
            log.warning("otlp_unsent", requests=len(self._queue))

    def add_readings(self, readings: Readings) -> None:
        readings.with_otlp_ids = True
        readings.add(catalogue.OUTPUT_UP, not self._problem, "otlp")
        readings.add_each(catalogue.OTLP_REQUESTS, self._results)

    async def _send_round(self, session: aiohttp.ClientSession, batches: int) -> list[float]:
        """For each batch that must be tried again, how long the receiver asked to wait, or 0."""
        sending = [self._send_batch(session, batch) for batch in islice(self._batches(), batches)]
        return [wait_s for wait_s in await asyncio.gather(*sending) if wait_s is not None]

    def _batches(self) -> Iterator[dict[int, bytes]]:
        batch: dict[int, bytes] = {}
        size_bytes = 0
        for number, deflated in self._queue.items():
            entries = isal_zlib.decompress(deflated)
            if batch and size_bytes + len(entries) > self._batch_bytes:
                yield batch
                batch, size_bytes = {}, 0
            batch[number] = entries
            size_bytes += len(entries)
        if batch:
            yield batch

    async def _send_batch(self, session: aiohttp.ClientSession, batch: dict[int, bytes]) -> float | None:
        text = b'{"resourceSpans":[' + b",".join(batch.values()) + b"]}"
        try:
            answer, reply = await _post(session, self._target, text)
        except (aiohttp.ClientError, TimeoutError) as error:
            self._note(f"{type(error).__name__}: {getattr(error, 'strerror', None) or 'no answer'}")
            return 0
        if answer.status == _TOO_LARGE and len(batch) > 1:
            self._batch_bytes = min(self._batch_bytes, len(text) // 2)
            return None
        result, problem = "sent", ""
        if not 200 <= answer.status < 300:
            result, problem = "rejected", f"HTTP status {answer.status}"
        elif (partial := _partial_success(answer.content_type, reply)).rejected_spans > 0:
            spans = text.count(b'"spanId":')
            result = "partly_rejected" if partial.rejected_spans < spans else "rejected"
            problem = f"{partial.rejected_spans} of {spans} spans rejected: {partial.error_message[:200]}"
        self._note(problem)
        if answer.status in _WORTH_A_RETRY:
            return _retry_after_s(answer.headers.get("Retry-After", ""))
        self._queue_bytes -= sum(len(self._queue.pop(number)) for number in batch)
        self._results[result] += len(batch)
        return None

    def _note(self, problem: str) -> None:
        """Logs only a change, and never the URL, which may hold a secret."""
        if problem and not self._problem:
            log.warning("otlp_failing", cause=problem)
        elif self._problem and not problem:
            log.info("otlp_recovered")
        self._problem = problem


async def _post(
    session: aiohttp.ClientSession, target: OtlpTarget, body: bytes
) -> tuple[aiohttp.ClientResponse, bytes]:
    headers = {"user-agent": f"kvwatch/{__version__}", **target.headers, "content-type": "application/json"}
    if target.protobuf:
        from kvwatch.serve.sinks.otlp_protobuf import request_from_json

        body, headers["content-type"] = await asyncio.to_thread(request_from_json, body), _PROTOBUF
    if target.gzip:
        body, headers["content-encoding"] = igzip.compress(body, 1), "gzip"
    timeout = aiohttp.ClientTimeout(target.timeout_s or None)
    async with session.post(
        target.url, data=body, headers=headers, timeout=timeout, ssl=target.tls or True, allow_redirects=False
    ) as answer:
        try:
            return answer, await answer.content.readexactly(_MAX_BODY_BYTES)
        except asyncio.IncompleteReadError as shorter:
            return answer, shorter.partial


class _PartialSuccess(msgspec.Struct, rename="camel"):
    rejected_spans: int = 0
    error_message: str = ""


def _partial_success(content_type: str, reply: bytes) -> _PartialSuccess:
    """A reply that is empty or not OTLP rejects nothing."""
    if content_type == _PROTOBUF:
        from kvwatch.serve.sinks.otlp_protobuf import rejection_in

        return _PartialSuccess(*rejection_in(reply))
    with suppress(msgspec.MsgspecError, ValueError, LookupError, TypeError, RecursionError):
        return msgspec.convert(msgspec.json.decode(reply)["partialSuccess"], _PartialSuccess, strict=False)
    return _PartialSuccess()


def _retry_after_s(header: str) -> float:
    """It is a number of seconds, or a date."""
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(header)
        return min(max(mktime_tz(date) - time.time() if date else int(header), 0), _MAX_RETRY_AFTER_S)
    return 0
