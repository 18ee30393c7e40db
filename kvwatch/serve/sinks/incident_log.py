"""Feeds the judge, and logs and stores what it finds, with the timeline of changes."""

from contextlib import suppress
from typing import Final

import structlog

from kvwatch.incidents.board import IncidentChange
from kvwatch.logs.event import Process
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings
from kvwatch.serve.sink import Batch, Sink

_ATTACHMENT: Final = "incidents"
_LOGGED_FIELDS: Final = ("start", "end", "phase", "culprit", "examples", "summary")

log = structlog.get_logger()


class IncidentSink(Sink):
    """Judges once a second. Each incident that opens, changes or closes is written to the store and to the log."""

    def restore(self, attachments: dict[str, bytes]) -> None:
        with suppress(KeyError, ValueError):
            self.context.incidents.load(attachments[_ATTACHMENT])

    def save(self) -> dict[str, bytes]:
        return {_ATTACHMENT: self.context.incidents.dump()}

    def observe(self, batch: Batch) -> None:
        # A joiner's judge gets the counts of the whole cluster from NATS, and these requests are among them.
        if self.context.sees_all_requests:
            self.context.incidents.waiting.observe_all(batch.requests)

    def observe_resources(self, records: list[tuple[Process, int, str]]) -> None:
        self.context.incidents.add_resources(records)

    def advance(self, now_s: float) -> None:
        context = self.context
        self._publish(
            context.incidents.advance(now_s, context.clock_offsets_us, context.directory, context.complete_us)
        )

    def conclude(self) -> None:
        self._publish(self.context.incidents.finish(self.context.clock_offsets_us, self.context.directory))

    def add_readings(self, readings: Readings) -> None:
        for reason, count in self.context.incidents.dropped.items():
            readings.add(catalogue.DROPPED, count, f"incident_{reason}")

    def _publish(self, changes: list[IncidentChange]) -> None:
        timeline = self.context.incidents.timeline
        self.context.recorder.keep_changes(timeline.news)
        self.unsaved_changes += len(timeline.news)
        timeline.news = {}
        for change in changes:
            fields = change.incident.as_json(self.context.settings.lang)
            self.unsaved_changes += change.event is not None
            self.context.recorder.keep_incident(change.incident.key, None if change.kind == "withdrawn" else fields)
            if change.event is not None:
                write = log.info if change.kind in ("closed", "withdrawn") else log.warning
                write(change.event, **{name: fields[name] for name in _LOGGED_FIELDS})
