"""A daemon's part in a cluster: it announces its troubled traces, and answers everybody's announcements.

Lines are delivered at least once, and joiners know them by their content. Nothing here ever makes the daemon wait
for NATS. What is lost is counted: what overflows the outbox, and requests over the rate, which are only tallied.
"""

import asyncio
import secrets
import time
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import accumulate
from statistics import median_low
from typing import Final

import msgspec
import structlog

from kvwatch.cluster import catalogue, protocol
from kvwatch.cluster.agent.announcements import PendingAnnouncements
from kvwatch.cluster.agent.counts_publisher import CountsPublisher
from kvwatch.cluster.agent.line_index import LineIndex
from kvwatch.cluster.agent.line_reader import LineReader, Spans
from kvwatch.cluster.agent.shipment import Shipment
from kvwatch.cluster.bus import Bus
from kvwatch.cluster.link import Link, Position
from kvwatch.cluster.outbox import Envelope, Outbox
from kvwatch.cluster.settings import NatsSettings, heartbeat_s, round_s
from kvwatch.diagnose import tags
from kvwatch.diagnose.request import Request
from kvwatch.diagnose.trace import Diagnosis
from kvwatch.incidents.wire import seal, unseal
from kvwatch.join.open_trace import Trace
from kvwatch.join.streams import NEVER_S
from kvwatch.live.rereading import fill_texts, forget_texts, without_text
from kvwatch.logs.event import Access, Event, Process
from kvwatch.logs.kinds import FLUSH_DELAY_S
from kvwatch.metrics.readings import Readings
from kvwatch.serve.companion import Companion
from kvwatch.serve.daemon import Daemon
from kvwatch.serve.settings import Settings
from kvwatch.store.admission import Admission

STATE_VERSION: Final = 1
RING_SHARE: Final = 0.15  # of --max-memory
OUTBOX_SHARE: Final = 0.03
RING_S: Final = 600
SETTLING_S: Final = max(FLUSH_DELAY_S.values()) + 5  # workers also log after their caller has left

_ATTACHMENT: Final = "agent"
_SUBJECT: Final = f"{protocol.STATUS}.agent"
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
_ANNOUNCEMENTS: Final = msgspec.msgpack.Decoder(protocol.Announcement)


class _Saved(msgspec.Struct):
    sender: str
    answered: Position
    ring: Spans
    outbox: list[Envelope]


def left_for_daemon(settings: Settings) -> Settings:
    """The ring and the outbox come out of the same budget as the open traces."""
    return replace(settings, max_memory_bytes=int(settings.max_memory_bytes * (1 - RING_SHARE - OUTBOX_SHARE)))


class Agent(Companion):
    def __init__(self, node: Daemon, settings: Settings, nats: NatsSettings) -> None:
        self._node = node
        self._settings = settings
        self._name = nats.name
        self._outbox = Outbox(int(settings.max_memory_bytes * OUTBOX_SHARE))
        self._link = Link(nats, self._outbox, heartbeat_s(settings.ttl_s), _SUBJECT)
        ring = LineIndex(int(settings.max_memory_bytes * RING_SHARE), max(RING_S, 5 * settings.ttl_s))
        self._recall = LineReader(ring, node.intake.tailer, self._outbox.dropped)
        self._shipment = Shipment(self._outbox, secrets.token_hex(8))
        self._tallies = CountsPublisher(self._outbox, _SUBJECT)
        self._questions = PendingAnnouncements(self._outbox.dropped)
        self._admission = Admission()
        self._round_s = round_s(settings.ttl_s)
        self._settling_s = min(SETTLING_S, settings.ttl_s)
        self._troubled: dict[Request, Trace] = {}
        self._extra: list[Trace] = []
        self._probes_left = self._hints_left = 0
        self._shipped_lines: dict[int, int] = {}  # by fingerprint, until its announcement has come back
        self._round_began_s = NEVER_S
        node.intake.on_read = self._recall.add

    def restore(self, attachments: dict[str, bytes]) -> None:
        with suppress(KeyError, ValueError):
            saved = unseal(STATE_VERSION, attachments[_ATTACHMENT], _Saved)
            self._shipment.sender, self._link.position, self._recall.unbuilt = saved.sender, saved.answered, saved.ring
            self._outbox.extend(saved.outbox)

    def save(self) -> dict[str, bytes]:
        self._shipment.flush()
        self._tallies.seal(self._counted())
        position = self._link.position
        answered = Position(position.created, self._questions.answered(position.sequence))
        unsent = [*self._outbox.waiting, *self._tallies.sealed]
        return {_ATTACHMENT: seal(STATE_VERSION, _Saved(self._shipment.sender, answered, self._recall.spans(), unsent))}

    async def run(self) -> None:
        await asyncio.gather(self._link.run(self._read, self._status, self._forget_stream), self._answer())

    async def close(self) -> None:
        self._tallies.release()
        await self._link.leave(self._status)

    def observe(self, closed: list[Trace], diagnoses: list[Diagnosis]) -> None:
        tally = self._tallies.tally
        for trace, diagnosis in zip(closed, diagnoses, strict=True):
            for request in diagnosis.requests:
                if request.troubled:
                    self._troubled[request] = trace
                    continue
                tally.observe(request)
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
        self._tallies.add_resources([(process.pod, process.pid, at_us, text) for process, at_us, text in records])

    async def advance(self, now_s: float) -> None:
        self._ship_gathered(time.monotonic())
        if now_s - self._round_began_s >= self._round_s:
            self._round_began_s = now_s
            self._probes_left, self._hints_left = _PROBES_PER_ROUND, _HINTS_PER_ROUND
            self._shipment.flush()
            self._recall.expire(now_s)
            if self._tallies.has_news():
                self.news += 1
            else:
                self._tallies.seal(self._counted())
        if not self._node.outputs.recorder.is_busy():
            self._tallies.release()

    def add_readings(self, readings: Readings) -> None:
        self._link.add_readings(readings)
        readings.add(catalogue.RING_SECONDS, round(self._recall.ring.reach_s(time.monotonic()), 3))

    def _ship_gathered(self, now_s: float) -> None:
        troubled, extra, self._troubled, self._extra = self._troubled, self._extra, {}, []
        chosen = dict.fromkeys([troubled[request] for request in self._admission.choose(list(troubled), now_s)] + extra)
        for request, trace in troubled.items():
            if trace not in chosen:
                self._outbox.dropped["rate"] += 1
                self._tallies.tally.observe(request)
        for trace in chosen:
            self._ship(trace)

    def _ship(self, trace: Trace) -> None:
        """Its own lines go at once, so the request is kept even if the ring has moved on when NATS is back."""
        events = _within_limit(trace.events)
        textless = without_text(events)
        fill_texts(textless, self._node.intake.tailer)
        records = [event.text for event in events if event.text]
        forget_texts(textless)  # no budget includes it
        if not trace.trace_id and not records:
            self._outbox.dropped["lines"] += 1
            return
        fingerprint = protocol.fingerprint(trace.trace_id or records[0])
        if trace.trace_id:
            self._shipment.announce(fingerprint, trace.read_s)
            if len(self._shipped_lines) >= _MAX_REMEMBERED:
                self._shipped_lines.clear()
            self._shipped_lines[fingerprint] = len(records)
        for record in records:
            self._shipment.add(fingerprint, record)

    async def _read(self, bus: Bus) -> None:
        position = self._link.position
        extent = await self._link.extent(bus)
        position.sequence = position.sequence or max(0, extent.first - 1, extent.last - _FIRST_LOOK_BACK)
        reader = await bus.reader(protocol.ANNOUNCEMENTS, position.sequence)
        while True:
            self._questions.note_sighting(time.monotonic(), extent.last)
            while read := await reader.read(extent.last, extent, _ANNOUNCEMENTS_PER_READ):
                for stored in read:
                    if (announcement := self._link.decode(stored.data, _ANNOUNCEMENTS)) is not None:
                        self._questions.add(stored.sequence, announcement, time.monotonic())
                position.sequence = read[-1].sequence
            position.sequence = extent.last
            await asyncio.sleep(self._round_s)
            extent = await self._link.extent(bus)

    async def _answer(self) -> None:
        with _surviving_bugs():
            await self._recall.rebuild()
        while True:
            began_s = time.monotonic()
            if due := self._questions.due(self._drained_s() - self._settling_s):
                wanted = {each for question in due for each in protocol.unpack_fingerprints(question.fingerprints)}
                with _surviving_bugs():
                    async for fingerprint, record in self._recall.lines(wanted, self._shipped_lines):
                        self._shipment.add(fingerprint, record)
                self._shipment.flush()
                self._questions.remove(due)
                self.news += 1
            # An answer that took long, as one from a gzip does, is followed by a longer rest and a larger one.
            await asyncio.sleep(max(self._round_s, min(_MAX_REST_S, 4 * (time.monotonic() - began_s))))

    def _drained_s(self) -> float:
        return min((stream.drained_s for stream in self._node.intake.streams.values()), default=self._round_began_s)

    def _counted(self) -> int:
        """Only between sweeps, when each trace is either open or has been observed."""
        open_s = [trace.read_s for trace in self._node.intake.window.held() if trace.has_records()]
        return self._questions.published_before(min([self._drained_s(), *open_s]) - self._settling_s)

    def _status(self) -> protocol.Status:
        processes = self._node.intake.parser.processes.values()
        unaddressed = {("", each.pod): None for each in processes if each.is_worker and not each.address}
        pairs = list(self._node.digest.offsets.samples.items())[-_MAX_CLOCK_PAIRS:]
        return protocol.Status(
            self._shipment.sender,
            self._name,
            self._settings.slow_us,
            self._questions.answered(self._link.position.sequence),
            self._tallies.counted,
            workers=[*unaddressed, *self._node.digest.directory.pods.items()][-protocol.MAX_WORKERS :],
            clocks=[(one, other, [median_low(samples_us)]) for (one, other), samples_us in pairs],
        )

    def _forget_stream(self) -> None:
        self._questions.forget_stream()
        self._tallies.forget_stream()


def _within_limit(events: list[Event]) -> list[Event]:
    """Of a trace that is too large, the access records come first."""
    if sum([event.length for event in events]) <= protocol.MAX_TRACE_BYTES:
        return events
    ranked = sorted(events, key=lambda event: not isinstance(event, Access))
    return ranked[: bisect_right(list(accumulate(event.length for event in ranked)), protocol.MAX_TRACE_BYTES)]


@contextmanager
def _surviving_bugs() -> Iterator[None]:
    """An agent that is heard and never answers would hold up every joiner."""
    try:
        yield
    except Exception as error:
        structlog.get_logger().error("internal_error", error=repr(error), effect="some lines were not shipped")
