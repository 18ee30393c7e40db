"""A block of log text with an index of its pieces. A *piece* is neighbouring lines of one trace."""

from collections.abc import Iterable
from typing import Final

from kvwatch.fast.numbers import Counters, Rows
from kvwatch.offline.buckets import BUCKETS, Buckets
from kvwatch.offline.keys import Keys

RECORD_WEIGHT: Final = 200  # what a record takes once it is parsed, beyond its length

# The columns of the index.
_KEY: Final = 0
_IS_ACCESS: Final = 1
_RECORDS: Final = 2  # how many start in the piece; 0 if it only continues the piece before
_START: Final = 3
_END: Final = 4
_COLUMNS: Final = 5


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

    def finish(self) -> "Pieces":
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


class Pieces:
    """A block and its index. Both are bytes, so that they can be stored as they are."""

    def __init__(self, index: bytes, text: bytes) -> None:
        self.index: Final = index
        self.text: Final = text


def rows_of(index: bytes, whole: Keys, access_only: Keys) -> list[int]:
    """The pieces of the traces in `whole`, and the access records of those in `access_only`."""
    rows = Rows(_COLUMNS, index)
    return [
        row
        for row in range(rows.count())
        if whole.has(rows.at(row, _KEY)) or (rows.at(row, _IS_ACCESS) and access_only.has(rows.at(row, _KEY)))
    ]


def text_of(pieces: Pieces, chosen: list[int]) -> bytes:
    rows = Rows(_COLUMNS, pieces.index)
    return b"\n".join([pieces.text[rows.at(row, _START) : rows.at(row, _END)] for row in chosen])


def deal(pieces: Pieces, buckets: Buckets, chosen: list[int] | None = None) -> None:
    """Copies the chosen pieces, or else all, into their buckets."""
    rows = Rows(_COLUMNS, pieces.index)
    for at in range(rows.count() if chosen is None else len(chosen)):
        row = at if chosen is None else chosen[at]
        piece = pieces.text[rows.at(row, _START) : rows.at(row, _END)]
        buckets.add(rows.at(row, _KEY) % BUCKETS, piece, rows.at(row, _RECORDS))


def bucket_weights(indexes: Iterable[bytes]) -> list[int]:
    """How heavy each bucket would be if all these blocks were dealt."""
    weights = Counters(BUCKETS)
    for index in indexes:
        rows = Rows(_COLUMNS, index)
        for row in range(rows.count()):
            size_bytes = rows.at(row, _END) - rows.at(row, _START) + 1
            weights.add(rows.at(row, _KEY) % BUCKETS, size_bytes + RECORD_WEIGHT * rows.at(row, _RECORDS))
    return weights.as_list()
