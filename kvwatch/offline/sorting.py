"""Sorts more items than memory holds. Sorted runs go to a `Scratch`, and are merged when they are read."""

import heapq
import pickle
from collections.abc import Iterable, Iterator
from typing import Any, Final, Generic, TypeVar

from kvwatch.offline.scratch import Scratch

MAX_HELD_BYTES: Final = 8 << 20
MAX_OPEN_RUNS: Final = 128
_PAGE_BYTES: Final = 64 << 10
_ITEM_OVERHEAD_BYTES: Final = 150

Item = TypeVar("Item", bound=tuple[Any, ...])
Run = list[tuple[int, int]]  # sorted items in the scratch: the offset and size of each page of them


class Sorter(Generic[Item]):
    """Collects items, and gives them in order each time it is iterated. An item is a tuple that ends in a text."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._held: list[Item] = []
        self._held_bytes = 0
        self._runs: list[Run] = []

    def add(self, item: Item) -> None:
        self._held.append(item)
        self._held_bytes += len(item[-1]) + _ITEM_OVERHEAD_BYTES
        if self._held_bytes > MAX_HELD_BYTES:
            self._held.sort()
            self._runs.append(self._write(self._held))
            self._held, self._held_bytes = [], 0

    def merge(self, other: "Sorter[Item]") -> None:
        self._runs += other._runs
        for item in other._held:
            self.add(item)

    def __iter__(self) -> Iterator[Item]:
        while len(self._runs) > MAX_OPEN_RUNS:
            merged = self._write(heapq.merge(*map(self._read, self._runs[:MAX_OPEN_RUNS])))
            self._runs = [*self._runs[MAX_OPEN_RUNS:], merged]
        self._held.sort()
        return iter(heapq.merge(self._held, *map(self._read, self._runs)))

    def __getstate__(self) -> dict[str, Any]:
        """A child sends its sorter without the scratch. The parent merges it into a sorter that has one."""
        return {"_held": self._held, "_runs": self._runs}

    def _write(self, items: Iterable[Item]) -> Run:
        run: Run = []
        page: list[Item] = []
        page_bytes = 0
        for item in items:
            page.append(item)
            page_bytes += len(item[-1]) + _ITEM_OVERHEAD_BYTES
            if page_bytes > _PAGE_BYTES:
                run.append(self._store(page))
                page, page_bytes = [], 0
        return [*run, self._store(page)]

    def _store(self, page: list[Item]) -> tuple[int, int]:
        data = pickle.dumps(page)
        return self._scratch.append(data), len(data)

    def _read(self, run: Run) -> Iterator[Item]:
        for offset_bytes, size_bytes in run:
            yield from pickle.loads(self._scratch.read(offset_bytes, size_bytes))
