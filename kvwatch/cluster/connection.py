"""One connection to NATS. Nothing here retries: after any failure, the session makes a new connection.

Readers are ephemeral consumers that start at a given sequence number and acknowledge nothing. How far a reader has
come is saved in kvwatch's own checkpoint, in one transaction with the results of those messages.
"""

import asyncio
import json
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Final, NamedTuple

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import APIError, NotFoundError

from kvwatch.cluster import protocol
from kvwatch.cluster.nats_settings import NatsSettings

TIMEOUT_S: Final = 10
_PULL_MESSAGES: Final = 64
_IDLE_CONSUMER_S: Final = 300
_END_OF_PULL: Final = ("404", "408")


class StoredMessage(NamedTuple):
    """A message as the stream holds it."""

    sequence: int
    stored_s: float  # on the server's clock
    data: bytes


class StreamExtent(NamedTuple):
    """When the stream was made, and its first and last message. The times are the server's, and 0 if it is empty."""

    created: str
    first: int
    last: int
    first_stored_s: float
    last_stored_s: float


class SubjectReader:
    """The messages of one subject, in order."""

    def __init__(self, client: Client, next_subject: str) -> None:
        self._client = client
        self._next_subject = next_subject
        self.inbox = client.new_inbox()
        self._ahead: deque[StoredMessage] = deque()
        self._fetched_through = 0
        self._pulled: list[Msg] = []
        self._pull_ended = asyncio.Event()

    async def read(self, through: int, extent: StreamExtent, limit: int | None = None) -> list[StoredMessage]:
        """Those up to the sequence number `through`, or the first `limit` of them."""
        while self._fetched_through < through and (limit is None or len(self._ahead) < limit):
            pulled = await self._pull()
            self._ahead += pulled
            self._fetched_through = pulled[-1].sequence if len(pulled) == _PULL_MESSAGES else extent.last
        taken: list[StoredMessage] = []
        while self._ahead and self._ahead[0].sequence <= through and len(taken) != limit:
            taken.append(self._ahead.popleft())
        return taken

    async def receive(self, message: Msg) -> None:
        self._pulled.append(message)
        if not message.reply or len(self._pulled) == _PULL_MESSAGES:
            self._pull_ended.set()

    async def _pull(self) -> list[StoredMessage]:
        """The client's own `fetch` cannot say "nothing more just now" except by timing out."""
        self._pulled = []
        self._pull_ended.clear()
        request = json.dumps({"batch": _PULL_MESSAGES, "no_wait": True}).encode()
        async with asyncio.timeout(TIMEOUT_S):
            await self._client.publish(self._next_subject, request, reply=self.inbox)
            await self._pull_ended.wait()
        if not self._pulled[-1].reply:
            status = self._pulled.pop().headers or {}
            if status.get(api.Header.STATUS) not in _END_OF_PULL:
                raise ConnectionError(f"the consumer is gone: {status.get(api.Header.DESCRIPTION, 'no responders')}")
        return [
            StoredMessage(each.metadata.sequence.stream, each.metadata.timestamp.timestamp(), each.data)
            for each in self._pulled
        ]


class Connection:
    """The few operations that kvwatch needs of JetStream. Subjects are given without the name of the stream."""

    def __init__(self, client: Client, settings: NatsSettings) -> None:
        self._client = client
        self._settings = settings
        self._stream = settings.stream
        self._jetstream = client.jetstream(timeout=TIMEOUT_S)
        self.max_message_bytes = client.max_payload

    async def create_stream_if_missing(self) -> None:
        """A stream that exists keeps its own limits and replicas."""
        try:
            await self.extent()
        except NotFoundError:
            stored = (protocol.ANNOUNCEMENTS, f"{protocol.LINES}.*", f"{protocol.STATUS}.*")
            await self._jetstream.add_stream(
                name=self._stream,
                subjects=[self._full(subject) for subject in stored],
                max_age=self._settings.max_age_s,
                max_bytes=self._settings.max_bytes,
                storage=api.StorageType.FILE,
                discard=api.DiscardPolicy.OLD,
            )

    async def extent(self) -> StreamExtent:
        """The client's own `stream_info` leaves out when the messages were stored."""
        subject = f"{api.DEFAULT_PREFIX}.STREAM.INFO.{self._stream}"
        info = json.loads((await self._client.request(subject, timeout=TIMEOUT_S)).data)
        if "error" in info:
            APIError.from_error(info["error"])
        state = info["state"]
        stored_s = [_moment(state[end]).timestamp() if state["messages"] else 0 for end in ("first_ts", "last_ts")]
        return StreamExtent(str(_moment(info["created"])), state["first_seq"], state["last_seq"], *stored_s)

    async def publish(self, batch: list[tuple[str, bytes]]) -> None:
        """In order, without waiting for one acknowledgement before the next is sent. Returns once all are stored."""
        sending = [self._jetstream.publish(self._full(subject), data) for subject, data in batch]
        for result in await asyncio.gather(*sending, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result

    async def reader(self, subject: str, after: int) -> SubjectReader:
        consumer = await self._jetstream.add_consumer(
            self._stream,
            filter_subject=self._full(subject),
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=after + 1,
            ack_policy=api.AckPolicy.NONE,
            inactive_threshold=_IDLE_CONSUMER_S,
            mem_storage=True,
        )
        reader = SubjectReader(self._client, f"{api.DEFAULT_PREFIX}.CONSUMER.MSG.NEXT.{self._stream}.{consumer.name}")
        await self._client.subscribe(reader.inbox, cb=reader.receive)
        return reader

    async def last_of_each(self, subjects: str) -> list[bytes]:
        info = await self._jetstream.stream_info(self._stream, subjects_filter=self._full(subjects))
        found = [await self._jetstream.get_last_msg(self._stream, subject) for subject in info.state.subjects or {}]
        return [message.data or b"" for message in found]

    async def serve(self, subject: str, answer: Callable[[bytes], Awaitable[bytes | None]]) -> None:
        async def respond(question: Msg) -> None:
            if question.reply and (reply := await answer(question.data)) is not None:
                await self._client.publish(question.reply, reply)

        await self._client.subscribe(self._full(subject), cb=respond, pending_msgs_limit=64)

    @asynccontextmanager
    async def ask(self, subject: str, question: bytes) -> AsyncIterator[AsyncIterator[bytes]]:
        """Yields the answers of all who serve the subject, as they come."""
        inbox = await self._client.subscribe(self._client.new_inbox())
        try:
            await self._client.publish(self._full(subject), question, reply=inbox.subject)
            yield (reply.data async for reply in inbox.messages)
        finally:
            with suppress(Exception):
                await inbox.unsubscribe()

    def _full(self, subject: str) -> str:
        return f"{self._stream}.{subject}"


def _moment(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)


async def converse(settings: NatsSettings, talk: Callable[[Connection], Awaitable[None]]) -> None:
    """Connects, and runs `talk` until it ends or the connection does. Always ends by raising, with the cause."""
    client, closed = Client(), asyncio.Event()
    errors: deque[Exception] = deque(maxlen=1)

    async def note_error(error: Exception) -> None:
        errors.append(error)

    async def note_closed() -> None:
        closed.set()

    async def connect_and_talk() -> None:
        await client.connect(
            settings.servers,
            name=f"kvwatch {settings.name}",
            user=settings.user,
            password=settings.password,
            token=settings.token,
            user_credentials=settings.creds_path,
            tls=settings.tls,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            connect_timeout=TIMEOUT_S // 2,
            error_cb=note_error,
            closed_cb=note_closed,
        )
        errors.clear()
        connection = Connection(client, settings)
        await connection.create_stream_if_missing()
        await talk(connection)

    talking, closing = asyncio.create_task(connect_and_talk()), asyncio.create_task(closed.wait())
    try:
        await asyncio.wait([talking, closing], return_when=asyncio.FIRST_COMPLETED)
        failure = talking.exception() if talking.done() and not talking.cancelled() else None
        # What the client reported on the side, such as a refused permission, says more than the timeout that follows.
        raise errors[0] if errors else failure or ConnectionError("the server closed the connection")
    finally:
        talking.cancel()
        closing.cancel()
        with suppress(Exception):
            async with asyncio.timeout(1):
                await client.close()
        await asyncio.gather(talking, closing, return_exceptions=True)
