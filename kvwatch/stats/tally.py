"""The one tally: each request is added up here, once. The metrics, the pages and `watch` read the sums."""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import Final

from mypy_extensions import mypyc_attr

from kvwatch.diagnose.phases import PHASE_NAMES, PHASE_NUMBERS
from kvwatch.diagnose.request import OK, Request
from kvwatch.fast.numbers import Counters
from kvwatch.logs.operations import OP_NAMES, SIDES
from kvwatch.logs.statuses import STATUS_NAMES
from kvwatch.stats.distribution import EXACT, UNLIMITED
from kvwatch.stats.objectives import Objective, ObjectiveCounts
from kvwatch.stats.sums import PhaseSums, PhaseTotals, RequestSums
from kvwatch.stats.time_covered import TimeCovered

# The ops and statuses that the datasystem defines are always told apart. Unknown ones cannot crowd them out.
MAX_OPS: Final = 64  # for each side
MAX_STATUSES: Final = 64
MAX_LATEST: Final = 50
OTHER: Final = " | other"  # no name from a log holds the field separator
OTHER_STATUS: Final = -1
_MAX_OP_CHARS: Final = 96
_MAX_NAMES: Final = 2000
_MAX_WAITING: Final = 20_000  # requests that are not passed on yet; each can take a cell for each of its phases


def counted_op_name(op: str, taken: Collection[str]) -> str:
    """The name under which an op is counted, beside the names that are `taken`."""
    if op in taken:
        return op
    return op[:_MAX_OP_CHARS] if op in OP_NAMES or len(taken) < MAX_OPS else OTHER


def op_label(counted_name: str) -> str:
    """As metrics and JSON show it."""
    return "other" if counted_name == OTHER else counted_name


@mypyc_attr(serializable=True)
class OpTally:
    """The requests of one op on one side."""

    def __init__(self, total_cells: int = UNLIMITED, phase_digits: int = EXACT, phase_cells: int = UNLIMITED) -> None:
        self.whole = RequestSums(EXACT, total_cells)
        self.phases = PhaseSums(phase_digits, phase_cells)
        self.slow_phases = PhaseTotals()  # of the slow requests
        self.results: dict[tuple[str, int], int] = {}  # by outcome and status, but for `ok` with status 0
        self.tags: dict[str, int] = {}  # how many requests have each

    def add(self, request: Request) -> None:
        self.whole.add(request)
        self.phases.add(request)
        if request.slow:
            self.slow_phases.add(request)
        if request.status or request.outcome != OK:
            self._count_result(request.outcome, request.status, 1)
        if request.tags:
            for tag in request.tags:
                self.tags[tag] = self.tags.get(tag, 0) + 1

    def add_tally(self, other: "OpTally") -> None:
        self.whole.merge(other.whole)
        self.phases.merge(other.phases)
        self.slow_phases.merge(other.slow_phases)
        for (outcome, status), count in other.results.items():
            self._count_result(outcome, status, count)
        for tag, count in other.tags.items():
            self.tags[tag] = self.tags.get(tag, 0) + count

    def _count_result(self, outcome: str, status: int, count: int) -> None:
        if status not in STATUS_NAMES and (outcome, status) not in self.results and len(self.results) >= MAX_STATUSES:
            status = OTHER_STATUS
        self.results[outcome, status] = self.results.get((outcome, status), 0) + count


class Trouble:
    """The slow and failed requests of one side. For each name: how many they were, and their microseconds."""

    def __init__(self) -> None:
        self._phase_requests = Counters(len(PHASE_NAMES))
        self._phase_us = Counters(len(PHASE_NAMES))
        self.suspects: dict[str, tuple[int, int]] = {}
        self.clients: dict[str, tuple[int, int]] = {}

    @property
    def phases(self) -> dict[str, tuple[int, int]]:
        sums = zip(PHASE_NAMES, self._phase_requests.as_list(), self._phase_us.as_list(), strict=True)
        return {name: (requests, took_us) for name, requests, took_us in sums if requests}

    def add(self, request: Request) -> None:
        times = request.times
        for at in range(times.size):
            self._phase_requests.count(times.key_at(at))
            self._phase_us.add(times.key_at(at), times.sum_at(at))
        for suspect in request.suspects:
            _count(self.suspects, suspect, 1, request.blamed_us or request.total_us)
        if request.client:
            _count(self.clients, request.client, 1, request.total_us)

    def merge(self, other: "Trouble") -> None:
        for name, (requests, took_us) in other.phases.items():
            self._phase_requests.add(PHASE_NUMBERS[name], requests)
            self._phase_us.add(PHASE_NUMBERS[name], took_us)
        for ours, theirs in ((self.suspects, other.suspects), (self.clients, other.clients)):
            for name, (requests, took_us) in theirs.items():
                _count(ours, name, requests, took_us)


def _count(sums: dict[str, tuple[int, int]], name: str, requests: int, took_us: int) -> None:
    if name in sums or len(sums) < _MAX_NAMES:
        known_requests, known_us = sums.get(name, (0, 0))
        sums[name] = known_requests + requests, known_us + took_us


class Tally:
    """The requests of a few seconds, with every duration exact."""

    def __init__(self, objectives: Sequence[Objective]) -> None:
        self.count = 0
        self.objectives: Final = ObjectiveCounts(objectives)
        self.ops: Final[dict[str, dict[str, OpTally]]] = {side: {} for side in SIDES}  # by side, then by op
        self.covered: Final = TimeCovered()
        self.trouble: Final = {side: Trouble() for side in SIDES}
        self.blamed_us: Final[dict[str, int]] = {}  # the time of slow requests, by suspect
        self.latest: Final[deque[Request]] = deque(maxlen=MAX_LATEST)  # of the slow and failed ones

    def add(self, request: Request) -> None:
        self.count += 1
        ops = self.ops[request.side]
        op = ops.get(request.op)
        if op is None:
            name = counted_op_name(request.op, ops)
            op = ops[name] = ops.get(name) or OpTally()
        op.add(request)
        self.covered.add(request)
        if request.troubled:
            self.trouble[request.side].add(request)
            self.latest.append(request)
        if request.slow:
            for suspect in request.suspects:
                self.blamed_us[suspect] = self.blamed_us.get(suspect, 0) + request.blamed_us


class SharedTally:
    """Adds requests to one `Tally`, and hands that to every reader. A reader calls `pass_on` before it answers."""

    def __init__(self, objectives: Sequence[Objective] = ()) -> None:
        self.readers: Final[list[Callable[[Tally], None]]] = []
        self._objectives: Final = objectives
        self._tally = Tally(objectives)

    def add(self, requests: list[Request]) -> None:
        for request in requests:
            self._tally.add(request)
            if self._objectives:
                self._tally.objectives.observe(request)
        if self._tally.count >= _MAX_WAITING:
            self.pass_on()

    def pass_on(self) -> None:
        if self._tally.count:
            tally, self._tally = self._tally, Tally(self._objectives)
            for read in self.readers:
                read(tally)
