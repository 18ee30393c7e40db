"""Remembers about where the latest lines of every trace lie in their files, in about three bytes a line.

Files are cut into *pieces* of a few records. For each trace in a piece, the index holds one word: a hash of the id,
and the number of its lines there. There is no table to look a trace up in, since that would take as much room again.
All the traces that other nodes have asked for are found in one pass over the words.
"""

from array import array
from bisect import bisect_right
from collections import deque
from typing import Final

from isal.isal_zlib import crc32

from kvwatch.fast.sieve import HASH_MASK, Sieve
from kvwatch.logs.event import Event

_PIECE_BYTES: Final = 6 << 10  # a piece is read and parsed whole; a longer record is a piece of its own
_LINES_PER_WORD: Final = 4  # its two lowest bits count them
_BLOCK_BYTES: Final = 350  # without the contents of its arrays
_FOUND_ONCE_FROM: Final = 1000  # an id that an application uses for everything is announced again and again

Piece = tuple[int, int, int]  # file, offset and length
Spans = dict[int, tuple[int, int]]  # the first and the last byte, by file


def hash_of(trace_id: str) -> int:
    """It is a part of the trace's fingerprint."""
    return crc32(trace_id.encode()) & HASH_MASK


class IndexedBlock:
    """Records that follow each other in one file, and were read together."""

    def __init__(self, events: list[Event], read_s: float) -> None:
        self.source: Final = events[0].source
        self.offset: Final = events[0].offset
        self.end: Final = events[-1].offset + events[-1].length
        self.read_s: Final = read_s
        words: list[int] = []
        firsts: list[int] = []
        bounds: list[int] = []
        first = 0
        while first < len(events):
            after = _end_of_piece(events, first)
            firsts.append(len(words))
            bounds += [events[first].offset - self.offset, _end(events[after - 1]) - events[first].offset]
            words += _words_of(events[first:after])
            first = after
        self.words = array("I", words).tobytes()
        self._firsts: Final = array("I", firsts)  # of each piece, its first word
        self._bounds: Final = array("i", bounds)  # and its start in the block, and its length

    def size_bytes(self) -> int:
        return _BLOCK_BYTES + len(self.words) + (len(self._firsts) + len(self._bounds)) * self._firsts.itemsize

    def piece_of(self, word_at: int) -> Piece:
        at = 2 * (bisect_right(self._firsts, word_at) - 1)
        return self.source, self.offset + self._bounds[at], self._bounds[at + 1]

    def erase(self, words_at: list[int]) -> None:
        words = array("I", self.words)
        for at in words_at:
            words[at] = 0
        self.words = words.tobytes()


class FoundTrace:
    """Where the lines with one hash lie. They may be another trace's, so the caller must check what it reads."""

    def __init__(self) -> None:
        self.lines = 0
        self.left_out = 0  # lines past the limit
        self.words_at: Final[dict[IndexedBlock, list[int]]] = {}

    def take_pieces(self) -> dict[Piece, int]:
        """With the number of lines in each. Those of a trace that has very many are given only once."""
        pieces: dict[Piece, int] = {}
        for block, words_at in self.words_at.items():
            for at in words_at:
                piece = block.piece_of(at)
                pieces[piece] = pieces.get(piece, 0) + _lines(_word(block, at))
            if self.lines >= _FOUND_ONCE_FROM:
                block.erase(words_at)
        return pieces


class LineSearch:
    """Looks for about `most` lines of each of some traces. Show it the blocks one by one, the newest first."""

    def __init__(self, fingerprints: set[int], most: int) -> None:
        self._fingerprints: Final = fingerprints
        self._most: Final = most
        self._sieve: Final = Sieve({each & HASH_MASK for each in fingerprints})
        self._found: Final[dict[int, FoundTrace]] = {}  # by hash

    def look_in(self, block: IndexedBlock) -> None:
        for at in reversed(self._sieve.places_in(block.words)):
            word = _word(block, at)
            found = self._found.get(word & HASH_MASK)
            if found is None:
                found = self._found[word & HASH_MASK] = FoundTrace()
            if found.lines < self._most:
                found.lines += _lines(word)
                found.words_at.setdefault(block, []).append(at)
            else:
                found.left_out += _lines(word)

    def found(self) -> dict[int, FoundTrace]:
        """By fingerprint."""
        return {each: self._found[each & HASH_MASK] for each in self._fingerprints if each & HASH_MASK in self._found}


class LineIndex:
    """The latest blocks. The oldest are forgotten past `limit_bytes`, or after `keep_s`."""

    def __init__(self, limit_bytes: int, keep_s: float) -> None:
        self.blocks: Final[deque[IndexedBlock]] = deque()
        self.size_bytes = 0
        self._limit_bytes = limit_bytes
        self._keep_s = keep_s

    def add(self, events: list[Event], read_s: float) -> None:
        """`events` follow each other in one file."""
        self.blocks.append(IndexedBlock(events, read_s))
        self.size_bytes += self.blocks[-1].size_bytes()
        self.expire(read_s)

    def expire(self, now_s: float) -> None:
        while self.size_bytes > self._limit_bytes or self.reach_s(now_s) > self._keep_s:
            self.size_bytes -= self.blocks.popleft().size_bytes()

    def reach_s(self, now_s: float) -> float:
        return now_s - self.blocks[0].read_s if self.blocks else 0.0

    def spans(self) -> Spans:
        """What it covers of each file: enough to build it again."""
        spans: Spans = {}
        for block in list(self.blocks):
            start, end = spans.get(block.source, (block.offset, block.end))
            spans[block.source] = min(start, block.offset), max(end, block.end)
        return spans


def with_hashes(events: list[Event], hashes: dict[int, int]) -> list[Event]:
    """Those whose id has one of these hashes."""
    return [event for event in events if hash_of(event.trace_id) in hashes]


def _end(event: Event) -> int:
    return event.offset + event.length


def _end_of_piece(events: list[Event], first: int) -> int:
    after, limit = first + 1, events[first].offset + _PIECE_BYTES
    while after < len(events) and _end(events[after]) <= limit:
        after += 1
    return after


def _words_of(events: list[Event]) -> list[int]:
    """In a piece, the lines of a trace may have those of others between them."""
    words: list[int] = []
    open_at: dict[str, int] = {}  # by id: the word that counts its next line
    for event in events:
        at = open_at.get(event.trace_id)
        if at is not None and _lines(words[at]) < _LINES_PER_WORD:
            words[at] += 1
        elif event.trace_id:
            open_at[event.trace_id] = len(words)
            words.append(hash_of(event.trace_id))
    return words


def _word(block: IndexedBlock, at: int) -> int:
    return int.from_bytes(block.words[4 * at : 4 * at + 4], "little")


def _lines(word: int) -> int:
    return word % _LINES_PER_WORD + 1
