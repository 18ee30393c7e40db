"""Writes an HTML snapshot for each interval, and serves the latest one at `/`."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Final

import structlog
from aiohttp import web

from kvwatch.diagnose.request import Request
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings
from kvwatch.report import assets
from kvwatch.report.snapshots import Snapshots
from kvwatch.serve.http import Routes, html, language_of
from kvwatch.serve.sink import Context, Sink

_FIRST_SNAPSHOT_S: Final = 3  # after the first request, so that a new user does not wait for a whole interval

log = structlog.get_logger()


class SnapshotSink(Sink):
    """Adds requests up on the event loop, and renders and writes the pages in threads."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = context.settings
        self._snapshots = Snapshots(
            settings.snapshot_dir,
            settings.top_n,
            settings.lang,
            settings.snapshot_keep_s,
            settings.snapshot_keep_bytes,
            settings.slow_us,
        )
        self._up = True
        self._seen_request = False
        self._due_s = time.monotonic() + settings.snapshot_interval_s
        self._writing: asyncio.Task[None] | None = None
        self._disk_thread = ThreadPoolExecutor(1, "snapshots")

    def routes(self) -> Routes:
        return {"/": self._serve_page, f"/{assets.script_name()}": _serve_script}

    def observe(self, request: Request) -> None:
        self._seen_request = True
        self._snapshots.observe(request)

    def advance(self, now_s: float) -> None:
        self._snapshots.set_clocks(self.context.clock_offsets_us)
        if self._seen_request and self._writing is None:
            self._due_s = min(self._due_s, now_s + _FIRST_SNAPSHOT_S)
        if now_s >= self._due_s and (self._writing is None or self._writing.done()):
            self._due_s = max(self._due_s + self.context.settings.snapshot_interval_s, now_s)
            self._writing = asyncio.create_task(self._write())

    def add_readings(self, readings: Readings) -> None:
        readings.add(catalogue.OUTPUT_UP, self._up, "snapshots")

    async def close(self) -> None:
        if self._writing is not None:
            await self._writing
        self._disk_thread.shutdown()

    async def _write(self) -> None:
        context, detector = self.context, self.context.incidents
        try:
            incidents = [*detector.recent, *detector.open]
            job = self._snapshots.take(
                time.time(), incidents, detector.resources, context.notes(), context.directory.pods
            )
            path = await asyncio.get_running_loop().run_in_executor(self._disk_thread, job.write)
        except Exception as error:
            if not isinstance(error, OSError):
                context.errors.report(error, sink=type(self).__name__)
            if self._up:
                log.error("snapshots_down", directory=str(context.settings.snapshot_dir), error=str(error))
            self._up = False
        else:
            if not self._up:
                log.info("snapshots_up")
            self._up = True
            log.debug("snapshot_written", path=str(path))

    async def _serve_page(self, call: web.Request) -> web.Response:
        lang = language_of(call, self.context.settings.lang)
        loop = asyncio.get_running_loop()
        return html(await loop.run_in_executor(self.context.page_thread, self._snapshots.page, lang))


async def _serve_script(call: web.Request) -> web.Response:
    """The script's name holds its version, so a browser may keep it for good."""
    headers = {"Cache-Control": "max-age=31536000, immutable"}
    return web.Response(body=_script(), content_type="text/javascript", headers=headers)


@cache
def _script() -> bytes:
    return assets.script_path().read_bytes()
