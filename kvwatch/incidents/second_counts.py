"""Counts requests by the clock and the second in which they ended. This is the only hot code of incidents.

Merging is exact in any order and grouping. Clocks are not corrected and addresses are not resolved here,
since both are better known later. A tally that outgrows its bound forgets everything rather than keep a
biased part, and from then on only counts what it `dropped`.
"""

from typing import Any, Final

from kvwatch.diagnose.request import ERROR, Request
from kvwatch.incidents.symptoms import Symptom, mark_of

MAX_BYTES: Final = 1 << 30
MAX_EXAMPLES_PER_CELL: Final = 4
# Equal marks whose requests began in the same moment are one piece of evidence: one hiccup delayed them all.
MOMENT_US: Final = 200_000
MOMENT_BITS: Final = 60  # moments wrap around, which only ever makes them seem fewer

_CELL_BYTES: Final = 800
_PARTY_BYTES: Final = 50
_MARK_BYTES: Final = 500

CellKey = tuple[str, int]  # the clock's pod, and the second on it
Example = tuple[int, int, str]  # level, total_us and trace id: the greater is the worse
Hits = tuple[int, int]  # requests, and a bit for each moment in which one began
CellRow = tuple[int, int, dict[str, int], dict[str, int], dict[Symptom, Hits], dict[tuple[str, ...], Example]]


class Cell:
    __slots__ = ("requests", "sdk_requests", "entries", "calls", "marks", "examples")

    def __init__(self) -> None:
        self.requests = 0
        self.sdk_requests = 0
        self.entries: dict[str, int] = {}  # requests by entry worker
        self.calls: dict[str, int] = {}  # requests by the address of a master or a data worker that they called
        self.marks: dict[Symptom, Hits] = {}
        self.examples: dict[tuple[str, ...], Example] = {}  # the worst for each set of suspects

    def row(self) -> CellRow:
        return self.requests, self.sdk_requests, self.entries, self.calls, self.marks, self.examples

    def size_bytes(self) -> int:
        return _CELL_BYTES + _PARTY_BYTES * (len(self.entries) + len(self.calls)) + _MARK_BYTES * len(self.marks)

    def hit(self, mark: Symptom, requests: int, moments: int) -> None:
        known_requests, known_moments = self.marks.get(mark, (0, 0))
        self.marks[mark] = known_requests + requests, known_moments | moments

    def offer(self, suspects: tuple[str, ...], example: Example) -> None:
        known = self.examples.get(suspects)
        if known is None or example > known:
            self.examples[suspects] = example
            if len(self.examples) > MAX_EXAMPLES_PER_CELL:
                del self.examples[min([(each, key) for key, each in self.examples.items()])[1]]


class SecondCounts:
    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self.max_bytes = max_bytes
        self.cells: dict[CellKey, Cell] = {}
        self.dropped = 0
        self.size_bytes = 0  # an estimate

    def __len__(self) -> int:
        return len(self.cells)

    def observe(self, request: Request) -> None:
        """A troubled request must be blamed, and have its bars."""
        if self.dropped:
            self.dropped += 1
            return
        sdk = request.side == "sdk"
        node = request.node
        cell = self._cell(((request.client if sdk else node) or "", request.end_us // 1_000_000))
        cell.requests += 1
        if sdk:
            cell.sdk_requests += 1
        if node is not None:
            self._visit(cell.entries, node)
        for address in request.peers:
            self._visit(cell.calls, address)
        if request.slow or request.outcome == ERROR:
            self._mark(cell, request)
        if self.size_bytes > self.max_bytes:
            self._give_up()

    def merge(self, other: "SecondCounts") -> None:
        self.add_rows(other.rows(), other.dropped)

    def rows(self) -> list[tuple[CellKey, CellRow]]:
        return [(key, cell.row()) for key, cell in self.cells.items()]

    def add_rows(self, rows: list[tuple[CellKey, CellRow]], dropped: int) -> None:
        for key, (requests, sdk_requests, entries, calls, marks, examples) in rows:
            cell = self._cell(key)
            self.size_bytes -= cell.size_bytes()
            cell.requests += requests
            cell.sdk_requests += sdk_requests
            _add_counts(cell.entries, entries)
            _add_counts(cell.calls, calls)
            for mark, (count, moments) in marks.items():
                cell.hit(mark, count, moments)
            for suspects, example in examples.items():
                cell.offer(suspects, example)
            self.size_bytes += cell.size_bytes()
        self.dropped += dropped
        if self.dropped or self.size_bytes > self.max_bytes:
            self._give_up()

    def take(self, key: CellKey) -> Cell:
        cell = self.cells.pop(key)
        self.size_bytes -= cell.size_bytes()
        return cell

    def _cell(self, key: CellKey) -> Cell:
        cell = self.cells.get(key)
        if cell is None:
            cell = self.cells[key] = Cell()
            self.size_bytes += _CELL_BYTES
        return cell

    def _visit(self, counts: dict[str, int], party: str) -> None:
        count = counts.get(party, 0)
        counts[party] = count + 1
        if not count:
            self.size_bytes += _PARTY_BYTES

    def _mark(self, cell: Cell, request: Request) -> None:
        mark = mark_of(request)
        if mark is None:
            return
        known = len(cell.marks)
        cell.hit(mark, 1, 1 << (request.end_us - request.total_us) // MOMENT_US % MOMENT_BITS)
        self.size_bytes += _MARK_BYTES * (len(cell.marks) - known)
        if request.trace_id:
            cell.offer(mark.suspects, (mark.level, request.total_us, request.trace_id))

    def _give_up(self) -> None:
        self.dropped += sum([cell.requests for cell in self.cells.values()])
        self.cells = {}
        self.size_bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.max_bytes, self.rows(), self.dropped)


def _unpickle(max_bytes: int, rows: list[tuple[CellKey, CellRow]], dropped: int) -> SecondCounts:
    tally = SecondCounts(max_bytes)
    tally.add_rows(rows, dropped)
    return tally


def _add_counts(counts: dict[str, int], more: dict[str, int]) -> None:
    for key, count in more.items():
        counts[key] = counts.get(key, 0) + count
