"""What the server answers. Rendering happens in threads, so that the tailer goes on meanwhile."""

import asyncio
import gzip
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Final

from aiohttp import web

from kvwatch.daemon.outputs import Outputs
from kvwatch.daemon.settings import Settings
from kvwatch.diagnose.evidence import evidence_of
from kvwatch.diagnose.request import Request
from kvwatch.errors import KvwatchError
from kvwatch.metrics.exposition import Exposition
from kvwatch.metrics.readings import Readings
from kvwatch.report import assets, trace_page
from kvwatch.store.reader import StoreReader

_LANGUAGES: Final = ("en", "zh")


class Routes:
    def __init__(self, settings: Settings, outputs: Outputs, take_readings: Callable[[], Readings]) -> None:
        self.ready = False
        self.find_trace: Callable[[str], list[Request]] = StoreReader(settings.state_dir).trace  # runs in a thread
        self._settings = settings
        self._outputs = outputs
        self._take_readings = take_readings
        self._exposition = Exposition()
        # One thread each bounds the memory of renderings, and a heavy page never delays a scrape.
        self._scrapes = ThreadPoolExecutor(1, "scrapes")
        self._pages = ThreadPoolExecutor(1, "pages")

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/metrics", self.metrics),
            web.get("/healthz", self.health),
            web.get("/readyz", self.readiness),
            web.get("/", self.report),
            web.get(f"/{assets.script_name()}", self.script),
            web.get("/trace/{trace_id:.+}", self.trace),
        ]

    async def metrics(self, request: web.Request) -> web.StreamResponse:
        readings = self._take_readings()
        compress = "gzip" in request.headers.get("Accept-Encoding", "")

        def render() -> web.Response:
            body, content_type = self._exposition.render(readings, request.headers.get("Accept", ""))
            headers = {"Content-Type": content_type} | ({"Content-Encoding": "gzip"} if compress else {})
            return web.Response(body=gzip.compress(body, 1) if compress else body, headers=headers)

        return await asyncio.get_running_loop().run_in_executor(self._scrapes, render)

    async def health(self, request: web.Request) -> web.StreamResponse:
        return web.Response(text="ok\n")

    async def readiness(self, request: web.Request) -> web.StreamResponse:
        return web.Response(text="ready\n") if self.ready else web.Response(status=503, text="starting\n")

    async def report(self, request: web.Request) -> web.StreamResponse:
        loop = asyncio.get_running_loop()
        page = await loop.run_in_executor(self._pages, self._outputs.snapshots.page, self._language(request))
        return web.Response(text=page, content_type="text/html")

    async def script(self, request: web.Request) -> web.StreamResponse:
        return web.FileResponse(assets.script_path(), headers={"Cache-Control": "max-age=31536000, immutable"})

    async def trace(self, request: web.Request) -> web.StreamResponse:
        trace_id, lang = request.match_info["trace_id"], self._language(request)
        offsets_us, pods = self._outputs.offsets_us, dict(self._outputs.directory.pods)

        def render() -> web.Response:
            kept = self._kept(trace_id)
            status = 200 if kept else 404
            if request.query.get("format") == "log":
                lines = b"".join(dict.fromkeys(evidence_of(each) for each in kept))
                return web.Response(status=status, body=lines, content_type="text/plain", charset="utf-8")
            page = trace_page.render(trace_id, kept, lang, offsets_us, raw_link=True, pods=pods)
            return web.Response(status=status, text=page, content_type="text/html")

        return await asyncio.get_running_loop().run_in_executor(self._pages, render)

    def _kept(self, trace_id: str) -> list[Request]:
        try:
            return self.find_trace(trace_id) if trace_id.isprintable() else []
        except KvwatchError as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n") from None

    def _language(self, request: web.Request) -> str:
        asked = request.query.get("lang")
        return asked if asked in _LANGUAGES else self._settings.lang
