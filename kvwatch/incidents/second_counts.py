"""Counts requests by the pod and the second in which they ended.

Clocks are not corrected and addresses are not resolved here, since both are better known later.
"""

from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.diagnose.request import ERROR, OK, Request
from kvwatch.incidents.symptoms import Symptom, symptom_of
from kvwatch.logs.operations import SDK, WRITING_OPS

MAX_BYTES: Final = 1 << 30
MAX_EXAMPLES_PER_CELL: Final = 4
# Equal symptoms whose requests began in the same moment are one piece of evidence: one hiccup delayed them all.
MOMENT_US: Final = 200_000
MOMENT_BITS: Final = 60  # moments wrap around, which only ever makes them seem fewer

_MAX_SIZE_BYTES: Final = 1 << 40  # more is a damaged field
_CELL_BYTES: Final = 800
_PARTY_BYTES: Final = 50
_SYMPTOM_BYTES: Final = 500

CellKey = tuple[str, int]  # the pod that wrote the access record, and the second on its clock
ExampleTrace = tuple[int, int, str]  # level, total_us and trace id: the greater is the worse
Hits = tuple[int, int]  # requests, and a bit for each moment in which one began
Examples = dict[tuple[str, ...], ExampleTrace]
CellRow = tuple[int, int, dict[str, int], dict[str, int], dict[Symptom, Hits], Examples, int, int]


@mypyc_attr(serializable=True)
class Cell:
    """The requests that ended in one second of one pod."""

    __slots__ = ("requests", "sdk_requests", "entries", "calls", "symptoms", "examples", "moved_bytes", "written_bytes")

    def __init__(self) -> None:
        self.requests = 0
        self.sdk_requests = 0
        self.entries: dict[str, int] = {}  # requests by entry worker
        self.calls: dict[str, int] = {}  # requests by the address of a master or a data worker that they called
        self.symptoms: dict[Symptom, Hits] = {}
        self.examples: Examples = {}  # the worst for each set of suspects
        self.moved_bytes = 0
        self.written_bytes = 0

    def row(self) -> CellRow:
        return (
            self.requests, self.sdk_requests, self.entries, self.calls, self.symptoms, self.examples,
            self.moved_bytes, self.written_bytes,
        )  # fmt: skip

    def size_bytes(self) -> int:
        return _CELL_BYTES + _PARTY_BYTES * (len(self.entries) + len(self.calls)) + _SYMPTOM_BYTES * len(self.symptoms)

    def add_symptom(self, symptom: Symptom, requests: int, moments: int) -> None:
        known_requests, known_moments = self.symptoms.get(symptom, (0, 0))
        self.symptoms[symptom] = known_requests + requests, known_moments | moments

    def offer_example(self, suspects: tuple[str, ...], example: ExampleTrace) -> None:
        known = self.examples.get(suspects)
        if known is None or example > known:
            self.examples[suspects] = example
            if len(self.examples) > MAX_EXAMPLES_PER_CELL:
                del self.examples[min([(each, key) for key, each in self.examples.items()])[1]]


@mypyc_attr(serializable=True)
class SecondCounts:
    """Cells by pod and second. Merging gives the same result in any order and grouping.

    Past `max_bytes` it forgets all its cells, since a part of them would accuse the wrong node. From then on it
    only counts requests as `dropped`.
    """

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self.max_bytes = max_bytes
        self.cells: dict[CellKey, Cell] = {}
        self.width_s = 1  # requests are counted in the first second of each stretch of this length
        self.dropped = 0
        self.size_bytes = 0  # an estimate

    def __len__(self) -> int:
        return len(self.cells)

    def observe(self, request: Request) -> None:
        """A troubled request must be blamed, and have its bars."""
        if self.dropped:
            self.dropped += 1
            return
        sdk = request.side == SDK
        node = request.node
        at_s = request.end_us // 1_000_000
        cell = self._cell(((request.client if sdk else node) or "", at_s - at_s % self.width_s))
        cell.requests += 1
        if sdk:
            cell.sdk_requests += 1
        size_bytes = request.size_bytes
        # A worker logs a value at its Create, and again at its Publish.
        if (
            size_bytes is not None
            and 0 < size_bytes < _MAX_SIZE_BYTES
            and request.outcome == OK
            and (sdk or request.op != "create")
        ):
            cell.moved_bytes += size_bytes
            if request.op in WRITING_OPS:
                cell.written_bytes += size_bytes
        if node is not None:
            self._visit(cell.entries, node)
        for address in request.peers:
            self._visit(cell.calls, address)
        if request.slow or request.outcome == ERROR:
            self._add_symptom(cell, request)
        if self.size_bytes > self.max_bytes:
            self._give_up()

    def observe_all(self, requests: list[Request]) -> None:
        for request in requests:
            self.observe(request)

    def merge(self, other: "SecondCounts") -> None:
        self.add_rows(other.rows(), other.dropped)

    def rows(self) -> list[tuple[CellKey, CellRow]]:
        return [(key, cell.row()) for key, cell in self.cells.items()]

    def add_rows(self, rows: list[tuple[CellKey, CellRow]], dropped: int) -> None:
        for key, (requests, sdk_requests, entries, calls, symptoms, examples, moved_bytes, written_bytes) in rows:
            cell = self._cell(key)
            self.size_bytes -= cell.size_bytes()
            cell.requests += requests
            cell.sdk_requests += sdk_requests
            cell.moved_bytes += moved_bytes
            cell.written_bytes += written_bytes
            _add_counts(cell.entries, entries)
            _add_counts(cell.calls, calls)
            for symptom, (count, moments) in symptoms.items():
                cell.add_symptom(symptom, count, moments)
            for suspects, example in examples.items():
                cell.offer_example(suspects, example)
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

    def _add_symptom(self, cell: Cell, request: Request) -> None:
        symptom = symptom_of(request)
        if symptom is None:
            return
        known = len(cell.symptoms)
        cell.add_symptom(symptom, 1, 1 << (request.end_us - request.total_us) // MOMENT_US % MOMENT_BITS)
        self.size_bytes += _SYMPTOM_BYTES * (len(cell.symptoms) - known)
        if request.trace_id:
            cell.offer_example(symptom.suspects, (symptom.level, request.total_us, request.trace_id))

    def _give_up(self) -> None:
        self.dropped += sum([cell.requests for cell in self.cells.values()])
        self.cells = {}
        self.size_bytes = 0


def _add_counts(counts: dict[str, int], more: dict[str, int]) -> None:
    for key, count in more.items():
        counts[key] = counts.get(key, 0) + count
