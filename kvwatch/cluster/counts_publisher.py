"""Ships the counts behind incidents exactly once."""

import secrets
from itertools import zip_longest
from typing import Final

from kvwatch.cluster import protocol
from kvwatch.cluster.bounded_counts import bounded
from kvwatch.cluster.outbox import Outbox, Outgoing
from kvwatch.incidents.counts_format import encode_counts
from kvwatch.incidents.second_counts import SecondCounts

_MAX_PENDING_BYTES: Final = 32 << 20
_MAX_RESOURCE_RECORDS: Final = 1000


class CountsPublisher:
    """Takes counts through three steps: `pending`, then `sealed` into a checkpoint, then released to the outbox.

    After a crash the same requests are counted again, in other batches, and a joiner could not tell. So counts leave
    only once they are part of a checkpoint: the next process then sends the same numbered message, or none.
    """

    def __init__(self, outbox: Outbox, subject: str, is_agent: bool) -> None:
        self.pending = SecondCounts(_MAX_PENDING_BYTES)
        self.early = SecondCounts(_MAX_PENDING_BYTES)  # an agent's shipped requests, which a joiner counts again
        self._is_agent = is_agent
        self.counted = 0  # the watermark to report: all counts up to it are in the outbox
        self.sealed: list[Outgoing] = []
        self._sealed_counted = 0
        self._resources: list[protocol.ResourceRecord] = []
        self._outbox = outbox
        self._subject = subject
        self._run = secrets.token_hex(8)
        self._number = 0

    def add_resources(self, records: list[protocol.ResourceRecord]) -> None:
        self._resources = (self._resources + records)[-_MAX_RESOURCE_RECORDS:]

    def note_size(self, agents: int) -> None:
        self.pending.width_s = self.early.width_s = protocol.cell_width_s(agents)

    def has_news(self) -> bool:
        return bool(self.pending or self.early or self.pending.dropped or self._resources)

    def seal(self, counted: int) -> None:
        """Call for each checkpoint, which must hold `sealed`. Without news, no checkpoint is needed."""
        self._sealed_counted = counted
        if self.has_news():
            for part, early in zip_longest(_in_parts(self.pending), _in_parts(self.early), fillvalue=SecondCounts()):
                self._number += 1
                message = protocol.CountsMessage(self._run, self._number, encode_counts(part), self._resources)
                message.early = encode_counts(early) if self._is_agent else None
                self.sealed.append((self._subject, protocol.encode(message)))
                self._resources = []
            width_s = self.pending.width_s
            self.pending, self.early = SecondCounts(_MAX_PENDING_BYTES), SecondCounts(_MAX_PENDING_BYTES)
            self.pending.width_s = self.early.width_s = width_s

    def release(self) -> None:
        """Call when no commit is under way. If it failed, counting twice after a crash beats not counting."""
        self._outbox.extend(self.sealed)
        self.sealed, self.counted = [], self._sealed_counted

    def forget_stream(self) -> None:
        self.counted = self._sealed_counted = 0


def _in_parts(counts: SecondCounts) -> list[SecondCounts]:
    """Cut down, and each small enough for a message."""
    parts: list[SecondCounts] = []
    for cells in protocol.in_batches(bounded(counts).cells.items(), lambda item: item[1].size_bytes()):
        parts.append(SecondCounts())
        parts[-1].add_rows([(key, cell.row()) for key, cell in cells], counts.dropped)
    return parts
