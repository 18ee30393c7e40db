"""`kvwatch run`: follows one node's logs, hands each closed trace to the sinks, and writes checkpoints."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from typing import Final

import structlog

from kvwatch.diagnose.evidence import Evidence
from kvwatch.diagnose.request import Request
from kvwatch.incidents.verdicts import VerdictKind
from kvwatch.join.open_trace import OpenTrace
from kvwatch.live import checkpoint
from kvwatch.live.diagnosing import healthy_and_troubled
from kvwatch.live.loop import ReadLoop
from kvwatch.live.pipeline import Pipeline
from kvwatch.live.rereading import forget_texts, without_text
from kvwatch.logs.event import Process
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings
from kvwatch.report.content import Caveats
from kvwatch.serve.change_readings import add_changes
from kvwatch.serve.coverage import LogCoverage, is_troubled_and_waiting
from kvwatch.serve.node_readings import add_pod_readings, add_reader_readings
from kvwatch.serve.service import Service, run_service
from kvwatch.serve.settings import Settings
from kvwatch.serve.sink import Batch, Sink
from kvwatch.serve.sinks.objective_metrics import ObjectiveSink
from kvwatch.serve.sinks.request_metrics import CountsSink
from kvwatch.serve.sinks.watchdog import Watchdog
from kvwatch.serve.verdict_readings import add_verdicts
from kvwatch.store.admission import Admission

CHECKPOINT_S: Final = 5
MAX_CHECKPOINT_S: Final = 60
_CHECKPOINT_SHARE: Final = 0.01  # of a core: a checkpoint of many open traces comes less often
_LATE_VOLUME_S: Final = 10
_LATE_VOLUME_SCAN_S: Final = 0.5
_ADVANCE_S: Final = 0.9
_FLUSH_S: Final = 0.7  # a backlog is swept far more often, and each commit writes the same index pages again
# A turn is the work between two chances for the event loop to answer a scrape.
_TRACES_PER_TURN: Final = 96
_BYTES_PER_TURN: Final = 512 << 10
_BYTES_PER_KEPT_REQUEST: Final = 1000  # what keeping one costs apart from its lines, as if it were text
_MAX_HELD: Final = 5000  # slow and failed requests that are gathered before the recorder's share is chosen

log = structlog.get_logger()


class Daemon(Service):
    """The service that reads log files. It has the shared sinks and the request metrics; `add_sink` adds more."""

    is_agent = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._pipeline = Pipeline(
            settings.paths,
            self.diagnoser,
            ttl_s=settings.ttl_s,
            window_bytes=settings.window_bytes,
            from_start=settings.from_start,
            saved=self.database.start("run"),
            excluded=frozenset(os.path.realpath(path) for path in (settings.state_dir, settings.snapshot_dir)),
            worker_addresses=settings.worker_addresses,
        )
        self._pipeline.on_read = lambda events: self.sinks.call(lambda sink: sink.observe_events(events))
        self.reader, self.pods = self._pipeline.reader, self._pipeline.pods
        self.carry_over.restore(self._pipeline.attachments)
        self._loop = ReadLoop(self.reader, settings.watch, self.stopping)
        self._coverage = LogCoverage(self.reader, settings.paths)
        self._admission = Admission(settings.slow, settings.top_n)
        self.context.on_new_interval = self._admission.begin_interval
        self._traces_being_counted = 0  # they still show as open, so that "none open" means "all counted"
        self._requests = 0
        self._requests_when_concluded = 0
        self._started_s = time.monotonic()
        self._advanced_s = 0.0
        self._flushed_s = 0.0
        self._checkpoint_due_s = 0.0
        self._progress_at_checkpoint: object = None
        self._counted_old_s: float | None = None  # when a request from old logs was last counted
        self.add_sink(CountsSink(self.context))
        self._watchdog = Watchdog(self.context, self._observe_resources)
        self.add_sink(self._watchdog)
        if settings.objectives:
            self.add_sink(ObjectiveSink(self.context))

    def add_sink(self, sink: Sink) -> None:
        """Call it before `serve`."""
        self.sinks.members.append(sink)

    async def start(self) -> dict[str, object]:
        """Writes a first checkpoint before the daemon is ready, so that a crash cannot forget where reading began."""
        self._loop.scan()
        if self._pipeline.saved:
            await self._wait_for_files(self._pipeline.saved)
        elif not self.settings.from_start:
            self._coverage.note_skipped()
        attachments = self._pipeline.attachments
        self._pipeline.resume(time.monotonic())
        self.restore_sinks(attachments)
        await self._checkpoint_if_due(time.monotonic())
        await self.context.recorder.settle()
        return {"files": self.reader.tailer.file_counts()["followed"]}

    async def work(self) -> None:
        await self._loop.run(self._take_sweep)

    async def last_checkpoint(self) -> list[bytes]:
        self._observe_resources(self.reader.take_resources())
        self.context.recorder.keep_pods(self.pods.offsets.by_pod(), self.context.directory.pods)
        self._watchdog.leave()
        return await self._checkpoint(with_text=True)

    async def close(self) -> dict[str, object]:
        self.reader.tailer.close()
        return {"requests": self._requests, "open_traces": len(self.reader.window.traces)}

    def add_readings(self, readings: Readings) -> None:
        add_pod_readings(readings, self.context, self.pods, self._started_s, time.monotonic())
        add_reader_readings(readings, self.reader, self._started_s)
        readings.add(catalogue.OPEN_TRACES, len(self.reader.window.traces) + self._traces_being_counted)
        readings.add(catalogue.DROPPED, self._admission.over_rate, "recorder_rate")
        readings.add(catalogue.RECORDER_THINNED, self._admission.thinned)
        readings.add(catalogue.WATCHER_UP, self._loop.waker.up)
        readings.add(catalogue.CATCHING_UP, self._is_catching_up())
        self._add_verdicts(readings)

    def caveats(self) -> Caveats:
        not_kept = self._admission.over_rate + self.context.recorder.dropped.total()
        return self._coverage.caveats(self.pods.living_processes(time.monotonic()), not_kept)

    def waiting_requests(self) -> int:
        return sum(is_troubled_and_waiting(trace, self.settings.slow) for trace in self.reader.window.held())

    async def _wait_for_files(self, saved: list[bytes]) -> None:
        """A volume may be mounted a moment after the start, and the lines of open traces may be nowhere else."""
        tailer, deadline_s = self.reader.tailer, time.monotonic() + _LATE_VOLUME_S
        if tailer.is_waiting_for_files() and checkpoint.needs_files(saved):
            while tailer.is_waiting_for_files() and time.monotonic() < deadline_s:
                await asyncio.sleep(_LATE_VOLUME_SCAN_S)
                self._loop.scan()

    async def _take_sweep(self, traces: list[OpenTrace]) -> None:
        """Takes the traces that one sweep has closed. No file is read until this returns."""
        now_s = time.monotonic()
        self._pipeline.learn(traces, now_s)
        old_s = self.reader.last_old_s
        if old_s is not None and any(trace.read_s <= old_s and trace.has_records() for trace in traces):
            self._counted_old_s = now_s
        self._traces_being_counted = len(traces)
        await self._diagnose_in_turns(traces)
        self.sinks.call(lambda sink: sink.finish_sweep(now_s))
        self._traces_being_counted = 0
        if now_s - self._advanced_s >= _ADVANCE_S:
            self._advance(now_s)
        await self._checkpoint_if_due(now_s)
        if now_s - self._flushed_s >= _FLUSH_S:
            self._flushed_s = now_s
            self.context.recorder.flush()

    async def _diagnose_in_turns(self, traces: list[OpenTrace]) -> None:
        """Empties `traces` as it goes, so that each turn's memory is freed at once."""
        while traces:
            self._diagnose(traces[:_TRACES_PER_TURN])
            del traces[:_TRACES_PER_TURN]
            if len(self._admission.held) >= _MAX_HELD or not traces:
                await self._keep()
            await asyncio.sleep(0)

    def _diagnose(self, traces: list[OpenTrace]) -> None:
        """Shows the sinks the traces, and their requests but for those that may be kept."""
        diagnoses = self._pipeline.diagnose(traces)
        healthy, troubled = healthy_and_troubled(diagnoses)
        self._requests += len(healthy) + len(troubled)
        thinned = self._admission.sift(troubled)
        self.context.recorder.leave_out(thinned)
        self.sinks.observe(Batch(healthy + thinned, [], traces, diagnoses))

    async def _keep(self) -> None:
        """Keeps those that are worth it and fit the recorder's rate, with their lines. The rest are only observed."""
        chosen, left_out = self._admission.choose(time.monotonic())
        for turn in _in_turns(chosen):
            textless = [event for evidence in turn for event in without_text(evidence.events)]
            self.reader.fill_texts(textless)
            self.sinks.observe(Batch([evidence.request for evidence in turn], turn))
            forget_texts(textless)  # no memory budget includes this text
            await self.context.recorder.make_room()
            await asyncio.sleep(0)
        if left_out:
            self.context.recorder.leave_out(left_out)
            self.sinks.observe(Batch(left_out))

    def _observe_resources(self, records: list[tuple[Process, int, str]]) -> None:
        self.sinks.call(lambda sink: sink.observe_resources(records))

    def _add_verdicts(self, readings: Readings) -> None:
        """It takes the logs of several workers to name a node or a link. An agent leaves that to its joiner."""
        workers = {each.name for each in self.pods.living_processes(time.monotonic()) if each.is_worker}
        judged = 0 if self.is_agent else len(workers)
        readings.add(catalogue.JUDGED_WORKERS, judged)
        compares = judged > 1 and not self._is_catching_up()
        verdicts = [each for each in self.context.incidents.verdicts if compares or each.kind is VerdictKind.GONE]
        add_verdicts(readings, verdicts, self.context.directory, rank=1)
        if not self._is_catching_up():
            add_changes(readings, self.context.incidents, "node", time.time())

    def _advance(self, now_s: float) -> None:
        self._advanced_s = now_s
        self._observe_resources(self.reader.take_resources())
        self.context.clock_offsets_us = self.pods.offsets.by_pod()
        self.sinks.call(lambda sink: sink.advance(now_s))
        if self._requests != self._requests_when_concluded and self.reader.has_stopped(now_s):
            self._requests_when_concluded = self._requests
            self.sinks.call(lambda sink: sink.conclude())

    async def _checkpoint_if_due(self, now_s: float) -> None:
        recorder = self.context.recorder
        progress = self.reader.progress(), self.database.resets, [sink.unsaved_changes for sink in self.sinks.members]
        nothing_new = progress == self._progress_at_checkpoint and recorder.up
        if now_s < self._checkpoint_due_s or recorder.is_busy() or nothing_new:
            return
        began_s = time.thread_time()
        parts = await self._checkpoint(with_text=False)
        recorder.flush(parts)
        cost_s = time.thread_time() - began_s
        self._checkpoint_due_s = now_s + min(MAX_CHECKPOINT_S, max(CHECKPOINT_S, cost_s / _CHECKPOINT_SHARE))
        self._progress_at_checkpoint = progress
        log.debug("checkpoint", size_bytes=sum(map(len, parts)), cpu_s=round(cost_s, 3), requests=self._requests)

    async def _checkpoint(self, with_text: bool) -> list[bytes]:
        parts = []
        for part in self._pipeline.save(self.save_outputs(), with_text):
            parts.append(part)
            await asyncio.sleep(0)
        return parts

    def _is_catching_up(self) -> bool:
        """True for a TTL after old logs were last read or counted, so that even a short backlog gets scraped."""
        moments_s = [each for each in (self.reader.last_old_s, self._counted_old_s) if each is not None]
        return bool(moments_s) and time.monotonic() - max(moments_s) < self.settings.ttl_s


def run_daemon(settings: Settings, *extra_sinks: Callable[[Daemon], Sink], is_demo: bool = False) -> None:
    """Runs the daemon until a signal stops it. Each of `extra_sinks` builds a sink that only this daemon has."""

    def make_daemon() -> Daemon:
        daemon = Daemon(settings)
        for make_sink in extra_sinks:
            daemon.add_sink(make_sink(daemon))
        return daemon

    run_service(settings, make_daemon, is_demo)


def _in_turns(requests: list[Request]) -> Iterator[list[Evidence]]:
    """The requests' evidence, in lists of about `_BYTES_PER_TURN`."""
    turn: list[Evidence] = []
    size_bytes = 0
    for request in requests:
        turn.append(Evidence(request))
        size_bytes += turn[-1].size_bytes + _BYTES_PER_KEPT_REQUEST
        if size_bytes >= _BYTES_PER_TURN or request is requests[-1]:
            yield turn
            turn, size_bytes = [], 0
