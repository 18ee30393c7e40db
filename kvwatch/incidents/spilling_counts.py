"""Counts by second for logs of any length. What does not fit in memory waits in temporary storage."""

import pickle
import sys
from collections.abc import Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any, Final

from kvwatch.diagnose.request import Request
from kvwatch.incidents.second_counts import Cell, CellKey, SecondCounts
from kvwatch.incidents.seconds import corrected_s
from kvwatch.offline.scratch import Scratch
from kvwatch.offline.sorting import Sorter

MAX_HELD_BYTES: Final = 8 << 20  # in each process


class SpillingCounts:
    """A reducer for the offline engine. Read it with `in_order` while the scratch is still open."""

    def __init__(self, scratch: Scratch, max_held_bytes: int = MAX_HELD_BYTES) -> None:
        self.requests = 0
        self._scratch = scratch
        self._max_held_bytes = max_held_bytes
        self._held = SecondCounts(sys.maxsize)
        self._spilled: list[tuple[int, int]] = []  # the offset and the size of each part in the scratch

    def observe(self, request: Request) -> None:
        self.requests += 1
        self._held.observe(request)
        if self._held.size_bytes > self._max_held_bytes:
            self._spill()

    def merge(self, other: "SpillingCounts") -> None:
        self.requests += other.requests
        self._spilled += other._spilled
        self._held.merge(other._held)
        if self._held.size_bytes > self._max_held_bytes:
            self._spill()

    def in_order(self, offsets_us: Mapping[str, int]) -> Iterator[Mapping[CellKey, Cell]]:
        """Groups of cells, in order of time on the shared clock. All the cells of one second are in one group."""
        if not self._spilled:
            yield self._held.cells
            return
        self._spill()
        sorter: Sorter[tuple[int, bytes]] = Sorter(self._scratch)
        for offset_bytes, size_bytes in self._spilled:
            for key, row in pickle.loads(self._scratch.read(offset_bytes, size_bytes)):
                sorter.add((corrected_s(key, offsets_us), pickle.dumps((key, row))))
        for _, items in groupby(sorter, key=itemgetter(0)):
            second = SecondCounts(sys.maxsize)
            for _, row in items:
                second.add_rows([pickle.loads(row)], 0)
            yield second.cells

    def __getstate__(self) -> dict[str, Any]:
        """A child process sends its counts without the scratch. The parent merges them into counts that have one."""
        return {"requests": self.requests, "_held": self._held, "_spilled": self._spilled}

    def _spill(self) -> None:
        data = pickle.dumps(self._held.rows())
        self._spilled.append((self._scratch.append(data), len(data)))
        self._held = SecondCounts(sys.maxsize)
