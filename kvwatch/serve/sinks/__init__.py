"""The outputs that the daemon and a joiner both have."""

from typing import Final

from kvwatch.serve.sink import Sink
from kvwatch.serve.sinks.flight_recorder import RecorderSink
from kvwatch.serve.sinks.incident_log import IncidentSink
from kvwatch.serve.sinks.kept_pages import KeptPagesSink
from kvwatch.serve.sinks.otlp import OtlpSink
from kvwatch.serve.sinks.snapshot_pages import SnapshotSink
from kvwatch.serve.sinks.watch_screen import WatchSink

# They are called in this order.
SINKS: Final[list[type[Sink]]] = [RecorderSink, IncidentSink, SnapshotSink, KeptPagesSink, WatchSink, OtlpSink]
