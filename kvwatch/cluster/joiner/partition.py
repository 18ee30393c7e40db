"""Reads one joiner's share of the stream, and closes its traces.

Each round reads some heartbeats, then all lines that were published before the last of them; only then are the
watermarks acted on. The state is whole at every `await`, so a checkpoint or a lost connection may come at any of them.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from typing import Final

import msgspec
import structlog

from kvwatch.cluster import protocol
from kvwatch.cluster.bus import Bus, Extent, Reader, Stored
from kvwatch.cluster.joiner.finisher import TraceFinisher
from kvwatch.cluster.joiner.open_traces import OpenTraces
from kvwatch.cluster.joiner.overview import Overview
from kvwatch.cluster.link import Link
from kvwatch.cluster.settings import heartbeat_s, slots_of
from kvwatch.serve.settings import Settings
from kvwatch.store.recorder import Recorder

_OPEN_TRACES_SHARE: Final = 0.75  # of the daemon's budget for them: the incidents of a cluster take more
_MESSAGES_PER_READ: Final = 64
_BYTES_PER_TURN: Final = 256 << 10
_MAX_PROMISES: Final = 100_000
_UNREAD: Final = -1
_STATUSES: Final = msgspec.msgpack.Decoder[protocol.Status | protocol.Counts](protocol.Status | protocol.Counts)
_LINES: Final = msgspec.msgpack.Decoder(protocol.Lines)

log = structlog.get_logger()


class Partition:
    def __init__(
        self,
        settings: Settings,
        partition: tuple[int, int],
        link: Link,
        overview: Overview,
        gathering: OpenTraces,
        keeper: TraceFinisher,
        recorder: Recorder,
        on_committed: Callable[[], None],
    ) -> None:
        self.closed: Counter[str] = Counter()
        self.counted = 0
        self.refused_fragments = 0
        self._settings = settings
        self._partition = partition
        self._link = link
        self._overview = overview
        self._gathering = gathering
        self._keeper = keeper
        self._recorder = recorder
        self._on_committed = on_committed
        self._limit_bytes = int(settings.window_bytes * _OPEN_TRACES_SHARE)
        # What the agents had counted by each message: this joiner may say so too once it has closed that far.
        self._promises: deque[tuple[int, int]] = deque(maxlen=_MAX_PROMISES)
        self._warned_of_threshold = False

    async def read(self, bus: Bus) -> None:
        await self._take_over_slots(bus)
        position, gathering = self._link.position, self._gathering
        extent = await self._link.extent(bus)
        statuses = await bus.reader(f"{protocol.STATUS}.*", position.sequence)
        oldest_open = [sequence - 1 for sequence, _ in gathering.openings[:1]]
        readers = {
            slot: await bus.reader(f"{protocol.LINES}.{slot}", min([read_through, *oldest_open]))
            for slot, read_through in gathering.read_through.items()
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
                extent = await self._link.extent(bus)

    def forget_stream(self) -> None:
        self._gathering.forget_stream()
        self._promises.clear()
        self.counted = 0

    async def _take_over_slots(self, bus: Bus) -> None:
        """A slot that is new to this joiner goes on from where its last owner, under another N, had come."""
        read_through = self._gathering.read_through
        new = [slot for slot in slots_of(*self._partition) if read_through[slot] == _UNREAD]
        last_words = await bus.last_of_each(f"{protocol.STATUS}.*") if new else []
        for slot in new:
            read_through[slot] = 0
        for status in [self._link.decode(data, _STATUSES) for data in last_words]:
            if isinstance(status, protocol.Status) and status.partition and status.partition != self._partition:
                for slot in set(new).intersection(slots_of(*status.partition)):
                    read_through[slot] = max(read_through[slot], status.answered)

    def _hear(self, stored: Stored) -> None:
        message = self._link.decode(stored.data, _STATUSES)
        if isinstance(message, protocol.Counts):
            try:
                self._overview.count(message, stored.sequence)
            except ValueError:
                self._link.skip("malformed")
        elif message is not None:
            self._overview.hear(message, stored.sequence, stored.stored_s)
            if message.slow_us != self._settings.slow_us and not self._warned_of_threshold:
                self._warned_of_threshold = True
                slow = {"theirs_us": message.slow_us, "own_us": self._settings.slow_us}
                log.warning("slow_differs", name=message.name, **slow, advice="give all the same --slow")

    async def _gather(self, slot: int, reader: Reader, extent: Extent) -> None:
        through = self._link.position.sequence
        while read := await reader.read(through, extent, _MESSAGES_PER_READ):
            for stored in read:
                if (lines := self._link.decode(stored.data, _LINES)) is not None:
                    self._overview.roster.agent(lines.sender)
                    self.refused_fragments += self._gathering.add(slot, stored.sequence, lines.fragments)
                if self._gathering.size_bytes > self._limit_bytes:
                    await self._close(through, "memory", down_to_bytes=self._limit_bytes * 7 // 8)
            await asyncio.sleep(0)
        self._gathering.note_read(slot, through)

    async def _close_answered(self) -> None:
        roster, through = self._overview.roster, self._link.position.sequence
        self._promises.append((through, roster.counted_by_agents(through)))
        for mark, reason in roster.closing_marks(through):
            await self._close(mark, reason)
        closed_through = self._gathering.closed_through()
        while self._promises and self._promises[0][0] <= closed_through:
            self.counted = self._promises.popleft()[1]

    async def _close(self, opened_through: int, reason: str, down_to_bytes: int = 0) -> None:
        gathering, recorder = self._gathering, self._recorder
        if not gathering.openings or gathering.openings[0][0] > opened_through:
            return
        await recorder.settle()
        recorder.flush()
        await recorder.settle()  # the keeper looks for earlier requests in the store
        self._on_committed()
        turn_bytes = 0
        while gathering.size_bytes > down_to_bytes and (closed := gathering.take_oldest(opened_through)):
            self._keeper.close(*closed, truncated=reason == "memory")
            self.closed[reason] += 1
            turn_bytes += sum(map(len, closed[1]))
            if turn_bytes >= _BYTES_PER_TURN:
                turn_bytes = 0
                await recorder.make_room()
                await asyncio.sleep(0)


def unread_slots(partition: tuple[int, int], saved: dict[int, int]) -> dict[int, int]:
    return {slot: saved.get(slot, _UNREAD) for slot in slots_of(*partition)}
