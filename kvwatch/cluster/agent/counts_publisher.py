"""Ships counts for incidents exactly once.

After a crash the same requests are counted again, in other batches, and nothing in a count tells that. So counts
leave only once they are part of a checkpoint: the next process then sends the same numbered message, or none.
"""

import secrets
from typing import Final

from kvwatch.cluster import protocol
from kvwatch.cluster.outbox import Envelope, Outbox
from kvwatch.incidents.second_counts import SecondCounts
from kvwatch.incidents.wire import encode_tally

_MAX_TALLY_BYTES: Final = 32 << 20
_MAX_RESOURCE_RECORDS: Final = 1000


class CountsPublisher:
    def __init__(self, outbox: Outbox, subject: str) -> None:
        self.tally = SecondCounts(_MAX_TALLY_BYTES)
        self.counted = 0  # the watermark that what is in the outbox justifies
        self.sealed: list[Envelope] = []
        self._sealed_counted = 0
        self._resources: list[protocol.ResourceRecord] = []
        self._outbox = outbox
        self._subject = subject
        self._run = secrets.token_hex(8)
        self._number = 0

    def add_resources(self, records: list[protocol.ResourceRecord]) -> None:
        self._resources = (self._resources + records)[-_MAX_RESOURCE_RECORDS:]

    def has_news(self) -> bool:
        return bool(self.tally or self.tally.dropped or self._resources)

    def seal(self, counted: int) -> None:
        """Call for each checkpoint, which must hold `sealed`. Without news, no checkpoint is needed."""
        self._sealed_counted = counted
        if self.has_news():
            for part in _in_parts(self.tally):
                self._number += 1
                counts = protocol.Counts(self._run, self._number, encode_tally(part), self._resources)
                self.sealed.append((self._subject, protocol.encode(counts)))
                self._resources = []
            self.tally = SecondCounts(_MAX_TALLY_BYTES)

    def release(self) -> None:
        """Call when no commit is under way. If it failed, counting twice after a crash beats not counting."""
        self._outbox.extend(self.sealed)
        self.sealed, self.counted = [], self._sealed_counted

    def forget_stream(self) -> None:
        self.counted = self._sealed_counted = 0


def _in_parts(tally: SecondCounts) -> list[SecondCounts]:
    parts, size_bytes = [SecondCounts()], 0
    parts[0].add_rows([], tally.dropped)
    for key, cell in tally.cells.items():
        if size_bytes > protocol.BATCH_BYTES:
            parts.append(SecondCounts())
            size_bytes = 0
        parts[-1].add_rows([(key, cell.row())], 0)
        size_bytes += cell.size_bytes()
    return parts
