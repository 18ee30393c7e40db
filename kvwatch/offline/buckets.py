"""Holds records in memory by a hash of their trace id, until there are enough to be stored."""

from typing import Final

from librt.strings import BytesWriter
from librt.vecs import vec
from mypy_extensions import i64

from kvwatch.fast.scan import checksum

BUCKETS: Final = 4096
_REUSED_BYTES: Final = 8 << 10  # a bucket that grew larger gives its memory back


class Buckets:
    def __init__(self) -> None:
        self.held_bytes: i64 = 0
        self._lines: Final = [BytesWriter() for _ in range(BUCKETS)]
        self._records = vec[i64]([0] * BUCKETS)

    def add(self, bucket: i64, piece: bytes, records: i64) -> None:
        """A piece is records of one trace, or further lines of the latest."""
        lines = self._lines[bucket]
        lines.write(piece)
        lines.append(ord("\n"))
        self._records[bucket] += records
        self.held_bytes += len(piece) + 1

    def sizes_bytes(self) -> list[int]:
        return [len(lines) for lines in self._lines]

    def records(self) -> list[int]:
        return list(self._records)

    def take(self, first: int, end: int) -> bytes:
        """Empties those buckets, and gives their lines in order."""
        taken: list[bytes] = []
        for bucket in range(first, end):
            lines = self._lines[bucket]
            taken.append(lines.getvalue())
            self.held_bytes -= len(lines)
            self._records[bucket] = 0
            if len(lines) > _REUSED_BYTES:
                self._lines[bucket] = BytesWriter()
            else:
                lines.truncate(0)
        return b"".join(taken)


def bucket_of(trace_id: str) -> int:
    return bucket_at(trace_id.encode("latin-1"), 0, len(trace_id))


def bucket_at(data: bytes, start: i64, end: i64) -> i64:
    """The same in every run, unlike `hash`. Adler's two sums spread ids evenly, at a quarter of a CRC's cost."""
    sums = checksum(data, start, end)
    return ((sums >> 16) + 97 * sums) % BUCKETS
