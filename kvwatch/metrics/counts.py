"""Adds requests up for `/metrics`. A label that comes from a log has a cap; values past it count as `other`."""

from typing import Final

from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import MAIN_OPS, kind_of, phases_of
from kvwatch.diagnose.phase_times import hop_us
from kvwatch.diagnose.phases import HOPS, OTHER, PHASE_BY_NAME, PHASE_NAMES, PHASE_NUMBERS, READ, SERVED_WORK
from kvwatch.diagnose.request import ERROR, MISS, OK, Request
from kvwatch.diagnose.tags import TAGS
from kvwatch.diagnose.trace import Diagnosis
from kvwatch.logs.operations import OP_NAMES, SIDES
from kvwatch.logs.statuses import STATUS_NAMES, STATUS_NOT_FOUND, STATUS_OK
from kvwatch.metrics import catalogue
from kvwatch.metrics.catalogue import MAX_OPS, MAX_PEERS, MAX_STATUSES, OVERFLOW, PEER_EXPIRY_S
from kvwatch.metrics.histogram import Histogram
from kvwatch.metrics.readings import Readings

_FIRST_STREAM_STATUS: Final = 3000  # from here on, statuses belong to streams and devices, and are rare
# A read or a write exports these outcomes and statuses at zero, so that even their first use shows as a rise.
_USUAL_RESULTS: Final = (
    (OK, STATUS_OK),
    (MISS, STATUS_OK),
    (MISS, STATUS_NOT_FOUND),
    *[(ERROR, status) for status in STATUS_NAMES if status < _FIRST_STREAM_STATUS],
)
_PEER_IDLE_S: Final = 600  # when all labels are taken, a peer that was no suspect for so long gives up its own


class PhaseCounts:
    """One phase of one op: its durations in the requests where it was seen, and its time in the slow ones."""

    def __init__(self) -> None:
        self.seen: Final = Histogram()
        self.slow_us = 0


class OpCounts:
    """The requests of one op on one side."""

    def __init__(self, side: str, op: str) -> None:
        self.labels: Final = (side, op)
        self.total: Final = Histogram()
        self.phases: Final[dict[str, PhaseCounts]] = {}
        self._by_number: Final[list[PhaseCounts | None]] = [None] * len(PHASE_NAMES)
        self.hops: Final[dict[str, Histogram]] = {}  # of the requests in which the hop was seen
        self.plain_ok = 0  # outcome `ok` with status 0: nearly every request, so it skips the look-up in `results`
        self.results: dict[tuple[str, str], int] = {}  # by outcome and status
        self.tags: dict[str, int] = {}
        self._counts_keys = False
        self._keys_hit = 0
        self._keys_missing = 0
        # All series of a read or a write begin together. Other ops use few of them, and get each when it is needed.
        if kind_of(side, op) != OTHER:
            self.results = {(outcome, str(status)): 0 for outcome, status in _USUAL_RESULTS}
            self.tags = dict.fromkeys(TAGS, 0)
            for phase in phases_of(side, op):
                self.add_phase(phase.name)
            if kind_of(side, op) == READ:
                self.add_keys(0, 0)

    def add_keys(self, asked: int, missing: int) -> None:
        self._counts_keys = True
        self._keys_hit += max(0, asked - missing)
        self._keys_missing += missing

    def add_phase(self, name: str) -> PhaseCounts:
        counts = self.phases[name] = self._by_number[PHASE_NUMBERS[name]] = PhaseCounts()
        if hop := PHASE_BY_NAME[name].hop:
            self.hops.setdefault(hop, Histogram())
        return counts

    def add_time(self, request: Request) -> None:
        self.total.observe(request.total_us)
        times = request.times
        for at in range(times.size):
            number, took_us = times.key_at(at), times.sum_at(at)
            counts = self._by_number[number] or self.add_phase(PHASE_NAMES[number])
            counts.seen.observe(took_us)
            if request.slow:
                counts.slow_us += took_us
        for hop_number in range(len(HOPS)):
            if took_us := hop_us(times, hop_number):
                self.hops[HOPS[hop_number]].observe(took_us)

    def add_readings(self, readings: Readings) -> None:
        """A request in which a phase or hop was not seen counts as 0 there, so every histogram has the same count."""
        (side, op), requests = self.labels, self.total.count
        readings.add(catalogue.REQUESTS, self.plain_ok, side, op, OK, "0")
        for (outcome, status), count in self.results.items():
            readings.add(catalogue.REQUESTS, count, side, op, outcome, status)
        readings.add_each(catalogue.REQUEST_TAGS, self.tags, side, op)
        if self._counts_keys:
            readings.add_each(catalogue.KEYS, {"hit": self._keys_hit, "miss": self._keys_missing}, side, op)
        readings.add_histogram(catalogue.REQUEST_DURATION, self.total.sums(), side, op)
        for name, phase in self.phases.items():
            readings.add_histogram(catalogue.PHASE_DURATION, phase.seen.sums(requests), side, op, name)
            readings.add(catalogue.PHASE_MEASURED, phase.seen.count, side, op, name)
            readings.add(catalogue.SLOW_SECONDS, phase.slow_us / SECOND_US, side, op, name)
        for hop, seen in self.hops.items():
            readings.add_histogram(catalogue.HOP_DURATION, seen.sums(requests), side, op, hop)


class Counts:
    """All that a daemon has counted since it started: requests by op, work for other nodes, and slow time by peer."""

    def __init__(self, directory: Directory) -> None:
        self.ops: dict[str, dict[str, OpCounts]] = {side: {} for side in SIDES}
        self.served = {work: Histogram() for work in SERVED_WORK}
        self.served_tags = dict.fromkeys(TAGS, 0)
        self.peers_us: dict[str, int] = {}
        self._suspected_s: dict[str, float] = {}  # when each peer was last a suspect; the latest comes last
        self._now_s = 0.0
        self._unknown_statuses: set[int] = set()
        self._directory = directory
        for side, op in MAIN_OPS:
            self.of(side, op)

    def of(self, side: str, op: str) -> OpCounts:
        """An op that the datasystem defines always gets a label. Unknown ones cannot crowd it out."""
        ops = self.ops[side]
        counts = ops.get(op)
        if counts is None:
            if op not in OP_NAMES and len(ops) >= MAX_OPS:
                op = OVERFLOW
            counts = ops[op] = ops.get(op) or OpCounts(side, op)
        return counts

    def add(self, diagnoses: list[Diagnosis]) -> None:
        for diagnosis in diagnoses:
            for request in diagnosis.requests:
                self._add_request(request)
            for work, took_us in diagnosis.served:
                self.served[work].observe(took_us)
            for tag in diagnosis.stray_tags:
                self.served_tags[tag] += 1

    def add_readings(self, readings: Readings) -> None:
        for ops in self.ops.values():
            for counts in ops.values():
                counts.add_readings(readings)
        for work, histogram in self.served.items():
            readings.add_histogram(catalogue.SERVED_DURATION, histogram.sums(), work)
        readings.add_each(catalogue.SERVED_TAGS, self.served_tags)
        for peer, slow_us in self.peers_us.items():
            readings.add(catalogue.PEER_SLOW_SECONDS, slow_us / SECOND_US, peer)

    def advance(self, now_s: float) -> None:
        """Peers that have not been suspects for a while are forgotten."""
        self._now_s = now_s
        for peer in [peer for peer, seen_s in self._suspected_s.items() if now_s - seen_s > PEER_EXPIRY_S]:
            del self._suspected_s[peer], self.peers_us[peer]

    def _add_request(self, request: Request) -> None:
        counts = self.of(request.side, request.op)
        counts.add_time(request)
        if request.keys is not None and request.keys_missing is not None:
            counts.add_keys(request.keys, request.keys_missing)
        if request.status == 0 and request.outcome == OK:
            counts.plain_ok += 1
        else:
            result = request.outcome, self._status_label(request.status)
            counts.results[result] = counts.results.get(result, 0) + 1
        if request.tags:
            for tag in request.tags:
                counts.tags[tag] = counts.tags.get(tag, 0) + 1
        if request.slow:
            for suspect in request.suspects:
                self._add_peer(self._directory.address(suspect), request.blamed_us)

    def _status_label(self, status: int) -> str:
        """A status that the datasystem defines always has a label. Unknown ones cannot crowd it out."""
        if status not in STATUS_NAMES and len(self._unknown_statuses) < MAX_STATUSES:
            self._unknown_statuses.add(status)
        return str(status) if status in STATUS_NAMES or status in self._unknown_statuses else OVERFLOW

    def _add_peer(self, address: str, slow_us: int) -> None:
        if not address:
            return
        if address not in self._suspected_s and len(self._suspected_s) >= MAX_PEERS:
            idlest = next(iter(self._suspected_s))
            if self._now_s - self._suspected_s[idlest] < _PEER_IDLE_S:
                self.peers_us[OVERFLOW] = self.peers_us.get(OVERFLOW, 0) + slow_us
                return
            del self._suspected_s[idlest], self.peers_us[idlest]
        self.peers_us[address] = self.peers_us.get(address, 0) + slow_us
        self._suspected_s.pop(address, None)
        self._suspected_s[address] = self._now_s
