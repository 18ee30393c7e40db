"""The outputs that the daemon and a joiner both have."""

from typing import Final

from kvwatch.serve.sinks.flight_recorder import RecorderSink
from kvwatch.serve.sinks.incident_log import IncidentSink
from kvwatch.serve.sinks.kept_pages import KeptPagesSink
from kvwatch.serve.sinks.otlp import otlp_sink
from kvwatch.serve.sinks.snapshot_pages import SnapshotSink
from kvwatch.serve.sinks.watch_screen import WatchSink

# They are called in this order.
SINKS: Final = (RecorderSink, IncidentSink, SnapshotSink, KeptPagesSink, WatchSink, otlp_sink)
