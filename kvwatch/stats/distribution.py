"""The one distribution of durations, behind every percentile that a command or a page shows."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.fast.numbers import NumberMap

EXACT: Final = 18  # significant digits that leave every duration as it is
UNLIMITED: Final = 1 << 60
# The values of `exact_below_us` that a distribution with too many cells steps down through.
_STEPS_US: Final = [factor * 10**power for power in range(5, 0, -1) for factor in (10, 5, 3, 2)]


def rounded_down(value: int, digits: int) -> int:
    """`value` with only its first `digits` digits: 12,345 to three digits is 12,300."""
    return _cell_of(value, 10**digits)


def _cell_of(value_us: int, exact_below_us: int) -> int:
    """Rounding is decimal, so that a round bin edge, such as 20 ms, never falls inside a cell."""
    step_us = 1
    while value_us >= exact_below_us * step_us:
        step_us *= 10
    return value_us - value_us % step_us


@mypyc_attr(serializable=True)
class Distribution:
    """Durations, counted by value. The count, sum, minimum and maximum are always exact.

    Each distinct value takes one of its `cells`. To save cells, a value from `exact_below_us` upward loses its last
    digits until the rest is below that limit: with a limit of 1,000, 12,345 is counted as 12,300. Percentiles are then
    too low by less than `error`.

    The limit starts at `digits` significant digits. It falls when `round_to` is called, or by itself when there are
    more than `max_cells` cells. The result does not depend on the order of adding and merging.
    """

    def __init__(self, digits: int = EXACT, max_cells: int = UNLIMITED) -> None:
        self.exact_below_us: int = 10**digits
        self.max_cells = max_cells
        self.cells = NumberMap()
        self.count = 0
        self.sum_us = 0
        self.min_us = 0
        self.max_us = 0
        self._sum_of_squares = 0

    def add(self, value_us: int) -> bool:
        """Returns whether the value took a new cell."""
        if value_us < self.min_us or not self.count:
            self.min_us = value_us
        if value_us > self.max_us:
            self.max_us = value_us
        self.count += 1
        self.sum_us += value_us
        self._sum_of_squares += value_us * value_us
        cell = value_us if value_us < self.exact_below_us else _cell_of(value_us, self.exact_below_us)
        is_new = self.cells.add(cell, 1)
        if is_new and self.cells.size > self.max_cells:
            self.fit(self.max_cells)
        return is_new

    def merge(self, other: "Distribution") -> None:
        """Adds the values of `other`, at the coarser rounding of the two. Leaves `other` as it is."""
        if not other.count:
            return
        self.min_us = min(self.min_us, other.min_us) if self.count else other.min_us
        self.max_us = max(self.max_us, other.max_us)
        self.count += other.count
        self.sum_us += other.sum_us
        self._sum_of_squares += other._sum_of_squares
        self._coarsen(other.exact_below_us)
        self._count_cells(other.cells)
        self.fit(self.max_cells)

    def round_to(self, digits: int) -> None:
        """Keeps at most this many significant digits, of the values so far and of those to come."""
        self._coarsen(10**digits)

    def fit(self, max_cells: int) -> None:
        """Sets `max_cells`, and rounds as little as that takes."""
        self.max_cells = max_cells
        for exact_below_us in _STEPS_US:
            if self.cells.size <= max_cells:
                return
            self._coarsen(exact_below_us)

    @property
    def counts(self) -> dict[int, int]:
        """A copy of the cells: how many values each holds."""
        return self.cells.as_dict()

    @property
    def error(self) -> float:
        """How much too low a percentile can be, as a share of its true value."""
        return 0.0 if self.max_us < self.exact_below_us else 10 / self.exact_below_us

    def stdev(self, zeros: int = 0) -> float | None:
        """The sample standard deviation, as if there were also `zeros` values of 0."""
        count = self.count + zeros
        if count < 2:
            return None
        return math.sqrt((count * self._sum_of_squares - self.sum_us * self.sum_us) / (count * (count - 1)))

    def percentiles(self, shares: Iterable[Fraction], zeros: int = 0) -> list[int]:
        """By nearest rank, as if there were also `zeros` values of 0. `shares` must rise, as in 1/2, 99/100."""
        cells = iter(sorted(self.counts.items()))
        found = []
        value_us, below = 0, zeros
        for share in shares:
            rank = math.ceil(share * (self.count + zeros))
            while below < rank:
                cell, count = next(cells)
                value_us, below = max(cell, self.min_us), below + count
            found.append(self.max_us if rank == self.count + zeros else value_us)
        return found

    def _coarsen(self, exact_below_us: int) -> None:
        if exact_below_us < self.exact_below_us:
            self.exact_below_us = exact_below_us
            if self.max_us >= exact_below_us:
                cells, self.cells = self.cells, NumberMap()
                self._count_cells(cells)

    def _count_cells(self, cells: NumberMap) -> None:
        for value_us in cells.numbers():
            self.cells.add(_cell_of(value_us, self.exact_below_us), cells.of(value_us))
