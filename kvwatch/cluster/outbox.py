"""Messages that wait to be published."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from itertools import islice

import msgspec

from kvwatch.cluster.protocol import encode

Outgoing = tuple[str, bytes]  # subject and message


class Outbox:
    """Messages that NATS has not acknowledged yet. They are part of the checkpoint, so a crash loses none.

    Past its bound the oldest go, since other nodes will soon have forgotten their lines of those traces anyway.
    """

    def __init__(self, limit_bytes: int) -> None:
        self.waiting: deque[Outgoing] = deque()
        self.size_bytes = 0
        self.dropped: Counter[str] = Counter()
        self.filled = asyncio.Event()
        self.stand_in: Callable[[Outgoing], msgspec.Struct | None] = lambda lost: None  # sent for a message that went
        self._limit_bytes = limit_bytes

    def send(self, subject: str, message: msgspec.Struct) -> None:
        self.extend([(subject, encode(message))])

    def extend(self, messages: list[Outgoing]) -> None:
        for message in messages:
            self.waiting.append(message)
            self.size_bytes += len(message[1])
            self.filled.set()
        while self.size_bytes > self._limit_bytes:
            lost = self.waiting.popleft()
            self.size_bytes -= len(lost[1])
            self.dropped["buffer"] += 1
            if (stand_in := self.stand_in(lost)) is not None:
                self.waiting.append((lost[0], encode(stand_in)))
                self.size_bytes += len(self.waiting[-1][1])

    def oldest(self, count: int) -> list[Outgoing]:
        return list(islice(self.waiting, count))

    def remove(self, messages: list[Outgoing]) -> None:
        """Takes what `oldest` gave, some of which may have been pushed out since."""
        for message in messages:
            if self.waiting and self.waiting[0] is message:
                self.size_bytes -= len(self.waiting.popleft()[1])
