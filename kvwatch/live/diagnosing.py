"""From the traces that a live reader has closed to blamed requests."""

import socket
from typing import Final

from kvwatch.diagnose.blame import Directory
from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.request import Request
from kvwatch.diagnose.trace import Diagnosis
from kvwatch.join.offsets import ClockOffsets
from kvwatch.join.open_trace import OpenTrace
from kvwatch.logs.event import Process

_CLOCK_SAMPLES_PER_SWEEP: Final = 32


class KnownPods:
    """What has been learnt about the pods in the logs: the address of each worker, and how their clocks differ."""

    def __init__(self, directory: Directory, worker_addresses: list[str]) -> None:
        """`worker_addresses` are the values of `--worker-address`: `IP:PORT` or `POD=IP:PORT`."""
        self.directory: Final = directory
        self.offsets: Final = ClockOffsets()
        self._worker_addresses: Final = worker_addresses

    def learn(self, processes: list[Process], traces: list[OpenTrace]) -> None:
        """Call it before the traces are diagnosed. An address that a worker printed wins over one that was given."""
        workers = {process.name for process in processes if process.is_worker}
        for given in self._worker_addresses:
            pod, _, address = given.rpartition("=")
            if not pod and len(workers) == 1:
                pod = min(workers)
            self.directory.add(address, pod or self.directory.pods.get(address) or socket.gethostname())
        self.directory.learn(processes)
        for trace in traces[:: len(traces) // _CLOCK_SAMPLES_PER_SWEEP + 1]:
            self.offsets.learn(trace.events)


def diagnose_closed(diagnoser: Diagnoser, traces: list[OpenTrace]) -> list[Diagnosis]:
    """One diagnosis for each trace."""
    diagnoses: list[Diagnosis] = []
    for trace in traces:
        diagnosis = diagnoser.diagnose(trace.events, trace.truncated, trace.claimed)
        if trace.late:
            diagnosis.served = []  # the lines belong to a request that was counted here, not to work for another node
        diagnoses.append(diagnosis)
    return diagnoses


def healthy_and_troubled(diagnoses: list[Diagnosis]) -> tuple[list[Request], list[Request]]:
    """The diagnoses' requests in two lists. A troubled request is one that is slow or has failed."""
    healthy: list[Request] = []
    troubled: list[Request] = []
    for diagnosis in diagnoses:
        for request in diagnosis.requests:
            (troubled if request.troubled else healthy).append(request)
    return healthy, troubled
