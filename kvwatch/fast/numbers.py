"""Small collections of whole numbers, for what is done once for each line, or for each phase of each request.

Compiled, a list or a dictionary makes an object of every number that goes in, and `bisect` compares objects. These
hold machine words instead.
"""

from bisect import bisect_left
from typing import Any, Final

from librt.strings import BytesWriter, read_i32_le, write_i32_le
from librt.vecs import append, vec
from mypy_extensions import i32, i64, mypyc_attr, u64

from kvwatch.fast.build import COMPILED
from kvwatch.fast.scan import SCATTER

_FIRST_PLACES: Final = 8
_USUAL_KEYS: Final = 12
_NUMBER_BYTES: Final = 4
_NO_SIGN: Final = 0x7FFFFFFFFFFFFFFF


class SortedNumbers:
    """Numbers in rising order."""

    def __init__(self, numbers: list[int]) -> None:
        self._list: Final = numbers
        self._numbers: Final = vec[i64](numbers)

    def count_below(self, value: i64) -> i64:
        """Like `bisect_left`."""
        if not COMPILED:
            return bisect_left(self._list, value)
        numbers = self._numbers
        low: i64 = 0
        high: i64 = len(numbers)
        while low < high:
            middle = (low + high) >> 1
            if numbers[middle] < value:
                low = middle + 1
            else:
                high = middle
        return low


class Counters:
    """A fixed number of counters that start at 0."""

    def __init__(self, size: int, counts: list[int] | None = None) -> None:
        self._counts: Final = vec[i64](counts or [0] * size)

    def __reduce__(self) -> tuple[Any, ...]:
        return Counters, (0, self.as_list())

    def count(self, index: i64) -> None:
        self._counts[index] += 1

    def add(self, index: i64, amount: i64) -> None:
        self._counts[index] += amount

    def take(self, index: i64) -> int:
        """Sets a counter back to 0, and returns what it held."""
        count, self._counts[index] = self._counts[index], 0
        return int(count)

    def as_list(self) -> list[int]:
        return list(self._counts)


@mypyc_attr(acyclic=True)
class NumberMap:
    """Like a dictionary whose values are above 0. `size` says how many keys it has."""

    def __init__(self, values: dict[int, int] | None = None) -> None:
        self.size: i64 = 0
        self._plain: Final[dict[int, int]] = {}
        self._pairs = vec[i64]([0] * (2 * _FIRST_PLACES if COMPILED else 0))  # key and value; a free place has value 0
        for key, value in (values or {}).items():
            self.add(key, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return NumberMap, (self.as_dict(),)

    def of(self, key: i64) -> i64:
        """0 for a key that never came."""
        if not COMPILED:
            return self._plain.get(key, 0)
        return self._pairs[self._place(key) + 1]

    def add(self, key: i64, amount: i64) -> bool:
        """Returns whether the key is new."""
        if not COMPILED:
            known = self.of(key)
            self._plain[key] = known + amount
            self.size = len(self._plain)
            return not known
        at = self._place(key)
        known = self._pairs[at + 1]
        self._pairs[at], self._pairs[at + 1] = key, known + amount
        if known:
            return False
        self.size += 1
        if 4 * self.size > len(self._pairs):
            self._grow()
        return True

    def numbers(self) -> vec[i64]:
        """Its keys, in no order."""
        if not COMPILED:
            return vec[i64](self._plain)
        found = vec[i64](capacity=self.size)
        for at in range(i64(0), len(self._pairs), 2):
            if self._pairs[at + 1]:
                found = append(found, self._pairs[at])
        return found

    def as_dict(self) -> dict[int, int]:
        return {key: self.of(key) for key in self.numbers()}

    def _place(self, key: i64) -> i64:
        pairs = self._pairs
        mask = len(pairs) - 2
        at = i64(u64(key & _NO_SIGN) * SCATTER >> 32) & mask
        while pairs[at + 1] and pairs[at] != key:
            at = (at + 2) & mask
        return at

    def _grow(self) -> None:
        pairs, self._pairs, self.size = self._pairs, vec[i64]([0] * (2 * len(self._pairs))), 0
        for at in range(i64(0), len(pairs), 2):
            if pairs[at + 1]:
                self.add(pairs[at], pairs[at + 1])


@mypyc_attr(acyclic=True)
class SmallSums:
    """Sums for a few small keys, in the order in which the keys came. `size` says how many there are."""

    def __init__(self) -> None:
        self.size: i64 = 0
        self._pairs = vec[i64](capacity=2 * _USUAL_KEYS)  # a key, its sum, the next key, and so on

    def add(self, key: i64, value: i64) -> None:
        for at in range(self.size):
            if self._pairs[2 * at] == key:
                self._pairs[2 * at + 1] += value
                return
        self._pairs = append(append(self._pairs, key), value)
        self.size += 1

    def of(self, key: i64) -> i64:
        """0 for a key that never came."""
        for at in range(self.size):
            if self._pairs[2 * at] == key:
                return self._pairs[2 * at + 1]
        return 0

    def key_at(self, at: i64) -> i64:
        return self._pairs[2 * at]

    def sum_at(self, at: i64) -> i64:
        return self._pairs[2 * at + 1]


class Rows:
    """A table of numbers below 2**31. Either `append` its numbers row by row, or read the `data` of such a table."""

    def __init__(self, columns: i64, data: bytes = b"") -> None:
        self._row_bytes: Final = columns * _NUMBER_BYTES
        self._data: Final = data
        self._writer: Final = BytesWriter()

    def append(self, number: i64) -> None:
        write_i32_le(self._writer, i32(number))

    def as_bytes(self) -> bytes:
        return self._writer.getvalue()

    def count(self) -> int:
        return int(len(self._data) // self._row_bytes)

    def at(self, row: i64, column: i64) -> int:
        return int(read_i32_le(self._data, row * self._row_bytes + column * _NUMBER_BYTES))
