"""`kvwatch join`: one partition's traces and the whole cluster's incidents, with the daemon's store and pages."""

import asyncio
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from math import inf
from typing import Final

import msgspec
import structlog

from kvwatch.base.envelope import seal, unseal
from kvwatch.base.stamps import SECOND_US
from kvwatch.cluster import catalogue, protocol
from kvwatch.cluster.connection import Connection
from kvwatch.cluster.joiner.announcer import Announcer
from kvwatch.cluster.joiner.blame_metrics import BlameMetrics
from kvwatch.cluster.joiner.cluster_view import ClusterView, SavedView
from kvwatch.cluster.joiner.finisher import TraceFinisher
from kvwatch.cluster.joiner.lookup import TraceLookup
from kvwatch.cluster.joiner.open_traces import Opening, OpenTraces
from kvwatch.cluster.joiner.page_notes import caveats_of
from kvwatch.cluster.joiner.partition_reader import PartitionReader, unread_slots
from kvwatch.cluster.joiner.roster import Roster
from kvwatch.cluster.nats_settings import NatsSettings
from kvwatch.cluster.outbox import Outgoing
from kvwatch.cluster.protocol import heartbeat_s, round_s
from kvwatch.cluster.session import NatsSession, StreamPosition
from kvwatch.diagnose.directory import MAX_WORKERS
from kvwatch.diagnose.evidence import Evidence
from kvwatch.diagnose.request import Request
from kvwatch.logs.event import Process
from kvwatch.metrics.catalogue import JUDGED_WORKERS
from kvwatch.metrics.readings import Readings
from kvwatch.report.content import Caveats
from kvwatch.report.kept import Found
from kvwatch.serve.change_readings import add_changes
from kvwatch.serve.service import Service, run_service
from kvwatch.serve.settings import Settings
from kvwatch.serve.sink import Batch
from kvwatch.serve.verdict_readings import add_verdicts
from kvwatch.store.database import Database
from kvwatch.store.row_ids import Search
from kvwatch.store.schema import JOINER_MARK

STATE_VERSION: Final = 1
_OUTBOX_BYTES: Final = 16 << 20
_CHECKPOINT_SHARE: Final = 0.05  # of a core
_IDLE_CHECKPOINT_S: Final = 30

log = structlog.get_logger()


class _SavedJoiner(msgspec.Struct):
    """What a checkpoint holds of a joiner. `outputs` is the state of its sinks."""

    view: SavedView = msgspec.field(name="known")
    position: StreamPosition = msgspec.field(default_factory=StreamPosition)
    read_through: dict[int, int] = {}
    openings: list[Opening] = []
    kept: bytes = b""
    outbox: list[Outgoing] = []
    outputs: dict[str, bytes] = {}


class Joiner(Service):
    """The service that gets its traces from NATS, whole, with the lines of every node that took part."""

    sees_all_requests = False
    request_metrics = catalogue.REQUESTS, catalogue.SLOW_SECONDS, catalogue.PEER_SLOW_SECONDS

    def __init__(self, settings: Settings, nats: NatsSettings, partition: tuple[int, int]) -> None:
        super().__init__(settings)
        saved = _load(self.database, settings)
        store, recorder = self.store, self.context.recorder
        self._name, self._partition = nats.name, partition
        self._attachments = saved.outputs
        self.carry_over.restore(saved.outputs)
        self._session = NatsSession(nats, "{}-{}".format(*partition), settings.ttl_s, _OUTBOX_BYTES, self._heartbeat)
        self._session.outbox.extend(saved.outbox)
        self._session.position = saved.position
        self._lookup = TraceLookup(store, self._session, partition, saved.view.roster)
        self._counts = self._session.counts
        self._blame_metrics = BlameMetrics()
        self._view = ClusterView(saved.view, self.context.directory, self.context.incidents, self._observe_resources)
        self._open_traces = OpenTraces(unread_slots(partition, saved.read_through), saved.openings)
        self._finisher = TraceFinisher(self.diagnoser, recorder, store, self._keep)
        self._finisher.kept.update(dict.fromkeys(protocol.unpack_fingerprints(saved.kept)))
        self._announcer = Announcer(self._session.outbox, self._finisher, partition)
        self._reader = PartitionReader(
            settings, partition, self._session, self._view, self._open_traces, self._finisher, recorder, self._commit
        )
        self._kept_through = self._committing_through = 0
        self._checkpointed_s, self._checkpoint_gap_s = -inf, 0.0  # the first comes before anything is counted
        self._silent: set[str] = set()

    async def start(self) -> dict[str, object]:
        self.restore_sinks(self._attachments)
        self._attachments = {}
        return {"partition": "{}/{}".format(*self._partition)}

    async def work(self) -> None:
        self.run_in_background("NATS", self._session.run(self._read, self._forget_stream))
        while not self.stopping.is_set():
            self._advance(time.monotonic())
            with suppress(TimeoutError):
                async with asyncio.timeout(heartbeat_s(self.settings.ttl_s)):
                    await self.stopping.wait()

    async def last_checkpoint(self) -> list[bytes]:
        return self._checkpoint()

    async def close(self) -> dict[str, object]:
        self._kept_through = self._open_traces.closed_through()  # where the next owner of these slots goes on
        await self._session.leave()
        return {}

    def caveats(self) -> Caveats:
        caveats = caveats_of(self._partition, self._view.roster, self._session.connection is not None)
        return caveats._replace(survey=self._finisher.drift.survey())

    def search(self, searches: Sequence[Search]) -> Found:
        return self._lookup.search(searches)

    def find_trace(self, trace_id: str) -> list[Request]:
        """A verdict comes before its traces are whole, so one that is still open is shown as far as it is known."""
        fragments = self._open_traces.fragments_of(protocol.fingerprint(trace_id))
        return self._finisher.preview(trace_id, fragments) or self._lookup.find(trace_id)

    def add_readings(self, readings: Readings) -> None:
        roster = self._view.roster
        self._session.add_readings(readings)
        readings.add(catalogue.DROPPED, self._reader.refused_fragments, "lines")
        self._blame_metrics.add_readings(readings)
        for metric, members, silent in (
            (catalogue.AGENTS, len(roster.agents), roster.silent_agents()),
            (catalogue.PARTITIONS, self._partition[1], roster.silent_partitions(self._partition[1])),
        ):
            readings.add_each(metric, {"heard": members - len(silent), "silent": len(silent)})
        readings.add(catalogue.OPEN_TRACES, len(self._open_traces.openings))
        readings.add_each(catalogue.TRACES_CLOSED, {why: self._reader.closed[why] for why in catalogue.CLOSE_REASONS})
        readings.add(catalogue.REVISED, self._finisher.revised)
        for incident in self.context.incidents.gauged:
            readings.add(catalogue.INCIDENTS_OPEN, 1, incident.phase, incident.culprit or "")
        heard = {pod for agent in roster.agents.values() if roster.is_heard(agent) for _, pod in agent.workers}
        readings.add(JUDGED_WORKERS, 0 if self._session.connection is None else len(heard))
        add_verdicts(readings, self.context.incidents.verdicts, self.context.directory, rank=2)
        add_changes(readings, self.context.incidents, "cluster", time.time())
        for pod, offset_us in islice(self.context.clock_offsets_us.items(), MAX_WORKERS):
            readings.add(catalogue.CLOCK_OFFSET, offset_us / SECOND_US, pod)

    async def _read(self, connection: Connection) -> None:
        await self._lookup.serve(connection)
        await self._reader.read(connection)

    def _keep(self, request: Request, is_counted: bool) -> None:
        self.sinks.observe(Batch([request], [Evidence(request)]))
        self._blame_metrics.add(request)
        if not is_counted:
            self._counts.pending.observe(request)

    def _observe_resources(self, records: list[tuple[Process, int, str]]) -> None:
        self.sinks.call(lambda sink: sink.observe_resources(records))

    def _advance(self, now_s: float) -> None:
        roster = self._view.roster
        self._view.clocks.forget_idle(now_s)
        self.context.clock_offsets_us = self._view.clocks.by_pod()
        self.context.complete_us = self._view.take_complete_us(self.context.clock_offsets_us)
        self.sinks.call(lambda sink: sink.advance(now_s))
        self._blame_metrics.advance(now_s)
        self._finisher.drift.log_new_kinds()
        roster.forget_departed()
        silent = roster.silent_agents()
        for sender in silent.keys() - self._silent:
            log.warning("agent_silent", name=silent[sender], effect="traces close without its lines")
        for sender in (self._silent - silent.keys()) & roster.agents.keys():
            log.info("agent_back", name=roster.agents[sender].name)
        self._silent = set(silent)
        self._announcer.tell_size(len(roster.agents) - len(silent), now_s)
        self._counts.note_size(len(roster.agents) - len(silent))
        self._announcer.ask_for_examples(self.context.incidents.gauged, self.context.incidents.early.shipped)
        self._commit()

    def _commit(self) -> None:
        """Lets out what the last commit made safe, and starts the next."""
        recorder, now_s = self.context.recorder, time.monotonic()
        if recorder.is_busy():
            return
        news = self._counts.has_news()
        if not news:
            self._counts.seal(self._reader.counted)
        self._counts.release()
        self._kept_through, self._committing_through = self._committing_through, self._open_traces.closed_through()
        if now_s - self._checkpointed_s < max(self._checkpoint_gap_s, 0 if news else _IDLE_CHECKPOINT_S):
            recorder.flush()
            return
        began_s = time.thread_time()
        recorder.flush(self._checkpoint())
        self._checkpointed_s = now_s
        self._checkpoint_gap_s = max(round_s(self.settings.ttl_s), (time.thread_time() - began_s) / _CHECKPOINT_SHARE)

    def _checkpoint(self) -> list[bytes]:
        saved = _SavedJoiner(
            self._view.saved,
            self._session.position,
            self._open_traces.read_through,
            self._open_traces.openings,
            protocol.pack_fingerprints(self._finisher.kept),
            self._session.unsent(self._reader.counted),
            self.save_outputs(),
        )
        return [JOINER_MARK, zlib.compress(seal(STATE_VERSION, saved), 1)]

    def _heartbeat(self) -> protocol.Heartbeat:
        return protocol.Heartbeat(
            "{}/{}".format(*self._partition),
            self._name,
            self.settings.slow.bare_us,
            max(0, self._kept_through),
            self._counts.counted,
            self._partition,
            clocks=self._finisher.take_clock_samples(),
            slow_by_op_us=protocol.slow_by_op_us(self.settings.slow),
        )

    def _forget_stream(self) -> None:
        self._view.forget_stream()
        self._reader.forget_stream()
        self._kept_through = self._committing_through = 0


def _load(database: Database, settings: Settings) -> _SavedJoiner:
    parts = database.start("join")
    saved = _SavedJoiner(SavedView(Roster(settings.ttl_s)))
    try:
        saved = unseal(STATE_VERSION, zlib.decompress(parts[-1]), _SavedJoiner) if parts else saved
    except (ValueError, zlib.error) as error:
        log.warning("checkpoint_unused", cause=str(error), effect="the stream is read from its start")
    saved.view.roster.ttl_s = settings.ttl_s
    return saved


def run_joiner(settings: Settings, nats: NatsSettings, partition: tuple[int, int]) -> None:
    """Runs a joiner until a signal stops it. `partition` is its number and the count of joiners."""
    run_service(settings, lambda: Joiner(settings, nats, partition))
