"""Writes slow and failed requests to the flight recorder, and serves them at `/trace/<id>`."""

import asyncio
from http import HTTPStatus

from aiohttp import web

from kvwatch.base.errors import KvwatchError
from kvwatch.diagnose.evidence import Evidence, evidence_of
from kvwatch.logs.event import Process
from kvwatch.logs.resources import resource_samples
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings
from kvwatch.report import trace_page
from kvwatch.serve.http import Routes, html, language_of, plain
from kvwatch.serve.sink import Sink


class RecorderSink(Sink):
    """Hands kept requests to the recorder. The service decides when they are committed, with its checkpoints."""

    def routes(self) -> Routes:
        return {"/trace/{trace_id:.+}": self._serve_trace}

    def keep(self, evidence: Evidence) -> None:
        self.context.recorder.keep(evidence.request, evidence.records())

    def observe_resources(self, records: list[tuple[Process, int, str]]) -> None:
        self.context.recorder.keep_resources(resource_samples(records))

    def advance(self, now_s: float) -> None:
        self.context.recorder.keep_pods(self.context.clock_offsets_us, self.context.directory.pods)

    def add_readings(self, readings: Readings) -> None:
        recorder = self.context.recorder
        readings.exemplars = recorder.exemplars
        readings.add(catalogue.RECORDER_KEPT, recorder.kept)
        readings.add(catalogue.RECORDER_BYTES, recorder.size_bytes)
        readings.add(catalogue.STATE_RESETS, recorder.database.resets)
        readings.add(catalogue.OUTPUT_UP, recorder.up, "recorder")
        readings.add_each(catalogue.DROPPED, recorder.dropped)

    async def _serve_trace(self, call: web.Request) -> web.Response:
        context = self.context
        trace_id, lang = call.match_info["trace_id"], language_of(call, context.settings.lang)
        wants_lines = call.query.get("format") == "log"
        offsets_us, pods = context.clock_offsets_us, dict(context.directory.pods)

        def render() -> web.Response:
            try:
                kept = context.find_trace(trace_id) if trace_id.isprintable() else []
            except KvwatchError as error:
                return plain(f"{error}\n", HTTPStatus.SERVICE_UNAVAILABLE)
            status = HTTPStatus.OK if kept else HTTPStatus.NOT_FOUND
            if wants_lines:
                return plain(b"".join(dict.fromkeys(evidence_of(each) for each in kept)), status)
            return html(trace_page.render(trace_id, kept, lang, offsets_us, raw_link=True, pods=pods), status)

        return await asyncio.get_running_loop().run_in_executor(context.page_thread, render)
