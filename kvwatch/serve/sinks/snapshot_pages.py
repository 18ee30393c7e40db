"""Writes an HTML snapshot for each interval. Serves the current page at `/`, and the files at `/snapshots/`."""

import asyncio
import time
from dataclasses import replace
from functools import cache, partial
from http import HTTPStatus
from typing import Final

import structlog
from aiohttp import web

from kvwatch.base.stamps import SECOND_US
from kvwatch.base.text import Text, phrase
from kvwatch.incidents.incident import Incident
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings
from kvwatch.report import assets, lookup_pages
from kvwatch.report.content import ClusterTotals, Content
from kvwatch.report.page_files import SnapshotDirectory
from kvwatch.report.snapshots import ServiceState, Snapshots
from kvwatch.serve.http import Routes, html, html_if_news, language_of
from kvwatch.serve.memory import PageThread
from kvwatch.serve.sink import Batch, Context, Sink
from kvwatch.serve.sinks.kept_pages import known_now, skip_of

_FIRST_SNAPSHOT_S: Final = 3  # after the first request, so that a new user does not wait for a whole interval
_NEWS_S: Final = 5  # between two looks at whether the served page needs an update

log = structlog.get_logger()


class SnapshotSink(Sink):
    """Adds requests up on the event loop, and renders and writes the pages in threads."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = context.settings
        self._files = SnapshotDirectory(settings.snapshot_dir, settings.snapshot_keep_s, settings.snapshot_keep_bytes)
        self._snapshots = Snapshots(
            context.tally,
            self._files,
            ServiceState(Content([], settings.slow, settings.objectives)),
            settings.top_n,
            settings.lang,
            context.kept,
            troubled_only=not context.sees_all_requests,
        )
        self._problem: Text | None = None  # why snapshots cannot be written
        self._seen_request = self._has_shown_requests = False
        self._due_s = time.monotonic() + settings.snapshot_interval_s
        self._news_due_s = 0.0
        self._shown: object = None  # what the served page says, apart from its requests
        self._waiting = 0
        self._writing: asyncio.Task[None] | None = None
        self._disk_thread = PageThread("snapshots")

    def routes(self) -> Routes:
        return {
            "/": self._serve_page,
            f"/{assets.script_name()}": _serve_script,
            "/snapshots/": self._serve_list,
            "/snapshots/{name}": self._serve_file,
        }

    async def run(self) -> None:
        """Finds out at once whether snapshots can be written, and not only at the end of the first interval."""
        try:
            await asyncio.get_running_loop().run_in_executor(self._disk_thread, self._files.probe)
        except OSError as error:
            self._note_problem(error)

    def observe(self, batch: Batch) -> None:
        self._seen_request = self._seen_request or bool(batch.requests)
        self._snapshots.observe(batch.requests)

    def advance(self, now_s: float) -> None:
        self._snapshots.set_clocks(self.context.clock_offsets_us)
        if self._seen_request and not self._has_shown_requests:
            self._due_s = min(self._due_s, now_s + _FIRST_SNAPSHOT_S)
        if now_s >= self._due_s and (self._writing is None or self._writing.done()):
            self._due_s = max(self._due_s + self.context.settings.snapshot_interval_s, now_s)
            self._has_shown_requests = self._seen_request
            self._waiting = self.context.waiting_requests()
            self._snapshots.take(time.time(), self._state())
            self.context.on_new_interval()
            self._writing = asyncio.create_task(self._write())
        elif now_s >= self._news_due_s:
            self._news_due_s = now_s + _NEWS_S if self._has_shown_requests else now_s
            self._update_page()

    def conclude(self) -> None:
        """The last snapshot said that requests were still to come. They are all there now."""
        if self._waiting:
            self._due_s = min(self._due_s, time.monotonic())

    def add_readings(self, readings: Readings) -> None:
        readings.add(catalogue.OUTPUT_UP, self._problem is None, "snapshots")

    async def close(self) -> None:
        if self._writing is not None:
            await self._writing
        self._disk_thread.shutdown()

    def _state(self) -> ServiceState:
        context, caveats = self.context, self.context.caveats()
        recorder_down = (
            [] if context.recorder.up else [phrase("note.recorder_down", directory=context.settings.state_dir)]
        )
        survey = caveats.survey and replace(
            caveats.survey, directory=context.directory, offsets=context.clock_offsets_us
        )
        content = replace(
            known_now(self.context),
            warnings=([self._problem] if self._problem else []) + recorder_down + caveats.warnings,
            notes=caveats.notes,
            watched=caveats.watched,
            partitioned=caveats.partitioned,
            cluster=None if self.context.sees_all_requests else self._cluster_totals(),
        )
        return ServiceState(content, survey, self._waiting)

    def _update_page(self) -> None:
        """An update makes each open browser ask for a new page, so counts in notes wait for the next snapshot."""
        live = self.context.incidents
        incidents: list[Incident] = [*live.recent[-1:], *live.open]
        caveats = None if self._has_shown_requests else self.context.caveats()
        shown = (
            incidents,
            len(live.timeline.by_key),
            self._problem,
            self.context.recorder.up,
            caveats and (caveats.warnings, caveats.notes, caveats.watched),
        )
        # A joiner's totals move on with each second that is judged.
        counted = None if self.context.sees_all_requests or not live.traffic else live.traffic[-1].at_s // 15
        if (shown, counted) != self._shown:
            self._shown = shown, counted
            self._snapshots.update(self._state())

    def _cluster_totals(self) -> ClusterTotals | None:
        seconds = self.context.incidents.traffic
        requests = sum(each.requests for each in seconds)
        if not requests:
            return None
        slow, failed = sum(each.slow for each in seconds), sum(each.failed for each in seconds)
        return ClusterTotals(seconds[0].at_s * SECOND_US, seconds[-1].at_s * SECOND_US, requests, slow, failed)

    async def _write(self) -> None:
        try:
            path = await asyncio.get_running_loop().run_in_executor(self._disk_thread, self._snapshots.write)
        except Exception as error:
            if not isinstance(error, OSError):
                self.context.errors.report(error, sink=type(self).__name__)
            self._note_problem(error)
        else:
            if self._problem is not None:
                log.info("snapshots_up")
            self._problem = None
            log.debug("snapshot_written", path=str(path))

    def _note_problem(self, error: Exception) -> None:
        directory = str(self.context.settings.snapshot_dir)
        if self._problem is None:
            log.error("snapshots_down", directory=directory, error=str(error))
        self._problem = phrase(
            "note.snapshots_down", directory=directory, cause=getattr(error, "strerror", None) or error
        )
        self._update_page()

    async def _serve_page(self, call: web.Request) -> web.Response:
        if self._shown is None:
            self._update_page()
        render = partial(self._snapshots.page, language_of(call, self.context.settings.lang))
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self.context.page_thread, html_if_news, call, self._snapshots.tag, render)

    async def _serve_list(self, call: web.Request, gone: str = "") -> web.Response:
        settings = self.context.settings
        lang, skip = language_of(call, settings.lang), skip_of(call)

        def render() -> str:
            files = self._files.listing()
            return lookup_pages.snapshots_page(files, settings.snapshot_dir, self._problem, skip, lang, gone)

        return html(await asyncio.to_thread(render), HTTPStatus.NOT_FOUND if gone else HTTPStatus.OK)

    async def _serve_file(self, call: web.Request) -> web.Response:
        """A snapshot, or the script beside it. For one that has been pruned, the list of those that are left."""
        name = call.match_info["name"]
        if name == assets.script_name():
            return await _serve_script(call)
        body = await asyncio.to_thread(self._files.read, name)
        if body is None:
            return await self._serve_list(call, gone=name)
        if not name.endswith(".html"):
            return web.Response(body=body, content_type="text/javascript")
        page = lookup_pages.with_menu(body, language_of(call, self.context.settings.lang))
        return web.Response(body=page, content_type="text/html")


async def _serve_script(call: web.Request) -> web.Response:
    """The script's name holds its version, so a browser may keep it for good."""
    headers = {"Cache-Control": "max-age=31536000, immutable"}
    return web.Response(body=_script(), content_type="text/javascript", headers=headers)


@cache
def _script() -> bytes:
    return assets.script_path().read_bytes()
