"""From closed traces to blamed requests."""

import socket
from typing import Final

import structlog
from mypy_extensions import i64

from kvwatch.diagnose.blame import Directory, blame
from kvwatch.diagnose.lists import joined
from kvwatch.diagnose.request import Request
from kvwatch.diagnose.trace import Diagnosis, diagnose
from kvwatch.fast.build import COMPILED
from kvwatch.join.offsets import ClockOffsets
from kvwatch.join.open_trace import Trace
from kvwatch.logs.event import Access, Process
from kvwatch.logs.operations import SDK

_CLOCK_SAMPLES_PER_SWEEP: Final = 32


class Digest:
    def __init__(self, slow_us: int, worker_addresses: list[str]) -> None:
        """A worker address is `IP:PORT` or `POD=IP:PORT`."""
        self.directory = Directory()
        self.offsets = ClockOffsets()
        self.internal_errors = 0
        self._slow_us = slow_us
        self._told = worker_addresses

    def learn(self, processes: list[Process], traces: list[Trace]) -> None:
        workers = {process.name for process in processes if process.is_worker}
        for told in self._told:
            pod, _, address = told.rpartition("=")
            if not pod and len(workers) == 1:
                pod = min(workers)
            self.directory.add(address, pod or self.directory.pods.get(address) or socket.gethostname())
        self.directory.learn(processes)
        for trace in traces[:: len(traces) // _CLOCK_SAMPLES_PER_SWEEP + 1]:
            self.offsets.learn(trace.events)

    def diagnose_all(self, traces: list[Trace]) -> list[Diagnosis]:
        _fetch(traces)
        return [self.diagnose(trace) for trace in traces]

    def diagnose(self, trace: Trace) -> Diagnosis:
        try:
            diagnosis = diagnose(trace.events, self._slow_us, trace.truncated, trace.claimed)
        except Exception as error:  # a bug must cost one trace its phases, and not the daemon its life
            diagnosis = self._count_only(trace, error)
        if trace.late:
            diagnosis.served = []  # these lines belong to a request of this node
        for request in diagnosis.requests:
            if request.troubled:
                blame(request, self.directory)
        return diagnosis

    def _count_only(self, trace: Trace, error: Exception) -> Diagnosis:
        self.internal_errors += 1
        if self.internal_errors == 1:
            structlog.get_logger().error("internal_error", trace_id=trace.trace_id, error=repr(error))
        diagnosis = Diagnosis()
        for event in trace.events:
            if isinstance(event, Access) and (event.operation.side == SDK or not trace.sdk_records):
                alone = diagnose([event], self._slow_us, True, trace.claimed)
                diagnosis.requests = joined(diagnosis.requests, alone.requests)
        return diagnosis


def _fetch(traces: list[Trace]) -> i64:
    """Events that have waited are no longer in the processor's cache. A loop this plain brings many back at once."""
    total: i64 = 0
    if COMPILED:
        for trace in traces:
            total += len(trace.events)
        for trace in traces:
            for event in trace.events:
                total += event.length
    return total


def set_troubled_aside(diagnoses: list[Diagnosis], troubled: list[Request]) -> list[Request]:
    """Appends the slow and failed requests to `troubled`, and returns the others."""
    healthy: list[Request] = []
    for diagnosis in diagnoses:
        for request in diagnosis.requests:
            (troubled if request.troubled else healthy).append(request)
    return healthy
