"""Holds records in memory, grouped by a hash of their trace id, until there are enough to write out."""

from typing import Final

from kvwatch.fast.scan import checksum

BUCKETS: Final = 4096


class Buckets:
    """A fixed number of buckets of log text. All records of one trace go into the same bucket."""

    def __init__(self) -> None:
        self.held_bytes = 0
        self._pieces: Final[list[list[bytes]]] = [[] for _ in range(BUCKETS)]
        self._sizes_bytes: Final = [0] * BUCKETS
        self._records: Final = [0] * BUCKETS

    def add(self, bucket: int, piece: bytes, records: int) -> None:
        """A piece is lines without their last newline: `records` records, or more lines of the record added last."""
        self._pieces[bucket].append(piece)
        self._sizes_bytes[bucket] += len(piece) + 1
        self._records[bucket] += records
        self.held_bytes += len(piece) + 1

    def sizes_bytes(self) -> list[int]:
        return list(self._sizes_bytes)

    def records(self) -> list[int]:
        return list(self._records)

    def take(self, first: int, end: int) -> bytes:
        """Empties the buckets from `first` up to `end`, and returns their lines in that order."""
        taken: list[bytes] = []
        for bucket in range(first, end):
            taken.extend(self._pieces[bucket])
            self.held_bytes -= self._sizes_bytes[bucket]
            self._pieces[bucket] = []
            self._sizes_bytes[bucket] = self._records[bucket] = 0
        taken.append(b"")
        return b"\n".join(taken)


def bucket_of(trace_id: str) -> int:
    return bucket_at(trace_id.encode("latin-1"), 0, len(trace_id))


def bucket_at(data: bytes, start: int, end: int) -> int:
    """The bucket of the trace id `data[start:end]`. Unlike `hash`, a checksum is the same in every run."""
    sums: int = checksum(data, start, end)
    return ((sums >> 16) + 97 * sums) % BUCKETS  # Adler-32 is two sums; mixed, they spread even ids that count up
