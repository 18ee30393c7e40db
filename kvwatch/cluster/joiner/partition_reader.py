"""Reads one joiner's part of the stream, and closes its traces."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from typing import Final

import structlog

from kvwatch.cluster import protocol
from kvwatch.cluster.connection import Connection, StoredMessage, StreamExtent, SubjectReader
from kvwatch.cluster.joiner.cluster_view import ClusterView
from kvwatch.cluster.joiner.finisher import TraceFinisher
from kvwatch.cluster.joiner.open_traces import OpenTraces
from kvwatch.cluster.protocol import CountsMessage, Heartbeat, LinesMessage, heartbeat_s, slots_of
from kvwatch.cluster.session import NatsSession
from kvwatch.serve.settings import Settings
from kvwatch.store.recorder import Recorder

_OPEN_TRACES_SHARE: Final = 0.75  # of the daemon's budget for them: the incidents of a cluster take more
_MESSAGES_PER_READ: Final = 64
_BYTES_PER_TURN: Final = 256 << 10
_MAX_WATERMARKS: Final = 100_000
_UNREAD: Final = -1

log = structlog.get_logger()


class PartitionReader:
    """Works in rounds: it reads some heartbeats, then all lines that were published before the last of them.

    Only then does it act on the watermarks. The state is consistent at every `await`, so a checkpoint or a lost
    connection may come at any of them.
    """

    def __init__(
        self,
        settings: Settings,
        partition: tuple[int, int],
        session: NatsSession,
        view: ClusterView,
        open_traces: OpenTraces,
        finisher: TraceFinisher,
        recorder: Recorder,
        on_committed: Callable[[], None],
    ) -> None:
        self.closed: Counter[str] = Counter()
        self.counted = 0
        self.refused_fragments = 0
        self._settings = settings
        self._partition = partition
        self._session = session
        self._view = view
        self._open_traces = open_traces
        self._finisher = finisher
        self._recorder = recorder
        self._on_committed = on_committed
        self._limit_bytes = int(settings.window_bytes * _OPEN_TRACES_SHARE)
        # Pairs of a message and the agents' watermark `counted` at it. The joiner takes that watermark for its own
        # once it has closed every trace up to the message.
        self._counted_by_message: deque[tuple[int, int]] = deque(maxlen=_MAX_WATERMARKS)
        self._slow = settings.slow.bare_us, protocol.slow_by_op_us(settings.slow)
        self._warned_of_threshold = False

    async def read(self, connection: Connection) -> None:
        await self._take_over_slots(connection)
        position, open_traces = self._session.position, self._open_traces
        extent = await self._session.extent(connection)
        statuses = await connection.reader(f"{protocol.STATUS}.*", position.sequence)
        oldest_open = [sequence - 1 for sequence, _ in open_traces.openings[:1]]
        readers = {
            slot: await connection.reader(f"{protocol.LINES}.{slot}", min([read_through, *oldest_open]))
            for slot, read_through in open_traces.read_through.items()
        }
        while True:
            heard = await statuses.read(extent.last, extent, _MESSAGES_PER_READ)
            for stored in heard:
                self._hear(stored)
            position.sequence = heard[-1].sequence if len(heard) == _MESSAGES_PER_READ else extent.last
            for slot, reader in readers.items():
                await self._gather(slot, reader, extent)
            await self._close_answered()
            if position.sequence == extent.last:
                await asyncio.sleep(heartbeat_s(self._settings.ttl_s))
                extent = await self._session.extent(connection)

    def forget_stream(self) -> None:
        self._open_traces.forget_stream()
        self._counted_by_message.clear()
        self.counted = 0

    async def _take_over_slots(self, connection: Connection) -> None:
        """A slot that is new to this joiner goes on from where its last owner, under another N, had come."""
        read_through = self._open_traces.read_through
        new = [slot for slot in slots_of(*self._partition) if read_through[slot] == _UNREAD]
        last_heartbeats = await connection.last_of_each(f"{protocol.STATUS}.*") if new else []
        for slot in new:
            read_through[slot] = 0
        for status in [self._session.decode(data, Heartbeat, CountsMessage) for data in last_heartbeats]:
            if isinstance(status, Heartbeat) and status.partition and status.partition != self._partition:
                for slot in set(new).intersection(slots_of(*status.partition)):
                    read_through[slot] = max(read_through[slot], status.answered)

    def _hear(self, stored: StoredMessage) -> None:
        message = self._session.decode(stored.data, Heartbeat, CountsMessage)
        if isinstance(message, CountsMessage):
            try:
                self._view.count(message, stored.sequence)
            except ValueError:
                self._session.skip("malformed")
        elif isinstance(message, Heartbeat):
            self._view.hear(message, stored.sequence, stored.stored_s)
            self._compare_slow(message)

    def _compare_slow(self, heartbeat: Heartbeat) -> None:
        """Warns once. A request that only one of the two takes for slow is kept by no joiner."""
        theirs = heartbeat.slow_us, heartbeat.slow_by_op_us
        if theirs != self._slow and not self._warned_of_threshold:
            self._warned_of_threshold = True
            slow = {"theirs_us": theirs[0], "own_us": self._slow[0]}
            by_op = {"theirs_by_op_us": theirs[1], "own_by_op_us": self._slow[1]}
            log.warning("slow_differs", name=heartbeat.name, **slow, **by_op, advice="give all the same --slow")

    async def _gather(self, slot: int, reader: SubjectReader, extent: StreamExtent) -> None:
        through = self._session.position.sequence
        while read := await reader.read(through, extent, _MESSAGES_PER_READ):
            for stored in read:
                if (lines := self._session.decode(stored.data, LinesMessage)) is not None:
                    self._view.roster.agent(lines.sender)
                    self.refused_fragments += self._open_traces.add(slot, stored.sequence, lines.fragments)
                if self._open_traces.size_bytes > self._limit_bytes:
                    await self._close(through, "memory", down_to_bytes=self._limit_bytes * 7 // 8)
            await asyncio.sleep(0)
        self._open_traces.note_read(slot, through)

    async def _close_answered(self) -> None:
        roster, through = self._view.roster, self._session.position.sequence
        self._counted_by_message.append((through, roster.counted_by_agents(through)))
        for opened_through, reason in roster.closable_through(through):
            await self._close(opened_through, reason)
        closed_through = self._open_traces.closed_through()
        while self._counted_by_message and self._counted_by_message[0][0] <= closed_through:
            self.counted = self._counted_by_message.popleft()[1]

    async def _close(self, opened_through: int, reason: str, down_to_bytes: int = 0) -> None:
        open_traces, recorder = self._open_traces, self._recorder
        if not open_traces.openings or open_traces.openings[0][0] > opened_through:
            return
        await recorder.settle()
        recorder.flush()
        await recorder.settle()  # the finisher looks for earlier requests in the store
        self._on_committed()
        turn_bytes = 0
        while open_traces.size_bytes > down_to_bytes and (closed := open_traces.take_oldest(opened_through)):
            self._finisher.close(*closed, truncated=reason == "memory")
            self.closed[reason] += 1
            turn_bytes += sum(each.text_bytes for each in closed[1])
            if turn_bytes >= _BYTES_PER_TURN:
                turn_bytes = 0
                await recorder.make_room()
                await asyncio.sleep(0)


def unread_slots(partition: tuple[int, int], saved: dict[int, int]) -> dict[int, int]:
    return {slot: saved.get(slot, _UNREAD) for slot in slots_of(*partition)}
