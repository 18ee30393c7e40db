"""What the server answers. Rendering happens in threads, so that the tailer goes on meanwhile."""

import asyncio
import gzip
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import Final

from kvwatch.base.errors import KvwatchError
from kvwatch.diagnose.evidence import evidence_of
from kvwatch.diagnose.request import Request
from kvwatch.metrics.exposition import Exposition
from kvwatch.metrics.readings import Readings
from kvwatch.report import assets, trace_page
from kvwatch.serve.exchange import TEXT, Call, Response, plain
from kvwatch.serve.http import Table
from kvwatch.serve.outputs import Outputs
from kvwatch.serve.settings import Settings
from kvwatch.store.reader import StoreReader

_LANGUAGES: Final = ("en", "zh")
_HTML: Final = "text/html; charset=utf-8"
_TRACE: Final = "/trace/"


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

    def table(self) -> Table:
        return {
            "/metrics": self.metrics,
            "/healthz": self.health,
            "/readyz": self.readiness,
            "/": self.report,
            f"/{assets.script_name()}": self.script,
            f"{_TRACE}*": self.trace,
        }

    async def metrics(self, call: Call) -> Response:
        readings = self._take_readings()

        def render() -> Response:
            body, content_type = self._exposition.render(readings, call.headers.get("accept", ""))
            if "gzip" in call.headers.get("accept-encoding", ""):
                return Response(gzip.compress(body, 1), HTTPStatus.OK, content_type, (("Content-Encoding", "gzip"),))
            return Response(body, HTTPStatus.OK, content_type)

        return await asyncio.get_running_loop().run_in_executor(self._scrapes, render)

    async def health(self, call: Call) -> Response:
        return plain(HTTPStatus.OK, "ok\n")

    async def readiness(self, call: Call) -> Response:
        return plain(HTTPStatus.OK, "ready\n") if self.ready else plain(HTTPStatus.SERVICE_UNAVAILABLE, "starting\n")

    async def report(self, call: Call) -> Response:
        loop = asyncio.get_running_loop()
        page = await loop.run_in_executor(self._pages, self._outputs.snapshots.page, self._language(call))
        return Response(page.encode(), HTTPStatus.OK, _HTML)

    async def script(self, call: Call) -> Response:
        cached = "Cache-Control", "max-age=31536000, immutable"
        return Response(assets.script_path(), HTTPStatus.OK, "text/javascript", (cached,))

    async def trace(self, call: Call) -> Response:
        trace_id, lang = call.path.removeprefix(_TRACE), self._language(call)
        offsets_us, pods = self._outputs.offsets_us, dict(self._outputs.directory.pods)

        def render() -> Response:
            try:
                kept = self.find_trace(trace_id) if trace_id.isprintable() else []
            except KvwatchError as error:
                return plain(HTTPStatus.SERVICE_UNAVAILABLE, f"{error}\n")
            status = HTTPStatus.OK if kept else HTTPStatus.NOT_FOUND
            if call.query.get("format") == "log":
                return Response(b"".join(dict.fromkeys(evidence_of(each) for each in kept)), status, TEXT)
            page = trace_page.render(trace_id, kept, lang, offsets_us, raw_link=True, pods=pods)
            return Response(page.encode(), status, _HTML)

        return await asyncio.get_running_loop().run_in_executor(self._pages, render)

    def _language(self, call: Call) -> str:
        asked = call.query.get("lang", "")
        return asked if asked in _LANGUAGES else self._settings.lang
