"""Counts a node's requests for `/metrics`. A joiner leaves this out, or Prometheus would count requests twice."""

from kvwatch.diagnose.trace import Diagnosis
from kvwatch.join.open_trace import OpenTrace
from kvwatch.metrics.counts import Counts
from kvwatch.metrics.readings import Readings
from kvwatch.serve.sink import Context, Sink


class CountsSink(Sink):
    """Keeps the request counters and the latency histograms."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.counts = Counts(context.directory)

    def observe_traces(self, traces: list[OpenTrace], diagnoses: list[Diagnosis]) -> None:
        self.counts.add(diagnoses)

    def advance(self, now_s: float) -> None:
        self.counts.advance(now_s)

    def add_readings(self, readings: Readings) -> None:
        self.counts.add_readings(readings)
