"""Adds up a joiner's slow and failed requests by whom they blame."""

from collections import Counter

from kvwatch.cluster import catalogue
from kvwatch.cluster.catalogue import MAX_BLAME_SERIES
from kvwatch.diagnose.request import OUTCOMES, Request
from kvwatch.metrics.capped_sums import CappedSums
from kvwatch.metrics.readings import Labels, Readings
from kvwatch.stats.tally import counted_op_name, op_label


class BlameMetrics:
    """The counters of a joiner. Every label value that comes from a log is capped."""

    def __init__(self) -> None:
        self._ops: set[str] = set()
        self._requests: Counter[Labels] = Counter()
        self._phases = CappedSums(catalogue.SLOW_SECONDS, 1, MAX_BLAME_SERIES)
        self._peers = CappedSums(catalogue.PEER_SLOW_SECONDS, 2, MAX_BLAME_SERIES)

    def add(self, request: Request) -> None:
        name = counted_op_name(request.op, self._ops)
        self._ops.add(name)
        op = op_label(name)
        for outcome in OUTCOMES:
            self._requests[request.side, op, outcome] += outcome == request.outcome
        if request.slow:
            for phase, took_us in request.phases.items():
                self._phases.add((request.side, op, phase, request.culprit or ""), took_us)
            caller = request.node or request.client or ""
            for peer in [suspect for suspect in request.suspects if suspect != caller] or request.suspects:
                self._peers.add((caller, peer), request.blamed_us)

    def advance(self, now_s: float) -> None:
        self._phases.advance(now_s)
        self._peers.advance(now_s)

    def add_readings(self, readings: Readings) -> None:
        for labels, count in self._requests.items():
            readings.add(catalogue.REQUESTS, count, *labels)
        self._phases.add_readings(readings)
        self._peers.add_readings(readings)
