"""Counts by whole number. Compiled, a dictionary would make two objects for every count that it raises."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

_FIRST_PLACES: Final = 8
_SCATTER: Final = 0x9E3779B1
_TWIST: Final = 20_046


class Bins:
    """An open-addressed table, at most three quarters full. A place with a count of 0 is free."""

    __slots__ = ("used", "_keys", "_counts")

    def __init__(self) -> None:
        self.used: i64 = 0
        self._keys = vec[i64]([0] * _FIRST_PLACES)
        self._counts = vec[i64]([0] * _FIRST_PLACES)

    def add(self, key: i64, count: i64) -> None:
        """`count` must be positive."""
        place = self._place(key)
        if self._counts[place]:
            self._counts[place] += count
            return
        self._keys[place], self._counts[place] = key, count
        self.used += 1
        if 4 * self.used > 3 * len(self._keys):
            self._grow()

    def count(self, key: i64) -> i64:
        return self._counts[self._place(key)]

    def in_use(self) -> list[int]:
        """The keys, in no order."""
        return [self._keys[place] for place in range(len(self._keys)) if self._counts[place]]

    def _place(self, key: i64) -> i64:
        """Tables of different sizes scatter differently, or pouring one into another would heap its keys up."""
        last: i64 = len(self._keys) - 1
        place = ((key ^ key >> 30) & 0x3FFFFFFF) * (_SCATTER + _TWIST * (last & 0xFFFF)) >> 26 & last
        while self._counts[place] and self._keys[place] != key:
            place = place + 1 & last
        return place

    def _grow(self) -> None:
        keys, counts = self._keys, self._counts
        self._keys, self._counts, self.used = vec[i64]([0] * (2 * len(keys))), vec[i64]([0] * (2 * len(keys))), 0
        for place in range(len(keys)):
            if counts[place]:
                self.add(keys[place], counts[place])
