"""Small collections of whole numbers, for what is done once for each line, or for each phase of each request.

Compiled, a list or a dictionary makes an object of every number that goes in, and `bisect` compares objects. These
hold machine words instead.
"""

from bisect import bisect_left
from typing import Final

from librt.strings import BytesWriter, read_i32_le, write_i32_le
from librt.vecs import append, vec
from mypy_extensions import i32, i64, mypyc_attr

from kvwatch.fast.build import COMPILED

_USUAL_KEYS: Final = 12
_NUMBER_BYTES: Final = 4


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

    def __init__(self, size: int) -> None:
        self._counts: Final = vec[i64]([0] * size)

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
