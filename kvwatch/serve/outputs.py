"""Where diagnosed requests go, apart from the counters: the recorder, incidents and snapshots."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Final

import structlog

from kvwatch.base.text import Text
from kvwatch.diagnose.blame import Directory
from kvwatch.diagnose.evidence import Evidence
from kvwatch.diagnose.request import Request
from kvwatch.incidents.detector import Change
from kvwatch.incidents.live import LiveIncidents
from kvwatch.live.rereading import forget_texts, without_text
from kvwatch.logs.event import Event
from kvwatch.report.snapshots import Snapshots
from kvwatch.serve.settings import Settings
from kvwatch.store.admission import Admission
from kvwatch.store.recorder import Recorder

_FIRST_SNAPSHOT_S: Final = 3  # after the first request, so that a newcomer does not wait for a whole interval
_INCIDENT_MARGIN_S: Final = 15
_BYTES_PER_TURN: Final = 512 << 10
_INCIDENTS: Final = "incidents"

log = structlog.get_logger()


class Outputs:
    def __init__(self, settings: Settings, recorder: Recorder, directory: Directory) -> None:
        self.recorder = recorder
        self.snapshots = Snapshots(
            settings.snapshot_dir,
            settings.top_n,
            settings.lang,
            settings.snapshot_keep_s,
            settings.snapshot_keep_bytes,
            settings.slow_us,
        )
        self.incidents = LiveIncidents(wait_s=settings.ttl_s + _INCIDENT_MARGIN_S, max_bytes=settings.incident_bytes)
        self.snapshots_up = True
        self.offsets_us: dict[str, int] = {}
        self.dropped: Counter[str] = Counter()
        self._settings = settings
        self.directory = directory
        self._admission = Admission()
        self._snapshot_due_s = time.monotonic() + settings.snapshot_interval_s
        self._snapshot: asyncio.Task[None] | None = None
        self._snapshot_thread = ThreadPoolExecutor(1, "snapshots")
        self._seen_requests = False

    def observe(self, requests: list[Request]) -> None:
        """For healthy requests; `keep` takes the others."""
        self._seen_requests = self._seen_requests or bool(requests)
        for observe in self._observers():
            for request in requests:
                try:
                    observe(request)
                except Exception as error:
                    self._survive(error)

    async def keep(self, troubled: list[Request], fill_texts: Callable[[list[Event]], None]) -> None:
        """Takes the slow and failed requests of one sweep together, so that the recorder can choose."""
        chosen = self._admission.choose(troubled, time.monotonic())
        self.dropped["recorder_rate"] += len(troubled) - len(chosen)
        for turn, textless in _in_turns(chosen):
            fill_texts(textless)
            for evidence in turn:
                self.recorder.keep(evidence.request, evidence.records())
            self.observe([evidence.request for evidence in turn])
            forget_texts(textless)  # the window's budget never included it
            await self.recorder.make_room()
            await asyncio.sleep(0)
        if len(chosen) < len(troubled):
            kept = set(chosen)
            self.observe([request for request in troubled if request not in kept])

    def advance(self, now_s: float, offsets_us: dict[str, int], complete_us: int | None = None) -> None:
        """About once a second."""
        self.offsets_us = offsets_us
        self.snapshots.set_clocks(offsets_us)
        self._tell(lambda: self.incidents.advance(now_s, offsets_us, self.directory, complete_us))

    def conclude(self) -> None:
        """For when the logs have stopped, and every request in them has been observed."""
        self._tell(lambda: self.incidents.finish(self.offsets_us, self.directory))

    def snapshot_if_due(self, now_s: float, notes: Callable[[], list[Text]]) -> None:
        if self._seen_requests and self._snapshot is None:
            self._snapshot_due_s = min(self._snapshot_due_s, now_s + _FIRST_SNAPSHOT_S)
        if now_s >= self._snapshot_due_s and (self._snapshot is None or self._snapshot.done()):
            self._snapshot_due_s = max(self._snapshot_due_s + self._settings.snapshot_interval_s, now_s)
            self._snapshot = asyncio.create_task(self._write_snapshot(notes()))

    def save(self) -> dict[str, bytes]:
        return {_INCIDENTS: self.incidents.dump()}

    def restore(self, attachments: dict[str, bytes]) -> None:
        with suppress(KeyError, ValueError):
            self.incidents.load(attachments[_INCIDENTS])

    async def close(self, checkpoint: list[bytes] | None) -> None:
        await self.recorder.close(checkpoint)
        if self._snapshot is not None:
            await self._snapshot
        self._snapshot_thread.shutdown()

    def _observers(self) -> list[Callable[[Request], None]]:
        return [self.snapshots.tally.add, self.incidents.waiting.observe]

    def _survive(self, error: Exception) -> None:
        """A bug in a page or a verdict must not stop the counting."""
        self.dropped["internal_error"] += 1
        if self.dropped["internal_error"] == 1:
            log.error("internal_error", error=repr(error))

    def _tell(self, judge: Callable[[], list[Change]]) -> None:
        try:
            changes = judge()
        except Exception as error:
            self._survive(error)
            return
        for change in changes:
            fields = change.incident.as_json(self._settings.lang)
            self.recorder.keep_incident(change.incident.key, None if change.kind == "withdrawn" else fields)
            if change.event is not None:
                told = {name: fields[name] for name in ("start", "end", "phase", "culprit", "examples", "summary")}
                (log.info if change.kind in ("closed", "withdrawn") else log.warning)(change.event, **told)

    async def _write_snapshot(self, notes: list[Text]) -> None:
        incidents = [*self.incidents.recent, *self.incidents.open]
        try:
            job = self.snapshots.take(time.time(), incidents, self.incidents.resources, notes, self.directory.pods)
            await asyncio.get_running_loop().run_in_executor(self._snapshot_thread, job.write)
        except Exception as error:  # a full disk, or a bug in a page: neither may stop the counting
            if self.snapshots_up:
                log.error("snapshots_down", directory=str(self._settings.snapshot_dir), error=str(error))
            self.snapshots_up = False
        else:
            if not self.snapshots_up:
                log.info("snapshots_up")
            self.snapshots_up = True


def _in_turns(requests: list[Request]) -> Iterator[tuple[list[Evidence], list[Event]]]:
    """A few requests at a time, with those of their lines that are still to be read."""
    turn: list[Evidence] = []
    textless: list[Event] = []
    size_bytes = 0
    for request in requests:
        evidence = Evidence(request)
        turn.append(evidence)
        textless += without_text(evidence.events)
        size_bytes += evidence.size_bytes + 1000
        if size_bytes >= _BYTES_PER_TURN or request is requests[-1]:
            yield turn, textless
            turn, textless, size_bytes = [], [], 0
