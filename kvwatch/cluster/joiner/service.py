"""`kvwatch join`: one partition's traces and the whole cluster's incidents, with the daemon's store and pages."""

import asyncio
import time
import zlib
from contextlib import suppress
from itertools import islice
from typing import Final

import msgspec
import structlog

from kvwatch.base.errors import KvwatchError
from kvwatch.base.stamps import SECOND_US
from kvwatch.base.text import Text
from kvwatch.cluster import catalogue, protocol
from kvwatch.cluster.agent.counts_publisher import CountsPublisher
from kvwatch.cluster.bus import Bus
from kvwatch.cluster.joiner.blamed import Blamed
from kvwatch.cluster.joiner.finisher import TraceFinisher
from kvwatch.cluster.joiner.lookup import Lookups
from kvwatch.cluster.joiner.notes import notes_on
from kvwatch.cluster.joiner.open_traces import Opening, OpenTraces
from kvwatch.cluster.joiner.overview import Known, Overview
from kvwatch.cluster.joiner.partition import Partition, unread_slots
from kvwatch.cluster.link import Link, Position
from kvwatch.cluster.outbox import Envelope, Outbox
from kvwatch.cluster.roster import Roster
from kvwatch.cluster.settings import NatsSettings, heartbeat_s, round_s
from kvwatch.diagnose.blame import MAX_WORKERS
from kvwatch.diagnose.evidence import Evidence
from kvwatch.diagnose.request import Request
from kvwatch.incidents.wire import seal, unseal
from kvwatch.metrics.readings import Readings
from kvwatch.serve.service import Service, run_service
from kvwatch.serve.settings import Settings
from kvwatch.store.database import Database

STATE_VERSION: Final = 1
_MARK: Final = b"joiner"  # the first part of the checkpoint
_OUTBOX_BYTES: Final = 16 << 20
_CHECKPOINT_SHARE: Final = 0.05  # of a core
_IDLE_CHECKPOINT_S: Final = 30

log = structlog.get_logger()


class _Saved(msgspec.Struct):
    known: Known
    position: Position = msgspec.field(default_factory=Position)
    read_through: dict[int, int] = {}
    openings: list[Opening] = []
    kept: bytes = b""
    outbox: list[Envelope] = []
    outputs: dict[str, bytes] = {}


class Joiner(Service):
    """The service that gets its traces from NATS, whole, with the lines of every node that took part."""

    sees_all_requests = False

    def __init__(self, settings: Settings, nats: NatsSettings, partition: tuple[int, int]) -> None:
        super().__init__(settings)
        saved = _load(self.database, settings)
        store, recorder = self.store, self.context.recorder
        subject = "{}.{}-{}".format(protocol.STATUS, *partition)
        self._name, self._number = nats.name, partition
        self._attachments = saved.outputs
        self._outbox = Outbox(_OUTBOX_BYTES)
        self._outbox.extend(saved.outbox)
        self._link = Link(nats, self._outbox, heartbeat_s(settings.ttl_s), subject)
        self._link.position = saved.position
        self.lookups = Lookups(store, self._link, partition)
        # Apart from the heartbeats: counts sent again after a restart would hide the last one from the next owner.
        self._tallies = CountsPublisher(self._outbox, f"{subject}-counts")
        self._blamed = Blamed()
        self._overview = Overview(saved.known, self.context.directory, self.context.incidents)
        self._gathering = OpenTraces(unread_slots(partition, saved.read_through), saved.openings)
        self._keeper = TraceFinisher(self.diagnoser, recorder, store, self._count)
        self._keeper.kept = dict.fromkeys(protocol.unpack_fingerprints(saved.kept))
        self._partition = Partition(
            settings, partition, self._link, self._overview, self._gathering, self._keeper, recorder, self._commit
        )
        self._kept_through = self._committing_through = 0
        self._checkpointed_s, self._checkpoint_gap_s = time.monotonic(), 0.0
        self._silent: set[str] = set()

    async def start(self) -> dict[str, object]:
        self.restore_sinks(self._attachments)
        self._attachments = {}
        return {"partition": "{}/{}".format(*self._number)}

    async def work(self) -> None:
        self.run_in_background("NATS", self._link.run(self._read, self._status, self._forget_stream))
        while not self.stopping.is_set():
            self._advance(time.monotonic())
            with suppress(TimeoutError):
                async with asyncio.timeout(heartbeat_s(self.settings.ttl_s)):
                    await self.stopping.wait()

    async def last_checkpoint(self) -> list[bytes]:
        return self._checkpoint()

    async def close(self) -> dict[str, object]:
        self._tallies.release()
        self._kept_through = self._gathering.closed_through()  # where the next owner of these slots goes on
        await self._link.leave(self._status)
        return {}

    def notes(self) -> list[Text]:
        return notes_on(self._number, self._overview.roster, self._link.bus is not None)

    def find_trace(self, trace_id: str) -> list[Request]:
        return self.lookups.find(trace_id)

    def add_readings(self, readings: Readings) -> None:
        roster = self._overview.roster
        self._link.add_readings(readings)
        readings.add(catalogue.DROPPED, self._partition.refused_fragments, "lines")
        self._blamed.add_readings(readings)
        silent_agents, silent_partitions = len(roster.silent_agents()), len(roster.silent_partitions(self._number[1]))
        readings.add_each(catalogue.AGENTS, {"heard": len(roster.agents) - silent_agents, "silent": silent_agents})
        readings.add_each(catalogue.PARTITIONS, {"heard": self._number[1] - silent_partitions})
        readings.add_each(catalogue.PARTITIONS, {"silent": silent_partitions})
        readings.add(catalogue.OPEN_TRACES, len(self._gathering.openings))
        readings.add_each(
            catalogue.TRACES_CLOSED, {why: self._partition.closed[why] for why in catalogue.CLOSE_REASONS}
        )
        readings.add(catalogue.REVISED, self._keeper.revised)
        for incident in self.context.incidents.gauged:
            readings.add(catalogue.INCIDENTS_OPEN, 1, incident.phase, incident.culprit or "")
        for pod, offset_us in islice(self.context.clock_offsets_us.items(), MAX_WORKERS):
            readings.add(catalogue.CLOCK_OFFSET, offset_us / SECOND_US, pod)

    async def _read(self, bus: Bus) -> None:
        await self.lookups.serve(bus)
        await self._partition.read(bus)

    def _count(self, request: Request) -> None:
        self.sinks.keep([Evidence(request)])
        self._blamed.add(request)
        self._tallies.tally.observe(request)

    def _advance(self, now_s: float) -> None:
        roster = self._overview.roster
        self.context.clock_offsets_us = self._overview.clocks.by_pod()
        self.context.complete_us = self._overview.take_complete_us(self.context.clock_offsets_us)
        self.sinks.call(lambda sink: sink.advance(now_s))
        self._blamed.advance(now_s)
        roster.forget_departed()
        silent = roster.silent_agents()
        for sender in silent.keys() - self._silent:
            log.warning("agent_silent", name=silent[sender], effect="traces close without its lines")
        for sender in (self._silent - silent.keys()) & roster.agents.keys():
            log.info("agent_back", name=roster.agents[sender].name)
        self._silent = set(silent)
        self._commit()

    def _commit(self) -> None:
        """Lets out what the last commit made safe, and starts the next."""
        recorder, now_s = self.context.recorder, time.monotonic()
        if recorder.is_busy():
            return
        news = self._tallies.has_news()
        if not news:
            self._tallies.seal(self._partition.counted)
        self._tallies.release()
        self._kept_through, self._committing_through = self._committing_through, self._gathering.closed_through()
        if now_s - self._checkpointed_s < max(self._checkpoint_gap_s, 0 if news else _IDLE_CHECKPOINT_S):
            recorder.flush()
            return
        began_s = time.thread_time()
        recorder.flush(self._checkpoint())
        self._checkpointed_s = now_s
        self._checkpoint_gap_s = max(round_s(self.settings.ttl_s), (time.thread_time() - began_s) / _CHECKPOINT_SHARE)

    def _checkpoint(self) -> list[bytes]:
        self._tallies.seal(self._partition.counted)
        saved = _Saved(
            self._overview.known,
            self._link.position,
            self._gathering.read_through,
            self._gathering.openings,
            protocol.pack_fingerprints(self._keeper.kept),
            [*self._outbox.waiting, *self._tallies.sealed],
            self.sinks.save(),
        )
        return [_MARK, zlib.compress(seal(STATE_VERSION, saved), 1)]

    def _status(self) -> protocol.Status:
        return protocol.Status(
            "{}/{}".format(*self._number),
            self._name,
            self.settings.slow_us,
            max(0, self._kept_through),
            self._tallies.counted,
            self._number,
            clocks=self._keeper.take_clock_samples(),
        )

    def _forget_stream(self) -> None:
        self._overview.forget_stream()
        self._partition.forget_stream()
        self._tallies.forget_stream()
        self._kept_through = self._committing_through = 0


def _load(database: Database, settings: Settings) -> _Saved:
    parts = database.start()
    if parts and parts[0] != _MARK:
        raise KvwatchError(f"{settings.state_dir} belongs to `kvwatch run`: give the joiner another --state-dir")
    saved = _Saved(Known(Roster(settings.ttl_s)))
    try:
        saved = unseal(STATE_VERSION, zlib.decompress(parts[-1]), _Saved) if parts else saved
    except (ValueError, zlib.error) as error:
        log.warning("checkpoint_unused", cause=str(error), effect="the stream is read from its start")
    saved.known.roster.ttl_s = settings.ttl_s
    return saved


def run_joiner(settings: Settings, nats: NatsSettings, partition: tuple[int, int]) -> None:
    """Runs a joiner until a signal stops it. `partition` is its number and the count of joiners."""
    run_service(settings, lambda: Joiner(settings, nats, partition))
