"""A process's lasting tie to NATS, over connections that come and go."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Final, TypeVar

import msgspec
import structlog

from kvwatch.cluster import catalogue, protocol
from kvwatch.cluster.connection import Connection, StreamExtent, converse
from kvwatch.cluster.counts_publisher import CountsPublisher
from kvwatch.cluster.nats_settings import NatsSettings
from kvwatch.cluster.outbox import Outbox, Outgoing
from kvwatch.cluster.protocol import Heartbeat
from kvwatch.metrics.readings import Readings

_IN_FLIGHT: Final = 32
_RETRY_S: Final = 0.5
_LEAVING_S: Final = 2

_Message = TypeVar("_Message")

log = structlog.get_logger()


class StreamPosition(msgspec.Struct):
    """How far a stream has been read, and what tells that stream from a later one of the same name."""

    created: str = ""
    sequence: int = 0
    last_stored_s: float = 0  # when the newest message that the stream was seen to hold had been stored

    def is_in(self, extent: StreamExtent) -> bool:
        """Whether the sequence number still means the same message.

        `created` alone does not tell: a server changes it when a stream is edited between two restarts. A stream
        that still holds a message from the time when it was last seen is the same one. A server that lost power
        may have lost the end of the stream, and will use those numbers again.
        """
        same = extent.created == self.created or 0 < extent.first_stored_s <= self.last_stored_s
        return same and extent.last >= self.sequence


class NatsSession:
    """Keeps connecting, and publishes an outbox, counts and heartbeats. It logs failures, and never raises them."""

    def __init__(
        self, settings: NatsSettings, sender: str, ttl_s: float, outbox_bytes: int, heartbeat: Callable[[], Heartbeat]
    ) -> None:
        """`sender` ends the subject of the heartbeats."""
        self._status_subject = f"{protocol.STATUS}.{sender}"
        self.outbox = Outbox(outbox_bytes)
        is_agent = sender == protocol.AGENT
        # A joiner's go apart: counts sent again after a restart would hide its last heartbeat from the next owner.
        counts_subject = self._status_subject if is_agent else f"{self._status_subject}-counts"
        self.counts = CountsPublisher(self.outbox, counts_subject, is_agent)
        self.connection: Connection | None = None  # while connected
        self.position = StreamPosition()
        self.skipped: Counter[str] = Counter()
        self._settings = settings
        self._heartbeat = heartbeat
        self._heartbeat_s = protocol.heartbeat_s(ttl_s)
        self._heartbeat_due_s = 0.0
        self._published_bytes = 0
        self._last_sequence = 0
        self._last_error: str | None = None

    async def run(
        self, read: Callable[[Connection], Coroutine[None, None, None]], forget_stream: Callable[[], None]
    ) -> None:
        """`read` starts anew on each connection. `forget_stream` is called when sequence numbers have started over."""

        async def talk(connection: Connection) -> None:
            extent = await connection.extent()
            if not self.position.is_in(extent):
                if self.position.created:
                    log.warning("nats_stream_replaced", effect="what was in the old one and not read is lost")
                    forget_stream()
                    self.counts.forget_stream()
                self.position = StreamPosition()
            self.position.created = extent.created
            await self._publish_next(connection)  # a server that refuses it must not be left with consumers
            log.info("nats_connected", servers=self._settings.servers, stream=self._settings.stream)
            self.connection, self._last_error = connection, None
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(read(connection))
                while True:
                    await self._publish_next(connection)

        while True:
            try:
                await converse(self._settings, talk)
            except Exception as error:
                self._note_failure(error)
            await asyncio.sleep(_RETRY_S)

    async def leave(self) -> None:
        """After `run` and the last checkpoint: one short try at the outbox and a last heartbeat."""

        async def talk(connection: Connection) -> None:
            self._heartbeat_due_s = 0.0
            while not self._heartbeat_due_s:
                await self._publish_next(connection)

        self.counts.release()
        if self.connection is not None:
            with suppress(Exception):
                async with asyncio.timeout(_LEAVING_S):
                    await converse(self._settings, talk)

    def unsent(self, counted: int) -> list[Outgoing]:
        """For a checkpoint. It seals the counts, with that watermark."""
        self.counts.seal(counted)
        return [*self.outbox.waiting, *self.counts.sealed]

    async def extent(self, connection: Connection) -> StreamExtent:
        """Also counts what the stream dropped before it was read."""
        extent = await connection.extent()
        if not self.position.is_in(extent):
            raise ConnectionError("the stream was replaced")
        if 0 < self.position.sequence < extent.first - 1:
            self.skipped["expired"] += extent.first - 1 - self.position.sequence
            self.position.sequence = extent.first - 1
        self._last_sequence = extent.last
        self.position.last_stored_s = extent.last_stored_s or self.position.last_stored_s
        return extent

    def decode(self, data: bytes, *kinds: type[_Message]) -> _Message | None:
        try:
            return protocol.decode(data, *kinds)
        except protocol.UnusableMessage as skipped:
            self.skip(skipped.args[0])
            return None

    def skip(self, reason: str) -> None:
        if not self.skipped[reason]:
            log.warning("nats_message_skipped", reason=reason, effect="further ones are only counted")
        self.skipped[reason] += 1

    def add_readings(self, readings: Readings) -> None:
        readings.add(catalogue.CONNECTED, self.connection is not None)
        readings.add(catalogue.PUBLISHED_BYTES, self._published_bytes)
        readings.add(catalogue.BUFFERED_BYTES, self.outbox.size_bytes)
        readings.add(catalogue.BACKLOG, max(0, self._last_sequence - self.position.sequence))
        readings.add_each(catalogue.DROPPED, {why: self.outbox.dropped[why] for why in catalogue.DROP_REASONS})
        readings.add_each(catalogue.SKIPPED, {why: self.skipped[why] for why in catalogue.SKIP_REASONS})

    async def _publish_next(self, connection: Connection) -> None:
        outbox = self.outbox
        outbox.filled.clear()
        if batch := outbox.oldest(_IN_FLIGHT):
            await self._store(connection, batch)
            outbox.remove(batch)
            self._heartbeat_due_s = 0.0  # its watermarks have probably moved
        elif time.monotonic() >= self._heartbeat_due_s:
            await self._store(connection, [(self._status_subject, protocol.encode(self._heartbeat()))])
            self._heartbeat_due_s = time.monotonic() + self._heartbeat_s
        else:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._heartbeat_due_s - time.monotonic()):
                    await outbox.filled.wait()

    async def _store(self, connection: Connection, batch: list[tuple[str, bytes]]) -> None:
        fitting = [(subject, data) for subject, data in batch if len(data) <= connection.max_message_bytes]
        await connection.publish(fitting)
        self.outbox.dropped["too_large"] += len(batch) - len(fitting)
        self._published_bytes += sum(len(data) for _, data in fitting)

    def _note_failure(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = _in_words(error)
        for secret in filter(None, (self._settings.password, self._settings.token)):
            cause = cause.replace(secret, "***")
        if cause != self._last_error:
            log.warning("nats_down", servers=self._settings.servers, error=cause, effect="buffering, and retrying")
        self.connection, self._last_error, self._heartbeat_due_s = None, cause, 0.0


def _in_words(error: BaseException) -> str:
    if type(error).__name__ in ("ServiceUnavailableError", "NoRespondersError"):
        return "JetStream does not answer: is the server started with -js?"
    return "no answer in time" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
