"""One node's daemon: takes each sweep's traces to the outputs, and checkpoints between sweeps."""

import asyncio
import os
import time
from typing import Final

import msgspec
import structlog

from kvwatch.diagnose.request import Request
from kvwatch.join.open_trace import Trace
from kvwatch.live import checkpoint
from kvwatch.live.digest import Digest, set_troubled_aside
from kvwatch.live.loop import ReadLoop
from kvwatch.live.reader import LiveReader
from kvwatch.live.rereading import fill_texts
from kvwatch.metrics import catalogue
from kvwatch.metrics.counts import Counts
from kvwatch.metrics.readings import Readings
from kvwatch.serve import gauges
from kvwatch.serve.companion import Companion
from kvwatch.serve.notes import notes_on
from kvwatch.serve.outputs import Outputs
from kvwatch.serve.settings import Settings
from kvwatch.store.database import Database
from kvwatch.store.recorder import Recorder

CHECKPOINT_S: Final = 5
MAX_CHECKPOINT_S: Final = 60
_CHECKPOINT_SHARE: Final = 0.01  # of a core: a checkpoint of many open traces comes less often
_ADVANCE_S: Final = 0.9
_FLUSH_S: Final = 0.7  # a backlog is swept far more often, and each commit writes the same index pages again
_TRACES_PER_TURN: Final = 96
_MAX_TROUBLED: Final = 5000  # held with their waterfalls, for the recorder to choose from
_WORKERS: Final = "workers"

log = structlog.get_logger()


class Daemon:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._saved = database.start()
        self._header = self._read_header(database)
        self.intake = LiveReader(
            settings.paths,
            ttl_s=settings.ttl_s,
            window_bytes=settings.window_bytes,
            from_start=settings.from_start,
            saved=self._header.files if self._header else None,
            excluded=frozenset(os.path.realpath(path) for path in (settings.state_dir, settings.snapshot_dir)),
        )
        self.digest = Digest(settings.slow_us, settings.worker_addresses)
        self.outputs = Outputs(settings, Recorder(database), self.digest.directory)
        self.pump = ReadLoop(self.intake, settings.watch)
        self.companion = Companion()
        self.counts = Counts(self.digest.directory)
        self._started_s = time.monotonic()
        self._advanced_s = 0.0
        self._flushed_s = 0.0
        self._concluded = 0  # the count of requests when the logs last stopped
        self._checkpoint_due_s = 0.0
        self._checkpointed: object = None
        self._counted_old_s: float | None = None
        self._sampled_changes: set[str] = set()

    async def start(self) -> None:
        """The first checkpoint is on disk before the daemon is ready, so that no crash can forget where it began."""
        self.pump.scan()
        attachments = self._header.attachments if self._header else {}
        if self._header and self._saved:
            checkpoint.restore(self.intake, self._header, self._saved, time.monotonic())
            log.info("resumed", open_traces=len(self.intake.window.traces))
        for address, pod in msgspec.msgpack.decode(attachments.get(_WORKERS, b"\x80")).items():
            self.digest.directory.add(address, pod)
        self.outputs.restore(attachments)
        self.companion.restore(attachments)
        self._header = self._saved = None
        self.digest.learn([], [])
        await self._checkpoint_if_due(time.monotonic())
        await self.outputs.recorder.settle()

    async def run(self) -> None:
        """Until the pump is stopped. Open traces are left to the next process."""
        beside = asyncio.create_task(self.companion.run())
        try:
            await self.pump.run(self._consume)
        finally:
            beside.cancel()
            await asyncio.gather(beside, return_exceptions=True)
        await self.outputs.close(await self._checkpoint(with_text=True))
        await self.companion.close()
        self.intake.tailer.close()

    def readings(self) -> Readings:
        readings = Readings()
        readings.add_counts(self.counts)
        gauges.read_node(readings, self.outputs, self.digest.directory)
        gauges.read_outputs(readings, self.outputs)
        gauges.read_intake(readings, self.intake, self._started_s)
        readings.add(catalogue.DROPPED, self.digest.internal_errors, "internal_error")
        readings.add(catalogue.WATCHER_UP, self.pump.waker.up)
        readings.add(catalogue.CATCHING_UP, self._is_catching_up())
        self.companion.add_readings(readings)
        return readings

    async def _consume(self, traces: list[Trace]) -> None:
        now_s = time.monotonic()
        self.counts.advance(now_s)
        self.digest.learn(list(self.intake.parser.processes.values()), traces)
        old_s = self.intake.last_old_s
        if old_s is not None and any(trace.read_s <= old_s and trace.has_records() for trace in traces):
            self._counted_old_s = now_s
        troubled: list[Request] = []
        traces.reverse()  # taken from the end, so that each turn's memory is freed at once
        while traces:
            self._count(traces[: -_TRACES_PER_TURN - 1 : -1], troubled)
            del traces[-_TRACES_PER_TURN:]
            if len(troubled) >= _MAX_TROUBLED or not traces:
                await self.outputs.keep(troubled, lambda events: fill_texts(events, self.intake.tailer))
                troubled = []
            await asyncio.sleep(0)
        await self.companion.advance(now_s)
        if now_s - self._advanced_s >= _ADVANCE_S:
            self._advance(now_s)
        self.outputs.snapshot_if_due(now_s, lambda: notes_on(self.intake, self._left_out()))
        await self._checkpoint_if_due(now_s)
        if now_s - self._flushed_s >= _FLUSH_S:
            self._flushed_s = now_s
            self.outputs.recorder.flush()

    def _count(self, traces: list[Trace], troubled: list[Request]) -> None:
        diagnoses = self.digest.diagnose_all(traces)
        self.counts.add(diagnoses)
        self.outputs.observe(set_troubled_aside(diagnoses, troubled))
        self.companion.observe(traces, diagnoses)

    def _advance(self, now_s: float) -> None:
        self._advanced_s = now_s
        parser = self.intake.parser
        resources, parser.resources = parser.resources, []
        self.outputs.incidents.add_resources(resources)
        self.companion.observe_resources(resources)
        self.outputs.advance(now_s, self.digest.offsets.by_pod())
        if self.counts.requests() != self._concluded and self.intake.has_stopped(now_s):
            self._concluded = self.counts.requests()
            self.outputs.conclude()
        for shape in parser.changed_samples.keys() - self._sampled_changes:
            self._sampled_changes.add(shape)
            log.warning("message_changed", shape=shape, sample=parser.changed_samples[shape], effect="timing unused")

    async def _checkpoint_if_due(self, now_s: float) -> None:
        recorder, intake = self.outputs.recorder, self.intake
        progress = intake.read_bytes.total(), intake.window.closed.total(), intake.tailer.changes, self.companion.news
        if now_s < self._checkpoint_due_s or recorder.is_busy() or (progress == self._checkpointed and recorder.up):
            return
        began_s = time.thread_time()
        recorder.flush(await self._checkpoint(with_text=False))
        gap_s = (time.thread_time() - began_s) / _CHECKPOINT_SHARE
        self._checkpoint_due_s = now_s + min(MAX_CHECKPOINT_S, max(CHECKPOINT_S, gap_s))
        self._checkpointed = progress

    async def _checkpoint(self, with_text: bool) -> list[bytes]:
        attachments = {_WORKERS: msgspec.msgpack.encode(self.digest.directory.pods)}
        parts = []
        for part in checkpoint.save(self.intake, attachments | self.outputs.save() | self.companion.save(), with_text):
            parts.append(part)
            await asyncio.sleep(0)
        return parts

    def _read_header(self, database: Database) -> checkpoint.Header | None:
        try:
            return checkpoint.read_header(self._saved) if self._saved else None
        except ValueError as error:
            database.set_aside(f"its checkpoint does not parse: {error}")
            return None

    def _is_catching_up(self) -> bool:
        """It stays set for a TTL, so that a backlog read between two scrapes is still seen."""
        moments_s = [each for each in (self.intake.last_old_s, self._counted_old_s) if each is not None]
        return bool(moments_s) and time.monotonic() - max(moments_s) < self._settings.ttl_s

    def _left_out(self) -> int:
        return self.outputs.dropped["recorder_rate"] + self.outputs.recorder.dropped.total()
