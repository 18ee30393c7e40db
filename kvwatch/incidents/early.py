"""The seconds that are not complete yet, as the judge sees them when it judges early."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Final

from kvwatch.base.bounded_map import BoundedMap
from kvwatch.diagnose.directory import Directory
from kvwatch.incidents.second_counts import Cell, CellKey, SecondCounts
from kvwatch.incidents.seconds import Second, corrected_s, seconds_of

MAX_SECONDS: Final = 300  # more of them are a backlog, which is judged in order
_MAX_SHIPPED: Final = 50_000


class EarlySeconds:
    """Agents count their slow requests at once, with the blame that their own lines give.

    A joiner counts them again when it has the whole traces, half a minute later. Until then, those counts stand in.
    """

    def __init__(self, max_bytes: int) -> None:
        self.by_agents = SecondCounts(max_bytes)
        self.shipped = BoundedMap[str, None](_MAX_SHIPPED)  # their latest examples, whose lines come unasked
        self._joined: set[CellKey] = set()
        self._merged: dict[int, tuple[tuple[int, ...], Second]] = {}  # by time, with what it was made of

    def add(self, by_agents: SecondCounts) -> None:
        self.by_agents.add_rows([row for row in by_agents.rows() if row[0] not in self._joined], 0)
        self.shipped |= {each[2]: None for cell in by_agents.cells.values() for each in cell.examples.values()}
        if self.by_agents.dropped:
            self.by_agents = SecondCounts(self.by_agents.max_bytes)

    def replace(self, by_joiner: SecondCounts) -> None:
        self._joined.update(by_joiner.cells)
        for key in by_joiner.cells.keys() & self.by_agents.cells.keys():
            self.by_agents.take(key)

    def forget_before(self, complete_s: int, offsets_us: Mapping[str, int]) -> None:
        self._joined = {key for key in self._joined if corrected_s(key, offsets_us) >= complete_s}
        for key in [key for key in self.by_agents.cells if corrected_s(key, offsets_us) < complete_s]:
            self.by_agents.take(key)

    def seconds(
        self, waiting: Mapping[CellKey, Cell], offsets_us: Mapping[str, int], directory: Directory
    ) -> list[Second] | None:
        """None in a backlog. Only the seconds that have grown are merged anew."""
        parts: defaultdict[int, list[tuple[CellKey, Cell]]] = defaultdict(list)
        for key, cell in (*waiting.items(), *self.by_agents.cells.items()):
            parts[corrected_s(key, offsets_us)].append((key, cell))
        if len(parts) > MAX_SECONDS:
            return None
        earlier, self._merged = self._merged, {}
        for at_s, cells in sorted(parts.items()):
            made_of = len(directory.pods), len(cells), sum(cell.requests for _, cell in cells)
            known = earlier.get(at_s)
            if known is None or known[0] != made_of:
                counts = SecondCounts()
                counts.add_rows([(key, cell.row()) for key, cell in cells], 0)
                known = made_of, next(seconds_of(counts.cells, offsets_us, directory))
            self._merged[at_s] = known
        return [second for _, second in self._merged.values()]
