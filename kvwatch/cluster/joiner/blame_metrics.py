"""Adds up a joiner's slow and failed requests by whom they blame."""

from collections import Counter
from typing import Final

from kvwatch.base.stamps import SECOND_US
from kvwatch.cluster import catalogue
from kvwatch.cluster.catalogue import MAX_BLAME_SERIES
from kvwatch.diagnose.limits import MAIN_OPS, phases_of
from kvwatch.diagnose.request import OUTCOMES, Request
from kvwatch.metrics.catalogue import MAX_OPS, OVERFLOW, PEER_EXPIRY_S
from kvwatch.metrics.readings import Labels, Readings

_REPLACEABLE_S: Final = 600  # when all series are taken, one that has not grown for so long makes room


class _CappedSums:
    """Microseconds by labels, of which the last `named` are pods. A series that stops growing expires."""

    def __init__(self, named: int, permanent: list[Labels]) -> None:
        self.sums_us = dict.fromkeys(permanent, 0)
        self._named = named
        self._permanent = frozenset(permanent)
        self._added_s: dict[Labels, float] = {}  # the longest idle first

    def add(self, labels: Labels, took_us: int, now_s: float) -> None:
        if labels not in self.sums_us and len(self.sums_us) >= MAX_BLAME_SERIES:
            idlest, added_s = next(iter(self._added_s.items()), (labels, now_s))
            if now_s - added_s >= _REPLACEABLE_S:
                del self._added_s[idlest], self.sums_us[idlest]
            else:
                labels = labels[: -self._named] + (OVERFLOW,) * self._named
        self.sums_us[labels] = self.sums_us.get(labels, 0) + took_us
        if labels not in self._permanent:
            self._added_s.pop(labels, None)
            self._added_s[labels] = now_s

    def expire(self, now_s: float) -> None:
        for labels in [labels for labels, added_s in self._added_s.items() if now_s - added_s > PEER_EXPIRY_S]:
            del self._added_s[labels], self.sums_us[labels]


class BlameMetrics:
    """The counters of a joiner. Every label value that comes from a log is capped."""

    def __init__(self) -> None:
        self._ops = {op for _, op in MAIN_OPS}
        self._requests: Counter[Labels] = Counter({(*main, outcome): 0 for main in MAIN_OPS for outcome in OUTCOMES})
        self._phases = _CappedSums(1, [(*main, phase.name, "") for main in MAIN_OPS for phase in phases_of(*main)])
        self._peers = _CappedSums(2, [(OVERFLOW, OVERFLOW)])
        self._now_s = 0.0

    def add(self, request: Request) -> None:
        if len(self._ops) < MAX_OPS:
            self._ops.add(request.op)
        op = request.op if request.op in self._ops else OVERFLOW
        self._requests[request.side, op, request.outcome] += 1
        if request.slow:
            for phase, took_us in request.phases.items():
                self._phases.add((request.side, op, phase, request.culprit or ""), took_us, self._now_s)
            caller = request.node or request.client or ""
            for peer in [suspect for suspect in request.suspects if suspect != caller] or request.suspects:
                self._peers.add((caller, peer), request.blamed_us, self._now_s)

    def advance(self, now_s: float) -> None:
        self._now_s = now_s
        self._phases.expire(now_s)
        self._peers.expire(now_s)

    def add_readings(self, readings: Readings) -> None:
        for labels, count in self._requests.items():
            readings.add(catalogue.REQUESTS, count, *labels)
        for metric, series in ((catalogue.SLOW_SECONDS, self._phases), (catalogue.PEER_SLOW_SECONDS, self._peers)):
            for labels, sum_us in series.sums_us.items():
                readings.add(metric, sum_us / SECOND_US, *labels)
