"""Looks into bytes without making an object of any part of them.

Plain Python leaves each of these to a method of `bytes`. Compiled, calling that method would cost more than the
work on a field of twenty bytes, so the bytes are read eight at a time, as one word.
"""

import re
from typing import Final
from zlib import adler32

from librt.strings import read_u64_le
from librt.vecs import vec
from mypy_extensions import i64, u64

from kvwatch.fast.build import COMPILED

WORD_BYTES: Final = 8
SCATTER: Final = 0x9E3779B97F4A7C15  # a word times this has well mixed high bits
_ALL_BITS: Final = 0xFFFFFFFFFFFFFFFF
_LOW_BITS: Final = 0x0101010101010101
_HIGH_BITS: Final = 0x8080808080808080
_BYTE_NUMBERS: Final = 0x0001020304050607  # times a lone bit in byte n, it has n in its top byte
_ZERO: Final = 48
_MAX_DIGITS: Final = 18  # that fit a word
_EXACT_DIGITS: Final = 15  # that fit a float
_ADLER_MODULUS: Final = 65_521
_ADLER_BYTES: Final = 256  # whose sum stays below that


def find_byte(data: bytes, byte: i64, start: i64, end: i64) -> i64:
    """Like `data.find`."""
    if not COMPILED:
        return data.find(byte, start, end)
    wanted = u64(byte) * _LOW_BITS
    while start < end:
        zeros = _zero_bytes(_word(data, start) ^ wanted)
        if zeros:
            start += i64(((zeros & (~zeros + 1)) >> 7) * _BYTE_NUMBERS >> 56)
            break
        start += WORD_BYTES
    if start < end:
        return start
    return -1


def byte_or_end(data: bytes, byte: i64, start: i64, end: i64) -> int:
    """Like `find_byte`, but gives `end` if the byte is not there."""
    found: int = find_byte(data, byte, start, end)
    return end if found < 0 else found


def whole_number(data: bytes, start: i64, end: i64) -> int:
    """Negative unless `data[start:end]` is digits."""
    if not COMPILED or end - start > _MAX_DIGITS:
        digits = data[start:end]
        return int(digits) if digits.isdigit() else -1
    value: i64 = 0
    for at in range(start, end):
        digit: i64 = i64(data[at]) - _ZERO
        if digit < 0 or digit > 9:
            return -1
        value = value * 10 + digit
    return int(value) if end > start else -1


def decimal_number(data: bytes, start: i64, end: i64) -> float:
    """`data[start:end]` is digits, perhaps with a fraction and an exponent. One exact division rounds as `float`."""
    if not COMPILED or end - start > _EXACT_DIGITS:
        return float(data[start:end])
    digits, scale = 0.0, 0.0
    for at in range(start, end):
        if data[at] == ord("."):
            scale = 1.0
        elif data[at] == ord("e"):
            return float(data[start:end])
        else:
            digits, scale = 10.0 * digits + (data[at] - _ZERO), 10.0 * scale
    return digits / max(scale, 1.0)


def same(data: bytes, at: i64, other: bytes, other_at: i64, size: i64) -> bool:
    """Whether the two hold the same `size` bytes at those places, which must lie within them."""
    if not COMPILED:
        return data[at : at + size] == other[other_at : other_at + size]
    if size < WORD_BYTES:
        return first_bytes(data, at, size) == first_bytes(other, other_at, size)
    back = size - WORD_BYTES  # from the end, where fields differ most
    while back > 0:
        if read_u64_le(data, at + back) != read_u64_le(other, other_at + back):
            return False
        back -= WORD_BYTES
    return read_u64_le(data, at) == read_u64_le(other, other_at)


def checksum(data: bytes, start: i64, end: i64) -> i64:
    """Like `zlib.adler32(data[start:end])`."""
    if not COMPILED or end - start > _ADLER_BYTES:
        return adler32(data[start:end])
    low: i64 = 1
    high: i64 = 0
    for at in range(start, end):
        low += i64(data[at])
        high += low
    return high % _ADLER_MODULUS << 16 | low


class Literal:
    """A fixed text to look for in bytes. Its methods are like `startswith`, `find` and `rfind` of `bytes`."""

    __slots__ = ("data", "size", "head", "tail", "_head_mask")

    def __init__(self, text: str) -> None:
        self.data: Final = text.encode("latin-1", "replace")
        self.size: Final[i64] = len(text)
        self.head: Final = _word(self.data, 0)
        self.tail: Final = _word(self.data, max(0, len(text) - WORD_BYTES))
        self._head_mask: Final = _mask(len(text))

    def is_at(self, data: bytes, at: i64, end: i64) -> bool:
        if not COMPILED:
            return data.startswith(self.data, at, end)
        size = self.size
        if at + size > end or _word(data, at) & self._head_mask != self.head:
            return False
        if size <= WORD_BYTES:
            return True
        return read_u64_le(data, at + size - WORD_BYTES) == self.tail and self.has_middle_at(data, at)

    def has_middle_at(self, data: bytes, at: i64) -> bool:
        """What lies between its first word and its last."""
        for inside in range(i64(WORD_BYTES), self.size - WORD_BYTES, WORD_BYTES):
            if read_u64_le(data, at + inside) != read_u64_le(self.data, inside):
                return False
        return True

    def find(self, data: bytes, start: i64, end: i64) -> i64:
        """The literal must not be empty."""
        if not COMPILED:
            return data.find(self.data, start, end)
        first = i64(self.head & 0xFF)
        while True:
            start = find_byte(data, first, start, end)
            if start < 0 or self.is_at(data, start, end):
                return start
            start += 1

    def rfind(self, data: bytes, start: i64, end: i64) -> i64:
        if not COMPILED:
            return data.rfind(self.data, start, end)
        first, at = i64(self.head & 0xFF), end - self.size
        wanted = u64(first) * _LOW_BITS
        while at >= start:
            if at - start >= WORD_BYTES and not _zero_bytes(read_u64_le(data, at - WORD_BYTES + 1) ^ wanted):
                at -= WORD_BYTES
                continue
            word_start = at - WORD_BYTES + 1
            while at >= start and at >= word_start:
                if data[at] == first and self.is_at(data, at, end):
                    return at
                at -= 1
        return -1


def first_bytes(data: bytes, at: i64, size: i64) -> u64:
    """Up to a word of them."""
    return _word(data, at) & _mask(size)


def _word(data: bytes, at: i64) -> u64:
    """Past the end, bytes read as 0."""
    return read_u64_le(data, at) if at <= i64(len(data)) - WORD_BYTES else _last_word(data, at)


def _last_word(data: bytes, at: i64) -> u64:
    return int.from_bytes(data[at:], "little")


def _zero_bytes(word: u64) -> u64:
    """0 if no byte is. Otherwise its lowest bit lies in the first byte that is 0."""
    return (word - _LOW_BITS) & ~word & _HIGH_BITS


def _mask(size: i64) -> u64:
    """Of a word's first `size` bytes."""
    if size < WORD_BYTES:
        return (u64(1) << u64(8 * size)) - 1
    return _ALL_BITS


class Literals:
    """Several literals of two bytes or more, of which none starts another. There may be up to 255."""

    def __init__(self, texts: tuple[str, ...]) -> None:
        in_order = sorted(texts)
        self._literals: Final = vec[Literal]([Literal(text) for text in in_order])
        self._regex: Final = re.compile("|".join([re.escape(text) for text in texts]).encode("latin-1"))
        first = bytearray(1 << 16)
        for number in range(len(in_order), 0, -1):
            first[int.from_bytes(in_order[number - 1][:2].encode("latin-1"), "little")] = number
        self._first: Final = bytes(first)  # by two bytes: the number of the first literal that starts so, from 1

    def size_at(self, data: bytes, at: i64, end: i64) -> i64:
        """The length of the one that stands at `at`, or 0."""
        if not COMPILED:
            found = self._regex.match(data, at, end)
            return 0 if found is None else found.end() - at
        pair = _word(data, at) & 0xFFFF
        number = i64(self._first[i64(pair)])
        while 0 < number <= len(self._literals) and self._literals[number - 1].head & 0xFFFF == pair:
            if self._literals[number - 1].is_at(data, at, end):
                return self._literals[number - 1].size
            number += 1
        return 0

    def any_in(self, data: bytes, start: i64, end: i64) -> bool:
        """Like `any(text in data[start:end] for text in texts)`, in one pass."""
        if not COMPILED:
            return self._regex.search(data, start, end) is not None
        first = self._first
        for at in range(start, end - 1):  # compiled, `any` would box each number
            if first[i64(data[at + 1]) << 8 | i64(data[at])] and self.size_at(data, at, end):
                return True
        return False
