"""A worker as its own witness. It writes a record to resource.log every 10 s while it lives: its *heartbeat*.

The worker sleeps between two records in small steps. So if it is paused, the gap grows by the time of the pause.
"""

from typing import Final, NamedTuple

import msgspec
from mypy_extensions import mypyc_attr

from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose.directory import Directory
from kvwatch.logs.event import Event, Process
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings
from kvwatch.metrics.testimony import WHOLE_WINDOW, WINDOW_S, periods_of, step_of

FORGET_AFTER_S: Final = 24 * 3600
# The messages with which a worker starts, and begins an orderly shutdown.
_STARTING: Final = "worker_started"
_STOPPING: Final = ("worker_stopping", "cluster_stopping")
_USUAL_INTERVAL_US: Final = 10 * SECOND_US
_LEAST_PAUSE_US: Final = 100_000  # a healthy worker is up to 60 ms late


@mypyc_attr(native_class=False)
class Heartbeat(msgspec.Struct):
    """What is known of one worker process. It is stored in checkpoints. Times in microseconds are on its clock."""

    pod: str
    first_us: int
    last_us: int
    address: str = ""
    interval_us: int = 0  # the shortest gap between two records; 0 until there are two
    silent_s: float = 0.0  # for how long the daemon has run without reading anything from it
    stopping: bool = False


class _Gap(NamedTuple):
    """The time between two heartbeats of a process."""

    read_s: float
    process: str
    from_us: int
    until_us: int


class WorkerHeartbeats:
    """Follows the workers in this node's logs: which are silent, which were paused, and which were stopped."""

    def __init__(self, directory: Directory) -> None:
        self.workers: dict[str, Heartbeat] = {}  # by process
        self._directory: Final = directory
        self._gaps: list[_Gap] = []
        self._now_s: float | None = None

    def add_heartbeat(self, process: Process, at_us: int) -> None:
        worker = self.workers.get(process.key)
        if worker is None:
            self.workers[process.key] = Heartbeat(process.name, at_us, at_us, process.address)
            if len(self.workers) > catalogue.MAX_PODS:
                del self.workers[next(iter(self.workers))]
        elif (gap_us := at_us - worker.last_us) > 0:
            worker.interval_us = min(gap_us, worker.interval_us or gap_us)
            worker.last_us, worker.silent_s = at_us, 0.0
            self._gaps.append(_Gap(self._now_s or 0.0, process.key, at_us - gap_us, at_us))
        else:  # its clock was set back
            worker.last_us, worker.silent_s = at_us, 0.0

    def add_events(self, events: list[Event]) -> None:
        """Any line shows that its writer lives."""
        if events and (worker := self.workers.get(events[-1].process.key)) is not None:
            worker.silent_s = 0.0
        for event in events:
            name = event.type.name
            # In a container, a worker that starts again has the same pod and process id.
            if (name in _STOPPING or name == _STARTING) and (worker := self.workers.get(event.process.key)) is not None:
                worker.stopping = name in _STOPPING

    def advance(self, now_s: float) -> None:
        """Silence counts only while the daemon reads. If the daemon itself was held up, that is no silence."""
        passed_s = 0.0 if self._now_s is None else min(now_s - self._now_s, 5.0)
        self._now_s = now_s
        self._gaps = [gap for gap in self._gaps if now_s - gap.read_s < WINDOW_S]
        for key, worker in list(self.workers.items()):
            worker.silent_s += passed_s
            worker.address = worker.address or self._directory.address(worker.pod)
            if worker.silent_s > FORGET_AFTER_S:
                del self.workers[key]

    def add_readings(self, readings: Readings) -> None:
        current = {(each.address, each.pod): (key, each) for key, each in self.workers.items() if self._counts(each)}
        for (address, pod), (key, worker) in current.items():
            missed = worker.silent_s * SECOND_US / max(worker.interval_us, _USUAL_INTERVAL_US)
            readings.add(catalogue.MISSED_HEARTBEATS, round(missed, 2), address, pod)
            readings.add(catalogue.WORKER_STOPPED, worker.stopping, address, pod)
            for period, paused_us in self._pauses_us(key, worker.interval_us).items():
                readings.add(catalogue.WORKER_PAUSED, paused_us / SECOND_US, address, pod, period)

    def _pauses_us(self, process: str, interval_us: int) -> dict[str, int]:
        """The longest pause in the window, and in each period of the testimony in which a real one may have been."""
        pauses_us = {WHOLE_WINDOW: 0}
        for gap in self._gaps:
            if gap.process == process:
                paused_us = gap.until_us - gap.from_us - interval_us
                periods = [*periods_of(step_of(gap.from_us)), *periods_of(step_of(gap.until_us))]
                for period in periods if paused_us >= _LEAST_PAUSE_US else [WHOLE_WINDOW]:
                    pauses_us[period] = max(paused_us, pauses_us.get(period, 0))
        return pauses_us

    def _counts(self, worker: Heartbeat) -> bool:
        """False until its interval is known, and once a later worker has taken its place."""
        return worker.interval_us > 0 and not any(
            later.first_us > worker.last_us and not _are_neighbours(worker, later) for later in self.workers.values()
        )


def _are_neighbours(one: Heartbeat, other: Heartbeat) -> bool:
    """Whether two workers listen on different ports, and so can run side by side."""
    return bool(one.address and other.address) and one.address.rpartition(":")[2] != other.address.rpartition(":")[2]
