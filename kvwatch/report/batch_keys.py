"""The keys of batch calls, so that a page's search finds a request by any of them."""

import struct
import zlib
from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.diagnose.request import Request

HASH_BYTES: Final = 4

Rank = tuple[int, int]  # the slowest request sorts first


def rank_of(total_us: int, end_us: int) -> Rank:
    return -total_us, end_us


@mypyc_attr(serializable=True)
class BatchKeys:
    """Hashes of the keys of the slowest batch calls, up to `limit` keys in all.

    A hash is the CRC-32 of the key in lower case, as templates/selection.js works it out too.
    """

    def __init__(self, limit: int) -> None:
        self._limit_bytes = limit * HASH_BYTES
        self._size_bytes = 0
        self._floor_us = 0  # anything quicker would not be kept
        self._hashes: dict[Rank, bytes] = {}

    def offer(self, request: Request) -> None:
        if request.total_us >= self._floor_us:
            hashes = sorted([zlib.crc32(key.lower().encode()) for key in request.named_keys()])
            self._add(rank_of(request.total_us, request.end_us), struct.pack(f"<{len(hashes)}I", *hashes))

    def merge(self, other: "BatchKeys") -> None:
        self._floor_us = max(self._floor_us, other._floor_us)
        for rank, hashes in other._hashes.items():
            self._add(rank, hashes)

    def kept(self) -> dict[Rank, bytes]:
        self._trim()
        return self._hashes

    def _add(self, rank: Rank, hashes: bytes) -> None:
        self._hashes[rank] = hashes
        self._size_bytes += _cost_bytes(hashes)
        if self._size_bytes > 2 * self._limit_bytes:
            self._trim()

    def _trim(self) -> None:
        self._size_bytes = 0
        for rank in sorted(self._hashes):
            cost_bytes = _cost_bytes(self._hashes[rank])
            if self._size_bytes + cost_bytes > self._limit_bytes:
                self._floor_us = max(self._floor_us, 1 - rank[0])
            if -rank[0] < self._floor_us:
                del self._hashes[rank]
            else:
                self._size_bytes += cost_bytes


def _cost_bytes(hashes: bytes) -> int:
    """A call of few keys costs more for its entry than for its hashes."""
    return max(len(hashes), 16 * HASH_BYTES)
