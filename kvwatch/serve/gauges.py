"""Reads the daemon's own state into metrics."""

import time
from collections import Counter
from itertools import islice

from kvwatch import __version__
from kvwatch.base.stamps import SECOND_US
from kvwatch.diagnose.blame import Directory
from kvwatch.fast.build import COMPILED
from kvwatch.live.reader import LiveReader
from kvwatch.logs.resources import ResourceSample
from kvwatch.metrics import catalogue
from kvwatch.metrics.catalogue import MAX_PODS, MAX_STREAMS, OVERFLOW
from kvwatch.metrics.readings import Readings
from kvwatch.serve.outputs import Outputs


def read_outputs(readings: Readings, outputs: Outputs) -> None:
    recorder = outputs.recorder
    readings.exemplars = recorder.exemplars
    readings.add(catalogue.BUILD_INFO, 1, __version__, "compiled" if COMPILED else "python")
    readings.add(catalogue.RECORDER_KEPT, recorder.kept)
    readings.add(catalogue.RECORDER_BYTES, recorder.size_bytes)
    readings.add(catalogue.STATE_RESETS, recorder.database.resets)
    readings.add_each(catalogue.OUTPUT_UP, {"recorder": recorder.up, "snapshots": outputs.snapshots_up})
    readings.add_each(catalogue.DROPPED, dict.fromkeys(catalogue.DROP_REASONS, 0))
    readings.add_each(catalogue.DROPPED, outputs.dropped + recorder.dropped)
    readings.add_each(catalogue.DROPPED, {f"incident_{why}": n for why, n in outputs.incidents.dropped.items()})


def read_node(readings: Readings, outputs: Outputs, directory: Directory) -> None:
    for address, pod in islice(reversed(directory.pods.items()), MAX_PODS):
        readings.add(catalogue.WORKER_INFO, 1, address, pod)
    for pod, offset_us in islice(outputs.offsets_us.items(), MAX_PODS):
        readings.add(catalogue.CLOCK_OFFSET, offset_us / SECOND_US, pod)
    for incident in outputs.incidents.gauged:
        readings.add(catalogue.INCIDENTS_OPEN, 1, incident.phase, incident.culprit or "")
    for sample in outputs.incidents.latest_resources[:MAX_PODS]:
        _read_resources(readings, sample)


def read_intake(readings: Readings, intake: LiveReader, started_s: float) -> None:
    tailer, window, parser = intake.tailer, intake.window, intake.parser
    now_s = time.monotonic()
    for kind in catalogue.LOG_KINDS:
        readings.add(catalogue.READ_BYTES, intake.read_bytes[kind], kind)
        readings.add(catalogue.RECORDS, intake.records[kind], kind)
    readings.add_each(catalogue.NOT_UNDERSTOOD, not_understood(intake))
    last_s = intake.last_record_s
    readings.add(catalogue.LAST_RECORD, 0 if last_s is None else round(time.time() - now_s + last_s, 3))
    readings.add(catalogue.SAMPLING, any(process.is_sampling() for process in parser.processes.values()))
    _read_lag(readings, intake, now_s, started_s)
    readings.add_each(catalogue.FILES, tailer.file_counts())
    readings.add(catalogue.MISSING_PATHS, len(tailer.listing.missing))
    readings.add(catalogue.GAPS, tailer.troubles["gaps"])
    readings.add(catalogue.GAP_BYTES, tailer.troubles["gap_bytes"])
    readings.add(catalogue.TRUNCATIONS, tailer.troubles["truncations"])
    readings.add(catalogue.HOLE_BYTES, tailer.troubles["hole_bytes"])
    readings.add(catalogue.OPEN_TRACES, len(window.traces))
    readings.add(catalogue.OPEN_TRACE_BYTES, int(window.size_bytes))
    readings.add(catalogue.LATE_LINES, window.late_lines)
    readings.add_each(catalogue.TRACES_CLOSED, {reason: window.closed[reason] for reason in catalogue.CLOSE_REASONS})
    readings.add_each(catalogue.DROPPED, window.dropped)
    readings.add_each(catalogue.DROPPED, {reason: tailer.troubles[reason] for reason in ("oversize_record", "files")})


def not_understood(intake: LiveReader) -> Counter[str]:
    parser = intake.parser
    changed = sum(parser.changed.values())
    return Counter(malformed=parser.malformed, torn=parser.torn, stray=parser.stray_lines, changed=changed)


def _read_lag(readings: Readings, intake: LiveReader, now_s: float, started_s: float) -> None:
    """Past the cap, the streams that were written last keep their names."""
    logs = sorted(intake.tailer.streams.values(), key=lambda log: -log.changed_s())
    waits_s: dict[str, float] = {}
    for rank, log in enumerate(logs):
        label = log.name if rank < MAX_STREAMS else OVERFLOW
        readings.add(catalogue.LAG_BYTES, log.unread_bytes(), label)
        since_s = max(intake.streams[log.name].drained_s, started_s) if log.next_file() else now_s
        waits_s[label] = max(waits_s.get(label, 0), round(now_s - since_s, 3))
    readings.add_each(catalogue.LAG_SECONDS, waits_s)


def _read_resources(readings: Readings, sample: ResourceSample) -> None:
    if sample.memory_used_bytes is not None:
        readings.add(catalogue.SHARED_MEMORY_USED, sample.memory_used_bytes, sample.pod)
    if sample.memory_limit_bytes is not None:
        readings.add(catalogue.SHARED_MEMORY_LIMIT, sample.memory_limit_bytes, sample.pod)
    for name, pool in sample.pools.items():
        readings.add(catalogue.POOL_BUSY, pool.busy_ratio, sample.pod, name)
        readings.add(catalogue.POOL_WAITING, pool.waiting, sample.pod, name)
    readings.add_each(catalogue.WORKER_GETS, sample.gets, sample.pod)
