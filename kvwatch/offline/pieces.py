"""Indexes a block's pieces, and deals them into buckets. A *piece* is neighbouring lines of a trace."""

from collections.abc import Iterable
from typing import Final, NamedTuple

from kvwatch.fast.numbers import Counters, Rows
from kvwatch.offline.keys import BUCKETS, Keys

RECORD_WEIGHT: Final = 200  # what a record takes once it is parsed, beyond its length

# The columns of the index.
_KEY: Final = 0
_IS_ACCESS: Final = 1
_RECORDS: Final = 2  # how many start in the piece; 0 if it only continues the piece before
_START: Final = 3
_END: Final = 4
_COLUMNS: Final = 5


class Pieces(NamedTuple):
    """A block and the table that indexes it. Both are bytes, so that they can be stored as they are."""

    table: bytes
    text: bytes


class PieceWriter:
    """Indexes one block, record by record."""

    def __init__(self, block: bytes) -> None:
        self._parts: Final = [block]
        self._size_bytes = len(block)
        self._index: Final = Rows(_COLUMNS)
        self._key = 0  # these describe the piece that is still growing
        self._is_access = False
        self._records = 0
        self._start = 0
        self._end = 0

    def add_record(self, key: int, is_access: bool, start: int, end: int) -> None:
        """Adds the record whose first line is `block[start:end]`."""
        if not self._records or key != self._key or is_access != self._is_access or start != self._end + 1:
            self._end_piece()
            self._key, self._is_access, self._start = key, is_access, start
        self._end = end
        self._records += 1

    def add_lines(self, lines: bytes) -> None:
        """Adds lines to the latest record. They need not stand in the block like this."""
        self._end_piece()
        self._parts.append(lines)
        self._add_row(0, self._size_bytes, self._size_bytes + len(lines))
        self._size_bytes += len(lines)

    def finish(self) -> Pieces:
        self._end_piece()
        return Pieces(self._index.as_bytes(), b"".join(self._parts))

    def _end_piece(self) -> None:
        if self._records:
            self._add_row(self._records, self._start, self._end)
            self._records = 0

    def _add_row(self, records: int, start: int, end: int) -> None:
        index = self._index
        index.append(self._key)
        index.append(int(self._is_access))
        index.append(records)
        index.append(start)
        index.append(end)


def rows_of(index: bytes, whole: Keys, access_only: Keys) -> list[int]:
    """The pieces of the traces in `whole`, and the access records of those in `access_only`."""
    rows = Rows(_COLUMNS, index)
    return [
        row
        for row in range(rows.count())
        if whole.has(rows.at(row, _KEY)) or (rows.at(row, _IS_ACCESS) and access_only.has(rows.at(row, _KEY)))
    ]


def text_of(pieces: Pieces, chosen: list[int]) -> bytes:
    rows, text = Rows(_COLUMNS, pieces.table), pieces.text
    return b"\n".join([text[rows.at(row, _START) : rows.at(row, _END)] for row in chosen])


class Buckets:
    """Holds pieces in memory until there are enough to write out. All those of one trace go into the same bucket."""

    def __init__(self) -> None:
        self.held_bytes = 0
        self.sizes_bytes: Final = Counters(BUCKETS)
        self.weights: Final = Counters(BUCKETS)  # also of the pieces that have been taken
        self._pieces: Final[list[list[bytes]]] = [[] for _ in range(BUCKETS)]

    def deal(self, pieces: Pieces, chosen: list[int] | None = None) -> None:
        """Copies the chosen pieces, or else all, into their buckets."""
        rows, text = Rows(_COLUMNS, pieces.table), pieces.text
        for at in range(rows.count() if chosen is None else len(chosen)):
            row = at if chosen is None else chosen[at]
            bucket, piece = rows.at(row, _KEY) % BUCKETS, text[rows.at(row, _START) : rows.at(row, _END)]
            self._pieces[bucket].append(piece)
            self.sizes_bytes.add(bucket, len(piece) + 1)
            self.weights.add(bucket, len(piece) + 1 + RECORD_WEIGHT * rows.at(row, _RECORDS))
            self.held_bytes += len(piece) + 1

    def take(self, first: int, end: int) -> bytes:
        """Empties the buckets from `first` up to `end`, and returns their lines in that order."""
        taken: list[bytes] = []
        for bucket in range(first, end):
            taken.extend(self._pieces[bucket])
            self._pieces[bucket] = []
            self.held_bytes -= self.sizes_bytes.take(bucket)
        taken.append(b"")
        return b"\n".join(taken)


def bucket_weights(indexes: Iterable[bytes]) -> list[int]:
    """How heavy each bucket would be if all these blocks were dealt."""
    weights = Counters(BUCKETS)
    for index in indexes:
        rows = Rows(_COLUMNS, index)
        for row in range(rows.count()):
            size_bytes = rows.at(row, _END) - rows.at(row, _START) + 1
            weights.add(rows.at(row, _KEY) % BUCKETS, size_bytes + RECORD_WEIGHT * rows.at(row, _RECORDS))
    return weights.as_list()
