"""Counts by whole number. Compiled, a dictionary would make two objects for every count that it raises."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

_FIRST_PLACES: Final = 8
_SCATTER: Final = 0x9E3779B1
_TWIST: Final = 20_046


class Bins:
    """An open-addressed table, at most three quarters full. A place with a count of 0 is free."""

    __slots__ = ("used", "_places")

    def __init__(self) -> None:
        self.used: i64 = 0
        self._places = vec[i64]([0] * (2 * _FIRST_PLACES))  # each a key and then its count, in one cache line

    def add(self, key: i64, count: i64) -> None:
        """`count` must be positive."""
        at = self._find(key)
        if self._places[at + 1]:
            self._places[at + 1] += count
            return
        self._places[at], self._places[at + 1] = key, count
        self.used += 1
        if 8 * self.used > 3 * len(self._places):
            self._grow()

    def count(self, key: i64) -> i64:
        return self._places[self._find(key) + 1]

    def in_use(self) -> list[int]:
        """The keys, in no order."""
        return [self._places[at] for at in range(0, len(self._places), 2) if self._places[at + 1]]

    def _find(self, key: i64) -> i64:
        """Tables of different sizes scatter differently, or pouring one into another would heap its keys up."""
        last: i64 = len(self._places) - 2
        at = ((key ^ key >> 30) & 0x3FFFFFFF) * (_SCATTER + _TWIST * (last >> 1 & 0xFFFF)) >> 25 & last
        while self._places[at + 1] and self._places[at] != key:
            at = at + 2 & last
        return at

    def _grow(self) -> None:
        places, self._places, self.used = self._places, vec[i64]([0] * (2 * len(self._places))), 0
        for at in range(0, len(places), 2):
            if places[at + 1]:
                self.add(places[at], places[at + 1])
