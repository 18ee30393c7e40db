"""The daemon's metrics about its node, and about how well it keeps up with the logs."""

import time
from collections import Counter
from heapq import nlargest, nsmallest

from kvwatch.base.stamps import SECOND_US
from kvwatch.live.diagnosing import GONE_AFTER_S, KnownPods
from kvwatch.live.reader import LiveReader
from kvwatch.logs.resources import ResourceSample
from kvwatch.metrics import catalogue
from kvwatch.metrics.catalogue import MAX_PODS, MAX_STREAMS, OVERFLOW
from kvwatch.metrics.readings import Readings
from kvwatch.serve.sink import Context


def add_pod_readings(readings: Readings, context: Context, pods: KnownPods, started_s: float, now_s: float) -> None:
    """What the logs say about this node's pods. Dead pods leave, and past the cap those that logged last stay."""
    processes = pods.living_processes(now_s)
    readings.add(catalogue.SAMPLING, any(process.is_sampling() for process in processes))
    rank = {pod: index for index, pod in enumerate(dict.fromkeys(process.name for process in processes))}
    # A worker from the checkpoint gets the same time to show itself as any other.
    starting, given = now_s - started_s < GONE_AFTER_S, pods.given_addresses()
    workers = [(at, pod) for at, pod in reversed(pods.directory.pods.items()) if starting or pod in rank or at in given]
    for address, pod in nsmallest(MAX_PODS, workers, key=lambda worker: rank.get(worker[1], len(rank))):
        readings.add(catalogue.WORKER_INFO, 1, address, pod)
    for pod in [pod for pod in rank if pod in context.clock_offsets_us][:MAX_PODS]:
        readings.add(catalogue.CLOCK_OFFSET, context.clock_offsets_us[pod] / SECOND_US, pod)
    for incident in context.incidents.gauged:
        readings.add(catalogue.INCIDENTS_OPEN, 1, incident.phase, incident.culprit or "")
    for sample in context.incidents.latest_resources[:MAX_PODS]:
        _add_resources(readings, sample)


def add_reader_readings(readings: Readings, reader: LiveReader, started_s: float) -> None:
    """What has been read, what waits, and what was lost. `started_s` is when the daemon started."""
    tailer, window = reader.tailer, reader.window
    now_s = time.monotonic()
    for kind in catalogue.LOG_KINDS:
        readings.add(catalogue.READ_BYTES, reader.read_bytes[kind], kind)
        readings.add(catalogue.RECORDS, reader.records[kind], kind)
    readings.add_each(catalogue.NOT_UNDERSTOOD, _not_understood(reader))
    last_s = reader.last_record_s
    readings.add(catalogue.LAST_RECORD, 0 if last_s is None else round(time.time() - now_s + last_s, 3))
    _add_lag(readings, reader, now_s, started_s)
    readings.add_each(catalogue.FILES, tailer.file_counts())
    readings.add(catalogue.MISSING_PATHS, len(tailer.missing_paths))
    readings.add(catalogue.GAPS, tailer.troubles["gaps"])
    readings.add(catalogue.GAP_BYTES, tailer.troubles["gap_bytes"])
    readings.add(catalogue.TRUNCATIONS, tailer.troubles["truncations"])
    readings.add(catalogue.HOLE_BYTES, tailer.troubles["hole_bytes"])
    readings.add(catalogue.OPEN_TRACE_BYTES, int(window.size_bytes))
    readings.add(catalogue.LATE_LINES, window.late_lines)
    readings.add_each(catalogue.TRACES_CLOSED, {reason: window.closed[reason] for reason in catalogue.CLOSE_REASONS})
    readings.add_each(catalogue.DROPPED, window.dropped)
    readings.add_each(catalogue.DROPPED, {reason: tailer.troubles[reason] for reason in ("oversize_record", "files")})


def _not_understood(reader: LiveReader) -> Counter[str]:
    parser = reader.parser
    changed = sum(parser.changed.values())
    return Counter(malformed=parser.malformed, torn=parser.torn, stray=parser.stray_lines, changed=changed)


def _add_lag(readings: Readings, reader: LiveReader, now_s: float, started_s: float) -> None:
    """The `MAX_STREAMS` streams that were written last get a label each. The others share one."""
    logs = reader.tailer.streams
    named = set(nlargest(MAX_STREAMS, logs, key=lambda name: logs[name].changed_s()))
    waits_s: dict[str, float] = {}
    for name, log in sorted(logs.items()):
        label = name if name in named else OVERFLOW
        readings.add(catalogue.LAG_BYTES, log.unread_bytes(), label)
        since_s = max(reader.streams[name].drained_s, started_s) if log.has_unread() else now_s
        waits_s[label] = max(waits_s.get(label, 0), round(now_s - since_s, 3))
    readings.add_each(catalogue.LAG_SECONDS, waits_s)


def _add_resources(readings: Readings, sample: ResourceSample) -> None:
    if sample.memory_used_bytes is not None:
        readings.add(catalogue.SHARED_MEMORY_USED, sample.memory_used_bytes, sample.pod)
    if sample.memory_limit_bytes is not None:
        readings.add(catalogue.SHARED_MEMORY_LIMIT, sample.memory_limit_bytes, sample.pod)
    for name, pool in sample.pools.items():
        readings.add(catalogue.POOL_BUSY, pool.busy_ratio, sample.pod, name)
        readings.add(catalogue.POOL_WAITING, pool.waiting, sample.pod, name)
    readings.add_each(catalogue.WORKER_GETS, sample.gets, sample.pod)
