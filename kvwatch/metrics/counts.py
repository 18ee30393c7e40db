"""The tally as `/metrics` shows it. A label that comes from a log has a cap; values past it count as `other`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Final

from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose import phases
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import kind_of
from kvwatch.diagnose.request import ERROR, MISS, OK
from kvwatch.diagnose.tags import TAGS
from kvwatch.diagnose.trace import Diagnosis
from kvwatch.logs.operations import SIDES
from kvwatch.logs.statuses import STATUS_DEADLINE, STATUS_NAMES, STATUS_NOT_FOUND
from kvwatch.metrics import catalogue
from kvwatch.metrics.capped_sums import CappedSums
from kvwatch.metrics.catalogue import MAX_PEERS, OVERFLOW
from kvwatch.metrics.histogram import Histogram
from kvwatch.metrics.readings import Readings
from kvwatch.stats.tally import MAX_STATUSES, OTHER_STATUS, OpTally, SharedTally, Tally, counted_op_name, op_label

# An op has these from its first request on, so that its share of errors or misses is 0 and not unknown.
_USUAL_RESULTS: Final = ((MISS, STATUS_NOT_FOUND), (ERROR, STATUS_DEADLINE))


class _OpCounts:
    """The requests of one op on one side. A phase, hop, status or tag has no series until it is seen."""

    def __init__(self, side: str, op: str) -> None:
        self.results: Final[Counter[tuple[str, str]]] = Counter()  # by outcome and status, but for `ok` with status 0
        self._labels: Final = side, op_label(op)
        self._total: Final = Histogram()
        self._seen: Final[defaultdict[str, Histogram]] = defaultdict(Histogram)  # by phase and by hop
        self._slow_us: Final[Counter[str]] = Counter()
        self._tags: Final[Counter[str]] = Counter()
        self._keys: Final[Counter[str]] = Counter(hit=0, miss=0) if kind_of(side, op) == phases.READ else Counter()
        self.results.update({(outcome, str(status)): 0 for outcome, status in _USUAL_RESULTS})

    def add(self, tally: OpTally) -> None:
        whole = tally.whole
        self._total.add(whole.durations)
        for name, distribution in tally.phases.seen.items():
            self._seen[name].add(distribution)
        self._slow_us.update(tally.slow_phases.by_name())
        self._tags.update(tally.tags)
        if whole.keys_sought:
            self._keys.update(hit=max(0, whole.keys_sought - whole.keys_missing), miss=whole.keys_missing)

    def add_readings(self, readings: Readings) -> None:
        """A request in which a phase or hop was not seen counts as 0 there, so every histogram has the same count."""
        (side, op), requests = self._labels, self._total.count
        readings.add(catalogue.REQUESTS, requests - self.results.total(), side, op, OK, "0")
        for (outcome, status), count in self.results.items():
            readings.add(catalogue.REQUESTS, count, side, op, outcome, status)
        readings.add_each(catalogue.REQUEST_TAGS, self._tags, side, op)
        readings.add_each(catalogue.KEYS, self._keys, side, op)
        readings.add_histogram(catalogue.REQUEST_DURATION, self._total.sums(), side, op)
        for name, seen in self._seen.items():
            if name in phases.HOPS:
                readings.add_histogram(catalogue.HOP_DURATION, seen.sums(requests), side, op, name)
            else:
                readings.add_histogram(catalogue.PHASE_DURATION, seen.sums(requests), side, op, name)
                readings.add(catalogue.PHASE_MEASURED, seen.count, side, op, name)
                readings.add(catalogue.SLOW_SECONDS, self._slow_us[name] / SECOND_US, side, op, name)


class Counts:
    """All that a daemon has counted since it started: requests by op, work for other nodes, and slow time by peer."""

    def __init__(self, tally: SharedTally, directory: Directory) -> None:
        self.peers: Final = CappedSums(catalogue.PEER_SLOW_SECONDS, 1, MAX_PEERS)
        self._ops: Final[dict[str, dict[str, _OpCounts]]] = {side: {} for side in SIDES}
        self._served: Final = {work: Histogram() for work in phases.SERVED_WORK}
        self._served_tags: Final = dict.fromkeys(TAGS, 0)
        self._unknown_statuses: Final[set[int]] = set()
        self._directory = directory
        self._tally = tally
        tally.readers.append(self._read)

    def add_served(self, diagnoses: Sequence[Diagnosis]) -> None:
        for diagnosis in diagnoses:
            for work, took_us in diagnosis.served:
                self._served[work].observe(took_us)
            for tag in diagnosis.stray_tags:
                self._served_tags[tag] += 1

    def add_readings(self, readings: Readings) -> None:
        self._tally.pass_on()
        for ops in self._ops.values():
            for counts in ops.values():
                counts.add_readings(readings)
        for work, histogram in self._served.items():
            readings.add_histogram(catalogue.SERVED_DURATION, histogram.sums(), work)
        readings.add_each(catalogue.SERVED_TAGS, self._served_tags)
        self.peers.add_readings(readings)

    def _read(self, tally: Tally) -> None:
        for side, ops in self._ops.items():
            for op, sums in tally.ops[side].items():
                name = counted_op_name(op, ops)
                counts = ops[name] = ops.get(name) or _OpCounts(side, name)
                counts.add(sums)
                for (outcome, status), count in sums.results.items():
                    counts.results[outcome, self._status_label(status)] += count
        for suspect, blamed_us in tally.blamed_us.items():
            if address := self._directory.address(suspect):
                self.peers.add((address,), blamed_us)

    def _status_label(self, status: int) -> str:
        if status not in STATUS_NAMES and status != OTHER_STATUS and len(self._unknown_statuses) < MAX_STATUSES:
            self._unknown_statuses.add(status)
        return str(status) if status in STATUS_NAMES or status in self._unknown_statuses else OVERFLOW
