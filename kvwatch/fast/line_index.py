"""Remembers where the latest lines of every trace lie in their files, in about ten bytes a line.

It is a hash table of chains, as deflate uses: each line points back to the one before it in its bucket. Adding and
finding take constant time, and the oldest lines are forgotten by cutting the arrays, with no chain to repair.
"""

from array import array
from bisect import bisect_right
from typing import Final

from isal.isal_zlib import crc32
from librt.vecs import append, vec
from mypy_extensions import i16, i32, i64, mypyc_attr

_LINE_BYTES: Final = 11  # with the arrays' room to grow
_BLOCK_BYTES: Final = 250
_BUCKET_BITS: Final = 19
_BUCKET_MASK: Final = (1 << _BUCKET_BITS) - 1
_STEPS_PER_LINE: Final = 4  # other traces share a chain
_FOUND_ONCE_FROM: Final = 1000  # an id that an application uses for everything is announced again and again
_FOUND: Final = 0xFFFF

Place = tuple[int, int, int]  # file, offset and length


class _IndexedBlock:
    """Lines of one file that were added together."""

    __slots__ = ("source", "offset", "end", "read_s")

    def __init__(self, source: int, offset: int, end: int, read_s: float) -> None:
        self.source = source
        self.offset = offset
        self.end = end
        self.read_s = read_s


@mypyc_attr(acyclic=True)
class _Run:
    """One trace's lines within a block. They are hashed, and put in their bucket, together."""

    __slots__ = ("hashed", "first", "last")

    def __init__(self, hashed: i64, index: i64) -> None:
        self.hashed = hashed
        self.first = index
        self.last = index


class LineIndex:
    """Finds lines by trace id. The oldest are forgotten past `limit_bytes`, or after `keep_s`.

    Inside, lines are numbered from 1, in the order in which they were added.
    """

    def __init__(self, limit_bytes: int, keep_s: float) -> None:
        self._limit_bytes = limit_bytes
        self._keep_s = keep_s
        self._newest_in_bucket = vec[i64]([0] * (1 << _BUCKET_BITS))
        self._first = 1  # the number of the line at index 0 of the next three
        self._steps_back = array("i")  # 0 ends a chain; within a block, a step may go forward
        self._checks = array("H")  # the bits of the hash that did not choose the bucket
        self._starts = array("I")  # within the block
        self._blocks: list[_IndexedBlock] = []
        self._block_firsts: list[int] = []

    def add(self, source: int, trace_ids: list[str], offsets: list[int], end: int, read_s: float) -> None:
        """Adds lines that follow each other in file `source`: their ids, their offsets, and where the last ends."""
        number, offset = self._first + len(self._starts), offsets[0]
        self._blocks.append(_IndexedBlock(source, offset, end, read_s))
        self._block_firsts.append(number)
        room = len(offsets)  # arrays would take an object for each number
        steps_back, checks, starts = vec[i32](capacity=room), vec[i16](capacity=room), vec[i32](capacity=room)
        runs: dict[str, _Run] = {}
        run: _Run | None = None
        trace_id = ""
        for index, line_id in enumerate(trace_ids):
            if run is None or line_id != trace_id:
                trace_id = line_id
                run = runs.get(trace_id)
                if run is None:
                    run = runs[trace_id] = _Run(crc32(trace_id.encode()), index)
            steps_back = append(steps_back, i32(index - run.last))
            checks = append(checks, i16(run.hashed >> _BUCKET_BITS))
            starts = append(starts, i32(offsets[index] - offset))
            run.last = index
        for run in runs.values():
            before = self._newest_in_bucket[run.hashed & _BUCKET_MASK]
            self._newest_in_bucket[run.hashed & _BUCKET_MASK] = number + run.last
            if before >= self._first:
                steps_back[run.first] = i32(number + run.first - before)
        self._steps_back.frombytes(bytes(memoryview(steps_back)))
        self._checks.frombytes(bytes(memoryview(checks)))
        self._starts.frombytes(bytes(memoryview(starts)))
        if self.size_bytes() > self._limit_bytes:
            self._forget(self._blocks_over(self._limit_bytes * 15 // 16))

    def find(self, fingerprint: int, most: int) -> list[Place]:
        """The places of up to `most` of a trace's lines, the newest first. A place may end with a line break.

        The low 32 bits of `fingerprint` are the CRC-32 of the id. Only they are compared, so the caller must check
        what it reads. The lines of a trace that has very many are given only once.
        """
        hashed = fingerprint & 0xFFFFFFFF
        check = hashed >> _BUCKET_BITS
        index: int = self._newest_in_bucket[hashed & _BUCKET_MASK] - self._first
        found: list[int] = []
        for _ in range(_STEPS_PER_LINE * most):
            if index < 0 or len(found) == most:
                break
            if self._checks[index] == check:
                found.append(index)
            step: int = self._steps_back[index]
            index = index - step if step else -1
        if len(found) >= _FOUND_ONCE_FROM:
            for index in found:
                self._checks[index] = _FOUND
        return [self._place(index) for index in found]

    def expire(self, now_s: float) -> None:
        """Forgets old lines, a sixteenth of `keep_s` at a time, since each cut moves the arrays."""
        if self.reach_s(now_s) > self._keep_s:
            oldest_s = now_s - self._keep_s * 15 / 16
            self._forget(len([block for block in self._blocks if block.read_s < oldest_s]))

    def reach_s(self, now_s: float) -> float:
        return now_s - self._blocks[0].read_s if self._blocks else 0.0

    def size_bytes(self) -> int:
        return len(self._starts) * _LINE_BYTES + len(self._blocks) * _BLOCK_BYTES

    def spans(self) -> dict[int, tuple[int, int]]:
        """The first and the last byte that it covers of each file: enough to build it again."""
        spans: dict[int, tuple[int, int]] = {}
        for block in self._blocks:
            start, end = spans.get(block.source, (block.offset, block.end))
            spans[block.source] = min(start, block.offset), max(end, block.end)
        return spans

    def _place(self, index: int) -> Place:
        at = bisect_right(self._block_firsts, self._first + index) - 1
        block = self._blocks[at]
        start = block.offset + self._starts[index]
        end = block.offset + self._starts[index + 1] if index + 1 < self._lines_before(at + 1) else block.end
        return block.source, start, end - start

    def _lines_before(self, block_at: int) -> int:
        return self._block_firsts[block_at] - self._first if block_at < len(self._blocks) else len(self._starts)

    def _blocks_over(self, limit_bytes: int) -> int:
        excess_bytes, count = self.size_bytes() - limit_bytes, 0
        while self._lines_before(count) * _LINE_BYTES + count * _BLOCK_BYTES < excess_bytes:
            count += 1
        return count

    def _forget(self, blocks: int) -> None:
        lines = self._lines_before(blocks)
        self._first += lines
        del self._steps_back[:lines]
        del self._checks[:lines]
        del self._starts[:lines]
        del self._blocks[:blocks]
        del self._block_firsts[:blocks]
