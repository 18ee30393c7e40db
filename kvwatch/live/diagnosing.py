"""From the traces that a live reader has closed to blamed requests."""

import socket
from random import Random
from typing import Final

import msgspec

from kvwatch.base.bounded_map import BoundedMap
from kvwatch.diagnose.diagnoser import Diagnoser
from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.request import Request
from kvwatch.diagnose.trace import Diagnosis
from kvwatch.join.offsets import ClockOffsets
from kvwatch.join.open_trace import OpenTrace
from kvwatch.logs.event import Event, Process

GONE_AFTER_S: Final = 3600  # a process that has logged nothing for so long is left out of the metrics
_MAX_PROCESSES: Final = 10_000
_CLOCK_SAMPLES_PER_SWEEP: Final = 32
_ATTACHMENT: Final = "workers"


class KnownPods:
    """What the logs say about their pods: which are alive, their addresses, and how their clocks differ."""

    def __init__(self, directory: Directory, worker_addresses: list[str]) -> None:
        """`worker_addresses` are the values of `--worker-address`: `IP:PORT` or `POD=IP:PORT`."""
        self.directory: Final = directory
        self.offsets: Final = ClockOffsets()
        self._worker_addresses: Final = worker_addresses
        self._heard_s: Final[BoundedMap[Process, float]] = BoundedMap(_MAX_PROCESSES)  # when each last logged

    def hear_from(self, processes: list[Process], now_s: float) -> None:
        for process in processes:
            self._heard_s[process] = now_s

    def living_processes(self, now_s: float) -> list[Process]:
        """The processes that have logged within `GONE_AFTER_S`, the latest first."""
        return [process for process, heard_s in self._heard_s.items() if now_s - heard_s < GONE_AFTER_S][::-1]

    def given_addresses(self) -> list[str]:
        return [given.rpartition("=")[2] for given in self._worker_addresses]

    def save(self) -> dict[str, bytes]:
        """An attachment for a checkpoint."""
        return {_ATTACHMENT: msgspec.msgpack.encode(self.directory.pods)}

    def restore(self, attachments: dict[str, bytes]) -> None:
        if _ATTACHMENT in attachments:
            for address, pod in msgspec.msgpack.decode(attachments[_ATTACHMENT]).items():
                self.directory.add(address, pod)

    def learn(self, processes: list[Process], traces: list[OpenTrace]) -> None:
        """Call it before the traces are diagnosed. An address that a worker printed wins over one that was given."""
        workers = {process.name for process in processes if process.is_worker}
        for given in self._worker_addresses:
            pod, _, address = given.rpartition("=")
            if not pod and len(workers) == 1:
                pod = min(workers)
            self.directory.add(address, pod or self.directory.pods.get(address) or socket.gethostname())
        self.directory.learn(processes)
        # Not every nth trace: that would never meet one of two clients that take turns.
        for at in sorted(Random(len(traces)).sample(range(len(traces)), min(len(traces), _CLOCK_SAMPLES_PER_SWEEP))):
            self.offsets.learn(traces[at].events)


def writers_of(events: list[Event]) -> list[Process]:
    writers: dict[Process, None] = {}
    last: Process | None = None
    for event in events:
        if event.process is not last:
            last = event.process
            writers[last] = None
    return list(writers)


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
