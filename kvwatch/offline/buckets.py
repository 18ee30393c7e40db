"""Holds records in memory, grouped by a hash of their trace id, until there are enough to write out."""

from typing import Final

from kvwatch.fast.numbers import Counters
from kvwatch.offline.keys import key_of

BUCKETS: Final = 4096


class Buckets:
    """A fixed number of buckets of log text. All records of one trace go into the same bucket."""

    def __init__(self) -> None:
        self.held_bytes = 0
        self._pieces: Final[list[list[bytes]]] = [[] for _ in range(BUCKETS)]
        self._sizes_bytes: Final = Counters(BUCKETS)
        self._records: Final = Counters(BUCKETS)

    def add(self, bucket: int, piece: bytes, records: int) -> None:
        """A piece is lines without their last newline: `records` records, or more lines of the record added last."""
        self._pieces[bucket].append(piece)
        self._sizes_bytes.add(bucket, len(piece) + 1)
        self._records.add(bucket, records)
        self.held_bytes += len(piece) + 1

    def sizes_bytes(self) -> list[int]:
        return self._sizes_bytes.as_list()

    def records(self) -> list[int]:
        return self._records.as_list()

    def take(self, first: int, end: int) -> bytes:
        """Empties the buckets from `first` up to `end`, and returns their lines in that order."""
        taken: list[bytes] = []
        for bucket in range(first, end):
            taken.extend(self._pieces[bucket])
            self._pieces[bucket] = []
            self.held_bytes -= self._sizes_bytes.take(bucket)
            self._records.take(bucket)
        taken.append(b"")
        return b"\n".join(taken)


def bucket_of(trace_id: str) -> int:
    return key_of(trace_id) % BUCKETS
