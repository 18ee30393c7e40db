"""Writes slow and failed requests to the flight recorder."""

from kvwatch.logs.event import Process
from kvwatch.logs.resources import resource_samples
from kvwatch.metrics import catalogue
from kvwatch.metrics.readings import Readings
from kvwatch.serve.sink import Batch, Sink


class RecorderSink(Sink):
    """Hands kept requests to the recorder. The service decides when they are committed, with its checkpoints."""

    def observe(self, batch: Batch) -> None:
        for evidence in batch.kept:
            self.context.recorder.keep(evidence.request, evidence.records())

    def observe_resources(self, records: list[tuple[Process, int, str]]) -> None:
        self.context.recorder.keep_resources(resource_samples(records))

    def advance(self, now_s: float) -> None:
        self.context.recorder.keep_pods(self.context.clock_offsets_us, self.context.directory.pods)
        self.context.recorder.keep_limits(self.context.settings.slow)

    def add_readings(self, readings: Readings) -> None:
        recorder = self.context.recorder
        readings.exemplars = recorder.exemplars
        readings.add(catalogue.RECORDER_KEPT, recorder.kept)
        readings.add(catalogue.RECORDER_BYTES, recorder.size_bytes)
        readings.add(catalogue.STATE_RESETS, recorder.database.resets)
        readings.add(catalogue.OUTPUT_UP, recorder.up, "recorder")
        readings.add_each(catalogue.DROPPED, recorder.dropped)
