"""A daemon's part in a cluster: it announces its troubled traces, and answers everybody's announcements.

Lines are delivered at least once, and joiners know them by their content. Nothing here ever makes the daemon wait
for NATS. What is lost is counted: what overflows the outbox, and requests over the rate, which are only counted.
"""

import asyncio
import secrets
import time
from contextlib import suppress
from dataclasses import replace
from statistics import median_low
from typing import Final

import msgspec

from kvwatch.base.bounded_map import BoundedMap
from kvwatch.base.envelope import seal, unseal
from kvwatch.cluster import catalogue, protocol
from kvwatch.cluster.agent.announcements import PendingAnnouncements
from kvwatch.cluster.agent.batcher import LineBatcher
from kvwatch.cluster.agent.budget import ClusterShare
from kvwatch.cluster.agent.line_index import LineIndex, Spans
from kvwatch.cluster.agent.line_reader import LineReader
from kvwatch.cluster.connection import Connection
from kvwatch.cluster.nats_settings import NatsSettings
from kvwatch.cluster.outbox import Outgoing
from kvwatch.cluster.protocol import round_s
from kvwatch.cluster.session import NatsSession, StreamPosition
from kvwatch.diagnose import tags
from kvwatch.diagnose.request import Request
from kvwatch.join.open_trace import OpenTrace
from kvwatch.join.watermarks import NEVER_S
from kvwatch.live.rereading import forget_texts, without_text
from kvwatch.logs.cut import NOT_READ, TOO_LONG, marked, within_limit
from kvwatch.logs.event import Event, Process
from kvwatch.logs.kinds import FLUSH_DELAY_S
from kvwatch.metrics.readings import Readings
from kvwatch.serve.daemon import Daemon
from kvwatch.serve.settings import Settings
from kvwatch.serve.sink import Batch, Sink
from kvwatch.store.rate_limit import RateLimit

STATE_VERSION: Final = 1
AGENT_SHARE: Final = 0.18  # of --max-memory: the next two, and the announcements, counts and lines that wait
INDEX_SHARE: Final = 0.05
OUTBOX_SHARE: Final = 0.03
INDEX_KEEP_S: Final = 600
SETTLING_S: Final = max(FLUSH_DELAY_S.values()) + 5  # workers also log after their caller has left

_ATTACHMENT: Final = "agent"
_FIRST_LOOK_BACK: Final = 50_000  # messages: others may have asked for lines that a new agent is about to read
_ANNOUNCEMENTS_PER_READ: Final = 256
_MAX_REMEMBERED: Final = 100_000
_MAX_CLOCK_PAIRS: Final = 32
_MAX_REST_S: Final = 15
_PROBES_PER_ROUND: Final = 2
_HINTS_PER_ROUND: Final = 1000
_MAX_TROUBLED: Final = 500  # gathered so that the worst can be chosen when there are too many
# Logged by another node, these turn a Get that looks like a miss into a failure.
_FAILURE_TAGS: Final = frozenset({tags.URMA_FAILURE, tags.TCP_FALLBACK_REFUSED})


class _SavedAgent(msgspec.Struct):
    """What a checkpoint holds of an agent."""

    sender: str
    answered: StreamPosition
    outbox: list[Outgoing]
    indexed: Spans = msgspec.field(name="ring")


def left_for_daemon(settings: Settings) -> Settings:
    """What an agent holds comes out of the same budget as the open traces."""
    return replace(settings, max_memory_bytes=int(settings.max_memory_bytes * (1 - AGENT_SHARE)))


class Agent(Sink):
    """Ships its node's slow and failed traces, counts the healthy requests, and answers announcements."""

    def __init__(self, daemon: Daemon, settings: Settings, nats: NatsSettings) -> None:
        """`settings` are the user's, with the whole of `--max-memory`."""
        super().__init__(daemon.context)
        daemon.is_agent = True
        self._reader = daemon.reader
        self._clock_offsets = daemon.pods.offsets
        self._settings = settings
        self._name = nats.name
        outbox_bytes = int(settings.max_memory_bytes * OUTBOX_SHARE)
        self._session = NatsSession(nats, protocol.AGENT, settings.ttl_s, outbox_bytes, self._heartbeat)
        self._outbox, self._counts = self._session.outbox, self._session.counts
        index = LineIndex(int(settings.max_memory_bytes * INDEX_SHARE), max(INDEX_KEEP_S, 5 * settings.ttl_s))
        self._lines = LineReader(
            index, daemon.reader.open_content, daemon.reader.spare_descriptors(), self._outbox.dropped
        )
        self._batcher = LineBatcher(self._outbox, secrets.token_hex(8))
        self._announcements = PendingAnnouncements(self._outbox.dropped)
        self._admission = RateLimit()
        self._share = ClusterShare()
        self._round_s = round_s(settings.ttl_s)
        self._settling_s = min(SETTLING_S, settings.ttl_s)
        self._troubled: dict[Request, OpenTrace] = {}
        self._extra: list[OpenTrace] = []
        self._probes_left = self._hints_left = 0
        self._shipped_lines = BoundedMap[int, int](_MAX_REMEMBERED)  # by fingerprint, until it is announced
        self._round_began_s = NEVER_S

    def restore(self, attachments: dict[str, bytes]) -> None:
        with suppress(KeyError, ValueError):
            saved = unseal(STATE_VERSION, attachments[_ATTACHMENT], _SavedAgent)
            self._batcher.sender, self._session.position = saved.sender, saved.answered
            self._lines.unbuilt = saved.indexed
            self._outbox.extend(saved.outbox)

    def save(self) -> dict[str, bytes]:
        self._batcher.flush()
        position = self._session.position
        answered = msgspec.structs.replace(position, sequence=self._announcements.answered(position.sequence))
        saved = _SavedAgent(self._batcher.sender, answered, self._session.unsent(self._counted()), self._lines.spans())
        return {_ATTACHMENT: seal(STATE_VERSION, saved)}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._session.run(self._read, self._announcements.forget_stream))
            tasks.create_task(self._answer())

    async def close(self) -> None:
        await self._session.leave()

    def observe_events(self, events: list[Event]) -> None:
        self._lines.add(events)

    def observe(self, batch: Batch) -> None:
        counts = self._counts.pending
        for trace, diagnosis in zip(batch.traces, batch.diagnoses, strict=True):
            for request in diagnosis.requests:
                if request.troubled:
                    self._troubled[request] = trace
                    continue
                counts.observe(request)
                # Joiners learn clock offsets from whole traces, and need them before the first slow one.
                if self._probes_left and request.peers and trace.trace_id:
                    self._probes_left -= 1
                    self._extra.append(trace)
            if diagnosis.stray_tags and self._hints_left and not _FAILURE_TAGS.isdisjoint(diagnosis.stray_tags):
                self._hints_left -= 1
                self._extra.append(trace)
        if len(self._troubled) >= _MAX_TROUBLED:
            self._ship_gathered(time.monotonic())

    def observe_resources(self, records: list[tuple[Process, int, str]]) -> None:
        self._counts.add_resources([(process.pod, process.pid, at_us, text) for process, at_us, text in records])

    def finish_sweep(self, now_s: float) -> None:
        self._ship_gathered(time.monotonic())
        if now_s - self._round_began_s >= self._round_s:
            self._round_began_s = now_s
            self._share.begin_round(now_s)
            self._probes_left, self._hints_left = _PROBES_PER_ROUND, _HINTS_PER_ROUND
            self._lines.expire(now_s)
            if self._counts.has_news():
                self.unsaved_changes += 1
                # On a busy node its own lines leave with the answers, since each flush sends a message for each slot.
                if now_s - self._batcher.flushed_s >= self._round_s:
                    self._batcher.flush()
            else:
                self._batcher.flush()
                self._counts.seal(self._counted())
        if not self.context.recorder.is_busy():
            self._counts.release()

    def add_readings(self, readings: Readings) -> None:
        self._session.add_readings(readings)
        readings.add(catalogue.RING_SECONDS, round(self._lines.index.reach_s(time.monotonic()), 3))

    def _ship_gathered(self, now_s: float) -> None:
        troubled, extra, self._troubled, self._extra = self._troubled, self._extra, {}, []
        within_rate = dict.fromkeys(self._admission.choose(list(troubled), now_s))
        admitted = self._share.choose(list(within_rate))
        extra = extra[: self._share.room_for_extras(len(extra))]
        chosen = dict.fromkeys([troubled[request] for request in admitted] + extra)
        for request, trace in troubled.items():
            if trace not in chosen:
                self._outbox.dropped["cluster_share" if request in within_rate else "rate"] += 1
                self._counts.pending.observe(request)
            else:
                self._counts.early.observe(request)
        for trace in chosen:
            self._ship(trace)

    def _ship(self, trace: OpenTrace) -> None:
        """Its own lines go at once, so the request is kept even if the index has moved on when NATS is back."""
        events = within_limit(trace.events)
        textless = without_text(events)
        self._reader.fill_texts(textless)
        records = [event.text for event in events if event.text]
        forget_texts(textless)  # no budget includes it
        if not trace.trace_id and not records:
            self._outbox.dropped["lines"] += 1
            return
        fingerprint = protocol.fingerprint(trace.trace_id or records[0])
        if trace.trace_id:
            self._batcher.announce(fingerprint, trace.read_s)
            self._shipped_lines[fingerprint] = len(records)
        reason = TOO_LONG if len(events) < len(trace.events) else NOT_READ if trace.truncated else ""
        for record in marked(records, reason):
            self._batcher.add(fingerprint, record)

    async def _read(self, connection: Connection) -> None:
        position = self._session.position
        extent = await self._session.extent(connection)
        position.sequence = position.sequence or max(0, extent.first - 1, extent.last - _FIRST_LOOK_BACK)
        reader = await connection.reader(protocol.ANNOUNCEMENTS, position.sequence)
        while True:
            self._announcements.note_sighting(time.monotonic(), extent.last)
            while read := await reader.read(extent.last, extent, _ANNOUNCEMENTS_PER_READ):
                for stored in read:
                    if (announcement := self._session.decode(stored.data, protocol.Announcement)) is not None:
                        self._announcements.add(stored.sequence, announcement, time.monotonic())
                        if announcement.agents:
                            self._share.note_size(announcement.agents, time.monotonic())
                            self._counts.note_size(announcement.agents)
                position.sequence = read[-1].sequence
            position.sequence = extent.last
            await asyncio.sleep(self._round_s)
            extent = await self._session.extent(connection)

    async def _answer(self) -> None:
        """It goes on after a bug, since an agent that is heard and never answers would hold up every joiner."""
        with self.context.errors.surviving(effect="some lines were not shipped"):
            await self._lines.rebuild()
        while True:
            began_s = time.monotonic()
            if due := self._announcements.due(self._drained_s() - self._settling_s):
                wanted = {each for pending in due for each in protocol.unpack_fingerprints(pending.fingerprints)}
                with self.context.errors.surviving(effect="some lines were not shipped"):
                    async for fingerprint, record in self._lines.lines(wanted, self._shipped_lines):
                        self._batcher.add(fingerprint, record)
                self._batcher.flush()
                self._announcements.remove(due)
                self.unsaved_changes += 1
            # An answer that took long, as one from a gzip does, is followed by a longer rest and a larger one.
            await asyncio.sleep(max(self._round_s, min(_MAX_REST_S, 4 * (time.monotonic() - began_s))))

    def _drained_s(self) -> float:
        drained_s = self._reader.drained_s()
        return self._round_began_s if drained_s is None else drained_s

    def _counted(self) -> int:
        """The watermark `counted`. Call it only between sweeps, when each trace is open or has been observed."""
        open_s = self._reader.oldest_open_request_s()
        complete_s = self._drained_s() if open_s is None else min(self._drained_s(), open_s)
        return self._announcements.published_before(complete_s - self._settling_s)

    def _heartbeat(self) -> protocol.Heartbeat:
        processes = self._reader.processes()
        unaddressed = {("", each.pod): None for each in processes if each.is_worker and not each.address}
        pairs = list(self._clock_offsets.samples.items())[-_MAX_CLOCK_PAIRS:]
        return protocol.Heartbeat(
            self._batcher.sender,
            self._name,
            self._settings.slow.bare_us,
            self._announcements.answered(self._session.position.sequence),
            self._counts.counted,
            workers=[*unaddressed, *self.context.directory.pods.items()][-protocol.MAX_WORKERS :],
            clocks=[(one, other, [median_low(samples_us)]) for (one, other), samples_us in pairs],
            slow_by_op_us=protocol.slow_by_op_us(self._settings.slow),
            info_logs=list(self.context.directory.info_logs.items())[-protocol.MAX_WORKERS :],
        )
