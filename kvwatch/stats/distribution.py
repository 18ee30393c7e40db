"""Durations, counted by value. Moments and extremes are always exact; percentiles are until memory says otherwise."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Final

EXACT: Final = 20  # significant digits


def rounded_down(value: int, digits: int) -> int:
    """Decimal, so that a round bin edge never falls inside a rounded value's range."""
    dropped = len(str(value)) - digits
    return value if dropped <= 0 else value - value % int(10**dropped)


class Distribution:
    __slots__ = ("counts", "count", "total", "squares", "least", "most", "errors", "size_bytes")

    def __init__(self) -> None:
        self.counts: dict[int, int] = {}
        self.count = 0
        self.total = 0
        self.squares = 0
        self.least = 0
        self.most = 0
        self.errors = 0
        self.size_bytes = 0

    def add(self, value: int, digits: int) -> bool:
        """Whether it took a new cell."""
        if value < self.least or not self.count:
            self.least = value
        if value > self.most:
            self.most = value
        self.count += 1
        self.total += value
        self.squares += value * value
        cell = value if digits == EXACT else rounded_down(value, digits)
        known = self.counts.get(cell, 0)
        self.counts[cell] = known + 1
        return not known

    def merge(self, other: "Distribution", digits: int) -> None:
        if other.count:
            self.least = min(self.least, other.least) if self.count else other.least
        self.most = max(self.most, other.most)
        self.count += other.count
        self.total += other.total
        self.squares += other.squares
        self.errors += other.errors
        self.size_bytes += other.size_bytes
        self._count_cells(other.counts, digits)

    def round_to(self, digits: int) -> None:
        counts, self.counts = self.counts, {}
        self._count_cells(counts, digits)

    def stdev(self, zeros: int) -> float | None:
        """Of a sample, as if it also held `zeros` values of 0."""
        count = self.count + zeros
        return math.sqrt((count * self.squares - self.total**2) / (count * (count - 1))) if count > 1 else None

    def percentiles(self, shares: Iterable[Fraction], zeros: int) -> list[int]:
        """By nearest rank, for rising `shares`."""
        cells = iter(sorted(self.counts.items()))
        found = []
        value, below = 0, zeros
        for share in shares:
            rank = math.ceil(share * (self.count + zeros))
            while below < rank:
                cell, count = next(cells)
                value, below = max(cell, self.least), below + count
            found.append(self.most if rank == self.count + zeros else value)
        return found

    def _count_cells(self, counts: dict[int, int], digits: int) -> None:
        for value, count in counts.items():
            cell = value if digits == EXACT else rounded_down(value, digits)
            self.counts[cell] = self.counts.get(cell, 0) + count
