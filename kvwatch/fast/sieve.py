"""Looks for thousands of hashes among millions, at about a nanosecond for each of the millions."""

from typing import Final

from librt.strings import read_u32_le
from librt.vecs import vec
from mypy_extensions import i64, u8

from kvwatch.fast.build import COMPILED

HASH_MASK: Final = 0xFFFFFFFC  # the two lowest bits of a word are the caller's
_WORD_BYTES: Final = 4
_UNSIFTED_BITS: Final = 10  # the others choose a bit of the sieve, which then fits the processor's cache


class Sieve:
    """Knows the 32-bit words that hold one of some hashes."""

    def __init__(self, hashes: set[int]) -> None:
        self._words: Final = {hashed | low for hashed in hashes for low in range(4)} if not COMPILED else hashes
        bits = vec[u8](bytes(1 << 32 - _UNSIFTED_BITS - 3))
        for hashed in hashes:
            bit = i64(hashed) >> _UNSIFTED_BITS
            bits[bit >> 3] |= u8(1 << (bit & 7))
        self._bits: Final = bits

    def places_in(self, words: bytes) -> list[int]:
        """The index of each such word."""
        if not COMPILED:
            numbers = memoryview(words).cast("I")
            if self._words.isdisjoint(numbers):
                return []
            return [at for at, word in enumerate(numbers) if word in self._words]
        bits = self._bits
        places: list[int] = []
        for at in range(i64(0), i64(len(words)), _WORD_BYTES):
            word = i64(read_u32_le(words, at))
            bit = word >> _UNSIFTED_BITS
            if i64(bits[bit >> 3]) >> (bit & 7) & 1 and word & HASH_MASK in self._words:
                places.append(at // _WORD_BYTES)
        return places
