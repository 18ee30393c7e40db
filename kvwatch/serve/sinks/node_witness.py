"""Exports what Prometheus needs to name a node: this node's testimony about its peers, and its workers' heartbeats."""

from contextlib import suppress
from typing import Final

import structlog

from kvwatch.base.envelope import seal, unseal
from kvwatch.diagnose.trace import Diagnosis
from kvwatch.join.open_trace import OpenTrace
from kvwatch.logs.event import Event, Process
from kvwatch.logs.resources import pods_without_values, resource_samples
from kvwatch.metrics.heartbeats import Heartbeat, WorkerHeartbeats
from kvwatch.metrics.readings import Readings
from kvwatch.metrics.testimony import Testimony
from kvwatch.serve.sink import Context, Sink

_ATTACHMENT: Final = "heartbeats"
_FORMAT: Final = 1

log = structlog.get_logger()


class WitnessSink(Sink):
    """Heartbeats are part of the checkpoint, so that a dead worker stays dead when its daemon restarts."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._testimony = Testimony(context.directory, context.settings.slow)
        self._heartbeats = WorkerHeartbeats(context.directory)
        self._warned = False

    def restore(self, attachments: dict[str, bytes]) -> None:
        with suppress(KeyError, ValueError):
            self._heartbeats.workers = unseal(_FORMAT, attachments[_ATTACHMENT], dict[str, Heartbeat])

    def save(self) -> dict[str, bytes]:
        return {_ATTACHMENT: seal(_FORMAT, self._heartbeats.workers)}

    def observe_events(self, events: list[Event]) -> None:
        self._heartbeats.add_events(events)

    def observe_traces(self, traces: list[OpenTrace], diagnoses: list[Diagnosis]) -> None:
        self._testimony.add(diagnoses)

    def observe_resources(self, records: list[tuple[Process, int, str]]) -> None:
        self._warn_of_layout(records)
        for process, at_us, _ in records:
            if process.pid:  # kv_resource.log names no process
                self._heartbeats.add_heartbeat(process, at_us)

    def _warn_of_layout(self, records: list[tuple[Process, int, str]]) -> None:
        if not self._warned and (pods := pods_without_values(resource_samples(records))):
            self._warned = True
            log.warning("unknown_resource_layout", pods=pods, advice="its values are read only from kv_resource.log")

    def advance(self, now_s: float) -> None:
        self._testimony.advance(now_s)
        self._heartbeats.advance(now_s)

    def add_readings(self, readings: Readings) -> None:
        self._testimony.add_readings(readings)
        self._heartbeats.add_readings(readings)
