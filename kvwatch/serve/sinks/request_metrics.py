"""Counts a node's requests for `/metrics`. A joiner leaves this out, or Prometheus would count requests twice."""

from kvwatch.metrics.counts import Counts
from kvwatch.metrics.readings import Readings
from kvwatch.serve.sink import Batch, Context, Sink


class CountsSink(Sink):
    """Keeps the request counters and the latency histograms."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.counts = Counts(context.tally, context.directory)

    def observe(self, batch: Batch) -> None:
        self.counts.add_served(batch.diagnoses)

    def advance(self, now_s: float) -> None:
        self.counts.peers.advance(now_s)

    def add_readings(self, readings: Readings) -> None:
        self.counts.add_readings(readings)
