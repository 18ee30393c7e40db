"""Measures for how long each worker of this node has been silent. Only a clock can tell that; the logs cannot.

What a silence means, and whether a worker is starting or was stopped, is for `Lives` to say.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final

import msgspec
import structlog

from kvwatch.base.bounded_map import BoundedMap
from kvwatch.base.envelope import seal, unseal
from kvwatch.base.stamps import SECOND_US, without_zone
from kvwatch.logs.event import Event, Process
from kvwatch.logs.life_marks import LAUNCHED, MISSED, STARTED, STOPPING, UNWATCHED, is_mark
from kvwatch.logs.resources import pods_without_values
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings
from kvwatch.serve.sink import Context, Sink
from kvwatch.stats.life import DEFAULT_INTERVAL_S

FORGET_AFTER_S: Final = 24 * 3600

_ATTACHMENT: Final = "heartbeats"
_FORMAT: Final = 1
_PRESENT_S: Final = 300  # a heartbeat that is dated this near to now is from a live log
_LONGEST_STEP_S: Final = 5  # if the daemon itself was held up for longer, that is no silence

Record = tuple[Process, int, str]
log = structlog.get_logger()


class _Watched(msgspec.Struct, omit_defaults=True):
    """One worker process. It is stored in checkpoints. Times in microseconds are on its clock."""

    pod: str
    first_us: int
    last_us: int
    address: str = ""
    silent_s: float = 0.0  # for how long the daemon has run without a sign of it
    stopping: bool = False  # only read: older checkpoints have an orderly stop here, and not among the signs
    is_live: bool = True  # False while all its heartbeats are from old logs, whose end is no death


class Watchdog(Sink):
    """Reports an overdue worker with a `MISSED` mark at each further heartbeat that it misses."""

    def __init__(self, context: Context, report: Callable[[list[Record]], None]) -> None:
        super().__init__(context)
        self._workers = BoundedMap[str, _Watched](catalogue.MAX_PODS)  # by process
        self._last_beats = BoundedMap[str, tuple[int, float | None]](catalogue.MAX_PODS)  # when written, and read
        self._report = report
        self._lives = context.incidents.lives
        self._now_s: float | None = None
        self._warned = False

    def restore(self, attachments: dict[str, bytes]) -> None:
        with suppress(KeyError, ValueError):
            self._workers.update(unseal(_FORMAT, attachments[_ATTACHMENT], dict[str, _Watched]))
        known = {pod for pod, signs in self._lives.save().items() if any(sign.mark for sign in signs)}
        for key, worker in self._workers.items():
            if worker.stopping and worker.pod not in known:
                self._lives.add_records([(_process(key, worker), worker.last_us + 1, STOPPING)])
            worker.stopping = False

    def save(self) -> dict[str, bytes]:
        return {_ATTACHMENT: seal(_FORMAT, self._workers)}

    def leave(self) -> None:
        """Call it before the last checkpoint."""
        self._report([_mark(key, worker, UNWATCHED) for key, worker in self._current().items()])

    def observe_events(self, events: list[Event]) -> None:
        """Any line shows that its writer lives, even with `log_monitor` switched off."""
        worker = self._workers.get(events[-1].process.key) if events else None
        if worker is None or events[-1].type.life_mark in (LAUNCHED, STOPPING):
            return
        if self._lives.is_in_service(events[-1].process):
            worker.last_us, worker.silent_s = max(worker.last_us, events[-1].at_us), 0.0

    def observe_resources(self, records: list[Record]) -> None:
        for process, at_us, text in records:
            if is_mark(text) and text != STARTED:
                continue
            if (worker := self._workers.get(process.key)) is not None:
                worker.is_live = worker.is_live or self._is_live(process, at_us)
                worker.last_us, worker.silent_s = at_us, 0.0
            elif process.pid and text != STARTED:  # kv_resource.log names no process
                self._workers[process.key] = _Watched(process.name, at_us, at_us, process.address, is_live=False)
        if not self._warned and (pods := pods_without_values(records)):
            self._warned = True
            log.warning("unknown_resource_layout", pods=pods, effect="its values are read only from kv_resource.log")

    def advance(self, now_s: float) -> None:
        passed_s = 0.0 if self._now_s is None else min(now_s - self._now_s, _LONGEST_STEP_S)
        self._now_s, current, marks = now_s, self._current(), []
        for key, worker in list(self._workers.items()):
            worker.address = worker.address or self.context.directory.address(worker.pod)
            before_s, worker.silent_s = worker.silent_s, worker.silent_s + passed_s
            if worker.silent_s > FORGET_AFTER_S:
                del self._workers[key]
                self._last_beats.pop(key, None)
            elif key in current and worker.is_live and self._is_overdue_again(worker, before_s):
                marks.append(_mark(key, worker, MISSED))
        if marks:
            self._report(marks)
            self.unsaved_changes += 1

    def add_readings(self, readings: Readings) -> None:
        for worker in {(each.address, each.pod): each for each in self._current().values()}.values():
            labels = worker.address, worker.pod
            missed = self._lives.missed_heartbeats(worker.pod, worker.silent_s)
            readings.add(catalogue.MISSED_HEARTBEATS, round(missed, 2), *labels)
            readings.add(catalogue.WORKER_STOPPED, self._lives.is_stopped(worker.pod), *labels)

    def _is_live(self, process: Process, at_us: int) -> bool:
        """Whether a heartbeat has the time of the present in some zone, or the heartbeats come as time passes."""
        age_us = time.time_ns() // 1000 - at_us
        if abs(age_us) < FORGET_AFTER_S * SECOND_US and abs(without_zone(age_us)) < _PRESENT_S * SECOND_US:
            return True
        before_us, before_s = self._last_beats.get(process.key, (at_us, self._now_s))
        self._last_beats[process.key] = at_us, self._now_s
        waited_s = (self._now_s or 0) - (before_s or self._now_s or 0)
        return 0 < at_us - before_us < 2 * waited_s * SECOND_US

    def _is_overdue_again(self, worker: _Watched, silent_before_s: float) -> bool:
        has_missed_another = worker.silent_s // DEFAULT_INTERVAL_S > silent_before_s // DEFAULT_INTERVAL_S
        return has_missed_another and self._lives.is_overdue(worker.pod, worker.silent_s)

    def _current(self) -> dict[str, _Watched]:
        """Those with two signs, whose place no later worker has taken."""
        workers = self._workers
        return {
            key: worker
            for key, worker in workers.items()
            if worker.last_us > worker.first_us
            and not any(
                later.first_us > worker.last_us and not _are_neighbours(worker, later) for later in workers.values()
            )
        }


def _process(key: str, worker: _Watched) -> Process:
    return Process(worker.pod, int(key.rpartition("/")[2]))


def _mark(key: str, worker: _Watched, mark: str) -> Record:
    return _process(key, worker), worker.last_us + round(worker.silent_s * SECOND_US) + 1, mark


def _are_neighbours(one: _Watched, other: _Watched) -> bool:
    """Whether two workers listen on different ports, and so can run side by side."""
    return bool(one.address and other.address) and one.address.rpartition(":")[2] != other.address.rpartition(":")[2]
